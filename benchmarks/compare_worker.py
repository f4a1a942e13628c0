"""The process that times one commit's poolkit for `compare.py`."""

import statistics
import time

import torch

from .cases import Case
from .libraries import POOLKIT
from .tensors import inputs
from .timing import settle_heap, time_on_host
from .worker import serve


class Worker:
    def __init__(self) -> None:
        self._adapter = POOLKIT.open("cpu")

    def time(self, case: Case, budget: float, one_thread: bool) -> float:
        """Gives the seconds of a call: the median on the clock, or the least processor time of one thread."""
        if one_thread:
            torch.set_num_threads(1)
        (step,) = self._adapter.prepare(case, *inputs(case))
        step.call()  # This compiles.
        settle_heap(step.call)
        if not one_thread:
            return statistics.median(time_on_host(step.call, budget))
        times: list[float] = []
        while sum(times) < budget:
            start = time.thread_time()
            step.call()
            times.append(time.thread_time() - start)
        return min(times)


if __name__ == "__main__":
    serve(Worker())
