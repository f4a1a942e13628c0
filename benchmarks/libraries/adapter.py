"""What a worker needs from a library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cases import Case
from ..machine import describe_processor
from ..timing import time_on_host

Array = Any  # The library's own array type.

# Writing over this much empties any GPU's L2 cache. It also keeps the GPU busy for half a millisecond or
# more, in which the host queues the call, so that the time is the device's and not Python's.
GPU_FLUSH_BYTES = 2**30
GPU_REPEATS = 10


@dataclass(frozen=True)
class Step:
    """A case made ready. `call` returns (y,), or (y, dx) when training."""

    call: Callable[[], tuple[Array, ...]]
    saved_bytes_per_output: float | None = None


class Adapter(ABC):
    """Arrays cross this interface with their axes in memory order: (N, ..., C) for channels-last."""

    version: str

    def __init__(self, device: str) -> None:
        self.device = device

    def hardware(self) -> str:
        return describe_processor()

    def load(self, samples: np.ndarray, batch: int) -> Array:
        """A new array on the device that repeats `samples` to fill a batch."""
        return np.take(samples, np.arange(batch) % len(samples), axis=0)

    @abstractmethod
    def prepare(self, case: Case, x: Array, dy: Array | None) -> list[Step]:
        """The ways to run the case. Where there are several, the worker keeps the fastest."""

    def unload(self, case: Case, result: Array) -> Array:
        """A result of `Step.call`, in the form that `load` gives."""
        return np.asarray(result)

    def complete(self, step: Step) -> None:
        """Make the call, and leave none of its work running on the host's cores."""
        step.call()

    def time(self, step: Step, budget: float) -> list[float]:
        return time_on_host(step.call, budget)

    def release(self) -> None:  # noqa: B027
        """Give up whatever the library kept from the last case. Most keep nothing."""
