"""What a call costs when there is next to nothing to compute."""

import timeit

import torch
from torch.nn import functional

import poolkit as pk
import poolkit.torch

from ..cases import Row
from ..markdown import section

CALLS_PER_TIMING, ROUNDS = 200, 7


@torch.enable_grad()  # PyTorch starts so, but an earlier section may have turned it off.
def report(rows: list[Row]) -> str:
    x, dy = torch.rand(1, 8, 8, 8), torch.rand(1, 8, 4, 4)
    leaf, array, out = x.clone().requires_grad_(), x.numpy(), dy.numpy().copy()
    calls = {
        "`torch.nn.functional.max_pool2d`": lambda: functional.max_pool2d(x, 2),
        "`poolkit.torch.max_pool2d`": lambda: poolkit.torch.max_pool2d(x, 2),
        "`max_pool` of a tensor": lambda: pk.max_pool(x, 2, layout="NCHW"),
        "`max_pool` of a NumPy array": lambda: pk.max_pool(array, 2, layout="NCHW"),
        "The same with `out`": lambda: pk.max_pool(array, 2, layout="NCHW", out=out),
        "PyTorch's, with backward": lambda: torch.autograd.grad(functional.max_pool2d(leaf, 2), leaf, dy),
        "The drop-in, with backward": lambda: torch.autograd.grad(
            poolkit.torch.max_pool2d(leaf, 2), leaf, dy
        ),
    }
    declined = {
        "PyTorch's, declined under `enable()`": calls["`torch.nn.functional.max_pool2d`"],
        "The same, with backward": calls["PyTorch's, with backward"],
    }
    rounds = []
    for _ in range(ROUNDS):
        rounds.append([timeit.timeit(call, number=CALLS_PER_TIMING) for call in calls.values()])
        with poolkit.torch.enable():
            rounds[-1] += [timeit.timeit(call, number=CALLS_PER_TIMING) for call in declined.values()]
    lines = [
        [name, f"{min(times) / CALLS_PER_TIMING * 1e6:.1f}"]
        for name, *times in zip(calls | declined, *rounds, strict=True)
    ]
    introduction = f"A 2x2 max of a 1x8x8x8 array, as the best of {ROUNDS} turns."
    return section("Small calls", introduction, ["Call", "Microseconds"], lines)
