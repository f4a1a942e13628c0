"""The public functions: check the arguments, describe the operation, hand it on.

torch.compile traces this package, so it keeps no caches and calls nothing but plain Python.
"""
