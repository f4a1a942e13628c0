"""The process that holds one library, and checks and times it on request."""

import gc
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from .cases import Case
from .libraries import COPY, Library
from .libraries.adapter import Adapter, Array, Step
from .timing import wait_until_idle

# For sums, as a share of the largest expected value: room for any order of addition, in the dtype itself.
TOLERANCE = {"float32": 1e-5, "float16": 1e-2}
TRIAL_SECONDS = 0.03


class WrongResultError(Exception):
    pass


class Worker:
    """Each public method is a request that the driver can make."""

    _library: Library
    _adapter: Adapter
    _steps: list[Step]

    def open(self, library: Library, device: str) -> tuple[str, str]:
        self._library = library
        self._adapter = library.open(device)
        # The libraries' imports leave so many objects that a full collection would take longer than a case.
        gc.freeze()
        return self._adapter.version, self._adapter.hardware()

    def prepare(self, case: Case, files: dict[str, Path]) -> float | None:
        """Compile the case and check its results. Returns the bytes saved per output element, if known."""
        samples = {name: np.load(file, mmap_mode="c") for name, file in files.items()}
        x = self._adapter.load(samples["x"], case.row.batch)
        dy = self._adapter.load(samples["dy"], case.row.batch) if case.training else None
        self._steps = self._adapter.prepare(case, x, dy)
        for step in self._steps:
            if self._library == COPY:
                self._adapter.complete(step)
            else:
                for name, result in zip(("y", "dx") if case.training else ("y",), step.call(), strict=True):
                    self._check(case, name, self._adapter.unload(case, result), samples[name])
        return self._steps[0].saved_bytes_per_output

    def time(self, budget: float) -> list[float]:
        # Chosen here because only now does this process have the machine to itself.
        if len(self._steps) > 1:
            self._steps = [min(self._steps, key=self._trial_seconds)]
        gc.disable()
        try:
            return self._adapter.time(self._steps[0], budget)
        finally:
            gc.enable()

    def release(self) -> None:
        self._steps = []
        gc.collect()
        self._adapter.release()

    def _trial_seconds(self, step: Step) -> float:
        wait_until_idle()
        return min(self._adapter.time(step, TRIAL_SECONDS) + self._adapter.time(step, TRIAL_SECONDS))

    def _check(self, case: Case, name: str, actual: Array, samples: np.ndarray) -> None:
        """Uses only what every library's arrays offer, so that a GPU's results can stay where they are."""
        batch = case.row.batch
        if self._library.is_peer and len(actual) == batch:
            # A peer need only be shown to do the same job.
            actual, samples, batch = actual[-1:], samples[(batch - 1) % len(samples)][None], 1
        expected = self._adapter.load(samples, batch)
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise WrongResultError(
                f"{name} is {actual.dtype} {tuple(actual.shape)}, not {case.dtype} {tuple(expected.shape)}"
            )
        if case.row.moves_blocks or (case.row.op == "max" and name == "y"):
            tolerance = 0.0
        else:
            tolerance = TOLERANCE[case.dtype] * float(abs(samples).max())
        error = abs(actual - expected)
        if not (error <= tolerance).all():
            raise WrongResultError(f"{name} is off by {float(error.max()):.3g}; {tolerance:.3g} is allowed")


def serve(worker: object) -> None:
    """Answer each (method, *arguments) with (result, None) or (None, (summary, traceback))."""
    connection = Connection(int(sys.argv[1]))
    while True:
        try:
            method, *arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = getattr(worker, method)(*arguments), None
        except Exception as error:
            message = " ".join(str(error).split())[:200]
            reply = None, (f"{type(error).__name__}: {message}", traceback.format_exc())
        wait_until_idle()
        connection.send(reply)


if __name__ == "__main__":
    serve(Worker())
