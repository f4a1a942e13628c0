"""The windows of `rolling`, one at every element."""

import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any

import xarray as xr

from poolkit._api.pooling import count_pool
from poolkit._arrays import Array
from poolkit.xarray._statistics import (
    EXTREMES,
    FLOAT64,
    TOTALS,
    Keywords,
    as_dtype,
    interpolates,
    pool,
    with_nan,
)
from poolkit.xarray._windows import Reduce, Windows, is_count, labelled, native_data


class RollingWindows(Windows):
    def sizes(self) -> Iterable[tuple[Hashable, Any]]:
        return zip(self.theirs.dim, self.theirs.window, strict=True)

    def is_regular(self, label: Hashable, variable: xr.Variable) -> bool:
        return is_count(self._rolling_of(label).min_periods)

    def by_kernels(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        rolling, data = self._rolling_of(label), native_data(variable)
        is_float = data.dtype.kind == "f"
        is_wide = statistic == "count" or (statistic in TOTALS and not is_float)
        dtype = FLOAT64 if is_wide or interpolates(statistic, keywords) else with_nan(data.dtype)
        if not data.size:
            return as_dtype(data, dtype).copy()

        geometry = _geometry(rolling, variable)
        if statistic == "count":
            return count_pool(data, **geometry, nodata=math.nan if is_float else None, dtype=dtype)
        options = {name: value for name, value in keywords.items() if name not in ("skipna", "min_count")}
        needed, skipna = operator.index(rolling.min_periods), keywords.get("skipna")
        # xarray fills the gaps of sums and extremes before it looks at skipna.
        if skipna is not None and not skipna and statistic not in (*TOTALS, *EXTREMES):
            needed = max(needed, math.prod(map(operator.index, rolling.window)))
        taps = math.prod(geometry["window"])
        # Where a single NaN voids its window anyway, the faster kernel that skips nothing will do.
        nodata = math.nan if is_float and needed < taps else None
        min_count = min(needed, taps + 1) if needed > 1 else None
        return pool(statistic, data, dtype, **geometry, nodata=nodata, min_count=min_count, **options)

    def by_xarray(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        rolling = self._rolling_of(label)
        if statistic != "quantile":
            return getattr(rolling, statistic)(**keywords).data
        inner = {name: ("window", name) for name in rolling.dim}
        quantile = rolling.construct(inner).variable.quantile(dim=list(inner.values()), **keywords)
        return quantile.where(rolling.count().variable.notnull()).data

    def assembled(self, reduce: Reduce, statistic: str, keep_attrs: bool, **for_coordinates: Any) -> Any:
        def reduced(label: Hashable, variable: xr.Variable) -> xr.Variable:
            attributes = variable.attrs if keep_attrs else None
            if self.sizes_of(variable):
                # As in xarray, a variable that is rolled loses its encoding.
                return labelled(variable.dims, reduce(label, variable), attributes)
            return xr.Variable(variable.dims, variable.copy().data, attributes, variable.encoding)

        obj = self.theirs.obj
        result: Any
        if isinstance(obj, xr.DataArray):
            result = _with_values(obj, reduced(obj.name, obj.variable))
        else:
            # Built from labelled arrays, as xarray's is, it has its variables and dimensions in that order.
            arrays = {label: _with_values(each, reduced(label, each.variable)) for label, each in obj.items()}
            result = xr.Dataset(arrays, obj.coords, obj.attrs if keep_attrs else None)
        if statistic != "count":
            return result
        if not keep_attrs and isinstance(result, xr.DataArray):
            # Here alone, xarray drops those of the coordinates too.
            result = xr.apply_ufunc(lambda counts: counts, result, keep_attrs=False, dask="allowed")
        # As in xarray, one threshold holds for all of a Dataset's variables, whatever dimensions they have.
        return result.where(result >= self.theirs.min_periods)

    def rechunked(self, data: Array, variable: xr.Variable) -> Array:
        return data.rechunk(variable.chunks)

    def _rolling_of(self, label: Hashable) -> Any:
        """Returns xarray's rolling object for one variable, which has only that variable's dimensions."""
        return self.theirs if isinstance(self.theirs.obj, xr.DataArray) else self.theirs.rollings[label]


def _with_values(obj: xr.DataArray, values: xr.Variable) -> xr.DataArray:
    """Returns a plain DataArray of these values, with the name and coordinates of `obj`."""
    if values.dims != obj.dims or (type(obj), type(obj.variable)) != (xr.DataArray, xr.Variable):
        result = xr.DataArray(values, obj.coords, name=obj.name)
    else:
        # This is several times as quick, but the copy of an index could not be written to.
        result = obj.copy(deep=False, data=values.data)
    result.attrs, result.encoding = values.attrs, values.encoding
    return result


def _geometry(rolling: Any, variable: xr.Variable) -> dict[str, Any]:
    """Returns the arguments of a pooling function. A window is cut to the reach in which it can meet data."""
    padding = []
    for name, size, is_centred in zip(rolling.dim, rolling.window, rolling.center, strict=True):
        others, reach = operator.index(size) - 1, variable.sizes[name] - 1
        after = others // 2 if is_centred else 0
        padding.append((min(others - after, reach), min(after, reach)))
    return {
        "window": tuple(before + 1 + after for before, after in padding),
        "stride": 1,
        "padding": tuple(padding),
        "axes": variable.get_axis_num(rolling.dim),
    }
