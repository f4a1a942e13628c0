"""One pool at growing sizes, from where only the host's time counts to where only the GPU's does."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..markdown import section
from ..timing import first_call_seconds
from . import Job, Part, Settings

SHAPES = [(1, 8, 8, 8), (1, 64, 112, 112), (8, 64, 112, 112), (32, 64, 112, 112), (128, 64, 112, 112)]


class Timed(NamedTuple):
    """Microseconds per call."""

    pytorch: float
    enabled: float
    poolkit: float
    first_call: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {time:.1f} µs" for name, time in self._asdict().items())


def _jobs(settings: Settings) -> dict[str, Job]:
    return {
        "x".join(map(str, shape)) + ", with backward" * trains: functools.partial(
            _prepare, shape, trains, settings.device
        )
        for shape in (SHAPES[:1] if settings.is_rehearsal else SHAPES)
        for trains in (False, True)
    }


def _prepare(shape: tuple[int, ...], trains: bool, device: str) -> Callable[[], Timed]:
    import torch
    from torch.nn import functional

    import poolkit.torch

    from .worker import seconds_in_loop

    x = torch.rand(shape, device=device).half().contiguous(memory_format=torch.channels_last)
    dy = torch.ones_like(functional.max_pool2d(x, 3, 2, 1))
    x.requires_grad_(trains)

    def step(pool: Callable[..., torch.Tensor]) -> torch.Tensor:
        y = pool(x, 3, 2, 1)
        return torch.autograd.grad(y, x, dy)[0] if trains else y

    theirs = functools.partial(step, functional.max_pool2d)
    ours = functools.partial(step, functools.partial(poolkit.max_pool, layout="NCHW"))
    first_call = first_call_seconds(ours)
    torch.testing.assert_close(ours(), theirs())
    with poolkit.torch.enable():
        theirs()

    def measure() -> Timed:
        with poolkit.torch.enable():
            theirs()
            enabled = seconds_in_loop(theirs)
        seconds = (seconds_in_loop(theirs), enabled, seconds_in_loop(ours), first_call)
        return Timed(*(each * 1e6 for each in seconds))

    return measure


def _table(found: dict[str, Timed]) -> str:
    rows = [[name, *(f"{time:.0f}" for time in times)] for name, times in found.items()]
    introduction = (
        "A 3x3 max pool at stride 2, channels-last in float16, in microseconds per call of a loop. The first "
        "call compiles, beside other processes, unless its kernel is cached."
    )
    header = ["Input", "PyTorch", "Under enable()", "poolkit.max_pool", "Its first call"]
    return section("Summary", introduction, header, rows)


PART = Part("Small calls", 25, _jobs, _table)
