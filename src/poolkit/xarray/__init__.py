"""xarray's `rolling` and `coarsen` on poolkit's kernels. Importing this adds the accessor `obj.poolkit`.

>>> rain = xr.DataArray([1.0, 3.0, np.nan, 7.0], dims="time")
>>> rain.poolkit.rolling(time=2, min_periods=1).mean().values
array([1., 2., 3., 7.])
>>> coarsen(rain, time=2).sum().values
array([4., 7.])
"""

from collections.abc import Mapping
from typing import Any, Generic

import xarray as xr

from poolkit.xarray._arguments import Labelled, parse_windows
from poolkit.xarray._coarsen import Coarsen, CoordinateFunction
from poolkit.xarray._rolling import Rolling

__all__ = ["coarsen", "rolling"]


def rolling(
    obj: Labelled,
    /,
    dim: Mapping[Any, int] | None = None,
    min_periods: int | None = None,
    center: bool | Mapping[Any, bool] = False,
    **window_kwargs: int,
) -> Rolling[Labelled]:
    """`obj.rolling(...)`, with `mean`, `sum`, `max`, `min`, `std`, `var`, `median` and `count`."""
    return Rolling(obj, parse_windows(obj, dim, window_kwargs, KeyError), min_periods, center)


def coarsen(
    obj: Labelled,
    /,
    dim: Mapping[Any, int] | None = None,
    boundary: str | Mapping[Any, str] = "exact",
    side: str | Mapping[Any, str] = "left",
    coord_func: CoordinateFunction | Mapping[Any, CoordinateFunction] = "mean",
    **window_kwargs: int,
) -> Coarsen[Labelled]:
    """`obj.coarsen(...)`, with `mean`, `sum`, `max`, `min`, `std`, `var`, `median` and `count`."""
    return Coarsen(obj, parse_windows(obj, dim, window_kwargs, ValueError), boundary, side, coord_func)


@xr.register_dataarray_accessor("poolkit")  # type: ignore[no-untyped-call]
@xr.register_dataset_accessor("poolkit")  # type: ignore[no-untyped-call]
class _Accessor(Generic[Labelled]):
    """poolkit's `rolling` and `coarsen`, with the arguments of xarray's."""

    def __init__(self, obj: Labelled) -> None:
        self._obj: Labelled = obj

    def rolling(self, /, *args: Any, **kwargs: Any) -> Rolling[Labelled]:
        return rolling(self._obj, *args, **kwargs)

    def coarsen(self, /, *args: Any, **kwargs: Any) -> Coarsen[Labelled]:
        return coarsen(self._obj, *args, **kwargs)
