"""The arguments that `rolling` and `coarsen` share."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import xarray as xr

from poolkit._api.scalars import flag, integer

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)
Windows = dict[Hashable, int]


def parse_windows(obj: object, dim: Any, keywords: Mapping[str, int], unknown: type[Exception]) -> Windows:
    """`unknown` is what xarray raises for a dimension that does not exist."""
    if not isinstance(obj, (xr.DataArray, xr.Dataset)):
        raise TypeError(f"obj is of type {type(obj).__name__}; pass a DataArray or a Dataset")
    if dim is not None and not isinstance(dim, Mapping):
        raise ValueError(f"dim is {dim!r}; give a mapping from dimensions to windows, such as {{'time': 3}}")
    if bool(dim) == bool(keywords):
        raise ValueError("give the windows either in dim or as keywords, such as time=3")
    windows = dim or keywords
    for name in windows:
        if name not in obj.dims:
            raise unknown(f"{name!r} is no argument and no dimension; the dimensions are {tuple(obj.dims)}")
    return {name: integer(f"the window of {name!r}", size, least=1) for name, size in windows.items()}


def per_dimension(value: Any, windows: Windows, default: Any) -> dict[Hashable, Any]:
    if isinstance(value, Mapping):
        return {name: value.get(name, default) for name in windows}
    return dict.fromkeys(windows, value)


def keeps_attributes(keep_attrs: object) -> bool:
    if keep_attrs is None:
        return xr.get_options()["keep_attrs"] is not False  # type: ignore[no-untyped-call]
    return flag("keep_attrs", keep_attrs)


def parse_skipna(skipna: object) -> bool | None:
    return None if skipna is None else flag("skipna", skipna)
