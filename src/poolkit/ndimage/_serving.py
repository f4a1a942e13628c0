"""SciPy's kernels as poolkit's filters, for the calls on which they give the same results.

Each function takes the arguments of the kernel that it is named after, which SciPy has checked, and gives the
filter. It raises `Declined` where the results could differ.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._arrays import Array
from poolkit._dtypes import INTEGER_RANGES, holds
from poolkit.ndimage import _binary
from poolkit.ndimage._bands import Filter, chain, conversion
from poolkit.ndimage._elements import is_exact
from poolkit.ndimage._order import extreme, is_long, ranked
from poolkit.ndimage._ordered_sum import Terms, ordered_sum, terms_along_axis, terms_of_table
from poolkit.ndimage._sums import mean
from poolkit.ndimage._window import Placement, Table, Window, placement, placement_along

# By SciPy's codes.
_MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")

_MOST_TAPS = 2**20

# SciPy's kernels work in float64, which holds every integer up to this.
_LARGEST_EXACT_INTEGER = 2**53

# A running sum keeps the rounding error of its largest term. Past this ratio, that shows in small ones.
_WIDEST_RANGE = 2.0**20
_SAMPLES = 1024


class Declined(Exception):
    """Leaves a call to SciPy. Its message is the call's outcome in `usage()`."""


def min_or_max_filter1d(
    x: Argument, dtype: str, size: int, axis: int, mode: int, cval: float, origin: int, minimum: int
) -> Filter:
    window = _along(x, axis, mode, origin).along([size])
    _check_choice(x, dtype, window, cval)
    return extreme(x, window, cval, dtype, largest=not minimum)


def min_or_max_filter(
    x: Argument,
    dtype: str,
    footprint: Table,
    structure: Table | None,
    mode: int,
    cval: float,
    origins: Sequence[int],
    minimum: int,
) -> Filter:
    window = _window(x, footprint.shape, mode, origins, footprint)
    _check_choice(x, dtype, window, cval)
    heights = None
    if structure is not None:
        _require(structure.size == footprint.size, "unusual arguments")
        heights = np.where(footprint, structure.reshape(footprint.shape) * (-1 if minimum else 1), 0)
        _check_heights(x, dtype, heights, [cval] if window.reads_cval else [])
    return extreme(x, window, cval, dtype, largest=not minimum, heights=heights)


def rank_filter(
    x: Argument, dtype: str, rank: int, footprint: Table, mode: int, cval: float, origins: Sequence[int]
) -> Filter:
    window = _window(x, footprint.shape, mode, origins, footprint)
    _check_choice(x, dtype, window, cval)
    return ranked(x, window, int(rank), cval, dtype)


def rank_filter1d(x: Argument, dtype: str, rank: int, size: int, mode: int, cval: Any, origin: int) -> Filter:
    _require(x.dtype == dtype, "dtype")  # SciPy writes the input's bytes into any output.
    return rank_filter(x, dtype, rank, np.ones(size, bool), mode, np.asarray(cval).item(), [origin])


def uniform_filter1d(
    x: Argument, dtype: str, size: int, axis: int, mode: int, cval: float, origin: int
) -> Filter:
    window = _along(x, axis, mode, origin).along([size])
    edge = abs(cval) if window.reads_cval else 0
    largest = np.max([*map(abs, _extremes(x.array)), edge])
    _require(largest * size < np.finfo(np.float64).max / 2, "NaN or infinity")
    sample = abs(x.array.flat[:: x.array.size // _SAMPLES + 1].astype(float))
    small = np.quantile(sample[sample > 0], 0.25) if sample.any() else largest
    _require(largest <= _WIDEST_RANGE * small, "values of very different magnitudes")
    return chain(mean(window, x, cval, "float64"), *conversion(x.backend, "float64", dtype))


def correlate1d(
    x: Argument, dtype: str, weights: Table, axis: int, mode: int, cval: float, origin: int
) -> Filter:
    window = _along(x, axis, mode, origin).along([len(weights)])
    return _correlation(x, dtype, window, weights, terms_along_axis(weights), cval)


def correlate(
    x: Argument, dtype: str, weights: Table, mode: int, cval: float, origins: Sequence[int]
) -> Filter:
    window = _window(x, weights.shape, mode, origins)
    return _correlation(x, dtype, window, weights, terms_of_table(weights), cval)


def binary_erosion(
    x: Argument,
    dtype: str,
    structure: Table,
    mask: Array,
    border_value: int,
    origins: Sequence[int],
    invert: int,
    iterations: int,
) -> Filter:
    """Serves an erosion or, with `invert`, a dilation, whose structure SciPy has flipped already."""
    _require(structure.any() and isinstance(border_value, (int, np.integer)), "unusual arguments")
    window = _window(x, structure.shape, _MODES.index("constant"), origins, structure)
    step = _binary.step(x, window, bool(border_value), dilates=bool(invert), is_masked=mask is not None)
    return _binary.on_truth_values(x, [step] * iterations, dtype)


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def _along(x: Argument, axis: int, mode: int, origin: int) -> Placement:
    return placement_along(len(x.shape), axis, origin, _MODES[mode])


def _window(
    x: Argument, sizes: Sequence[int], mode: int, origins: Sequence[int], footprint: Table | None = None
) -> Window:
    _require(math.prod(sizes) <= _MOST_TAPS, "footprint too large")
    window = placement(len(x.shape), None, origins, _MODES[mode]).of_table(sizes, footprint)
    _require(window.taps, "unusual arguments")
    # These kernels of SciPy reflect wrongly where they have to do so several times.
    _require(not any(is_long(x, side) and side.boundary for side in window.sides), "window longer than array")
    return window


def _extremes(x: Array) -> tuple[Any, Any]:
    """Returns the smallest and the largest element as Python numbers. Both are NaN if any element is."""
    return x.min().item(), x.max().item()


def _check_choice(x: Argument, dtype: str, window: Window, cval: float) -> None:
    """Declines where SciPy would differ, for a filter whose every result is an element or `cval`."""
    _require(np.can_cast(x.dtype, dtype), "output of a narrower dtype")
    edges = [cval] if window.reads_cval else []
    for edge in edges:
        is_rounded_alike = x.dtype == dtype and holds(dtype, edge)
        _require(edge == edge and (is_rounded_alike or is_exact(edge, x.dtype)), "cval beyond the dtype")
    if x.dtype in ("int64", "uint64"):
        _require(
            max(map(abs, [*_extremes(x.array), *edges])) <= _LARGEST_EXACT_INTEGER, "integers past 2**53"
        )
    elif x.dtype not in INTEGER_RANGES:
        _require(not np.isnan(x.array.min()), "NaN")
        # SciPy's kernels break the tie between the two zeros each in its own way.
        zeros = {math.copysign(1, edge) for edge in edges if x.array.dtype.type(edge) == 0}
        _require(-1 not in zeros, "zeros of both signs")
        if _has_negative_zero(x.array):
            _require(not zeros and x.array.view(f"u{x.array.itemsize}").min() > 0, "zeros of both signs")


def _has_negative_zero(x: Array) -> bool:
    bits = x.view(f"i{x.itemsize}")
    return bool(bits.min() == np.iinfo(bits.dtype).min)


def _check_heights(x: Argument, dtype: str, heights: Table, edges: list[float]) -> None:
    """Declines heights that SciPy would round or wrap.

    It adds the first tap's in float64, and the others in the input's dtype.
    """
    reason = "structure beyond the dtype"
    _require(x.dtype == dtype != "bool" and np.isfinite(heights).all(), reason)
    if dtype in INTEGER_RANGES:
        values, (lowest, highest) = [*_extremes(x.array), *edges], INTEGER_RANGES[dtype]
        least, most = max(lowest, -(2**31)), min(highest, 2**31 - 1)
        _require((heights == heights.round()).all() and abs(heights).max() <= most, reason)
        _require(least <= min(values) + heights.min() and max(values) + heights.max() <= most, reason)
    else:
        _require(abs(heights).max() < 2**24 and (heights.astype(dtype) == heights).all(), reason)
        _require(not _has_negative_zero(x.array), "zeros of both signs")


def _correlation(
    x: Argument, dtype: str, window: Window, weights: Table, terms: Terms, cval: float
) -> Filter:
    _require(window.sides and len(terms.taps) and np.isfinite(weights).all(), "unusual arguments")
    _require(dtype != "bool", "bool sum")
    if dtype in INTEGER_RANGES:
        # Beyond int32, C leaves the conversion of a sum to the processor.
        values = INTEGER_RANGES[x.dtype] if x.array.itemsize <= 2 else _extremes(x.array)
        largest = np.max([*map(abs, values), abs(cval) if window.reads_cval else 0.0])
        _require(largest * abs(weights).sum() < 2**31 - 1, "sums past 2**31")
    return ordered_sum(x, window, terms, cval, dtype)
