"""Random calls of the kinds that lie off a network's layers, each with the peers that can do the job."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import dask.array
import numpy as np
import torch
from torch.nn import functional

import poolkit as pk
import poolkit.torch

from . import peers
from .draw import between

POOLS = {"max": pk.max_pool, "mean": pk.avg_pool}


@dataclass(frozen=True)
class Job:
    """Peers treat borders in their own ways, so results are compared only inside `margins`."""

    title: str
    call: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    margins: tuple[int, ...] = ()
    rounding: int = 0  # how far a peer's integers may be off


def _noise(random: Random, shape: tuple[int, ...], dtype: str, below: int = 120) -> np.ndarray:
    generator = np.random.default_rng(random.getrandbits(32))
    return generator.integers(1, below, shape, np.uint8).astype(dtype)


def _tensor(random: Random, *shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(random.getrandbits(32)))


def _named(x: Any) -> str:
    is_last = isinstance(x, torch.Tensor) and not x.is_contiguous()
    return f"{str(x.dtype).removeprefix('torch.')} {'x'.join(map(str, x.shape))}" + " last" * is_last


def _filter(random: Random, x: np.ndarray, rank: int, window: int, stride: int = 1) -> Job:
    """An odd window around every `stride`-th element of the first `rank` axes."""
    name = random.choice(list(POOLS))
    return Job(
        f"{name} window {window} stride {stride}, {_named(x)}",
        partial(POOLS[name], x, window, stride, window // 2, axes=tuple(range(rank))),
        peers.filters(name, x, rank, window, stride),
        (window // 2 // stride + 1,) * rank,
        rounding=2 * (name == "mean"),
    )


def _drop_in(name: str, x: torch.Tensor, *arguments: Any, trains: bool) -> Job:
    dy = torch.ones_like(getattr(functional, name)(x, *arguments))
    x.requires_grad_(trains)

    def run(module: Any) -> torch.Tensor:
        y = getattr(module, name)(x, *arguments)
        return torch.autograd.grad(y, x, dy)[0] if trains else y

    numbers = ", ".join(str(each) for each in arguments if not isinstance(each, torch.Tensor))
    title = f"{name}({numbers}), {_named(x)}" + ", with backward" * trains
    return Job(title, partial(run, poolkit.torch), {"PyTorch": partial(run, functional)})


def rows_of_a_power_of_two(random: Random) -> Job:
    width = random.choice([512, 1024, 2048, 4096])
    if random.random() < 0.5:
        return _filter(random, _noise(random, (2**23 // width, width), "float32"), 2, 3)
    name, geometry = random.choice(["max_pool2d", "avg_pool2d"]), random.choice([(2, 2), (3, 2, 1)])
    return _drop_in(name, _tensor(random, 1, 2**15 // width, 256, width), *geometry, trains=True)


def modes(random: Random) -> Job:
    window, labels = random.choice([4, 5, 8, 12, 16, 32]), random.choice([2, 10, 30, 120])
    side = between(random, 500, 1500) // window * window
    x = _noise(random, (side, side), random.choice(["uint8", "uint16", "int32"]), labels + 1)
    title = f"mode window {window}, {labels} labels, {_named(x)}"
    return Job(title, partial(pk.mode_pool, x, window), {"NumPy": partial(peers.counted_mode, x, window)})


def long_windows(random: Random) -> Job:
    x = _noise(random, (between(random, 10**5, 10**6),), random.choice(["float32", "float64"]))
    window = between(random, 1000, 20_000) | 1
    if random.random() < 0.6:
        return _filter(random, x, 1, window)
    x[x < 12] = np.nan
    name = random.choice(list(POOLS))
    call = partial(POOLS[name], x, window, 1, window // 2, nodata=math.nan)
    title = f"{name} window {window} stride 1 with nodata, {_named(x)}"
    return Job(title, call, peers.filters_without_nan(name, x, window), (window,))


def wide_windows_at_a_stride(random: Random) -> Job:
    side = between(random, 600, 2000)
    x = _noise(random, (side, side), random.choice(["uint8", "uint16", "float32"]))
    return _filter(random, x, 2, between(random, 15, 127) | 1, random.randint(2, 4))


def _photo(random: Random) -> np.ndarray:
    shape = (between(random, 500, 1500), between(random, 600, 2000), random.choice([2, 3, 3, 4]))
    return _noise(random, shape, random.choice(["uint8", "uint8", "uint16", "float32"]))


def interleaved_channels(random: Random) -> Job:
    return _filter(random, _photo(random), 2, between(random, 3, 31) | 1)


def one_channel_of_several(random: Random) -> Job:
    return _filter(random, _photo(random)[..., 1], 2, random.choice([3, 3, 5, 9]))


def down_columns(random: Random) -> Job:
    rows, name = between(random, 100, 20_000), random.choice(["max", "min", "sum"])
    x = _noise(
        random, (rows, 2**22 // rows), random.choice(["uint8", "int32", "int64", "float32", "float64"])
    )
    others = {
        "NumPy": partial(getattr(x, name), 0, keepdims=True),
        "PyTorch": partial(
            getattr(torch, name if name == "sum" else f"a{name}"), torch.from_numpy(x), 0, True
        ),
    }
    return Job(
        f"{name} of axis 0, {_named(x)}", partial(getattr(pk, f"{name}_pool"), x, rows, axes=0), others
    )


def lp_norms(random: Random) -> Job:
    power, side = random.choice([1.5, 2, 2.5, 3, 4, 6]), between(random, 7, 64)
    window, stride = random.choice([(side, side), (2, 2), (3, 1), (3, 2), (5, 1)])
    x = _tensor(random, 4, 2**18 // side**2, side, side)
    call = partial(pk.lp_pool, x, window, stride, p=power, layout="NCHW")
    title = f"lp {power} window {window} stride {stride}, {_named(x)}"
    return Job(title, call, {"PyTorch": partial(functional.lp_pool2d, x, power, window, stride)})


def adaptive_training(random: Random) -> Job:
    side = between(random, 10, 100)
    x = _tensor(random, 8, 2**18 // side**2, side, side)
    x = x.contiguous(memory_format=random.choice([torch.contiguous_format, torch.channels_last]))
    return _drop_in("adaptive_max_pool2d", x, random.choice([1, 2, 3, 5, 7]), trains=True)


def unpool_training(random: Random) -> Job:
    side, window = between(random, 7, 112), random.choice([2, 2, 3])
    x = _tensor(random, 4, max(2**16 // side**2, 1), side * window, side * window)
    x = x.contiguous(memory_format=random.choice([torch.contiguous_format, torch.channels_last]))
    return _drop_in("max_unpool2d", *functional.max_pool2d_with_indices(x, window), window, trains=True)


def tiny_tensors(random: Random) -> Job:
    side, name = random.randint(4, 12), random.choice(["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
    return _drop_in(
        name, _tensor(random, 1, random.randint(1, 16), side, side), 2, trains=random.random() < 0.7
    )


def arguments_made_afresh(random: Random) -> Job:
    side = 2 * random.randint(4, 32)
    x = _noise(random, (side, side), "float32")
    spellings = {
        'nodata=float("nan")': lambda: pk.max_pool(x, 2, nodata=float("nan")),
        "np.int64(2)": lambda: pk.max_pool(x, np.int64(2)),
        "[2, 2]": lambda: pk.max_pool(x, [2, 2]),
        "np.array([2, 2])": lambda: pk.max_pool(x, np.array([2, 2])),
    }
    spelling = random.choice(list(spellings))
    others = {"NumPy": lambda: x.reshape(side // 2, 2, side // 2, 2).max((1, 3))}
    return Job(f"max window 2 with {spelling}, {_named(x)}", spellings[spelling], others)


def dask_arrays(random: Random) -> Job:
    if random.random() < 0.5:
        chunk, window = random.choice([512, 1024]), random.choice([2, 4])
        x = dask.array.from_array(_noise(random, (2048, 2048), "float32"), chunk)
        return Job(
            f"indices of max window {window}, {_named(x)} in chunks of {chunk}",
            lambda: pk.max_pool(x, window, return_indices=True)[1].compute(),
            {"PyTorch": lambda: peers.indices_by_chunk(x, window).compute()},
        )
    window = between(random, 10, 60)
    x = dask.array.from_array(_noise(random, (120, 32, 32), "float32"), (1, 32, 32))
    return Job(
        f"mean window {window} stride 1, {_named(x)} in chunks of one plane",
        lambda: pk.avg_pool(x, window, 1, axes=0).compute(),
        {"NumPy": lambda: peers.moving_mean_in_one_chunk(x, window).compute()},
    )


def awkward_volumes(random: Random) -> Job:
    """These make the longest code, and so the slowest first calls."""
    side, channels = between(random, 16, 40), random.choice([1, 2, 3, 5])
    window, stride = random.choice([(2, 2), (3, 1), (3, 2), (4, 3), (5, 2)])
    x = _tensor(random, 2, channels, side, side, side).to(random.choice([torch.float16, torch.bfloat16]))
    x = x.contiguous(memory_format=random.choice([torch.contiguous_format, torch.channels_last_3d]))
    if random.random() < 0.5:
        return _drop_in("max_pool3d", x, window, stride, trains=True)
    ours, theirs = (
        lambda module=module: module.max_pool3d(x, window, stride, return_indices=True)[1]
        for module in (poolkit.torch, functional)
    )
    return Job(f"indices of max_pool3d({window}, {stride}), {_named(x)}", ours, {"PyTorch": theirs})


KINDS = {
    draw.__name__: draw
    for draw in (
        rows_of_a_power_of_two,
        modes,
        long_windows,
        wide_windows_at_a_stride,
        interleaved_channels,
        one_channel_of_several,
        down_columns,
        lp_norms,
        adaptive_training,
        unpool_training,
        tiny_tensors,
        arguments_made_afresh,
        dask_arrays,
        awkward_volumes,
    )
}


def draw_job(kind: str, seed: int, number: int) -> Job:
    return KINDS[kind](Random(f"{seed}/{kind}/{number}"))
