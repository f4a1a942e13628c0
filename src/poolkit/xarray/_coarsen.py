"""The windows of `coarsen`, which tile an array."""

import math
import operator
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from poolkit._api.pooling import count_pool
from poolkit._arrays import Array
from poolkit.xarray._statistics import (
    EXTREMES,
    FLOAT64,
    Keywords,
    as_dtype,
    interpolates,
    pool,
    with_nan,
)
from poolkit.xarray._windows import Reduce, Windows, labelled, native_data


class CoarsenWindows(Windows):
    def sizes(self) -> Iterable[tuple[Hashable, Any]]:
        return self.theirs.windows.items()  # type: ignore[no-any-return]

    def is_regular(self, label: Hashable, variable: xr.Variable) -> bool:
        if label in self.theirs.obj.coords:
            return False  # The result is its own coordinate, and coordinates are left to xarray.
        for name, size in self.sizes_of(variable).items():
            boundary, side = _along(name, self.theirs.boundary), _along(name, self.theirs.side)
            if boundary == "exact":
                is_valid = variable.sizes[name] % size == 0
            else:
                is_valid = boundary in ("trim", "pad") and side is not None
            if not is_valid:
                return False
        return True

    def by_kernels(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        kept, geometry = self._tiling(variable)
        data = native_data(variable)[kept]
        # xarray pads with NaN, which makes integers floats, and which skipna=False does not skip.
        is_padded, kind, taps = (
            any(map(any, geometry["padding"])),
            data.dtype.kind,
            math.prod(geometry["window"]),
        )
        options = dict(keywords)
        skipna, min_count = options.pop("skipna", None), options.pop("min_count", None)
        skips = is_padded or kind == "f" if skipna is None else bool(skipna)
        if not skips:
            min_count = taps if is_padded else None
        elif statistic == "sum" and kind == "f":
            min_count = min_count or 0

        dtype: np.dtype[Any]
        if statistic == "count":
            dtype = np.dtype(np.int64)
        elif interpolates(statistic, keywords):
            dtype = FLOAT64
        elif is_padded or kind == "f":
            dtype = with_nan(data.dtype)
        elif statistic == "sum" and min_count is None:
            dtype = np.dtype(np.uint64 if kind == "u" else np.int64)
        else:
            dtype = data.dtype if statistic in (*EXTREMES, "quantile") else FLOAT64

        if not data.size:
            steps = dict(zip(geometry["axes"], geometry["window"], strict=True))
            firsts = tuple(slice(None, None, steps.get(axis)) for axis in range(data.ndim))
            return as_dtype(data[firsts], dtype).copy()
        nodata = math.nan if skips and kind == "f" else None
        if statistic == "count":
            return count_pool(data, **geometry, nodata=nodata)
        return pool(statistic, data, dtype, **geometry, nodata=nodata, min_count=min_count, **options)

    def by_xarray(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        return self._coarsened(variable, _quantile if statistic == "quantile" else statistic, **keywords).data

    def assembled(self, reduce: Reduce, statistic: str, keep_attrs: bool, **for_coordinates: Any) -> Any:
        def reduced(label: Hashable, variable: xr.Variable) -> xr.Variable:
            if not self.sizes_of(variable):
                return self._coarsened(variable, statistic, keep_attrs)
            attributes = variable.attrs if keep_attrs else None
            return labelled(variable.dims, reduce(label, variable), attributes, variable.encoding)

        def coordinate(label: Hashable, variable: xr.Variable) -> xr.Variable:
            # Labels that differed from xarray's in their last bit would no longer align with its results.
            return self._coarsened(variable, self.theirs.coord_func[label], keep_attrs, **for_coordinates)

        obj = self.theirs.obj
        if isinstance(obj, xr.Dataset):
            variables = {label: reduced(label, each) for label, each in self.variables().items()}
            coordinates = {label: coordinate(label, each) for label, each in obj.coords.variables.items()}
            return xr.Dataset(variables, coordinates, obj.attrs if keep_attrs else None)
        values, coordinates = reduced(obj.name, obj.variable), {}
        for label, each in obj.coords.variables.items():
            if label == obj.name and values.ndim == obj.ndim:
                coordinates[label] = values.copy()
            else:
                coordinates[label] = coordinate(label, each) if self.sizes_of(each) else each
        return xr.DataArray(values, coordinates, values.dims, obj.name)

    def rechunked(self, data: Array, variable: xr.Variable) -> Array:
        """Rechunks a coarsened Dask array.

        Chunks that hold whole windows shrink by the window. Others would come out uneven, which Zarr refuses,
        so they all get one size.
        """
        sizes, chunks = self.sizes_of(variable), []
        for name, extent in zip(variable.dims, data.shape, strict=True):
            given, size = variable.chunksizes[name], sizes.get(name, 1)
            if len(given) == 1:
                chunks.append(-1)
            elif sum(given) == extent * size and not any(each % size for each in given):
                chunks.append(tuple(each // size for each in given))  # type: ignore[arg-type]
            else:
                chunks.append(max(1, max(given) // size))
        return data.rechunk(tuple(chunks))

    def _coarsened(
        self, variable: xr.Variable, function: Any, keep_attrs: bool = False, **keywords: Any
    ) -> xr.Variable:
        arguments = (self.theirs.windows, function, self.theirs.boundary, self.theirs.side, keep_attrs)
        return variable.coarsen(*arguments, **keywords)  # type: ignore[no-untyped-call, no-any-return]

    def _tiling(self, variable: xr.Variable) -> tuple[tuple[slice, ...], dict[str, Any]]:
        """Returns the region that is left after trimming, and the arguments of a pooling function for it."""
        sizes = {name: operator.index(size) for name, size in self.sizes_of(variable).items()}
        axes, kept, padding = variable.get_axis_num(sizes), [slice(None)] * variable.ndim, []
        for axis, (name, size) in zip(axes, sizes.items(), strict=True):
            extent, boundary = variable.shape[axis], _along(name, self.theirs.boundary)
            from_left = _along(name, self.theirs.side) == "left"
            missing = -extent % size if boundary == "pad" else 0
            padding.append((0, missing) if from_left else (missing, 0))
            if boundary == "trim":
                kept[axis] = slice(extent - extent % size) if from_left else slice(extent % size, None)
        return tuple(kept), {"window": tuple(sizes.values()), "padding": tuple(padding), "axes": axes}


def _along(name: Hashable, argument: Any) -> Any:
    return argument.get(name) if isinstance(argument, Mapping) else argument


def _quantile(values: Array, axis: tuple[int, ...], **keywords: Any) -> Array:
    return xr.Variable(tuple(range(values.ndim)), values).quantile(dim=list(axis), **keywords).data
