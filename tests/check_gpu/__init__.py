"""`make check-gpu`: the first thing to run on a GPU.

`__main__` and `supervisor` need only Python, so that they can report whatever else is missing or broken. The
checks themselves run in a `worker` process.
"""
