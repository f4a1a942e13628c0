"""Refuses a result larger than memory.

An allocator that overcommits would grant it, and the system would kill the process while a kernel filled it.
"""

import functools
import math

from poolkit._geometry import Shape
from poolkit._runtime.system import usable_memory

_capacity = functools.cache(usable_memory)


def check_capacity(shape: Shape, itemsize: int) -> None:
    size = math.prod(shape) * itemsize
    if size > _capacity():
        raise ValueError(
            f"an array of shape {shape} would take {size / 2**30:.3g} GiB, but there are "
            f"{_capacity() / 2**30:.3g} GiB of memory; use less padding or a smaller size, or pool in pieces"
        )
