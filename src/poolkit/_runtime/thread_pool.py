"""Spreads a CPU launch over threads: the array library's own, or a private pool that survives fork.

Tensors use PyTorch's threads, because its idle OpenMP threads spin and would fight with a second pool.
"""

import array
import ctypes
import functools
import operator
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._lang import Isa
from poolkit._runtime.base import Launch
from poolkit._runtime.llvm import Machine
from poolkit._runtime.real_threads import SimpleQueue, thread
from poolkit._runtime.stacks import caller, on_another_thread, start_thread
from poolkit._runtime.system import usable_cores
from poolkit._runtime.worker import ARGUMENTS, FINISHED, RAISED, SHARE_WORDS, WORK, worker_module

# What a thread must have to do before it repays being woken. A library's threads spin between calls;
# ours sleep, and need the interpreter lock to get going.
_COST_PER_LIBRARY_THREAD = 128 << 10
_COST_PER_PRIVATE_THREAD = 1 << 20

# Enough chunks to even out a thread that starts late, and few enough that each streams a long run of memory.
CHUNKS_PER_THREAD = 16
_COST_PER_CHUNK = 128 << 10

# A launch below this cost is over in about the time that handing on the interpreter lock would take.
_BRIEF_COST = 32 << 10

_BODY = (None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_ParallelFor = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_void_p)

# Native code reads it too. It is 0 until `limit` or `set_limit` has been called.
LIMIT = ctypes.c_int64(0)
_limit_is_chosen = False
_is_forked = False


class Worker(NamedTuple):
    address: int
    call: Callable[[int, int, int], None]  # ctypes releases the interpreter lock
    call_alone: Callable[[None, None, bytes], int]  # for a job of no shares
    call_briefly: Callable[[None, None, bytes], int]  # the same, but keeping the lock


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
        return usable_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"POOLKIT_NUM_THREADS is {setting!r}; set it to a positive integer, or unset it")
    return int(setting)


@functools.cache
def worker_for(machine: Machine, isa: Isa) -> Worker:
    address = machine.load(worker_module(isa), "worker")
    alone, briefly = (kind(ctypes.c_int32)(address) for kind in (ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE))
    # Without declared types, ctypes passes None and bytes as pointers, in half the time.
    alone.argtypes = briefly.argtypes = None  # type: ignore[assignment]
    return Worker(address, ctypes.CFUNCTYPE(*_BODY)(address), alone, briefly)


def bind(worker: Worker, launch: Launch) -> Callable[[Sequence[int], int, object], int]:
    """Returns a function that runs a launch to its end, and gives the floating-point flags that it raised."""
    compiled, arrays, values, work, cost = launch
    # `itemgetter` gives no tuple for a single array.
    if cost >= 2 * _COST_PER_LIBRARY_THREAD or len(arrays) < 2:
        return _SharedLaunch(worker, launch).run
    # No second thread would repay itself, so the job has no shares, and is packed in one step.
    limit()  # It refuses a bad setting.
    call = worker.call_briefly if cost < _BRIEF_COST else worker.call_alone
    head, tail = struct.pack("5q", 0, work, 0, 0, compiled.code), array.array("q", values).tobytes()
    pack, pick = struct.Struct(f"{len(head)}s{len(arrays)}P{len(tail)}s").pack, operator.itemgetter(*arrays)

    def run(addresses: Sequence[int], parallel_for: int, owners: object) -> int:
        if not caller.can_run_kernels:
            return _SharedLaunch(worker, launch).run(addresses, parallel_for, owners)
        return call(None, None, pack(head, *pick(addresses), tail))

    return run


class _SharedLaunch:
    """A launch that is spread over as many threads as it repays."""

    def __init__(self, worker: Worker, launch: Launch) -> None:
        self._worker, self._launch = worker, launch
        self._blocks: dict[tuple[int, int], _ArgumentBlock] = {}

    def run(self, addresses: Sequence[int], parallel_for: int, owners: object, is_moved: bool = False) -> int:
        """Runs the kernel to its end, and returns the floating-point flags that it raised."""
        if not caller.can_run_kernels and not is_moved:
            return on_another_thread(functools.partial(self.run, addresses, parallel_for, owners, True))
        # A library's OpenMP threads do not survive fork, and a child that calls on them waits for ever.
        setting = (1 if parallel_for and _is_forked else LIMIT.value or limit(), parallel_for)
        threads, words, places, call = self._blocks.get(setting) or self._lay_out(*setting)
        words = words[:]
        for place, number in places:
            words[place] = addresses[number]
        job = words.buffer_info()[0] + 8 * SHARE_WORDS * threads
        if threads == 1:
            self._worker.call(0, 0, job)
        elif call:
            if call(0, threads, 1, self._worker.address, job) != 0:
                raise RuntimeError("the array library's thread pool failed to run a poolkit kernel")
        else:
            # An interrupted call's helpers still need the code too.
            task = _Task(self._worker, words, threads, [owners, self._launch])
            _pool.offer(task, threads - 1)
            task.help(0)
            task.wait()
        return words[SHARE_WORDS * threads + RAISED]

    def _lay_out(self, most: int, parallel_for: int) -> "_ArgumentBlock":
        compiled, arrays, values, work, cost = self._launch
        worthwhile = cost // (_COST_PER_LIBRARY_THREAD if parallel_for else _COST_PER_PRIVATE_THREAD)
        threads = max(min(most, work, worthwhile), 1)
        chunks = threads * min(ceil_divide(cost, threads * _COST_PER_CHUNK), CHUNKS_PER_THREAD)
        chunk = ceil_divide(work, chunks) if threads > 1 else work
        start = SHARE_WORDS * threads
        words = array.array("q", [*[0] * start, 0, work, threads, chunk, compiled.code, *arrays, *values])
        places = tuple(enumerate(arrays, start + ARGUMENTS))
        block = _ArgumentBlock(threads, words, places, _ParallelFor(parallel_for) if parallel_for else None)
        self._blocks[most, parallel_for] = block
        return block


class _ArgumentBlock(NamedTuple):
    """A job's words for some number of threads, and the place in them of each array's address."""

    threads: int
    words: "array.array[int]"
    places: tuple[tuple[int, int], ...]
    parallel_for: Callable[..., int] | None


class _Task(NamedTuple):
    """A job, with the arrays that must outlive it even if the caller is interrupted."""

    worker: Worker
    words: "array.array[int]"
    threads: int
    owners: list[object]

    def help(self, share: int) -> None:
        self.worker.call(share, 0, self.words.buffer_info()[0] + 8 * SHARE_WORDS * self.threads)

    def wait(self) -> None:
        """Waits for the chunks that are under way. A helper that starts later will find nothing to do."""
        job = SHARE_WORDS * self.threads
        while self.words[job + FINISHED] < self.words[job + WORK]:
            _yield_processor()
        self.help(0)  # for its acquiring load
        self.owners.clear()


if sys.platform == "win32":
    # The shortest sleep there can last a whole tick of the clock, which is 16 ms.
    _yield_processor = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_processor = os.sched_yield


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._growing = thread.allocate_lock()
        self._helpers = 0

    def offer(self, task: _Task, helpers: int) -> None:
        with self._growing:
            while self._helpers < helpers:
                started: SimpleQueue[None] = SimpleQueue()
                try:
                    start_thread(functools.partial(self._serve, started))
                except RuntimeError:  # At shutdown or at a thread limit, the caller does more itself.
                    break
                self._helpers += 1
                started.get()
        for helper in range(min(helpers, self._helpers)):
            self._tasks.put(functools.partial(task.help, helper + 1))

    def _serve(self, started: SimpleQueue[None]) -> None:
        threading.current_thread().name = "poolkit"  # for debuggers and profilers
        started.put(None)
        while True:
            self._tasks.get()()


_pool = _Pool()


def _start_afresh_in_child() -> None:
    global _is_forked
    _is_forked = True
    _pool.reset()
    if not _limit_is_chosen:
        LIMIT.value = 0  # A worker process often pins itself to fewer cores.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
