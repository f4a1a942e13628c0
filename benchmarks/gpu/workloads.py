"""Whole PyTorch workloads, with and without `enable()`."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from ..markdown import factor, milliseconds, section
from . import Job, Part, Settings

# The batches of `benchmarks.workloads` suit a CPU, and are made this many times as large.
SCALE = 8

# By their names there. ResNet-50 is left out, since it needs a download.
NAMES = ("peaks", "skeleton", "boundary", "similarity", "unet3d", "unet3d_training")
COMPILED = ("peaks", "skeleton", "similarity")


class Timed(NamedTuple):
    without: float
    enabled: float
    outcomes: str  # as `usage()` gives them

    def __str__(self) -> str:
        return (
            f"{milliseconds(self.without)} ms without, {milliseconds(self.enabled)} ms with; {self.outcomes}"
        )


def _jobs(settings: Settings) -> dict[str, Job]:
    if settings.is_rehearsal:
        return {
            name: functools.partial(_prepare, name, "cpu", 0) for name in ("peaks", "similarity", "unet3d")
        }
    names = [*NAMES, *(f"{name}_compiled" for name in COMPILED)]
    return {name: functools.partial(_prepare, name, settings.device, SCALE) for name in names}


def _prepare(name: str, device: str, scale: float) -> Callable[[], Timed]:
    import torch

    import poolkit.torch

    from ..workloads import on_networks, on_pytorch
    from .worker import seconds_in_loop

    workload = (on_pytorch.WORKLOADS | on_networks.WORKLOADS)[name]

    def run(switch: Callable[[], contextlib.AbstractContextManager], action: Callable) -> tuple[object, str]:
        """What `action` makes of the workload's step, and the outcomes of its pooling calls.

        The step is built anew, so that it never runs what was compiled for the other version.
        """
        torch.compiler.reset()
        with switch():
            with torch.device(device):
                step = workload.build(scale=scale)
            return action(step), "; ".join(sorted({outcome for _, _, outcome in poolkit.usage()}))

    def warm_then_time(step: Callable[[], object]) -> float:
        step()
        return seconds_in_loop(step)

    switches = (contextlib.nullcontext, poolkit.torch.enable)
    expected, results = (run(switch, lambda step: step())[0] for switch in switches)
    for result, reference in zip(results, expected, strict=True):
        torch.testing.assert_close(result, reference, rtol=0, atol=1e-3 * float(reference.abs().max()))

    def measure() -> Timed:
        (without, _), (enabled, outcomes) = (run(switch, warm_then_time) for switch in switches)
        return Timed(without, enabled, outcomes)

    return measure


def _table(found: dict[str, Timed]) -> str:
    rows = [
        [name, milliseconds(without), milliseconds(enabled), factor(without / enabled), outcomes]
        for name, (without, enabled, outcomes) in found.items()
    ]
    introduction = f"The workloads of `benchmarks/workloads`, with batches {SCALE} times as large."
    return section(
        "Summary", introduction, ["Workload", "Without, ms", "With, ms", "Speed", "Outcomes"], rows
    )


PART = Part("Workloads under enable()", 70, _jobs, _table)
