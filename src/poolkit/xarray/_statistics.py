"""The methods that `rolling` and `coarsen` share, and the kernel and dtype of each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import numpy as np
import xarray as xr

from poolkit._api.arrays import any_array
from poolkit._api.pooling import avg_pool, max_pool, median_pool, min_pool, std_pool, sum_pool, var_pool
from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit.xarray._arguments import Labelled, Windows


class Statistic(NamedTuple):
    name: str  # xarray's
    pool: Callable[..., Array]

    def __call__(self, data: Array, dtype: np.dtype[Any], **arguments: Any) -> Array:
        if self not in EXTREMES:
            return self.pool(data, dtype=dtype, **arguments)
        # An extreme has its input's dtype, so one that may be missing needs floats from the start.
        if arguments.get("min_count") is not None:
            data = _as_dtype(data, dtype)
        return _as_dtype(self.pool(data, **arguments), dtype)


MEAN, SUM = TOTALS = Statistic("mean", avg_pool), Statistic("sum", sum_pool)
MAX, MIN = EXTREMES = Statistic("max", max_pool), Statistic("min", min_pool)
STD, VAR, MEDIAN = Statistic("std", std_pool), Statistic("var", var_pool), Statistic("median", median_pool)

FLOAT64 = np.dtype(np.float64)


def with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to which xarray widens data that it pads. Bool would become object there."""
    return (
        FLOAT64 if dtype.kind == "b" else dtype if dtype.kind == "f" else np.promote_types(dtype, "float32")
    )


def has_kernels(data: Array) -> bool:
    """Times, complex numbers, strings, and arrays that carry units or are sparse, are left to xarray."""
    return backend_of(data) is not None and data.dtype.kind in "biuf" and data.dtype.itemsize <= 8


def data_of(variable: xr.Variable) -> Array:
    """In the machine's byte order, which poolkit asks of Dask arrays."""
    data = variable.data
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder("="))


def _as_dtype(data: Array, dtype: np.dtype[Any]) -> Array:
    if data.dtype == dtype:
        return data
    backend = any_array("data", data).backend
    return backend.astype(data, backend.available_dtype(dtype.name))


class Statistics(ABC, Generic[Labelled]):
    def __init__(self, obj: Labelled, windows: Windows) -> None:
        self._obj: Labelled = obj
        self._windows = windows

    def __repr__(self) -> str:
        return f"<poolkit {type(self).__name__} {self._windows}>"

    @abstractmethod
    def _reduce(
        self, statistic: Statistic, keep_attrs: object, skipna: object, **options: Any
    ) -> Labelled: ...

    def _windows_of(self, variable: xr.Variable) -> Windows:
        return {name: size for name, size in self._windows.items() if name in variable.dims}

    def mean(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Labelled:
        return self._reduce(MEAN, keep_attrs, skipna)

    def sum(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Labelled:
        return self._reduce(SUM, keep_attrs, skipna)

    def max(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Labelled:
        return self._reduce(MAX, keep_attrs, skipna)

    def min(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Labelled:
        return self._reduce(MIN, keep_attrs, skipna)

    def std(self, keep_attrs: bool | None = None, *, skipna: bool | None = None, ddof: float = 0) -> Labelled:
        return self._reduce(STD, keep_attrs, skipna, ddof=ddof)

    def var(self, keep_attrs: bool | None = None, *, skipna: bool | None = None, ddof: float = 0) -> Labelled:
        return self._reduce(VAR, keep_attrs, skipna, ddof=ddof)

    def median(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Labelled:
        return self._reduce(MEDIAN, keep_attrs, skipna)
