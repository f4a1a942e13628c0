"""xarray's `rolling` and `coarsen` on poolkit's kernels. Importing this adds the accessor `obj.poolkit`.

>>> rain = xr.DataArray([1.0, 3.0, np.nan, 7.0], dims="time")
>>> rain.poolkit.rolling(time=2, min_periods=1).mean().values
array([1., 2., 3., 7.])
>>> coarsen(rain, time=2).sum().values
array([4., 7.])
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic

import xarray as xr

from poolkit.xarray._coarsen import CoarsenWindows
from poolkit.xarray._objects import Coarsen, Labelled, Rolling
from poolkit.xarray._rolling import RollingWindows
from poolkit.xarray._switching import disable, enable

__all__ = ["coarsen", "disable", "enable", "rolling"]

_CoordinateFunction = str | Callable[..., Any]


def rolling(
    obj: Labelled,
    /,
    dim: Mapping[Any, int] | None = None,
    min_periods: int | None = None,
    center: bool | Mapping[Any, bool] = False,
    **window_kwargs: int,
) -> Rolling[Labelled]:
    """Acts like `obj.rolling(...)`, with the same arguments, but its statistics run poolkit's kernels.

    The result also has `quantile`.

    >>> rolling(xr.DataArray([1.0, 3.0, np.nan, 7.0], dims="time"), time=2, min_periods=1).mean().values
    array([1., 2., 3., 7.])
    """
    _check(obj)
    return Rolling(RollingWindows(obj.rolling(dim, min_periods, center, **window_kwargs)))


def coarsen(
    obj: Labelled,
    /,
    dim: Mapping[Any, int] | None = None,
    boundary: str | Mapping[Any, str] = "exact",
    side: str | Mapping[Any, str] = "left",
    coord_func: _CoordinateFunction | Mapping[Any, _CoordinateFunction] = "mean",
    **window_kwargs: int,
) -> Coarsen[Labelled]:
    """Acts like `obj.coarsen(...)`, with the same arguments, but its statistics run poolkit's kernels.

    The result also has `quantile`.

    >>> coarsen(xr.DataArray([1.0, 3.0, np.nan, 7.0], dims="time"), time=2).sum().values
    array([4., 7.])
    """
    _check(obj)
    # xarray adds entries to the mapping that it is given.
    functions = dict(coord_func) if isinstance(coord_func, Mapping) else coord_func
    theirs = obj.coarsen(dim, boundary, side, functions, **window_kwargs)  # type: ignore[arg-type]
    return Coarsen(CoarsenWindows(theirs))


def _check(obj: object) -> None:
    if not isinstance(obj, (xr.DataArray, xr.Dataset)):
        raise TypeError(f"obj is of type {type(obj).__name__}; pass a DataArray or a Dataset")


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
