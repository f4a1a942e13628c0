"""Reductions over windows."""

import math
from collections.abc import Sequence
from typing import Any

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
from poolkit._api.selection import parse_selection, reduce
from poolkit._api.windows import Boundaries, Padding, parse_geometry
from poolkit._arrays import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, STORAGE, sum_dtype
from poolkit._geometry import Pooling, Shape, adaptive_window, extents_of, is_below, product
from poolkit._ops.checks import check_extents
from poolkit._ops.count_pool import CountPool
from poolkit._ops.lp_pool import LpPool
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import ModePool
from poolkit._ops.quantile import QuantilePool
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.variance import VarPool


def max_pool(
    x: Array,
    window: Integers,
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
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest element of each window, and with `return_indices` its position among the pooled axes.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    `layout` ("NCHW", "HWC", ...) or `axes` says which axes are pooled. `window`, `stride` (by default the
    window) and `dilation` take an integer or one per pooled axis; `padding` also takes (before, after)
    pairs, "valid", "same" and "same_lower". The first of equal elements wins, and NaN beats everything.

    Elements are skipped if they equal `nodata`, if `where` is false, or if a masked array hides them; a
    window with fewer than `min_count` left gives `nodata` or NaN. Padding is skipped too, unless `boundary`
    fills it as `numpy.pad` would: by "reflect", "symmetric", "edge", "wrap" or a number.
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_extremum, x, where, out, True, return_indices, *shared)


def min_pool(
    x: Array,
    window: Integers,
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
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The smallest element of each window. Arguments, ties and NaN are as in `max_pool`.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_extremum, x, where, out, False, return_indices, *shared)


def avg_pool(
    x: Array,
    window: Integers,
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
    count_include_pad: bool = False,
    divisor: int | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The mean of each window, in `dtype` or else the input's. Windows are given as in `max_pool`.

    >>> avg_pool(np.array([1.0, 3.0, np.nan, 7.0]), 2, nodata=np.nan)
    array([2., 7.])

    The sum is divided by the number of real elements; `count_include_pad` adds declared padding, and
    `divisor` overrides both. Integer means round half to even.
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_mean, x, where, out, count_include_pad, divisor, dtype, *shared)


def sum_pool(
    x: Array,
    window: Integers,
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
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The sum of each window. Windows are given as in `max_pool`.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    Integers and bool sum to int64 (uint64 to uint64) unless `dtype` says otherwise, and saturate.
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_sum, x, where, out, dtype, *shared)


def var_pool(
    x: Array,
    window: Integers,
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
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The variance of each window, as `numpy.var`. Windows are given as in `max_pool`.

    >>> var_pool(np.array([1, 3, 5, 5]), 2)
    array([1., 0.])

    Integers give float64 unless `dtype` says otherwise. A window of `ddof` or fewer elements gives NaN.
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_variance, x, where, out, False, ddof, dtype, *shared)


def std_pool(
    x: Array,
    window: Integers,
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
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The square root of `var_pool`. Its gradient is 0 in a window of equal elements.

    >>> std_pool(np.array([1.0, 7.0, 5.0, 5.0]), 2)
    array([3., 0.])
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_variance, x, where, out, True, ddof, dtype, *shared)


def median_pool(
    x: Array,
    window: Integers,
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
    method: str = "linear",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The median of each window: `quantile_pool` with `q=0.5`.

    >>> median_pool(np.array([1, 90, 2, 4, 3]), 3, 1, "same", boundary="edge")
    array([1, 2, 4, 3, 3])
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_quantile, x, where, out, 0.5, method, dtype, *shared)


def quantile_pool(
    x: Array,
    window: Integers,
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
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_quantile, x, where, out, q, method, dtype, *shared)


def count_pool(
    x: Array,
    window: Integers,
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
    shared = (nodata, None, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_count, x, where, None, dtype, *shared)


def lp_pool(
    x: Array,
    window: Integers,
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
    window: Integers,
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
    ties: str = "smallest",
    out: Array | None = None,
) -> Array:
    """The most frequent label of each window. Windows are given as in `max_pool`.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])

    Of tied labels, `ties` takes the "smallest", or the "first" in row-major order, which favours none.
    """
    shared = (nodata, min_count, boundary, layout, axes, window, stride, padding, dilation, ceil_mode)
    return reduce(_mode, x, where, out, ties, *shared)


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
    window: Integers,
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


def _extremum(x: Any, where: Any, largest: bool, return_indices: object, *shared: Any) -> Described:
    given = parse_selection(x, where, *shared)
    results = _results(given.source, return_indices, *shared[3:5])
    return given.described(MinMaxPool, largest=largest, results=results)


def _mean(
    x: Any, where: Any, count_include_pad: object, divisor: object, dtype: object, *shared: Any
) -> Described:
    given = parse_selection(x, where, *shared)
    result = _result_dtype(given.source, dtype, given.source.dtype)
    return given.described(SumPool, divisor=parse_divisor(count_include_pad, divisor), dtype=result)


def _sum(x: Any, where: Any, dtype: object, *shared: Any) -> Described:
    given = parse_selection(x, where, *shared)
    result = _result_dtype(given.source, dtype, sum_dtype(given.source.dtype))
    return given.described(SumPool, divisor=1, dtype=result)


def _variance(x: Any, where: Any, root: bool, ddof: object, dtype: object, *shared: Any) -> Described:
    given = parse_selection(x, where, *shared)
    result = _result_dtype(
        given.source, dtype, given.source.dtype if given.source.dtype in FLOAT_BITS else "float64"
    )
    return given.described(VarPool, root=root, ddof=float(constant("ddof", ddof)), dtype=result)


def _quantile(x: Any, where: Any, q: object, method: object, dtype: object, *shared: Any) -> Described:
    given = parse_selection(x, where, *shared)
    result = _result_dtype(given.source, dtype, given.source.dtype)
    return given.described(
        QuantilePool, q=float(constant("q", q)), method=choice("method", method), dtype=result
    )


def _mode(x: Any, where: Any, ties: object, *shared: Any) -> Described:
    return parse_selection(x, where, *shared).described(ModePool, ties=choice("ties", ties))


def _count(x: Any, where: Any, dtype: object, *shared: Any) -> Described:
    given = parse_selection(x, where, *shared)
    return given.described(CountPool, dtype=_result_dtype(given.source, dtype, "int64"))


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


def _result_dtype(source: Argument, dtype: object, default: str) -> str:
    name = default if dtype is None else source.backend.dtype_name(dtype)
    if name is None or name not in STORAGE:
        raise TypeError(f"dtype is {dtype!r}; use a float of 16 to 64 bits or an integer dtype")
    return source.backend.available_dtype(name)
