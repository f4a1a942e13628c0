"""Reductions over windows."""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._buffers import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._geometry import Pooling, Shape, adaptive_window
from poolkit._ops.arrays import Argument, float_array, real_array
from poolkit._ops.axes import Integers, PooledAxes, pooled_axes
from poolkit._ops.scalars import flag, integer, is_sequence, parse_divisor, parse_nodata, real
from poolkit._ops.windows import Padding, parse_pooling
from poolkit._problem import Divisor, Extremum, Mode, Norm, Total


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
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    return _extremum(source, pooled, pooling, True, nodata, return_indices, out)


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
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    return _extremum(source, pooled, pooling, False, nodata, return_indices, out)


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
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    result_dtype = _result_dtype(source, dtype, source.dtype)
    return _total(source, pooling, parse_divisor(count_include_pad, divisor), nodata, result_dtype, out)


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
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    default = source.dtype if source.dtype in FLOAT_BITS or source.dtype == "uint64" else "int64"
    return _total(source, pooling, 1, nodata, _result_dtype(source, dtype, default), out)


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
    source = float_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    power = real("p", p)
    if not power > 0:
        raise ValueError(f"p is {p!r}; use a number above 0, or infinity")
    return source.apply(Norm(pooling, math.inf if power > 1e300 else float(power), source.order), out=out)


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
    source = real_array("x", x)
    if source.dtype in FLOAT_BITS:
        raise TypeError(f"x has dtype {source.dtype}; a mode needs labels, so convert it to an integer dtype")
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    return source.apply(
        Mode(pooling, parse_nodata(nodata, source.dtype, source.dtype), source.order), out=out
    )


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
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    return _extremum(source, pooled, _adaptive(source, pooled, size), True, None, return_indices, out)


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
    source = real_array("x", x)
    pooling = _adaptive(source, pooled_axes(source.shape, layout, axes), size)
    return _total(source, pooling, "real", None, _result_dtype(source, dtype, source.dtype), out)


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
    extents = tuple(
        [integer("shape", extent, least=0) for extent in (shape if is_sequence(shape) else [shape])]
    )
    pooled = pooled_axes(extents, layout, axes)
    return parse_pooling(extents, pooled, window, stride, padding, dilation, ceil_mode).output_shape(extents)


def _adaptive(source: Argument, pooled: PooledAxes, size: Any) -> Pooling:
    bins = pooled.size(size, "x", source.shape)
    windows = []
    for rank, axis in enumerate(pooled.ascending):
        if source.shape[axis] < 1:
            raise ValueError(
                f"axis {axis} of x has length 0, so no window fits; pool only axes with elements"
            )
        windows.append(adaptive_window(source.shape[axis], bins[rank]))
    return Pooling(pooled.ascending, tuple(windows))


def _extremum(
    source: Argument,
    pooled: PooledAxes,
    pooling: Pooling,
    largest: bool,
    nodata: object,
    return_indices: object,
    out: Any,
) -> Any:
    skipped = parse_nodata(nodata, source.dtype, source.dtype)
    if not flag("return_indices", return_indices):
        return source.apply(Extremum(pooling, largest, skipped, ("values",), source.order), out=out)
    pooled.check_indexable()
    return source.apply_for_pair(
        Extremum(pooling, largest, skipped, ("values", "indices"), source.order), out
    )


def _total(
    source: Argument, pooling: Pooling, divisor: Divisor, nodata: object, dtype: str, out: Any
) -> Array:
    skipped = parse_nodata(nodata, source.dtype, dtype)
    return source.apply(Total(pooling, divisor, skipped, dtype, source.order), out=out)


def _result_dtype(source: Argument, dtype: object, default: str) -> str:
    name = default if dtype is None else source.library.dtype_name(dtype)
    if name == "bool":
        raise TypeError(f"dtype is {dtype}, but a sum or mean is not a bool; give a dtype such as float32")
    if name is None or (name not in FLOAT_BITS and name not in INTEGER_RANGES):
        raise TypeError(f"dtype is {dtype!r}; use a float of 16 to 64 bits or an integer dtype")
    if name in INTEGER_RANGES and source.dtype in FLOAT_BITS:
        raise TypeError(f"dtype is {name}, but x has dtype {source.dtype}; use a float dtype, then round")
    return name
