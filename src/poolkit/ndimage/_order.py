"""Filters that choose one element of each window: the smallest, the largest, or that of some rank."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._api.pooling import max_pool, median_pool, min_pool, quantile_pool
from poolkit._api.scalars import constant
from poolkit._arrays import Array
from poolkit._backends.numpy import NUMPY
from poolkit._backends.stored import STORED
from poolkit._dtypes import INTEGER_RANGES
from poolkit.ndimage._bands import Filter, chain
from poolkit.ndimage._elements import converted, converted_number, is_exact, itemsize
from poolkit.ndimage._window import Side, Table, Window, is_static


def pooled(
    source: Argument, function: Callable[..., Array], window: Window, edge: Any, working: str, dtype: str
) -> Filter:
    """Returns a filter that casts the input to `working`, pools it, and converts the result to `dtype`."""
    backend = source.backend

    def apply(x: Array, **out: Array) -> Array:
        return converted(backend, window.pool(function, backend.astype(x, working), edge, **out), dtype)

    if source.dtype == working == dtype:
        return Filter(apply, window.sides, itemsize(dtype), takes_out=bool(window.sides))
    return Filter(apply, window.sides, 2 * itemsize(working) + 8)


def extreme(
    source: Argument, window: Window, cval: Any, dtype: str, *, largest: bool, heights: Table | None = None
) -> Filter:
    """Returns a filter for each window's largest or smallest element, after adding any `heights`."""
    function, working = max_pool if largest else min_pool, source.dtype
    if heights is not None:
        working = "uint8" if working == "bool" else working
        function = functools.partial(function, heights=_as_added(window, heights, working))
        return pooled(source, function, window, _edge(window, cval, working), working, dtype)

    # SciPy converts `cval` to the output's dtype for a box, and to the input's for any other window.
    edge: Any = _edge(window, cval, dtype if window.footprint is None else working)
    if dtype != working and not is_exact(edge, working):
        working = "float64"
    if edge == INTEGER_RANGES.get(working, (-math.inf, math.inf))[not largest]:
        edge = "skip"  # It never wins, and skipped padding needs no kernels of its own.
    elif source.backend in (NUMPY, STORED) and window.reads_cval:
        function = functools.partial(_with_edge_applied, function, np.maximum if largest else np.minimum)
    if window.footprint is not None or not any(is_long(source, side) for side in window.sides):
        return pooled(source, function, window, edge, working, dtype)
    *others, last = [Window([_shortened(source, side)]) for side in window.sides]
    steps = [pooled(source, function, each, edge, working, working) for each in others]
    return chain(*steps, pooled(source, function, last, edge, working, dtype))


def ranked(source: Argument, window: Window, rank: Any, cval: Any, dtype: str) -> Filter:
    """Returns a filter for the element at this index of each sorted window. None is the upper median."""
    taps = window.taps
    function: Callable[..., Array]
    if is_static(taps) and (rank is None or is_static(rank)):
        rank = taps // 2 if rank is None else rank
        if rank in (0, taps - 1):
            return extreme(source, window, cval, dtype, largest=rank > 0)
        rank = None if rank == taps // 2 else rank
    if rank is None:
        function = functools.partial(median_pool, method="higher")
    else:
        function = functools.partial(_element_of_rank, rank, taps)
    return pooled(source, function, window, _edge(window, cval, source.dtype), source.dtype, dtype)


def percentile_rank(share: float, taps: int) -> int:
    """Returns the rank of the element that has `share` percent of the taps below it."""
    if _is_traced(taps):
        from poolkit.ndimage._traced import percentile_rank

        return percentile_rank(share, taps)
    return min(int(taps * share / 100), taps - 1)


def is_long(source: Argument, side: Side) -> bool:
    """Whether the window is longer than its axis. Padding all axes for it at once could take any memory."""
    extent = source.shape[side.axis]
    return is_static(extent) and is_static(side.size) and side.size > extent


def _with_edge_applied(
    function: Callable[..., Array], choose: np.ufunc, x: Array, window: Any, *geometry: Any, **options: Any
) -> Array:
    """Takes a NumPy array's extreme with the padding skipped, and then applies the number at the edges.

    A number as a boundary would take several more kernels, which compile for longer than most calls run.
    """
    boundaries, (_, padding) = options["boundary"], geometry
    options["boundary"] = tuple([each if isinstance(each, str) else "skip" for each in boundaries])
    result = function(x, window, *geometry, **options)
    for place, (axis, (before, after), edge) in enumerate(
        zip(options["axes"], padding, boundaries, strict=True)
    ):
        if isinstance(edge, str):
            continue
        if isinstance(window, np.ndarray):
            used = np.nonzero(window)[place]
            before, after = before - used.min(), used.max() - before
        for side in (slice(max(before, 0)), slice(max(x.shape[axis] - after, 0), None)):
            slab = result[(*[slice(None)] * axis, side)]
            choose(slab, x.dtype.type(edge), out=slab)
    return result


def _element_of_rank(rank: int, taps: int, *arguments: Any, **options: Any) -> Array:
    # q is aimed between two ranks, so that no rounding can pick the wrong one.
    q = 1.0 if int(rank) >= int(taps) - 1 else (int(rank) + 0.5) / (int(taps) - 1)
    result = quantile_pool(*arguments, q=q, method="lower", **options)
    if _is_traced(rank) or _is_traced(taps):
        from poolkit.ndimage._traced import connect_rank

        connect_rank(result, rank, taps)
    return result


def _is_traced(number: int) -> bool:
    return not is_static(number) and "torch" in sys.modules and sys.modules["torch"].jit.is_tracing()


def _edge(window: Window, cval: Any, dtype: str) -> float:
    return converted_number(constant("cval", cval), dtype) if window.reads_cval else 0


def _shortened(source: Argument, side: Side) -> Side:
    """Shortens a side that is longer than its axis, without changing its extremes."""
    extent = source.shape[side.axis]
    if not is_long(source, side):
        return side
    if side.boundary in (None, "edge"):
        before, after = min(side.before, extent), min(side.after, extent)
        return Side(side.axis, before + 1 + after, before, side.boundary and "skip")
    # Any whole period of the boundary holds every element.
    covers_all = side.boundary == "wrap" or side.size >= 2 * extent
    return Side(side.axis, 2 * extent - 1, extent - 1, "skip") if covers_all else side


def _as_added(window: Window, heights: Table, dtype: str) -> Table:
    """Rounds heights as SciPy does for integers.

    It truncates each height, except the first tap's, for which it truncates the sum.
    """
    fitted = window.fitted(heights)
    if dtype not in INTEGER_RANGES:
        return fitted
    whole, first = np.trunc(fitted), 0 if window.footprint is None else int(window.footprint.argmax())
    whole.flat[first] = np.floor(fitted.flat[first])
    return whole
