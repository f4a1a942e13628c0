"""Pyramids: an array at ever coarser resolutions."""

from collections.abc import Sequence
from typing import Any

from poolkit._api.arrays import apply, real_array
from poolkit._api.axes import Integers, PooledAxes, pooled_axes
from poolkit._api.pyramid_means import mean_levels
from poolkit._api.scalars import check_length, integer, is_sequence, parse_nodata
from poolkit._arrays import Array
from poolkit._geometry import Shape, ceil_divide, tiling
from poolkit._ops.checks import check_extents
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import ModePool

_REDUCTIONS = ("avg", "max", "min", "mode")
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
) -> list[Array]:
    """Levels 1, 2, ... of `x`, each smaller than the last by `window`, all in the dtype of `x`.

    >>> pyramid(np.array([0, 1, 0, 1, 9], np.uint8), reduce="avg")
    [array([0, 0, 9], dtype=uint8), array([0, 9], dtype=uint8), array([2], dtype=uint8)]

    `reduce` is "avg", "max", "min" or "mode". Level k equals one `ceil_mode` pool of `x` with `window**k`,
    so rounding does not drift; only the mode is taken level by level. Without `levels`, it goes on until
    every reduced axis has length 1. `factors` gives one window per level in place of `window` and `levels`.
    `layout`, `axes` and `nodata` are as in `max_pool`.
    """
    source = real_array("x", x)
    _check_reduction(reduce, source.dtype)
    pooled = pooled_axes(source.shape, layout, axes)
    extents = [source.shape[axis] for axis in pooled.ascending]
    check_extents(source.shape, pooled.axes)
    skipped = parse_nodata(nodata, source.dtype)
    steps = _steps(extents, _windows(pooled, extents, window, levels, factors))
    if reduce == "avg":
        return mean_levels(source, pooled.ascending, steps, skipped)

    results = []
    order = source.order
    for step in steps:
        pooling = tiling(pooled.ascending, step)
        if reduce == "mode":
            results.append(apply(ModePool(pooling, skipped, order), source))
        else:
            results.append(apply(MinMaxPool(pooling, reduce == "max", skipped, ("values",), order), source))
        source = real_array("x", results[-1])
    return results


def _check_reduction(reduce: object, dtype: str) -> None:
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        error = ValueError if isinstance(reduce, str) else TypeError
        raise error(f"reduce is {reduce!r}; use one of {_REDUCTIONS}")
    if reduce == "avg" and dtype == "bool":
        raise TypeError('x has dtype bool, which cannot hold a mean; convert it, or use reduce="mode"')


def _windows(
    pooled: PooledAxes, extents: list[int], window: Any, levels: Any, factors: Any
) -> list[list[int]]:
    """Each level's window on the level before it."""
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
    needed = 0
    for rank, size in enumerate(sizes):
        while size > 1 and size**needed < extents[rank]:
            needed += 1
    return [sizes] * needed


def _steps(extents: list[int], windows: list[list[int]]) -> list[Shape]:
    """The windows, cut down to what is left of each axis, so that their products stay small."""
    steps = []
    for window in windows:
        steps.append(tuple([min(size, extents[rank]) for rank, size in enumerate(window)]))
        extents = [ceil_divide(extents[rank], size) for rank, size in enumerate(window)]
    return steps
