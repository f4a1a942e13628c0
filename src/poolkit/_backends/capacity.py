"""Refuses a result larger than memory.

An allocator that overcommits would grant it, and the system would kill the process while a kernel filled it.
"""

import contextlib
import functools
import math
import os
import sys

from poolkit._geometry import Shape

# A container's limit, under control groups of version 2 and 1.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def _capacity() -> int:
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _LIMIT_FILES:
        with contextlib.suppress(ValueError, OSError), open(file) as limit:  # Absent, or "max".
            limits.append(int(limit.read()))
    return min(limit for limit in limits if limit > 0)


def check_capacity(shape: Shape, itemsize: int) -> None:
    size = math.prod(shape) * itemsize
    if size > _capacity():
        raise ValueError(
            f"an array of shape {shape} would take {size / 2**30:.3g} GiB, but there are "
            f"{_capacity() / 2**30:.3g} GiB of memory; use less padding or a smaller size, or pool in pieces"
        )
