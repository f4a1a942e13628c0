"""Threads with the stack that LLVM and the kernels need, whatever size the process has set for its own."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from typing import TypeVar

from poolkit._runtime.real_threads import SimpleQueue, thread

Result = TypeVar("Result")

# Linux's default, with which LLVM is tested. Only the pages that are touched take memory.
STACK_BYTES = 8 << 20

# Holds a kernel's buffers and its spills, beside the caller's own frames.
_LEAST_FOR_KERNELS = 256 << 10

_sizing = thread.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_sizing.acquire, after_in_parent=_sizing.release, after_in_child=_sizing.release
    )


def start_thread(run: Callable[[], object]) -> None:
    """Starts a daemon thread. Python has one stack size for the whole process, which is raised meanwhile."""
    with _sizing:
        previous = thread.stack_size(STACK_BYTES)
        try:
            thread.stack_size(max(previous, STACK_BYTES))
            thread.start_new_thread(run, ())
        finally:
            thread.stack_size(previous)


def on_another_thread(call: Callable[[], Result]) -> Result:
    """Runs a function on a new thread with a large stack, and returns its result.

    It avoids `threading.Thread`, whose own locks an interruption can leave held.
    """
    results: list[Result] = []
    errors: list[BaseException] = []
    ended: SimpleQueue[object] = SimpleQueue()

    def run() -> None:
        try:
            results.append(call())
        except BaseException as error:
            errors.append(error)
        finally:
            ended.put(None)

    # A thread that dies for want of memory before it enters `run` still lets go of it.
    handed, watcher = [run], weakref.ref(run, ended.put)
    del run
    try:
        start_thread(handed.pop())
    except RuntimeError:  # At shutdown, or at a limit on threads.
        results.append(call())
    else:
        ended.get()
    del watcher
    if results:
        return results.pop()
    raise (
        errors.pop() if errors else MemoryError("a thread of poolkit's died as it started; free some memory")
    )


class _Caller(thread._local):
    def __init__(self) -> None:
        self.stack_bytes = _stack_bytes()
        self.can_run_kernels = self.stack_bytes >= _LEAST_FOR_KERNELS


def _stack_bytes() -> int:
    """Returns the size of the calling thread's stack."""
    if sys.platform == "win32":
        low, high = ctypes.c_size_t(), ctypes.c_size_t()
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(high))
        return high.value - low.value
    if sys.platform != "linux":
        return _LEAST_FOR_KERNELS
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(STACK_BYTES)
    attributes = (ctypes.c_int64 * 16)()  # Larger than any pthread_attr_t.
    libc.pthread_self.restype = ctypes.c_void_p
    if libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), attributes) == 0:
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value


caller = _Caller()
