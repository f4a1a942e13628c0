"""Parses the arguments of each function in `pooling.py` into an operation and its input arrays.

These functions run only when the call cache has not seen the call before.
"""

import math
from typing import Any

from poolkit._api import units
from poolkit._api.arrays import Argument, float_array, real_array
from poolkit._api.axes import pooled_axes
from poolkit._api.calls import Described
from poolkit._api.scalars import (
    choice,
    constant,
    flag,
    parse_divisor,
)
from poolkit._api.selection import Selected, reduction
from poolkit._api.windows import parse_geometry
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, STORAGE, sum_dtype
from poolkit._geometry import Pooling, adaptive_window, extents_of, is_below, product
from poolkit._ops.checks import check_extents
from poolkit._ops.count_pool import CountPool
from poolkit._ops.exact_sum import sum_kind
from poolkit._ops.lp_pool import LpPool
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.mode_pool import ModePool
from poolkit._ops.quantile import QuantilePool
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.variance import VarPool


@reduction
def extremum(given: Selected, heights: Any, largest: bool, return_indices: object) -> Described:
    results = _result_names(given.source, return_indices, given.shared.layout, given.shared.axes)
    given = given.with_heights(heights)
    return given.described(MinMaxPool, has_identity=True, largest=largest, results=results)


@reduction
def mean(
    given: Selected, weights: Any, count_include_pad: object, divisor: object, dtype: object
) -> Described:
    result = _result_dtype(given.source, dtype, given.source.dtype)
    given = given.with_weights(weights, is_mean=divisor is None)
    return given.described(SumPool, divisor=parse_divisor(count_include_pad, divisor), dtype=result)


@units.gives_unit(units.total)
@reduction
def total(given: Selected, weights: Any, dtype: object) -> Described:
    source = given.source
    if weights is not None:
        given = given.with_weights(weights, is_mean=False)
        return given.described(SumPool, has_identity=True, divisor=1, dtype=_float_result(source, dtype))
    result = _result_dtype(source, dtype, sum_dtype(source.dtype, source.backend.available_dtype("int64")))
    kind = sum_kind(source.dtype, result, given.pooling.present_taps) if dtype is None else SumPool
    return given.described(kind, has_identity=True, divisor=1, dtype=result)


@units.gives_unit(units.squared_difference)
@reduction
def variance(given: Selected, weights: Any, ddof: object, dtype: object) -> Described:
    return _variance_or_root(given.with_weights(weights, is_mean=True), ddof, dtype, root=False)


@units.gives_unit(units.difference)
@reduction
def deviation(given: Selected, weights: Any, ddof: object, dtype: object) -> Described:
    return _variance_or_root(given.with_weights(weights, is_mean=True), ddof, dtype, root=True)


def _variance_or_root(given: Selected, ddof: object, dtype: object, *, root: bool) -> Described:
    result = _float_result(given.source, dtype)
    return given.described(VarPool, root=root, ddof=float(constant("ddof", ddof)), dtype=result)


@reduction
def quantile(given: Selected, q: object, method: object, dtype: object) -> Described:
    result = _result_dtype(given.source, dtype, given.source.dtype)
    return given.described(
        QuantilePool, q=float(constant("q", q)), method=choice("method", method), dtype=result
    )


@reduction
def mode(given: Selected, ties: object) -> Described:
    return given.described(ModePool, ties=choice("ties", ties))


@reduction
def count(given: Selected, dtype: object) -> Described:
    return given.described(CountPool, has_identity=True, dtype=_result_dtype(given.source, dtype, "int64"))


@units.gives_unit(units.total)
def norm(x: Any, p: object, *geometry: Any) -> Described:
    source, power = float_array("x", x), constant("p", p)
    pooling = parse_geometry(source.shape, *geometry)
    return LpPool(pooling, math.inf if power > 1e300 else float(max(power, -1e300)), source.order), [source]


def adaptive_maximum(x: Any, size: Any, layout: Any, axes: Any, return_indices: object) -> Described:
    source = real_array("x", x)
    pooling = _adaptive_pooling(source, size, layout, axes)
    results = _result_names(source, return_indices, layout, axes)
    return MinMaxPool(pooling, True, None, results, source.order), [source]


def adaptive_mean(x: Any, size: Any, layout: Any, axes: Any, dtype: object) -> Described:
    source = real_array("x", x)
    pooling = _adaptive_pooling(source, size, layout, axes)
    result = _result_dtype(source, dtype, source.dtype)
    return SumPool(pooling, "real", None, result, source.order), [source]


def _adaptive_pooling(source: Argument, size: Any, layout: Any, axes: Any) -> Pooling:
    pooled = pooled_axes(source.shape, layout, axes)
    bins, extents = pooled.size(size, "x", source.shape), extents_of(source.shape, pooled.ascending)
    check_extents(source.shape, pooled.ascending)
    return Pooling(
        pooled.ascending, tuple([adaptive_window(extents[n], each) for n, each in enumerate(bins)])
    )


def _result_names(source: Argument, return_indices: object, layout: Any, axes: Any) -> tuple[str, ...]:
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
