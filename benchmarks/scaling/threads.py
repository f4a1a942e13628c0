"""Two threads against one, on calls that have no batch to divide."""

from collections.abc import Callable
from functools import partial

import torch

import poolkit as pk

from ..cases import Row
from ..markdown import factor, milliseconds, section
from ..tensors import random_tensor
from ..timing import median_seconds

CALLS = {
    "One RGB image, max 5x5 stride 1": ((2048, 2048, 3), lambda x: pk.max_pool(x, 5, 1, layout="HWC")),
    "One channel, max 3x3 stride 2": ((4096, 4096), lambda x: pk.max_pool(x, 3, 2)),
    "One channel, max 31x31 stride 1": ((2048, 2048), lambda x: pk.max_pool(x, 31, 1)),
    "One channel, mean 31x31 stride 1": ((2048, 2048), lambda x: pk.avg_pool(x, 31, 1)),
    "One signal, max 9 stride 1": ((2**23,), lambda x: pk.max_pool(x, 9, 1)),
    "One window, max": ((4096, 4096), lambda x: pk.max_pool(x, 4096)),
    "One window, mean": ((4096, 4096), lambda x: pk.avg_pool(x, 4096)),
}


def report(rows: list[Row]) -> str:
    source = random_tensor((4096, 2048), "float32")
    lines = [["Copy, for the memory limit", "tensor", *_times(partial(source.clone().copy_, source))]]
    for name, (shape, function) in CALLS.items():
        x = random_tensor(shape, "float32")
        lines.append([name, "tensor", *_times(partial(function, x))])
        lines.append([name, "NumPy", *_times(partial(function, x.numpy()))])
    introduction = "Milliseconds in float32. The target is 1.6 where one thread is not at the memory limit."
    return section("Threads", introduction, ["Call", "Array", "One", "Two", "Speed-up"], lines)


def _times(call: Callable[[], object]) -> list[str]:
    before = pk.get_num_threads(), torch.get_num_threads()
    times = []
    for count in (1, 2):
        pk.set_num_threads(count)
        torch.set_num_threads(count)
        times.append(median_seconds(call))
    pk.set_num_threads(before[0])
    torch.set_num_threads(before[1])
    return [*map(milliseconds, times), factor(times[0] / times[1])]
