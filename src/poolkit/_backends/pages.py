"""Huge pages for large results: faulting in fresh 4 KiB pages costs several times the pooling itself."""

import ctypes
import mmap
import sys

from poolkit._runtime.system import MADV_HUGEPAGE

# Results of this size and more are large.
HUGE_PAGE = 2 << 20

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def advise_huge_pages(address: int, size: int) -> None:
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        # Only advice: a kernel without huge pages refuses it, and nothing is lost.
        _madvise(address + skipped, size - skipped, MADV_HUGEPAGE)


def discard_pages(address: int, size: int) -> None:
    """Gives the whole pages of this memory back to the system. What they held is lost."""
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE, mmap.MADV_DONTNEED)
