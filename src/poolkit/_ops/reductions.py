"""From the arguments of the pooling functions to checked operations."""

import math
from typing import Any

from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._geometry import Pooling, adaptive_window
from poolkit._ops.arrays import Argument, float_array, real_array
from poolkit._ops.axes import PooledAxes, pooled_axes
from poolkit._ops.calls import Described
from poolkit._ops.scalars import constant, flag, parse_divisor, parse_nodata
from poolkit._ops.windows import parse_pooling
from poolkit._problem import Divisor, Extremum, Mode, Norm, Total


def extremum(x: Any, largest: bool, nodata: object, return_indices: object, *windows: Any) -> Described:
    source = real_array("x", x)
    return _extremum(source, *_windows(source, *windows), largest, nodata, return_indices)


def mean(
    x: Any, nodata: object, count_include_pad: object, divisor: object, dtype: object, *windows: Any
) -> Described:
    source = real_array("x", x)
    _, pooling = _windows(source, *windows)
    result_dtype = _result_dtype(source, dtype, source.dtype)
    return _total(source, pooling, parse_divisor(count_include_pad, divisor), nodata, result_dtype)


def total(x: Any, nodata: object, dtype: object, *windows: Any) -> Described:
    source = real_array("x", x)
    _, pooling = _windows(source, *windows)
    default = source.dtype if source.dtype in FLOAT_BITS or source.dtype == "uint64" else "int64"
    return _total(source, pooling, 1, nodata, _result_dtype(source, dtype, default))


def norm(x: Any, p: object, *windows: Any) -> Described:
    source = float_array("x", x)
    _, pooling = _windows(source, *windows)
    power = constant("p", p)
    if not power > 0:
        raise ValueError(f"p is {p!r}; use a number above 0, or infinity")
    return source, Norm(pooling, math.inf if power > 1e300 else float(power), source.order)


def mode(x: Any, nodata: object, *windows: Any) -> Described:
    source = real_array("x", x)
    if source.dtype in FLOAT_BITS:
        raise TypeError(f"x has dtype {source.dtype}; a mode needs labels, so convert it to an integer dtype")
    _, pooling = _windows(source, *windows)
    return source, Mode(pooling, parse_nodata(nodata, source.dtype, source.dtype), source.order)


def adaptive_maximum(x: Any, size: Any, layout: Any, axes: Any, return_indices: object) -> Described:
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    return _extremum(source, pooled, _adaptive(source, pooled, size), True, None, return_indices)


def adaptive_mean(x: Any, size: Any, layout: Any, axes: Any, dtype: object) -> Described:
    source = real_array("x", x)
    pooling = _adaptive(source, pooled_axes(source.shape, layout, axes), size)
    return _total(source, pooling, "real", None, _result_dtype(source, dtype, source.dtype))


def _windows(
    source: Argument,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    layout: Any,
    axes: Any,
) -> tuple[PooledAxes, Pooling]:
    pooled = pooled_axes(source.shape, layout, axes)
    return pooled, parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)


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
) -> Described:
    skipped = parse_nodata(nodata, source.dtype, source.dtype)
    if not flag("return_indices", return_indices):
        return source, Extremum(pooling, largest, skipped, ("values",), source.order)
    pooled.check_indexable()
    return source, Extremum(pooling, largest, skipped, ("values", "indices"), source.order)


def _total(source: Argument, pooling: Pooling, divisor: Divisor, nodata: object, dtype: str) -> Described:
    return source, Total(pooling, divisor, parse_nodata(nodata, source.dtype, dtype), dtype, source.order)


def _result_dtype(source: Argument, dtype: object, default: str) -> str:
    name = default if dtype is None else source.library.dtype_name(dtype)
    if name == "bool":
        raise TypeError(f"dtype is {dtype}, but a sum or mean is not a bool; give a dtype such as float32")
    if name is None or (name not in FLOAT_BITS and name not in INTEGER_RANGES):
        raise TypeError(f"dtype is {dtype!r}; use a float of 16 to 64 bits or an integer dtype")
    if name in INTEGER_RANGES and source.dtype in FLOAT_BITS:
        raise TypeError(f"dtype is {name}, but x has dtype {source.dtype}; use a float dtype, then round")
    return name
