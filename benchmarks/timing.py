"""Timing on the host's clock, and leaving the cores free for whoever is timed next."""

import resource
import statistics
import time
from collections.abc import Callable

# Beyond this a call is too costly to make without timing it; the one that was checked is its warm-up.
SLOW_CALL_SECONDS = 0.05


def time_on_host(call: Callable[[], object], budget: float) -> list[float]:
    """Seconds per call, for about `budget` seconds. Each result is freed inside its own timing."""
    # The first call finds its threads asleep and another process's data in the caches.
    first = elapsed(call)
    times = [first if first > SLOW_CALL_SECONDS else elapsed(call)]
    deadline = time.perf_counter() + budget - times[0]
    while time.perf_counter() < deadline:
        times.append(elapsed(call))
    return times


def settle_heap(call: Callable[[], object]) -> None:
    """Even an allocator that reuses memory takes several calls to stop growing, and those are far slower."""
    deadline, quiet = time.perf_counter() + 1, 0
    for _ in range(20):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        call()
        quiet = quiet + 1 if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 8 else 0
        if quiet == 3 or time.perf_counter() > deadline:
            return


def median_seconds(call: Callable[[], object], budget: float = 0.15) -> float:
    """For calls that share a process with other libraries, whose threads may still be spinning."""
    settle_heap(call)
    wait_until_idle()
    return statistics.median(time_on_host(call, budget))


def elapsed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_until_idle() -> None:
    """Return once this process's thread pools have stopped spinning, or after a second."""
    interval = 0.01  # Other threads' time is booked at scheduler ticks, which may be this far apart.
    for _ in range(100):
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 10:
            return
