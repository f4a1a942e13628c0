"""Spreads a CPU launch over threads: the array library's own, or a private pool that survives fork."""

import array
import ctypes
import functools
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._lang import Dialect
from poolkit._targets.llvm import Machine
from poolkit._targets.worker import FINISHED, worker_module

# What a thread must have to do before it repays being woken. A library's threads spin between calls;
# ours sleep, and need the interpreter lock to get going.
_COST_PER_LIBRARY_THREAD = 128 << 10
_COST_PER_PRIVATE_THREAD = 1 << 20

# Enough chunks to even out a thread that starts late, and few enough that each streams a long run of memory.
CHUNKS_PER_THREAD = 16

_Body = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_ParallelFor = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_void_p)

# Native code reads it too. It is 0 until `limit` or `set_limit` has been called.
LIMIT = ctypes.c_int64(0)
_limit_is_chosen = False
_is_forked = False


class Worker(NamedTuple):
    address: int
    call: Callable[[int, int, int], None]  # ctypes releases the interpreter lock


def limit() -> int:
    if not LIMIT.value:
        LIMIT.value = min(_default_limit(), sys.maxsize)
    return LIMIT.value


def set_limit(count: int) -> None:
    global _limit_is_chosen
    _limit_is_chosen = True
    LIMIT.value = min(count, sys.maxsize)


def _default_limit() -> int:
    setting = os.environ.get("POOLKIT_NUM_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"POOLKIT_NUM_THREADS is {setting!r}; set it to a positive integer, or unset it")
    return int(setting)


@functools.cache
def worker_for(machine: Machine, dialect: Dialect) -> Worker:
    address = machine.load(worker_module(dialect), "worker")
    return Worker(address, _Body(address))


_parallel_for: Callable[[int], Any] = functools.cache(_ParallelFor)


def run(
    worker: Worker,
    kernel: int,
    arguments: Sequence[int],
    work: int,
    cost: int,
    parallel_for: int,
    owners: object,
) -> None:
    """Return once the kernel has done all `work` units."""
    worthwhile = cost // (_COST_PER_LIBRARY_THREAD if parallel_for else _COST_PER_PRIVATE_THREAD)
    # A library's OpenMP threads do not survive fork, and a child that calls on them waits for ever.
    threads = 1 if parallel_for and _is_forked else min(limit(), work, worthwhile)
    chunk = ceil_divide(work, threads * CHUNKS_PER_THREAD) if threads > 1 else work
    job = array.array("q", [0, 0, work, chunk, kernel, *arguments])
    address = job.buffer_info()[0]
    if threads <= 1:
        worker.call(0, 0, address)
    elif parallel_for:
        if _parallel_for(parallel_for)(0, threads, 1, worker.address, address) != 0:
            raise RuntimeError("the array library's thread pool failed to run a poolkit kernel")
    else:
        task = _Task(worker, job, [owners])
        _pool.offer(task, threads - 1)
        task.help()
        task.wait(work)


class _Task(NamedTuple):
    """A job, with the arrays that must outlive it even if the caller is interrupted."""

    worker: Worker
    job: "array.array[int]"
    owners: list[object]

    def help(self) -> None:
        self.worker.call(0, 0, self.job.buffer_info()[0])

    def wait(self, work: int) -> None:
        """Wait for chunks that are under way. A helper that has not started yet will find nothing to do."""
        while self.job[FINISHED] < work:
            _yield_processor()
        self.help()  # for its acquiring load
        self.owners.clear()


_yield_processor: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._growing = threading.Lock()
        self._helpers = 0

    def offer(self, task: _Task, helpers: int) -> None:
        with self._growing:
            while self._helpers < helpers:
                try:
                    threading.Thread(target=self._serve, name="poolkit", daemon=True).start()
                except RuntimeError:  # At shutdown or at a thread limit, the caller does more itself.
                    break
                self._helpers += 1
        for _ in range(min(helpers, self._helpers)):
            self._tasks.put(task)

    def _serve(self) -> None:
        while True:
            self._tasks.get().help()


_pool = _Pool()


def _start_afresh_in_child() -> None:
    global _is_forked
    _is_forked = True
    _pool.reset()
    if not _limit_is_chosen:
        LIMIT.value = 0  # A worker process often pins itself to fewer cores.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
