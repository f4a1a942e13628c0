"""A window at every element."""

import math
from collections.abc import Callable
from typing import Any

import xarray as xr

from poolkit._api.pooling import count_pool
from poolkit._api.scalars import flag, integer
from poolkit.xarray._arguments import Labelled, Windows, keeps_attributes, parse_skipna, per_dimension
from poolkit.xarray._statistics import (
    EXTREMES,
    FLOAT64,
    TOTALS,
    Statistic,
    Statistics,
    data_of,
    has_kernels,
    with_nan,
)


class Rolling(Statistics[Labelled]):
    def __init__(self, obj: Labelled, windows: Windows, min_periods: object, center: object) -> None:
        super().__init__(obj, windows)  # type: ignore[arg-type]
        self._min_periods = None if min_periods is None else integer("min_periods", min_periods, least=1)
        self._center = {
            name: flag("center", each) for name, each in per_dimension(center, windows, False).items()
        }

    def count(self, keep_attrs: bool | None = None) -> Labelled:
        keep = keeps_attributes(keep_attrs)
        counts = self._map(self._count, keep)
        if not keep and isinstance(counts, xr.DataArray):
            counts = counts.drop_attrs()  # Here alone, xarray drops those of the coordinates too.
        # As in xarray, one threshold holds for all of a Dataset's variables, whatever dimensions they have.
        return counts.where(counts >= (self._min_periods or math.prod(self._windows.values())))

    def _count(self, variable: xr.Variable) -> Any:
        if not has_kernels(variable.data):
            return self._by_xarray(variable).count().data
        nodata = math.nan if variable.dtype.kind == "f" else None
        return count_pool(data_of(variable), **self._geometry(variable), nodata=nodata, dtype=FLOAT64)

    def _reduce(self, statistic: Statistic, keep_attrs: object, skipna: object, **options: Any) -> Labelled:
        skips = parse_skipna(skipna)
        return self._map(
            lambda each: self._pool(each, statistic, skips, options), keeps_attributes(keep_attrs)
        )

    def _pool(self, variable: xr.Variable, statistic: Statistic, skipna: bool | None, options: Any) -> Any:
        if not has_kernels(variable.data):
            return getattr(self._by_xarray(variable), statistic.name)(skipna=skipna, **options).data

        data = data_of(variable)
        taps, is_float = math.prod(self._windows_of(variable).values()), data.dtype.kind == "f"
        needed = self._min_periods or taps
        # xarray fills the gaps of sums and extremes before it looks at skipna.
        if skipna is False and statistic not in (*TOTALS, *EXTREMES):
            needed = max(needed, taps)
        # Where a single NaN voids its window anyway, the faster kernel that skips nothing will do.
        nodata = math.nan if is_float and needed < taps else None
        dtype = FLOAT64 if statistic in TOTALS and not is_float else with_nan(data.dtype)
        min_count = needed if needed > 1 else None
        return statistic(
            data, dtype, **self._geometry(variable), nodata=nodata, min_count=min_count, **options
        )

    def _by_xarray(self, variable: xr.Variable) -> Any:
        return xr.DataArray(variable).rolling(self._windows_of(variable), self._min_periods, self._center)

    def _geometry(self, variable: xr.Variable) -> dict[str, Any]:
        windows = self._windows_of(variable)
        ahead = [(size - 1) // 2 if self._center[name] else 0 for name, size in windows.items()]
        return {
            "window": tuple(windows.values()),
            "stride": 1,
            "padding": tuple(
                (size - 1 - after, after) for size, after in zip(windows.values(), ahead, strict=True)
            ),
            "axes": variable.get_axis_num(windows),
        }

    def _map(self, pool: Callable[[xr.Variable], Any], keep: bool) -> Labelled:
        """As in xarray, a variable that is rolled loses its encoding."""

        def reduced(variable: xr.Variable) -> xr.Variable:
            attributes = variable.attrs if keep else None
            if self._windows_of(variable):
                return xr.Variable(variable.dims, pool(variable), attributes)
            return xr.Variable(variable.dims, variable.copy().data, attributes, variable.encoding)

        obj = self._obj
        if isinstance(obj, xr.DataArray):
            result = obj.copy(deep=False, data=pool(obj.variable))
            result.attrs, result.encoding = obj.attrs if keep else {}, {}
            return result
        variables = {name: reduced(obj.variables[name]) for name in obj.data_vars}
        return xr.Dataset(variables, obj.coords, obj.attrs if keep else None)
