"""What a call costs when there is next to nothing to compute."""

import timeit
from collections.abc import Callable

import torch
from torch.nn import functional

import poolkit as pk
import poolkit.torch

from ..cases import Row
from ..markdown import factor, section

CALLS_PER_TIMING = 2000


@torch.enable_grad()  # PyTorch starts so, but an earlier section may have turned it off.
def report(rows: list[Row]) -> str:
    x = torch.rand(1, 8, 8, 8)
    array = x.numpy()
    calls = {
        "torch.nn.functional.max_pool2d": lambda: functional.max_pool2d(x, 2),
        "poolkit.torch.max_pool2d": lambda: poolkit.torch.max_pool2d(x, 2),
        "poolkit.max_pool, tensor": lambda: pk.max_pool(x, 2, layout="NCHW"),
        "poolkit.max_pool, NumPy": lambda: pk.max_pool(array, 2, layout="NCHW"),
    }
    times = [_seconds(call) for call in calls.values()]
    lines = [
        [name, f"{seconds * 1e6:.1f}", factor(seconds / times[0])]
        for name, seconds in zip(calls, times, strict=True)
    ]
    introduction = "A 2x2 max of a 1x8x8x8 array, best of 7 loops. The drop-in's target is at most 3."
    return section("Small calls", introduction, ["Call", "Microseconds", "Over PyTorch's"], lines)


def _seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=CALLS_PER_TIMING, repeat=7)) / CALLS_PER_TIMING
