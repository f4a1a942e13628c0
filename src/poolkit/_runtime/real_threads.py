"""The operating system's threads and locks, also where gevent or eventlet has put greenlets in their place.

A greenlet cannot run a kernel beside its caller, and one that waits for a real lock stops all the others.
"""

import importlib.machinery
import importlib.util
from _queue import SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import _thread as thread
else:
    # Those libraries patch the imported module. A second copy of it has the original functions.
    _spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    thread = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(thread)

__all__ = ["SimpleQueue", "sleep", "thread"]


def sleep(seconds: float) -> None:
    lock = thread.allocate_lock()
    with lock:
        lock.acquire(timeout=seconds)
