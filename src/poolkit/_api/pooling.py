"""Reductions over windows."""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._api.arrays import Argument, float_array, real_array
from poolkit._api.axes import Integers, pooled_axes
from poolkit._api.calls import Described, call
from poolkit._api.scalars import (
    check_length,
    constant,
    flag,
    integer,
    is_sequence,
    parse_divisor,
    parse_nodata,
)
from poolkit._api.windows import Padding, parse_geometry
from poolkit._arrays import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, STORAGE
from poolkit._geometry import Pooling, Shape, adaptive_window, extents_of, is_below, product
from poolkit._ops.checks import check_extents
from poolkit._ops.lp_pool import LpPool
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import ModePool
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
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest element of each window, and with `return_indices` its position among the pooled axes.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    `layout` ("NCHW", "HWC", ...) or `axes` says which axes are pooled. `window`, `stride` (by default the
    window) and `dilation` take an integer or one per pooled axis; `padding` also takes (before, after)
    pairs, "valid", "same" and "same_lower". Padding and elements equal to `nodata` are skipped. The first
    of equal elements wins, and NaN beats everything.
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_extremum, (x,), out, True, nodata, return_indices, *geometry)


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
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The smallest element of each window. Arguments, ties and NaN are as in `max_pool`.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_extremum, (x,), out, False, nodata, return_indices, *geometry)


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
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_mean, (x,), out, nodata, count_include_pad, divisor, dtype, *geometry)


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
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The sum of each window. Windows are given as in `max_pool`.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    Integers and bool sum to int64 (uint64 to uint64) unless `dtype` says otherwise, and saturate.
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_sum, (x,), out, nodata, dtype, *geometry)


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
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The variance of each window, as `numpy.var`. Windows are given as in `max_pool`.

    >>> var_pool(np.array([1, 3, 5, 5]), 2)
    array([1., 0.])

    Integers give float64 unless `dtype` says otherwise. A window of `ddof` or fewer elements gives NaN.
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_variance, (x,), out, False, ddof, nodata, dtype, *geometry)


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
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The square root of `var_pool`. Its gradient is 0 in a window of equal elements.

    >>> std_pool(np.array([1.0, 7.0, 5.0, 5.0]), 2)
    array([3., 0.])
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_variance, (x,), out, True, ddof, nodata, dtype, *geometry)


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
    nodata: int | None = None,
    out: Array | None = None,
) -> Array:
    """The most frequent label of each window, the smallest in a tie. Windows are given as in `max_pool`.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(_mode, (x,), out, nodata, *geometry)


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


def _extremum(x: Any, largest: bool, nodata: object, return_indices: object, *geometry: Any) -> Described:
    source = real_array("x", x)
    pooling, results = (
        parse_geometry(source.shape, *geometry),
        _results(source, return_indices, *geometry[:2]),
    )
    return MinMaxPool(pooling, largest, parse_nodata(nodata, source.dtype), results, source.order), [source]


def _mean(
    x: Any, nodata: object, count_include_pad: object, divisor: object, dtype: object, *geometry: Any
) -> Described:
    source = real_array("x", x)
    pooling, result = parse_geometry(source.shape, *geometry), _result_dtype(source, dtype, source.dtype)
    divided_by = parse_divisor(count_include_pad, divisor)
    return SumPool(pooling, divided_by, parse_nodata(nodata, source.dtype), result, source.order), [source]


def _sum(x: Any, nodata: object, dtype: object, *geometry: Any) -> Described:
    source = real_array("x", x)
    default = source.dtype if source.dtype in FLOAT_BITS or source.dtype == "uint64" else "int64"
    pooling, result = parse_geometry(source.shape, *geometry), _result_dtype(source, dtype, default)
    return SumPool(pooling, 1, parse_nodata(nodata, source.dtype), result, source.order), [source]


def _variance(x: Any, root: bool, ddof: object, nodata: object, dtype: object, *geometry: Any) -> Described:
    source = real_array("x", x)
    pooling, skipped = parse_geometry(source.shape, *geometry), parse_nodata(nodata, source.dtype)
    result = _result_dtype(source, dtype, source.dtype if source.dtype in FLOAT_BITS else "float64")
    return VarPool(pooling, root, float(constant("ddof", ddof)), skipped, result, source.order), [source]


def _norm(x: Any, p: object, *geometry: Any) -> Described:
    source, power = float_array("x", x), constant("p", p)
    pooling = parse_geometry(source.shape, *geometry)
    return LpPool(pooling, math.inf if power > 1e300 else float(max(power, -1e300)), source.order), [source]


def _mode(x: Any, nodata: object, *geometry: Any) -> Described:
    source = real_array("x", x)
    pooling = parse_geometry(source.shape, *geometry)
    return ModePool(pooling, parse_nodata(nodata, source.dtype), source.order), [source]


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
