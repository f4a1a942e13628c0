"""The public functions: parse the arguments, describe the operation, and hand it to the array's backend.

torch.compile traces this package, so it calls nothing but plain Python.
"""
