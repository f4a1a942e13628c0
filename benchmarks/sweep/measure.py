"""Checks and times one case, with poolkit and its peers in this process."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..cases import MODES, Case
from ..libraries import COPY, POOLKIT, PYTORCH
from ..tensors import inputs
from ..timing import first_call_seconds, time_on_host, wait_until_idle
from .draw import describe
from .report import LAYERS, Timing

SECONDS_PER_LIBRARY = 0.02

# For sums, as a share of the largest value.
_TOLERANCE = {2: 2e-2, 4: 1e-4, 8: 1e-9}


class Bench:
    def __init__(self, device: str) -> None:
        self._device = device
        self._adapters = {library: library.open(device) for library in (COPY, POOLKIT, PYTORCH)}
        self.hardware = self._adapters[COPY].hardware()

    def measure_layer(self, case: Case) -> Timing:
        groups = (MODES[case.mode], case.row.op, f"{case.row.rank}-D", f"channels-{case.layout}", case.dtype)
        timing = Timing(LAYERS, int(case.row.name), describe(case), groups)
        x, dy = inputs(case, self._device)
        with _recording_failure(timing):
            # Preparing to train makes the forward call, and so compiles.
            ours: list[Any] = []
            timing.first_call = first_call_seconds(lambda: ours.extend(self._first_call(case, x, dy)))
            self._check_layer(case, ours[1:], x, dy)
            timing.seconds = statistics.median(self._adapters[POOLKIT].time(ours[0], SECONDS_PER_LIBRARY))
            timing.copy = self._seconds(COPY, case, x, dy) * (2 if case.training else 1)
            # PyTorch refuses many pairs of dtype and layout.
            with contextlib.suppress(RuntimeError):
                timing.peers[PYTORCH.label] = self._seconds(PYTORCH, case, x, dy)
        return timing

    @torch.enable_grad()
    def measure_job(self, kind: str, number: int, job: Any) -> Timing:
        """For a `kinds.Job`. Each peer's result is compared with poolkit's."""
        timing = Timing(kind, number, job.title)
        with _recording_failure(timing):
            ours: list[Any] = []
            timing.first_call = first_call_seconds(lambda: ours.append(job.call()))
            for name, peer in job.peers.items():
                _compare(name, job, ours[0], peer())
            ours.clear()
            timing.seconds = _median(job.call)
            timing.peers = {name: _median(peer) for name, peer in job.peers.items()}
        return timing

    def _first_call(self, case: Case, x: torch.Tensor, dy: torch.Tensor | None) -> list[Any]:
        """The step, and then its results."""
        (step,) = self._adapters[POOLKIT].prepare(case, x, dy)
        return [step, *step.call()]

    def _seconds(self, library: Any, case: Case, x: torch.Tensor, dy: torch.Tensor | None) -> float:
        adapter = self._adapters[library]
        ways = adapter.prepare(case, x, dy)
        return min(statistics.median(adapter.time(step, SECONDS_PER_LIBRARY)) for step in ways)

    def _check_layer(
        self, case: Case, results: list[torch.Tensor], x: torch.Tensor, dy: torch.Tensor | None
    ) -> None:
        """Three samples of the batch. PyTorch has every case in float64, and breaks ties as poolkit does."""
        chosen = sorted({0, len(x) // 2, len(x) - 1})
        wide = [None if tensor is None else tensor.detach()[chosen].double() for tensor in (x, dy)]
        few = replace(case, row=replace(case.row, batch=len(chosen)))
        for actual, exact in zip(results, self._adapters[PYTORCH].prepare(few, *wide)[0].call(), strict=True):
            expected = (exact if x.is_floating_point() else exact.round()).to(x.dtype)
            sampled = torch.stack([actual[sample] for sample in chosen])
            if not torch.equal(sampled, expected):
                torch.testing.assert_close(sampled, expected)


@contextlib.contextmanager
def _recording_failure(timing: Timing):
    try:
        yield
    except Exception as error:
        timing.failure = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _median(call: Callable[[], object]) -> float:
    wait_until_idle()
    return statistics.median(time_on_host(call, 2 * SECONDS_PER_LIBRARY))


def _compare(peer: str, job: Any, ours: Any, theirs: Any) -> None:
    inside = tuple(slice(margin, -margin) for margin in job.margins)
    actual, expected = (torch.as_tensor(each).detach()[inside] for each in (ours, theirs))
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {tuple(actual.shape)}, but {peer}'s is {tuple(expected.shape)}")
    allowed = job.rounding
    if actual.is_floating_point():
        allowed = _TOLERANCE[actual.itemsize] * float(expected.abs().max())
    error = float(np.abs((actual.double() - expected.double()).numpy()).max())
    if not error <= allowed:
        raise AssertionError(f"{error:.3g} away from {peer}; {allowed:.3g} is allowed")
