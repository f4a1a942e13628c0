"""Arrays with chosen strides and alignment, in poisoned memory or between inaccessible pages."""

import ctypes
import math
import mmap
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np

from poolkit._backends import call_cache
from poolkit._backends.numpy import NUMPY

# As a float of any width this byte repeated is huge, so it shows in a max or a sum that takes it in.
POISON = 0x7B
MARGIN = 256
ALLOCATOR_ALIGNMENT = 16


@dataclass(frozen=True)
class Memory:
    """Where an array's elements lie. The default is dense, row-major and aligned."""

    order: tuple[int, ...] = ()  # The axes from outermost to innermost.
    steps: tuple[int, ...] = ()  # As in a slice; 0 broadcasts.
    gaps: tuple[int, ...] = ()  # Unused elements at the end of each axis.
    offset: int = 0  # Bytes past an aligned address.

    def strides(self, shape, itemsize):
        rank = len(shape)
        steps, gaps = self.steps or (1,) * rank, self.gaps or (0,) * rank
        strides, pitch = [0] * rank, itemsize
        for axis in reversed(self.order or range(rank)):
            strides[axis] = pitch * steps[axis]
            pitch *= max(shape[axis] * abs(steps[axis]), 1) + gaps[axis]
        return strides


def with_margins(size, offset):
    buffer = np.full(size + offset + 3 * MARGIN, POISON, np.uint8)
    return buffer, MARGIN + -buffer.ctypes.data % MARGIN + offset


def forbid(address, size):
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        if not ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before)):
            raise ctypes.WinError()
    elif ctypes.CDLL(None, use_errno=True).mprotect(address, size, 0):
        raise OSError(ctypes.get_errno(), "mprotect failed")


def between_guards(size):
    """Whole pages for at least `size` bytes, with an inaccessible page on each side."""
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    mapping = mmap.mmap(-1, inside + 2 * mmap.PAGESIZE)
    buffer = np.frombuffer(mapping, np.uint8, inside, mmap.PAGESIZE)
    for page in (buffer.ctypes.data - mmap.PAGESIZE, buffer.ctypes.data + inside):
        forbid(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE))
    buffer[:] = POISON
    return buffer


def poisoned(shape, dtype, memory=None, guard=None):
    """An array full of poison. `guard`, "before" or "after", puts an inaccessible page flush against it."""
    dtype, memory = np.dtype(dtype), memory or Memory()
    strides = memory.strides(shape, dtype.itemsize)
    reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    size = sum(map(abs, reaches)) + dtype.itemsize
    if guard is None:
        buffer, start = with_margins(size, memory.offset)
    else:
        buffer = between_guards(size)
        start = {"before": 0, "after": buffer.size - size}[guard]
    return np.ndarray(shape, dtype, buffer, start - sum(reach for reach in reaches if reach < 0), strides)


def placed(values, memory=None, guard=None):
    """A copy of `values` in the given memory. A broadcast axis repeats one of its slices."""
    array = poisoned(values.shape, values.dtype, memory, guard)
    array[...] = values
    # NumPy hands out broadcast views read-only.
    array.flags.writeable = all(array.strides)
    return array


@contextmanager
def poisoned_allocations(guard=None):
    """A context in which the NumPy arrays that poolkit allocates, results and scratch alike, start as poison.

    Fresh memory is mostly zeros, which would hide an element of a gradient that no kernel wrote.
    """

    def empty(like, shape, dtype, order):
        dtype = np.dtype(dtype or like.dtype)
        size = math.prod(shape) * dtype.itemsize
        memory = poisoned((size + -size % ALLOCATOR_ALIGNMENT,), np.uint8, guard=guard)
        return np.ndarray(shape, dtype, memory, strides=Memory(order).strides(shape, dtype.itemsize))

    def allocator(_, *result):
        return lambda first: empty(first, *result)

    # A cached call keeps its allocators.
    with mock.patch.object(NUMPY, "allocator", allocator), mock.patch.dict(call_cache._calls, clear=True):
        yield
