"""What the operating system gives this process: processors, memory and huge pages."""

import contextlib
import ctypes
import math
import mmap
import os
import sys
from collections.abc import Iterator

# Linux's number for the advice. A Python that was built against old headers has no name for it.
MADV_HUGEPAGE: int = getattr(mmap, "MADV_HUGEPAGE", 14)

# Linux's control groups, with which Docker, Slurm and systemd set limits.
_MEMBERSHIPS, _GROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"


def usable_cores() -> int:
    """Counts the cores that the process may run on, or that its quota of processor time fills if fewer."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(ValueError, OSError):  # The files are absent, or say "max".
                quota, period = _numbers(group, *files)
                limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def usable_memory() -> int:
    """Returns the machine's memory in bytes, or the lowest limit that applies to the process."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX: its own length, and then the machine's memory.
        return int(status[1]) if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else sys.maxsize
    limits = [sys.maxsize]
    with contextlib.suppress(ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for group in _control_groups("memory"):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(ValueError, OSError):
                limits += _numbers(group, file)
    return min(limit for limit in limits if limit > 0)


def _control_groups(controller: str) -> Iterator[str]:
    """Finds the folders of the process's control groups, of versions 1 and 2, and of all those above them."""
    try:
        with open(_MEMBERSHIPS, errors="surrogateescape") as file:
            memberships = [line.rstrip("\n").split(":", 2) for line in file]
    except OSError:
        return
    for _, controllers, path in memberships:
        if not controllers or controller in controllers.split(","):
            names = [name for name in path.split("/") if name]
            root = os.path.join(_GROUPS, controller if controllers else "")
            yield from (os.path.join(root, *names[:depth]) for depth in range(len(names) + 1))


def _numbers(folder: str, *names: str) -> list[int]:
    numbers: list[int] = []
    for name in names:
        with open(os.path.join(folder, name)) as file:
            numbers += map(int, file.read().split())
    return numbers
