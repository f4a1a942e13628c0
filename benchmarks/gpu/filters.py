"""`poolkit.ndimage` beside CuPy's filters, and calls that CuPy lacks beside a copy."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..markdown import factor, milliseconds, section
from . import Job, Part, Settings

IMAGE, SMALL_IMAGE, VOLUME, SERIES = (4096, 4096), (1024, 1024), (256, 256, 256), (1 << 24,)
SIZES = [(IMAGE, 3), (IMAGE, 7), (VOLUME, 3), (VOLUME, 5), (SERIES, 101)]

# The function, dtype, shape and window. CuPy's large medians would take seconds on a large image.
FILTERS = [
    *[
        ("median_filter", dtype, shape, size)
        for dtype in ("float32", "uint8", "uint16")
        for shape, size in [*SIZES, (IMAGE, 5), (SMALL_IMAGE, 15), (SMALL_IMAGE, 31)]
    ],
    *[
        (name, dtype, shape, size)
        for dtype in ("float32", "uint8")
        for name in ("maximum_filter", "uniform_filter")
        for shape, size in [*SIZES, (IMAGE, 15), (IMAGE, 51)]
    ],
]

# The same, and the stride. The inputs hold nine labels, which matters only to a mode.
POOLS = [
    ("var_pool", "float32", IMAGE, 3, 1),
    ("var_pool", "float32", IMAGE, 15, 1),
    ("max_pool", "float32", IMAGE, 201, 1),
    ("mode_pool", "uint32", VOLUME, 2, 2),
    ("mode_pool", "uint32", VOLUME, 4, 4),
    ("mode_pool", "uint8", IMAGE, 15, 1),
]
LABELS = 9

# A rehearsal takes every so many cases, and cuts their axes short.
REHEARSAL_STEP, REHEARSAL_EXTENT = 13, 40


class Timed(NamedTuple):
    poolkit: float
    copy: float  # of the input
    peer: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name} {milliseconds(time)} ms" for name, time in self._asdict().items() if time)


def _jobs(settings: Settings) -> dict[str, Job]:
    jobs = {}
    for prepare, cases in ((_prepare_filter, FILTERS), (_prepare_pool, POOLS)):
        for function, dtype, shape, *window in cases[:: REHEARSAL_STEP if settings.is_rehearsal else 1]:
            extents = tuple(min(each, REHEARSAL_EXTENT) for each in shape) if settings.is_rehearsal else shape
            name = f"{function}({', '.join(map(str, window))}) of {dtype} {'x'.join(map(str, extents))}"
            jobs[name] = functools.partial(prepare, settings, function, dtype, extents, *window)
    return jobs


def _libraries(settings: Settings) -> tuple[ModuleType, ModuleType]:
    """The array library, and its filters."""
    if settings.is_rehearsal:
        import scipy.ndimage

        return np, scipy.ndimage
    import cupy
    import cupyx.scipy.ndimage

    cupy.get_default_memory_pool().free_all_blocks()
    return cupy, cupyx.scipy.ndimage


def _prepare_filter(
    settings: Settings, function: str, dtype: str, shape: tuple[int, ...], size: int
) -> Callable[[], Timed]:
    import poolkit.ndimage

    from .worker import seconds_in_loop

    xp, peer = _libraries(settings)
    x = (xp.random.random(shape) * (4095 if dtype == "uint16" else 255)).astype(dtype)
    ours, theirs = (functools.partial(getattr(each, function), x, size) for each in (poolkit.ndimage, peer))
    # The peer truncates an integer mean after each axis.
    slack = 0 if function != "uniform_filter" else 1e-2 if dtype == "float32" else x.ndim
    error = float(abs(ours().astype("float32") - theirs().astype("float32")).max())
    if not error <= slack:
        raise AssertionError(f"the result is off by {error:.3g}; {slack} is allowed")
    return lambda: Timed(*map(seconds_in_loop, (ours, x.copy, theirs)))


def _prepare_pool(
    settings: Settings, function: str, dtype: str, shape: tuple[int, ...], size: int, stride: int
) -> Callable[[], Timed]:
    import poolkit

    from .worker import seconds_in_loop

    xp, _ = _libraries(settings)
    on_host = np.random.default_rng(0).integers(LABELS, size=shape).astype(dtype)
    x = xp.asarray(on_host)
    pool = functools.partial(getattr(poolkit, function), window=size, stride=stride, axes=range(x.ndim))
    # No peer has these, so the CPU's kernels check a corner.
    expected = pool(on_host[(slice(size + 32),) * x.ndim])
    xp.testing.assert_allclose(pool(x)[tuple(map(slice, expected.shape))], expected, rtol=1e-4)
    return lambda: Timed(*map(seconds_in_loop, (lambda: pool(x), x.copy)))


def _table(found: dict[str, Timed]) -> str:
    rows = [
        [name, milliseconds(ours), factor(ours / copy), milliseconds(peer), factor(peer and peer / ours)]
        for name, (ours, copy, peer) in found.items()
    ]
    introduction = "Times per call of a loop. The target for medians from 7x7 up is a speed-up of 10."
    header = ["Call", "poolkit, ms", "Over a copy of the input", "CuPy, ms", "Speed-up"]
    return section("Summary", introduction, header, rows)


PART = Part("Filters", 75, _jobs, _table)
