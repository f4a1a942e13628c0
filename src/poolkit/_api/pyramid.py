"""Pyramids: an array at ever coarser resolutions."""

from collections.abc import Sequence
from typing import Any

from poolkit._api import units
from poolkit._api.arrays import maskable_array, run
from poolkit._api.axes import Integers, PooledAxes, pooled_axes
from poolkit._api.pyramid_means import mean_levels
from poolkit._api.scalars import check_length, choice, integer, is_sequence, parse_nodata
from poolkit._arrays import Array
from poolkit._backends.call_cache import remembered
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, holds, sum_dtype
from poolkit._geometry import Shape, ceil_divide, is_below, is_unbounded, product, tiling
from poolkit._ops.base import Operation
from poolkit._ops.checks import check_extents
from poolkit._ops.exact_sum import sum_kind
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import TIES, ModePool
from poolkit._ops.quantile import QuantilePool
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.windowed import Nodata

_REDUCTIONS = ("avg", "mean", "sum", "max", "min", "mode", "median")
_DEFAULT_WINDOW = 2

# Any array is down to one element after 64, and further levels only repeat that.
_MOST_LEVELS = 1024


def pyramid(
    x: Array,
    window: Integers = _DEFAULT_WINDOW,
    *,
    reduce: str,
    levels: int | None = None,
    factors: Sequence[Integers] | None = None,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    ties: str = "first",
) -> list[Array]:
    """Returns ever smaller copies of `x`, each pooled by `window` more than the one before.

    >>> pyramid(np.array([0, 1, 0, 1, 9], np.uint8), reduce="avg")
    [array([0, 0, 9], dtype=uint8), array([0, 9], dtype=uint8), array([2], dtype=uint8)]

    - `reduce` is `"avg"` (or `"mean"`), `"sum"`, `"max"`, `"min"`, `"mode"` or `"median"`. Sums have
      `sum_pool`'s dtype, and the others that of `x`.
    - `levels` is the number of copies. By default they go on until every reduced axis has length 1.
    - `factors` gives one window for each level, in place of `window` and `levels`.
    - `ties` is as in `mode_pool`. Its default here favours no label, so that labels keep their share of the
      area from level to level.
    - `layout`, `axes` and `nodata` are as in `max_pool`.

    The list starts at level 1, and does not hold `x`. Level `k` equals one `ceil_mode` pool of `x` with
    `window**k`, so rounding does not drift. Only modes and medians are taken from the level before.
    """
    arguments = (window, reduce, levels, factors, layout, axes, nodata, ties)
    if units.carries_unit(x):
        rule = units.total if reduce == "sum" else units.same
        return list(units.with_unit(lambda numbers, _: _levels(numbers, reduce, arguments), x, None, rule))
    return _levels(x, reduce, arguments)


def _levels(x: Array, reduce: str, arguments: Sequence[Any]) -> list[Array]:
    source = maskable_array("x", x)
    pooled, steps, skipped, operations = remembered(_parse, (source.array,), *arguments)
    if reduce in ("avg", "mean") and not source.is_masked:
        return mean_levels(source, pooled, steps, skipped)
    results = [source.array]
    for operation, level in operations:
        results += run(source.backend, operation, [results[level]])
    return results[1:]


def _parse(
    x: Array,
    window: Any,
    reduce: Any,
    levels: Any,
    factors: Any,
    layout: Any,
    axes: Any,
    nodata: Any,
    ties: Any,
) -> tuple[tuple[int, ...], list[Shape], Nodata, list[tuple[Operation, int]]]:
    """Returns the pooled axes, the windows, nodata, and each level's operation with the level it reads.

    Means of an array without a mask have no operations here, since `mean_levels` takes them.
    """
    source = maskable_array("x", x)
    _check_reduction(reduce, source.dtype)
    if choice("ties", ties) not in TIES:
        raise ValueError(f"ties is {ties!r}; use one of {TIES}")
    pooled = pooled_axes(source.shape, layout, axes)
    extents = [source.shape[axis] for axis in pooled.ascending]
    check_extents(source.shape, pooled.axes)
    skipped, order = parse_nodata(nodata, source.dtype), source.order
    steps = _steps(extents, _windows(pooled, extents, window, levels, factors))
    operations: list[tuple[Operation, int]] = []
    whole = [1] * len(extents)
    for level, step in enumerate([] if reduce in ("avg", "mean") and not source.is_masked else steps):
        pooling, whole = (
            tiling(pooled.ascending, step),
            [size * step[rank] for rank, size in enumerate(whole)],
        )
        operation: Operation = MinMaxPool(pooling, reduce == "max", skipped, ("values",), order)
        if reduce == "mode":
            operation = ModePool(pooling, skipped, order, ties=ties)
        elif reduce == "median":
            operation = QuantilePool(pooling, 0.5, "linear", skipped, source.dtype, order)
        elif reduce == "sum":
            dtype = sum_dtype(source.dtype, source.backend.available_dtype("int64"))
            if skipped is not None or not _keeps_sums(source.dtype, dtype, product(whole)):
                pooling, level = tiling(pooled.ascending, whole), 0
            operation = sum_kind(source.dtype, dtype, product(whole))(pooling, 1, skipped, dtype, order)
        elif reduce in ("avg", "mean"):
            operation, level = (
                SumPool(tiling(pooled.ascending, whole), "real", skipped, source.dtype, order),
                0,
            )
        operation.check([source.meta])
        operations.append((operation, level))
    return pooled.ascending, steps, skipped, operations


def _keeps_sums(source: str, dtype: str, terms: int) -> bool:
    """Whether a level can be summed from the one before.

    It cannot if that one may have saturated, or holds 16-bit floats.
    """
    if source in FLOAT_BITS:
        return FLOAT_BITS[source] > 16
    return INTEGER_RANGES[source][0] == 0 or all(
        holds(dtype, limit * terms) for limit in INTEGER_RANGES[source]
    )


def _check_reduction(reduce: object, dtype: str) -> None:
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        error = ValueError if isinstance(reduce, str) else TypeError
        raise error(f"reduce is {reduce!r}; use one of {_REDUCTIONS}")
    if reduce in ("avg", "mean") and dtype == "bool":
        raise TypeError('x has dtype bool, which cannot hold a mean; convert it, or use reduce="mode"')


def _windows(
    pooled: PooledAxes, extents: list[int], window: Any, levels: Any, factors: Any
) -> list[list[int]]:
    """Returns the window by which each level pools the level before it."""
    if factors is not None:
        if levels is not None or is_sequence(window) or window != _DEFAULT_WINDOW:
            raise ValueError(f"factors {factors!r} replaces window and levels; give it alone, or only them")
        if not is_sequence(factors):
            raise TypeError(f"factors is {factors!r}; use a sequence with one window per level")
        check_length("factors", factors, _MOST_LEVELS)
        return [pooled.positive("factors", factor) for factor in factors]
    sizes = pooled.positive("window", window)
    if levels is not None:
        return [sizes] * integer("levels", levels, least=0, most=_MOST_LEVELS)
    if any(map(is_unbounded, extents)):
        raise ValueError(f"the pooled extents {extents} are symbolic, so give levels or factors")
    needed = 0
    for rank, size in enumerate(sizes):
        while size > 1 and size**needed < extents[rank]:
            needed += 1
    return [sizes] * needed


def _steps(extents: list[int], windows: list[list[int]]) -> list[Shape]:
    """Clips each window to what is left of its axis, so that the windows' products stay small."""
    steps = []
    for window in windows:
        steps.append(
            tuple([extents[n] if is_below(extents[n], size) else size for n, size in enumerate(window)])
        )
        extents = [ceil_divide(extents[rank], size) for rank, size in enumerate(window)]
    return steps
