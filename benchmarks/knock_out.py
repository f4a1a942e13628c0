"""Time the layers, the sweep and filters without each CPU schedule in turn, and without recycled memory.

A part earns its code if some ordinary call takes 1.3 times as long without it.
"""

import argparse
import collections
import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from unittest import mock

import numpy as np
import torch

import poolkit as pk
from poolkit._backends import call_cache, numpy
from poolkit._backends.pages import HUGE_PAGE
from poolkit._backends.torch import tensors
from poolkit._runtime import Override, overriding
from poolkit._schedules import cpu

from . import manual
from .cases import LAYOUTS, MODES, Case, load_rows
from .libraries.on_poolkit import public_function
from .machine import OtherLoad, load_warning
from .markdown import factor, section
from .sweep.draw import draw_case
from .sweep.kinds import KINDS, draw_job

Call = Callable[[], object]

ROUNDS, SECONDS_PER_ROUND = 3, 0.01

# LLVM runs on another thread, so a call that takes this long on its own needs no warming up.
SLOW_SECONDS = 1

# The shape and the pooled axes of each input to a filter.
INPUTS = [((1024, 1024), (0, 1)), ((1080, 1920, 3), (0, 1)), ((2**20,), (0,)), ((365, 48, 48), (0,))]
FILTERS = {
    pk.max_pool: ("uint8", "float32"),
    pk.avg_pool: ("uint8", "float32"),
    pk.std_pool: ("uint8", "float32"),
    pk.median_pool: ("uint8", "float32"),
    pk.mode_pool: ("uint8",),
}


def _never_recycled(kind: type, size: int, allocate: Call, reuse: Call) -> Call:
    return allocate


# For each piece of plumbing: the results that it serves, and what stands in for its names.
PLUMBING = {
    "Recycled tensors": (torch.Tensor, tensors, {"recycling": _never_recycled}),
    "Recycled NumPy arrays": (np.ndarray, numpy, {"recycling": _never_recycled}),
    "NumPy's memory handler": (np.ndarray, numpy, {"by_default": lambda _, empty: lambda _: empty()}),
}


def layers(drawn: int) -> Iterator[tuple[str, Call]]:
    named = (Case(*fields, "float32") for fields in itertools.product(load_rows("cpu"), LAYOUTS, MODES))
    for case in itertools.chain(named, (draw_case(0, number, "cpu") for number in range(drawn))):
        channels, *extents = case.row.shape
        shape = (*extents, channels) if case.channels_last else (channels, *extents)
        x = (torch.rand(case.row.batch, *shape) * 100).to(getattr(torch, case.dtype))
        pool = partial(public_function(case.row, channels_last=case.channels_last), x)
        if case.training:
            pool = partial(_train, pool, x.requires_grad_(), torch.ones_like(pool()))
        yield f"layer {case}", pool


def _train(pool: Call, x: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(pool(), x, dy)[0]


def other_kinds(each: int) -> Iterator[tuple[str, Call]]:
    # Dask's threads would not see what is left out.
    for kind, number in itertools.product(sorted(KINDS.keys() - {"dask_arrays"}), range(each)):
        job = draw_job(kind, 0, number)
        yield job.title, job.call


def filters() -> Iterator[tuple[str, Call]]:
    for (shape, axes), (function, dtypes) in itertools.product(INPUTS, FILTERS.items()):
        labels = np.random.default_rng(0).integers(0, 8 if function is pk.mode_pool else 256, shape)
        is_slow = function in (pk.median_pool, pk.mode_pool) and len(axes) == 2
        sizes = (3, 7, 15) if is_slow else (3, 7, 15, 31, 101) if len(axes) == 2 else (3, 7, 31, 101, 301)
        windows = {str(size): {"window": size} for size in sizes}
        windows["3 dilated by 8"] = {"window": 3, "dilation": 8}
        if len(axes) == 2:
            windows["a disk of 5"] = {"window": np.hypot(*np.ogrid[-5:6, -5:6]) <= 5}
            if function is pk.avg_pool:
                windows["11 with weights"] = {"window": 11, "weights": (np.hanning(11),) * 2}
        for dtype, (name, window) in itertools.product(dtypes, windows.items()):
            title = f"{function.__name__} by {name}, {dtype} {'x'.join(map(str, shape))}"
            yield (
                title,
                partial(function, labels.astype(dtype), **window, stride=1, padding="same", axes=axes),
            )


def large_images() -> Iterator[tuple[str, Call]]:
    """The C allocator maps results of 32 MiB or more afresh."""
    for side, dtype in ((4096, "float32"), (8192, "uint8")):
        x = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8).astype(dtype)
        for function, size in ((pk.max_pool, 3), (pk.median_pool, 3), (pk.avg_pool, 5)):
            yield (
                f"{function.__name__} by {size}, {dtype} {side}x{side}",
                partial(function, x, size, 1, "same"),
            )


def schedules_of(call: Call) -> set[str]:
    plans = []
    with overriding(Override(dry_run=lambda plan, _: plans.append(plan))):
        call()
    choices = (choice for plan in plans for step in plan.steps for choice in step.choices)
    return {name for name, reason in choices if reason is None}


@contextlib.contextmanager
def without(part: str) -> Iterator[None]:
    if part in PLUMBING:
        _, module, names = PLUMBING[part]
        with mock.patch.multiple(module, **names), mock.patch.dict(call_cache._calls, clear=True):
            yield
    else:
        with overriding(Override(left_out=(part,))):
            yield


def seconds(call: Call, context: AbstractContextManager) -> float:
    """The median processor time of some calls, after one that compiles and one that settles the heap."""
    times: list[float] = []
    with context:
        while len(times) < 3 or sum(times[2:]) < SECONDS_PER_ROUND:
            start = time.thread_time()
            call()
            times.append(time.thread_time() - start)
            if times[-1] > SLOW_SECONDS:
                return times[-1]
    return statistics.median(times[2:])


def gain(call: Call, part: str) -> float:
    """The time without a part over the time with it. Only a close one is timed again."""
    ratios = [seconds(call, without(part)) / seconds(call, contextlib.nullcontext())]
    while len(ratios) < ROUNDS and ratios[0] < 3:
        ratios.append(seconds(call, without(part)) / seconds(call, contextlib.nullcontext()))
    return statistics.median(ratios)


def summary(gains: list[tuple[float, str]]) -> list[str]:
    if not gains:
        return [""] * 4
    (least, _), (most, title) = min(gains), max(gains)
    return [*map(factor, (least, statistics.geometric_mean(each for each, _ in gains), most)), title]


def main() -> None:
    # Nothing else would take the calls of these two.
    parts = [*(each.name for each in cpu.SCHEDULES[:-1] if each.name != "EveryTap"), *PLUMBING]
    parser = argparse.ArgumentParser("python -m benchmarks.knock_out", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, metavar="NAME")
    parser.add_argument("--drawn", type=int, default=240, help="how many of the sweep's layers to add (240)")
    parser.add_argument("--most", type=int, default=24, help="the most calls to time for each part (24)")
    options = parser.parse_args()
    pk.set_num_threads(1)
    torch.set_num_threads(1)

    def calls() -> Iterator[tuple[str, Call]]:
        return itertools.chain(layers(options.drawn), other_kinds(6), filters(), large_images())

    served = collections.defaultdict(list)
    for number, (_, call) in enumerate(calls()):
        with overriding(Override(dry_run=lambda *_: None)):
            result = call()
        plumbing = [name for name, (kind, *_) in PLUMBING.items() if isinstance(result, kind)]
        for part in (*schedules_of(call), *(plumbing if result.nbytes >= HUGE_PAGE else ())):
            served[part].append(number)

    load, gains = OtherLoad(), collections.defaultdict(list)
    for number, (title, call) in enumerate(calls()):
        for part in options.parts:
            if number in served[part][:: -(-len(served[part]) // options.most) or 1]:
                gains[part].append((gain(call, part), title))
                print(f"{part}: {gains[part][-1][0]:.2f}, {title}", flush=True)

    rows = [[part, str(len(served[part])), *summary(gains[part])] for part in options.parts]
    introduction = (
        f"The time of a call without the part over its time with it, on one thread. Of {number + 1} calls, "
        f"up to {options.most} of those that use a part are timed."
    )
    text = section("Knock-outs", introduction, ["Part", "Calls", "Least", "Mean", "Most", "Most, on"], rows)
    manual.publish(None, "knock_outs", text, "knock_out", load_warning(load.cores()))


if __name__ == "__main__":
    main()
