"""Windows that tile an array."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from poolkit._api.pooling import count_pool
from poolkit._api.scalars import integer
from poolkit.xarray._arguments import Labelled, Windows, keeps_attributes, parse_skipna, per_dimension
from poolkit.xarray._statistics import (
    EXTREMES,
    FLOAT64,
    SUM,
    Statistic,
    Statistics,
    data_of,
    has_kernels,
    with_nan,
)

CoordinateFunction = str | Callable[..., Any]


class Coarsen(Statistics[Labelled]):
    def __init__(
        self, obj: Labelled, windows: Windows, boundary: object, side: object, coord_func: Any
    ) -> None:
        super().__init__(obj, windows)  # type: ignore[arg-type]
        self._boundary = _choices("boundary", boundary, windows, ("exact", "trim", "pad"))
        self._side = _choices("side", side, windows, ("left", "right"))
        # A single function is for the dimensions' own coordinates. xarray averages the others.
        self._coord_func = (
            coord_func if isinstance(coord_func, Mapping) else dict.fromkeys(obj.dims, coord_func)
        )
        for name, size in windows.items():
            if self._boundary[name] == "exact" and obj.sizes[name] % size:
                raise ValueError(
                    f'boundary is "exact", but window {size} does not divide {name!r} of length '
                    f'{obj.sizes[name]}; use "trim" or "pad"'
                )

    def sum(
        self, keep_attrs: bool | None = None, *, skipna: bool | None = None, min_count: int | None = None
    ) -> Labelled:
        needed = None if min_count is None else integer("min_count", min_count, least=0)
        return self._reduce(SUM, keep_attrs, skipna, min_count=needed)

    def count(self, keep_attrs: bool | None = None) -> Labelled:
        def count(data: Any, geometry: dict[str, Any]) -> Any:
            return count_pool(data, **geometry, nodata=math.nan if data.dtype.kind == "f" else None)

        return self._map("count", count, keeps_attributes(keep_attrs), {})

    def _reduce(self, statistic: Statistic, keep_attrs: object, skipna: object, **options: Any) -> Labelled:
        skips = parse_skipna(skipna)

        def pool(data: Any, geometry: dict[str, Any]) -> Any:
            return _pool(data, geometry, statistic, skips, **options)

        return self._map(statistic.name, pool, keeps_attributes(keep_attrs), {"skipna": skips, **options})

    def _map(self, name: str, pool: Callable[..., Any], keep: bool, options: dict[str, Any]) -> Labelled:
        def by_xarray(variable: xr.Variable, function: CoordinateFunction, **given: Any) -> Any:
            arguments = (self._windows, function, self._boundary, self._side, keep)
            return variable.coarsen(*arguments, **given)  # type: ignore[no-untyped-call]

        def reduced(variable: xr.Variable) -> Any:
            if self._windows_of(variable) and has_kernels(variable.data):
                data, geometry = self._tiled(variable)
                if data.size:
                    attributes = variable.attrs if keep else None
                    return xr.Variable(variable.dims, pool(data, geometry), attributes, variable.encoding)
            return by_xarray(variable, name, **options)

        def coordinate(label: Hashable, variable: xr.Variable) -> Any:
            # Labels that differed from xarray's in their last bit would no longer align with its results.
            return by_xarray(variable, self._coord_func.get(label, "mean"))

        obj = self._obj
        if isinstance(obj, xr.Dataset):
            variables = {label: reduced(obj.variables[label]) for label in obj.data_vars}
            coordinates = {label: coordinate(label, each) for label, each in obj.coords.variables.items()}
            return xr.Dataset(variables, coordinates, obj.attrs if keep else None)
        values, coordinates = reduced(obj.variable), {}
        for label, each in obj.coords.variables.items():
            if label == obj.name:
                coordinates[label] = values
            else:
                coordinates[label] = coordinate(label, each) if self._windows_of(each) else each
        return xr.DataArray(values, coordinates, obj.dims, obj.name)

    def _tiled(self, variable: xr.Variable) -> tuple[Any, dict[str, Any]]:
        """A view without what is trimmed, and its windows."""
        windows, kept, padding = self._windows_of(variable), [slice(None)] * variable.ndim, []
        axes = variable.get_axis_num(windows)
        for axis, (name, size) in zip(axes, windows.items(), strict=True):
            extent, from_left = variable.shape[axis], self._side[name] == "left"
            missing = -extent % size if self._boundary[name] == "pad" else 0
            padding.append((0, missing) if from_left else (missing, 0))
            if self._boundary[name] == "trim":
                kept[axis] = slice(extent - extent % size) if from_left else slice(extent % size, None)
        geometry = {"window": tuple(windows.values()), "padding": tuple(padding), "axes": axes}
        return data_of(variable)[tuple(kept)], geometry


def _pool(
    data: Any,
    geometry: dict[str, Any],
    statistic: Statistic,
    skipna: bool | None,
    min_count: int | None = None,
    **options: Any,
) -> Any:
    """xarray pads with NaN, which makes integers floats, and which skipna=False does not skip."""
    padded, kind = any(map(any, geometry["padding"])), data.dtype.kind
    skips = padded or kind == "f" if skipna is None else skipna
    if not skips:
        min_count = math.prod(geometry["window"]) if padded else None
    elif statistic is SUM and kind == "f":
        min_count = min_count or 0

    if padded or kind == "f":
        dtype = with_nan(data.dtype)
    elif statistic is SUM and min_count is None:
        dtype = np.dtype(np.uint64 if kind == "u" else np.int64)
    else:
        dtype = data.dtype if statistic in EXTREMES else FLOAT64
    nodata = math.nan if skips and kind == "f" else None
    return statistic(data, dtype, **geometry, nodata=nodata, min_count=min_count, **options)


def _choices(name: str, value: object, windows: Windows, allowed: tuple[str, ...]) -> dict[Hashable, str]:
    chosen = per_dimension(value, windows, allowed[0])
    if not all(each in allowed for each in chosen.values()):
        raise ValueError(f"{name} is {value!r}; use one of {allowed}")
    return chosen
