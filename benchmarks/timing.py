"""Timing on the host's clock, and leaving the cores free for whoever is timed next."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from unittest import mock

# Beyond this a call is too costly to throw its time away, so the last warm-up counts.
SLOW_CALL_SECONDS = 0.05

# With the default allocator, a library that maps its results afresh never settles.
_SETTLING_SECONDS = 0.3


def time_on_host(call: Callable[[], object], budget: float) -> list[float]:
    """Seconds per call, for about `budget` seconds. Each result is freed inside its own timing."""
    # The first call finds its threads asleep and another process's data in the caches. It may also grow the
    # heap again, since whatever ran in between has split the blocks that it last freed.
    last = settle_heap(call, quiet_calls=1, most_calls=4)
    times = [last if last > SLOW_CALL_SECONDS else elapsed(call)]
    deadline = time.perf_counter() + budget - times[0]
    while time.perf_counter() < deadline:
        times.append(elapsed(call))
    return times


def settle_heap(call: Callable[[], object], quiet_calls: int = 3, most_calls: int = 20) -> float:
    """Call until there are no page faults, and return the last call's time.

    Even an allocator that reuses memory takes several calls to stop growing, and those are far slower.
    """
    import resource  # Windows lacks it, and its tests import this module for the models.

    deadline, quiet = time.perf_counter() + _SETTLING_SECONDS, 0
    for _ in range(most_calls):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        seconds = elapsed(call)
        quiet = quiet + 1 if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 8 else 0
        if quiet == quiet_calls or time.perf_counter() > deadline:
            break
    return seconds


def median_seconds(call: Callable[[], object], budget: float = 0.15) -> float:
    """For calls that share a process with other libraries, whose threads may still be spinning."""
    settle_heap(call)
    wait_until_idle()
    return statistics.median(time_on_host(call, budget))


def elapsed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_call_seconds(call: Callable[[], object]) -> float:
    """Times a call that finds no kernel on disk, so that it must compile all that it needs."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, POOLKIT_CACHE_DIR=folder):
        return elapsed(call)


def wait_until_idle() -> None:
    """Return once this process's thread pools have stopped spinning, or after a second."""
    interval = 0.01  # Other threads' time is booked at scheduler ticks, which may be this far apart.
    for _ in range(100):
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 10:
            return
