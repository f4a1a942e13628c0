"""The process that prepares and measures one job at a time."""

import gc
import statistics
from collections.abc import Callable
from typing import Any

import torch

from ..timing import elapsed
from ..worker import serve
from . import Job

# A loop of calls is timed this often, and is made about this long.
TURNS, TURN_SECONDS = 3, 0.02


class JobWorker:
    """Each public method is a request that the driver can make."""

    _measure: Callable[[], Any]

    def describe(self, device: str) -> tuple[str, int]:
        """The device and the software, in words, and the bytes of the device's memory that are free."""
        software = f"PyTorch {torch.__version__}"
        if device == "cpu":
            return f"the CPU, as a rehearsal whose times mean nothing, with {software}", 0
        hardware = f"{torch.cuda.get_device_name()}, with CUDA {torch.version.cuda} and {software}"
        return hardware, torch.cuda.mem_get_info()[0]

    def prepare(self, job: Job) -> None:
        torch.set_grad_enabled(True)  # A layer's adapter may have turned it off.
        self._measure = job()
        _wait_for_gpu()

    def measure(self) -> Any:
        found = self._measure()
        del self._measure
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return found


def seconds_in_loop(call: Callable[[], object]) -> float:
    """The time per call in a loop as a user writes it: on the host's clock, with one wait at its end."""

    def run(calls: int) -> None:
        for _ in range(calls):
            call()
        _wait_for_gpu()

    once = elapsed(lambda: run(1))
    if once > TURNS * TURN_SECONDS:
        return once
    calls = max(round(TURN_SECONDS / once), 1)
    return statistics.median(elapsed(lambda: run(calls)) for _ in range(TURNS)) / calls


def _wait_for_gpu() -> None:
    """Waits for every stream, CuPy's and JAX's too."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()


if __name__ == "__main__":
    serve(JobWorker())
