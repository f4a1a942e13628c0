"""Each drop-in beside its original, from 100,000 elements up."""

import functools
import warnings

import numpy as np
import scipy.ndimage
import xarray as xr

import poolkit.xarray  # noqa: F401  (registers the accessor)
from poolkit import ndimage

from ..markdown import section
from .measure import describe, noise, seconds_of, times

FILTERS = {
    "maximum": ("maximum_filter", {}),
    "minimum": ("minimum_filter", {}),
    "uniform": ("uniform_filter", {}),
    "maximum 1d": ("maximum_filter1d", {}),
    "minimum 1d": ("minimum_filter1d", {}),
    "uniform 1d": ("uniform_filter1d", {}),
    "median": ("median_filter", {}),
    "percentile": ("percentile_filter", {"percentile": 25}),
    "rank": ("rank_filter", {"rank": 1}),
}
IMAGES = [
    ("float64", (100_000,), 5),
    ("float64", (100_000,), 101),
    ("uint8", (317, 317), 3),
    ("float32", (317, 317), 15),
    ("float64", (47, 47, 47), 3),
    ("uint16", (1024, 1024), 3),
]

STATISTICS = ["mean", "sum", "max", "min", "std", "var", "median", "count"]
SERIES, SMALL_CUBE, CUBE = ("float64", (100_000,)), ("float32", (100, 32, 32)), ("float32", (365, 48, 96))
WINDOWS = [
    (*SERIES, "rolling", {"time": 7}),
    (*SERIES, "rolling", {"time": 365, "min_periods": 1}),
    (*SERIES, "coarsen", {"time": 10}),
    (*SMALL_CUBE, "rolling", {"time": 7, "min_periods": 1}),
    (*SMALL_CUBE, "rolling", {"y": 3, "x": 3, "center": True}),
    (*SMALL_CUBE, "coarsen", {"y": 2, "x": 2}),
    (*CUBE, "rolling", {"time": 30, "min_periods": 1}),
    (*CUBE, "coarsen", {"y": 4, "x": 4}),
]


def beside_scipy() -> str:
    rows = [
        [describe(dtype, shape), str(size)]
        + [_filter(noise(dtype, shape), name, size=size, **options) for name, options in FILTERS.values()]
        for dtype, shape, size in IMAGES
    ]
    return section(
        "Beside SciPy", f"SciPy {scipy.__version__}'s time over poolkit's.", ["Input", "Size", *FILTERS], rows
    )


def _filter(x: np.ndarray, name: str, **options: int) -> str:
    calls = [functools.partial(getattr(library, name), x, **options) for library in (ndimage, scipy.ndimage)]
    # SciPy truncates an integer mean after each axis.
    slack = 0 if "uniform" not in name else 1e-3 if x.dtype.kind == "f" else x.ndim
    np.testing.assert_allclose(*[call().astype(float) for call in calls], rtol=0, atol=slack)
    ours, theirs = seconds_of(*calls)
    return times(theirs / ours)


def beside_xarray() -> str:
    rows = []
    for dtype, shape, method, options in WINDOWS:
        sizes = dict(zip(("time", "y", "x"), shape, strict=False))
        array = xr.DataArray(
            noise(dtype, shape, 0.05), {name: np.arange(size) for name, size in sizes.items()}
        )
        call = f"`{method}({', '.join(f'{name}={value}' for name, value in options.items())})`"
        with xr.set_options(use_bottleneck=True), warnings.catch_warnings(action="ignore"):
            ratios = [_statistic(array, method, options, name) for name in STATISTICS]
        rows.append([describe(dtype, shape), call, *ratios])
    introduction = f"The time of xarray {xr.__version__} with bottleneck over poolkit's, where 5% is NaN."
    return section("Beside xarray", introduction, ["Input", "Call", *STATISTICS], rows)


def _statistic(array: xr.DataArray, method: str, options: dict[str, int], name: str) -> str:
    def reduce(owner: object) -> xr.DataArray:
        return getattr(getattr(owner, method)(**options), name)()

    # bottleneck's running sums drift too far in float32 to check against.
    expected = reduce(array.astype(np.float64))
    xr.testing.assert_allclose(reduce(array.poolkit), expected, rtol=1e-4, atol=1e-2)
    ours, theirs = seconds_of(lambda: reduce(array.poolkit), lambda: reduce(array))
    return times(theirs / ours)
