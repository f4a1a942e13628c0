"""Checks and times one case, with poolkit, PyTorch and the copy in this process."""

import contextlib

import torch

from ..cases import Case
from ..libraries import COPY, POOLKIT, PYTORCH
from ..libraries.adapter import Step
from ..results import Result
from ..tensors import inputs

SECONDS_PER_LIBRARY = 0.02


class Bench:
    def __init__(self, device: str) -> None:
        self._device = device
        self._adapters = {library: library.open(device) for library in (COPY, POOLKIT, PYTORCH)}
        self.hardware = self._adapters[COPY].hardware()

    def measure(self, case: Case) -> Result:
        result = Result(case)
        x, dy = inputs(case, self._device)
        try:
            steps = {library: self._adapters[library].prepare(case, x, dy) for library in (COPY, POOLKIT)}
            self._check(case, steps[POOLKIT][0], x, dy)
        except Exception as error:
            result.failures[POOLKIT] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            return result

        for library, (step,) in steps.items():
            result.samples[library] = self._adapters[library].time(step, SECONDS_PER_LIBRARY)
        # PyTorch refuses many pairs of dtype and layout.
        with contextlib.suppress(RuntimeError):
            peer = self._adapters[PYTORCH]
            ways = [peer.time(step, SECONDS_PER_LIBRARY) for step in peer.prepare(case, x, dy)]
            result.samples[PYTORCH] = min(ways, key=min)
        return result

    def _check(self, case: Case, step: Step, x: torch.Tensor, dy: torch.Tensor | None) -> None:
        """PyTorch has every case in float64, and breaks ties as poolkit does."""
        wide = [None if tensor is None else tensor.detach().double() for tensor in (x, dy)]
        reference = self._adapters[PYTORCH].prepare(case, *wide)[0]
        for actual, exact in zip(step.call(), reference.call(), strict=True):
            expected = (exact if x.is_floating_point() else exact.round()).to(x.dtype)
            if not torch.equal(actual, expected):
                torch.testing.assert_close(actual, expected)
