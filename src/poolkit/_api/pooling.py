"""Reductions over windows."""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._api import units
from poolkit._api.arrays import Argument, float_array, real_array
from poolkit._api.axes import Integers, pooled_axes
from poolkit._api.calls import Described, call
from poolkit._api.scalars import (
    check_length,
    choice,
    constant,
    flag,
    integer,
    is_sequence,
    parse_divisor,
)
from poolkit._api.selection import Selected, reduce, reduction
from poolkit._api.windows import Boundaries, Padding, WindowShape, parse_geometry
from poolkit._arrays import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, STORAGE, sum_dtype
from poolkit._geometry import Pooling, Shape, adaptive_window, extents_of, is_below, product
from poolkit._ops.checks import check_extents
from poolkit._ops.count_pool import CountPool
from poolkit._ops.exact_sum import sum_kind
from poolkit._ops.lp_pool import LpPool
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import ModePool
from poolkit._ops.quantile import QuantilePool
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.variance import VarPool


def max_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    heights: Array | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest element of each window, and with `return_indices` its position among the pooled axes.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    `layout` ("NCHW", "HWC", ...) or `axes` says which axes are pooled. `window`, `stride` (by default the
    window) and `dilation` take an integer or one per pooled axis; `padding` also takes (before, after)
    pairs, "valid", "same" and "same_lower". The first of equal elements wins, and NaN beats everything.

    `window` may also be a footprint: a bool array with one axis per pooled axis, whose true elements are the
    taps. `heights` has the window's shape, and is added to the taps first; integers saturate.

    Elements are skipped if they equal `nodata`, if `where` is false, or if a masked array hides them. A
    window with none left, or fewer than `min_count`, gives `fill`, or else `nodata`, or else NaN. Padding is
    skipped too, unless `boundary` fills it as `numpy.pad` would: by "reflect", "symmetric", "edge", "wrap"
    or a number.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_extremum, x, where, out, *shared, heights, True, return_indices)


def min_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    heights: Array | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The smallest element of each window. Arguments, ties and NaN are as in `max_pool`.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_extremum, x, where, out, *shared, heights, False, return_indices)


def avg_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    count_include_pad: bool = False,
    divisor: int | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The mean of each window, in `dtype` or else the input's. Windows are given as in `max_pool`.

    >>> avg_pool(np.array([1.0, 3.0, np.nan, 7.0]), 2, nodata=np.nan)
    array([2., 7.])

    The sum is divided by the number of real elements; `count_include_pad` adds declared padding, and
    `divisor` overrides both. Integer means round half to even. A mean that would equal `nodata` moves to the
    nearest other value of its dtype.

    `weights` is an array of the window's shape, or a tuple of one vector per pooled axis. The weighted sum is
    divided by the sum of the weights of the elements that count, so holes and edges are interpolated.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_mean, x, where, out, *shared, weights, count_include_pad, divisor, dtype)


def sum_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The sum of each window. Windows are given as in `max_pool`.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    With `weights`, given as in `avg_pool`, this is a correlation, and integers give float64. Otherwise
    integers and bool sum to int64 (uint64 to uint64), and a sum that this cannot hold is an OverflowError. On
    a GPU, under a tracer, and in a `dtype` that is named, it saturates.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_sum, x, where, out, *shared, weights, dtype)


def var_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The variance of each window, as `numpy.var`. Windows are given as in `max_pool`.

    >>> var_pool(np.array([1, 3, 5, 5]), 2)
    array([1., 0.])

    Integers give float64 unless `dtype` says otherwise. A window of `ddof` or fewer elements gives NaN.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_variance, x, where, out, *shared, weights, ddof, dtype)


def std_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The square root of `var_pool`. Its gradient is 0 in a window of equal elements.

    >>> std_pool(np.array([1.0, 7.0, 5.0, 5.0]), 2)
    array([3., 0.])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_deviation, x, where, out, *shared, weights, ddof, dtype)


def median_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    method: str = "linear",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The median of each window: `quantile_pool` with `q=0.5`.

    >>> median_pool(np.array([1, 90, 2, 4, 3]), 3, 1, "same", boundary="edge")
    array([1, 2, 4, 3, 3])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_quantile, x, where, out, *shared, 0.5, method, dtype)


def quantile_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    q: float,
    method: str = "linear",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The quantile `q` of each window, as `numpy.quantile`. Windows are given as in `max_pool`.

    >>> quantile_pool(np.array([4.0, 1.0, 2.0, 8.0, 8.0, 0.0]), 3, q=0.25)
    array([1.5, 4. ])

    `method` is "linear", "lower" or "higher". The dtype is kept unless `dtype` is given, and an integer
    between two elements rounds half to even. The gradient goes to the one or two elements chosen.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_quantile, x, where, out, *shared, q, method, dtype)


def count_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    boundary: Boundaries = "skip",
    dtype: Any = None,
) -> Array:
    """How many elements of each window count. For the drop-ins."""
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, None, boundary, None)
    return reduce(_count, x, where, None, *shared, dtype)


def lp_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    p: float = 2,
    out: Array | None = None,
) -> Array:
    """The Lp norm of each window, for `p` above 0 or infinite. Windows are given as in `max_pool`.

    >>> lp_pool(np.array([3.0, -4.0, 0.0, 0.0]), 2)
    array([5., 0.])
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_norm, (x,), out, p, *geometry)


def mode_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    ties: str = "smallest",
    out: Array | None = None,
) -> Array:
    """The most frequent label of each window. Windows are given as in `max_pool`.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])

    Of tied labels, `ties` takes the "smallest", or the "first" in row-major order, which favours none.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(_mode, x, where, out, *shared, ties)


def adaptive_max_pool(
    x: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """`max_pool` to the extents `size`: output i of m covers inputs floor(i*n/m) up to ceil((i+1)*n/m).

    >>> adaptive_max_pool(np.array([1, 2, 9, 4, 5]), 2)
    array([9, 9])
    """
    return call(_adaptive_maximum, (x,), out, size, layout, axes, return_indices)


def adaptive_avg_pool(
    x: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """`avg_pool` over the windows of `adaptive_max_pool`. With `size=1` it is global pooling.

    >>> adaptive_avg_pool(np.array([[1.0, 2.0], [3.0, 6.0]]), 1)
    array([[3.]])
    """
    return call(_adaptive_mean, (x,), out, size, layout, axes, dtype)


def output_shape(
    shape: Sequence[int],
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
) -> Shape:
    """The shape that pooling an array of `shape` gives.

    >>> output_shape((8, 64, 112, 112), 3, 2, 1, layout="NCHW")
    (8, 64, 56, 56)
    """
    given = shape if is_sequence(shape) else [shape]
    check_length("shape", given)
    extents = tuple([integer("shape", extent, least=0) for extent in given])
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return parse_geometry(extents, *geometry).output_shape(extents)


@reduction
def _extremum(given: Selected, heights: Any, largest: bool, return_indices: object) -> Described:
    results = _results(given.source, return_indices, given.shared.layout, given.shared.axes)
    return given.raised(heights).described(MinMaxPool, has_identity=True, largest=largest, results=results)


@reduction
def _mean(
    given: Selected, weights: Any, count_include_pad: object, divisor: object, dtype: object
) -> Described:
    result = _result_dtype(given.source, dtype, given.source.dtype)
    given = given.weighted(weights, is_mean=divisor is None)
    return given.described(SumPool, divisor=parse_divisor(count_include_pad, divisor), dtype=result)


@units.gives_unit(units.total)
@reduction
def _sum(given: Selected, weights: Any, dtype: object) -> Described:
    source = given.source
    if weights is not None:
        given, result = given.weighted(weights, is_mean=False), _float_result(source, dtype)
        return given.described(SumPool, has_identity=True, divisor=1, dtype=result)
    result = _result_dtype(source, dtype, sum_dtype(source.dtype, source.backend.available_dtype("int64")))
    kind = sum_kind(source.dtype, result, given.pooling.present_taps) if dtype is None else SumPool
    return given.described(kind, has_identity=True, divisor=1, dtype=result)


@units.gives_unit(units.squared_difference)
@reduction
def _variance(given: Selected, weights: Any, ddof: object, dtype: object) -> Described:
    return _spread(given.weighted(weights, is_mean=True), ddof, dtype, root=False)


@units.gives_unit(units.difference)
@reduction
def _deviation(given: Selected, weights: Any, ddof: object, dtype: object) -> Described:
    return _spread(given.weighted(weights, is_mean=True), ddof, dtype, root=True)


def _spread(given: Selected, ddof: object, dtype: object, *, root: bool) -> Described:
    result = _float_result(given.source, dtype)
    return given.described(VarPool, root=root, ddof=float(constant("ddof", ddof)), dtype=result)


@reduction
def _quantile(given: Selected, q: object, method: object, dtype: object) -> Described:
    result = _result_dtype(given.source, dtype, given.source.dtype)
    return given.described(
        QuantilePool, q=float(constant("q", q)), method=choice("method", method), dtype=result
    )


@reduction
def _mode(given: Selected, ties: object) -> Described:
    return given.described(ModePool, ties=choice("ties", ties))


@reduction
def _count(given: Selected, dtype: object) -> Described:
    return given.described(CountPool, has_identity=True, dtype=_result_dtype(given.source, dtype, "int64"))


@units.gives_unit(units.total)
def _norm(x: Any, p: object, *geometry: Any) -> Described:
    source, power = float_array("x", x), constant("p", p)
    pooling = parse_geometry(source.shape, *geometry)
    return LpPool(pooling, math.inf if power > 1e300 else float(max(power, -1e300)), source.order), [source]


def _adaptive_maximum(x: Any, size: Any, layout: Any, axes: Any, return_indices: object) -> Described:
    source = real_array("x", x)
    pooling, results = _adaptive(source, size, layout, axes), _results(source, return_indices, layout, axes)
    return MinMaxPool(pooling, True, None, results, source.order), [source]


def _adaptive_mean(x: Any, size: Any, layout: Any, axes: Any, dtype: object) -> Described:
    source = real_array("x", x)
    pooling, result = _adaptive(source, size, layout, axes), _result_dtype(source, dtype, source.dtype)
    return SumPool(pooling, "real", None, result, source.order), [source]


def _adaptive(source: Argument, size: Any, layout: Any, axes: Any) -> Pooling:
    pooled = pooled_axes(source.shape, layout, axes)
    bins, extents = pooled.size(size, "x", source.shape), extents_of(source.shape, pooled.ascending)
    check_extents(source.shape, pooled.ascending)
    return Pooling(
        pooled.ascending, tuple([adaptive_window(extents[n], each) for n, each in enumerate(bins)])
    )


def _results(source: Argument, return_indices: object, layout: Any, axes: Any) -> tuple[str, ...]:
    if not flag("return_indices", return_indices):
        return ("values",)
    pooled, dtype = pooled_axes(source.shape, layout, axes), source.backend.available_dtype("int64")
    pooled.check_indexable()
    positions = product(extents_of(source.shape, pooled.axes))
    if dtype != "int64" and is_below(INTEGER_RANGES[dtype][1] + 1 - positions, 0):
        raise ValueError(
            f"return_indices must number {positions} positions, which {dtype} cannot; set jax_enable_x64"
        )
    return ("values", "indices")


def _float_result(source: Argument, dtype: object) -> str:
    return _result_dtype(source, dtype, source.dtype if source.dtype in FLOAT_BITS else "float64")


def _result_dtype(source: Argument, dtype: object, default: str) -> str:
    name = default if dtype is None else source.backend.dtype_name(dtype)
    if name is None or name not in STORAGE:
        raise TypeError(f"dtype is {dtype!r}; use a float of 16 to 64 bits or an integer dtype")
    return source.backend.available_dtype(name)
