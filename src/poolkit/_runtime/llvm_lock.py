"""Keeps other threads, forks and signal handlers out of llvmlite while poolkit is in it.

llvmlite locks single calls, not sequences of them. And if an exception such as Ctrl-C's is raised between
its freeing an object and its noting so, it frees the object again, which aborts the process.
"""

import functools
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import ParamSpec, TypeVar

from poolkit._runtime.real_threads import thread
from poolkit._runtime.stacks import STACK_BYTES, caller, on_another_thread

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A new thread's stack and its allocator's arena, and as much again as the largest kernels take.
_COMPILING_BYTES = 96 << 20

# Whoever wants both takes them in this order. An interrupted caller gives up the first, and leaves the
# second with the thread that finishes its work.
_COMPILING, _IN_LLVM = thread.RLock(), thread.RLock()

if hasattr(os, "register_at_fork"):
    # A child must not inherit a compilation that no thread of its own will finish.
    for _lock in (_IN_LLVM, _COMPILING):  # A fork takes them in reverse.
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _ThisThread(thread._local):
    is_in_llvm = False


_this_thread = _ThisThread()


def compiling() -> AbstractContextManager[object]:
    """Returns the lock that guards a cache of kernels.

    A finaliser that runs in the middle of LLVM's work takes no lock, or it would wait for its own caller.
    """
    return nullcontext() if _this_thread.is_in_llvm else _COMPILING


def holding_llvm_lock(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        def locked() -> Result:
            with _IN_LLVM:
                _this_thread.is_in_llvm = True
                try:
                    return function(*arguments, **options)
                finally:
                    _this_thread.is_in_llvm = False

        if _this_thread.is_in_llvm:
            return function(*arguments, **options)
        check_headroom(_COMPILING_BYTES)
        # Python runs signal handlers on the main thread alone, and at its very end runs no other.
        main = threading.main_thread()
        # A greenlet has an ident of its own, and after a fork the main thread's native id may be out of date.
        is_main = threading.get_ident() == main.ident or thread.get_native_id() == main.native_id
        is_exposed = (is_main or caller.stack_bytes < STACK_BYTES) and not sys.is_finalizing()
        return on_another_thread(locked) if is_exposed else locked()

    return guarded


def check_headroom(size: int) -> None:
    """Raises a `MemoryError` unless this many bytes are free. LLVM would abort the process instead."""
    # Linux's limit on data counts only private memory. Windows counts any, and a private copy twice.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    try:
        mmap.mmap(-1, size, access=access).close()
    except (OSError, MemoryError):
        raise MemoryError(
            f"poolkit needs {size >> 20} MiB of free address space to compile a kernel; "
            "free some memory, or raise the process's limit"
        ) from None
