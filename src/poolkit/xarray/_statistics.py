"""The statistics that have kernels, and the data and keywords that those take."""

import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from poolkit._api.arrays import any_array
from poolkit._api.pooling import (
    avg_pool,
    max_pool,
    median_pool,
    min_pool,
    quantile_pool,
    std_pool,
    sum_pool,
    var_pool,
)
from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit._ops.quantile import METHODS

Keywords = Mapping[str, Any]

TOTALS, EXTREMES = ("mean", "sum"), ("max", "min")
FLOAT64 = np.dtype(np.float64)

_POOLS: dict[str, Callable[..., Array]] = {
    "mean": avg_pool,
    "sum": sum_pool,
    "max": max_pool,
    "min": min_pool,
    "std": std_pool,
    "var": var_pool,
    "median": median_pool,
    "quantile": quantile_pool,
}


def pool(statistic: str, data: Array, dtype: np.dtype[Any], **arguments: Any) -> Array:
    """Computes a statistic of each window in this dtype. `arguments` are those of the pooling function."""
    if statistic == "sum" and dtype == data.dtype:
        # With no dtype named, an integer sum that does not fit is an error, and does not saturate.
        return sum_pool(data, **arguments)
    if statistic not in EXTREMES:
        return _POOLS[statistic](data, dtype=dtype, **arguments)
    # An extreme has its input's dtype, so one that may be missing needs floats from the start.
    if arguments.get("min_count") is not None:
        data = as_dtype(data, dtype)
    return as_dtype(_POOLS[statistic](data, **arguments), dtype)


def interpolates(statistic: str, keywords: Keywords) -> bool:
    """Whether this is a quantile between two elements, which xarray gives in float64 whatever the data."""
    return statistic == "quantile" and keywords["method"] == "linear"


def takes_keywords(statistic: str, keywords: Keywords, taps: int) -> bool:
    """Whether a kernel does what xarray would with these keywords, for windows of `taps` elements."""

    def takes(name: str, value: Any) -> bool:
        if name == "skipna":
            return statistic != "count"
        if name == "ddof" and statistic in ("std", "var"):
            # NumPy may divide by zero where a window has no more than `ddof` elements.
            return isinstance(value, Real) and (value in (0, 1) or 0 <= float(value) < taps)
        if name == "min_count" and statistic == "sum":
            return value is None or (isinstance(value, Integral) and int(value) >= 0)
        return statistic == "quantile" and (name == "q" or value in METHODS)

    return all(takes(name, value) for name, value in keywords.items())


def takes_dtype(dtype: object) -> bool:
    """Whether a kernel takes a dtype.

    Times, complex numbers, strings, objects and pandas' own dtypes are left to xarray.
    """
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8


def takes_array(data: Array) -> bool:
    """Whether a kernel takes an array.

    One that has a unit or a mask, or is sparse, is left to xarray, and so is a Dask array of such chunks.
    """
    if is_lazy(data):
        return type(data._meta) is np.ndarray and not np.isnan(data.size)
    return is_plain(data) if isinstance(data, np.ndarray) else backend_of(data) is not None


def is_plain(data: Array) -> bool:
    return type(data) in (np.ndarray, np.memmap)


def is_lazy(data: Array) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(data, dask_array.Array)


def with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the dtype to which xarray widens data that it pads, but float64 where bool would be object."""
    return (
        FLOAT64 if dtype.kind == "b" else dtype if dtype.kind == "f" else np.promote_types(dtype, "float32")
    )


def as_dtype(data: Array, dtype: np.dtype[Any]) -> Array:
    if data.dtype == dtype:
        return data
    backend = any_array("data", data).backend
    return backend.astype(data, backend.available_dtype(dtype.name))
