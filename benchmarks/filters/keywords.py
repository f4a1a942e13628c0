"""What `where` and `boundary` add to a call, and a variance to a mean."""

import functools

import numpy as np

import poolkit as pk

from ..markdown import milliseconds, section
from .measure import describe, noise, seconds_of, times

IMAGE, CUBE = (1024, 1024), (128, 96, 96)
# The input, the window, the stride and the pooled axes.
CASES = [
    ("float32", IMAGE, 3, 1, (0, 1)),
    ("uint8", IMAGE, 3, 1, (0, 1)),
    ("float32", IMAGE, 3, 2, (0, 1)),
    ("float32", (512, 512), 15, 1, (0, 1)),
    ("float32", CUBE, 7, 1, (0,)),
]
WIDE_CASES = [
    *[("float32", (1000, 1000), window, 1, (0, 1)) for window in (7, 31, 101, 301)],
    ("float32", (1_000_000,), 1001, 1, (0,)),
    ("uint16", (1000, 1000), 31, 1, (0, 1)),
]
FUNCTIONS = ["max_pool", "avg_pool", "var_pool", "median_pool"]
BOUNDARIES = ["reflect", "symmetric", "edge", "wrap", 0]


def beside_plain_calls() -> str:
    rows = []
    for case in CASES:
        row, mask = _label(*case), np.random.default_rng(1).random(case[1]) < 0.9
        for name in FUNCTIONS:
            call = _call(name, *case)
            variants = [functools.partial(call, boundary=boundary) for boundary in BOUNDARIES]
            plain, masked, *edged = seconds_of(
                *_compiled(call, functools.partial(call, where=mask), *variants)
            )
            row.append(f"{times(masked / plain)}, {times(max(edged) / plain)}")
        rows.append(row)
    introduction = (
        "Time over that of the same padded call without the keyword: with a random `where` of the input's "
        "shape, and with the slowest `boundary`."
    )
    return section("Masks and edges", introduction, ["Input", "Window", "Stride", *FUNCTIONS], rows)


def variance_beside_mean() -> str:
    rows = []
    for case in CASES + WIDE_CASES:
        # An integer mean would write fewer bytes than the variance.
        calls = [functools.partial(_call(name, *case), dtype="float32") for name in ("avg_pool", "var_pool")]
        mean, variance = seconds_of(*_compiled(*calls))
        rows.append([*_label(*case), milliseconds(mean), times(variance / mean)])
    header = ["Input", "Window", "Stride", "avg_pool, ms", "var_pool / avg_pool"]
    return section("Variance", "With float32 results.", header, rows)


def _call(name: str, dtype: str, shape: tuple[int, ...], window: int, stride: int, axes: tuple[int, ...]):
    return functools.partial(getattr(pk, name), noise(dtype, shape), window, stride, window // 2, axes=axes)


def _compiled(*calls: functools.partial) -> tuple[functools.partial, ...]:
    for call in calls:
        call()
    return calls


def _label(dtype: str, shape: tuple[int, ...], window: int, stride: int, axes: tuple[int, ...]) -> list[str]:
    sides = [window if axis in axes else 1 for axis in range(len(shape))]
    return [describe(dtype, shape), "x".join(map(str, sides)), str(stride)]
