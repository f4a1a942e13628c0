"""Reuses the memory of large results once they are freed, since fresh pages cost as much as the pooling.

The pool only holds a reference to each recent buffer. One that nothing else refers to is free, and one that
the pool lets go of is its result's alone, like any other array's.
"""

import atexit
import functools
import math
import os
import time
from collections.abc import Callable
from typing import Protocol

from poolkit._arrays import Array
from poolkit._backends.pages import HUGE_PAGE, discard_pages
from poolkit._runtime.real_threads import sleep, thread
from poolkit._runtime.stacks import start_thread

_DEFAULT_MEBIBYTES = 256

# A call that comes round less often than this gains too little from warm pages to keep memory for it.
_IDLE_SECONDS = 1.0
_WATCH_SECONDS = 0.5

Allocate = Callable[[Array], Array]


class Buffer(Protocol):
    """A reference to the memory of a new result."""

    address: int

    def __init__(self, result: Array) -> None: ...

    def is_free(self) -> bool:
        """Whether the memory is as it was allocated, and nothing else can reach it."""


@functools.cache
def _cap() -> int:
    setting = os.environ.get("POOLKIT_RECYCLE_MIB", "").strip() or str(_DEFAULT_MEBIBYTES)
    if not setting.isdecimal():
        raise ValueError(f"POOLKIT_RECYCLE_MIB is {setting!r}; set it to 0 or more mebibytes, or unset it")
    return int(setting) << 20


def _footprint(size: int) -> int:
    """Returns the most memory that a buffer takes, allowing for its alignment to a huge page."""
    return size + HUGE_PAGE


def recycling(kind: type[Buffer], size: int, allocate: Allocate, reuse: Callable[..., Array]) -> Allocate:
    """Returns an allocator that calls `reuse(first, buffer)` on a free buffer, or else `allocate`.

    The buffer must be of this kind and size.
    """
    if _footprint(size) > _cap():
        return allocate
    last_call = -math.inf

    def recycled(first: Array) -> Array:
        nonlocal last_call
        now, before = time.monotonic(), last_call
        last_call = now
        with _pool.lock:
            if buffer := _pool.take(kind, size):
                result = reuse(first, buffer)
                _pool.hold(buffer, size)
                return result
            # Sizes that never come again would only keep memory from the library's own allocator. So of the
            # results that are new in size, only the latest is held, and it is let go before another is made.
            _pool.drop_newcomer()
            result = allocate(first)
            _pool.hold(kind(result), size, is_newcomer=now - before >= _IDLE_SECONDS)
            return result

    return recycled


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # A finaliser or a signal handler may pool an array while its thread has the lock.
        self.lock = thread.RLock()
        self._held: dict[Buffer, tuple[int, float]] = {}  # each one's size, and when it was lent
        self._newcomer = 0  # the id of one of those
        self._is_watched = False

    def take(self, kind: type[Buffer], size: int) -> Buffer | None:
        for buffer, (held, _) in reversed(self._held.copy().items()):
            if held == size and type(buffer) is kind and (entry := self._held.pop(buffer, None)):
                if buffer.is_free():
                    return buffer
                self._held[buffer] = entry
        return None

    def drop_newcomer(self) -> None:
        for buffer in self._held.copy():
            if id(buffer) == self._newcomer:
                self._held.pop(buffer, None)

    def hold(self, buffer: Buffer, size: int, *, is_newcomer: bool = False) -> None:
        if not self._is_watched:
            try:
                start_thread(self._watch)
            except RuntimeError:  # At shutdown or at a thread limit, nothing would give the memory back.
                return
            self._is_watched = True
        self._held[buffer] = size, time.monotonic()
        if is_newcomer or id(buffer) == self._newcomer:
            self._newcomer = id(buffer) if is_newcomer else 0
        self._trim()

    def close(self) -> None:
        """Drops all buffers at exit. A daemon thread that freed a tensor then would abort the process."""
        with self.lock:
            self._held.clear()

    def _trim(self) -> None:
        room, cutoff = _cap(), time.monotonic() - _IDLE_SECONDS
        for buffer, (size, lent) in sorted(self._held.items(), key=lambda item: -item[1][1]):
            room -= _footprint(size)
            entry = self._held.pop(buffer, None) if room < 0 or lent < cutoff else None
            # The C allocator may keep what is freed, in holes that results of other sizes do not fit.
            if entry and buffer.is_free():
                discard_pages(buffer.address, size)

    def _watch(self) -> None:
        while True:
            sleep(_WATCH_SECONDS)
            with self.lock:
                self._trim()
                if not self._held:
                    self._is_watched = False
                    return


_pool = _Pool()
atexit.register(_pool.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
