"""What `rolling` and `coarsen` share: xarray's own object says where the windows lie, and checks them.

Arguments and errors are then xarray's. Coordinates are left to it too, since labels that differed in their
last bit would not align.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import xarray as xr

from poolkit._arrays import Array
from poolkit.xarray._statistics import Keywords, takes_array, takes_dtype, takes_keywords

# Gives the reduced data of the variable with this label.
Reduce = Callable[[Hashable, xr.Variable], Array]


class Windows(ABC):
    """The windows of one of xarray's `Rolling` or `Coarsen` objects, which is `theirs`."""

    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

    @abstractmethod
    def sizes(self) -> Iterable[tuple[Hashable, Any]]:
        """Returns each dimension with the window's size along it, as the caller gave it."""

    @abstractmethod
    def is_regular(self, label: Hashable, variable: xr.Variable) -> bool:
        """Whether the arguments besides the sizes are ones that the kernels can follow for this variable."""

    @abstractmethod
    def by_kernels(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        """Reduces a variable's data with poolkit's kernels. There must be no `obstacle`."""

    @abstractmethod
    def by_xarray(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        """Reduces any variable's data with xarray's own code, which may raise its own errors."""

    @abstractmethod
    def assembled(self, reduce: Reduce, statistic: str, keep_attrs: bool, **for_coordinates: Any) -> Any:
        """Builds the DataArray or Dataset, with xarray's labels and attributes, from `reduce`'s data."""

    @abstractmethod
    def rechunked(self, data: Array, variable: xr.Variable) -> Array:
        """Rechunks the Dask array that `variable` was reduced to, evenly if its own chunks are even."""

    def variables(self) -> dict[Hashable, xr.Variable]:
        """Returns the data variables by their labels. A DataArray's label is its name."""
        obj = self.theirs.obj
        if isinstance(obj, xr.DataArray):
            return {obj.name: obj.variable}
        variables = obj.variables
        return {label: variables[label] for label in obj.data_vars}

    def sizes_of(self, variable: xr.Variable) -> dict[Hashable, Any]:
        dims = variable.dims
        return {name: size for name, size in self.sizes() if name in dims}

    def obstacle(
        self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords
    ) -> str | None:
        """Returns why the kernels cannot reduce this variable, or None if they can.

        It may load the variable.
        """
        taps = 1
        for size in self.sizes_of(variable).values():
            if not is_count(size):
                return "unusual arguments"
            taps *= operator.index(size)
        if not takes_dtype(variable.dtype):
            return f"dtype {variable.dtype}"
        if not takes_keywords(statistic, keywords, taps):
            return "keywords"
        if not self.is_regular(label, variable):
            return "unusual arguments"
        return None if takes_array(variable.data) else "special kind of array"


def is_count(value: Any) -> bool:
    try:
        return operator.index(value) > 0
    except TypeError:
        return False


def keeps_attributes(keep_attrs: object) -> bool:
    if keep_attrs is None:
        return xr.get_options()["keep_attrs"] is not False  # type: ignore[no-untyped-call]
    return bool(keep_attrs)


def in_memory(variable: xr.Variable) -> xr.Variable:
    """Reads a variable's data once, if that lies in a file. Dask data stays lazy."""
    return xr.Variable(variable.dims, variable.data, variable.attrs, variable.encoding)


def native_data(variable: xr.Variable) -> Array:
    data = variable.data
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder("="))


def labelled(dims: tuple[Hashable, ...], data: Array, *metadata: Any) -> xr.Variable:
    """Wraps a result in a variable. One with an axis more than `dims` holds quantiles along its first."""
    return xr.Variable(("quantile", *dims) if data.ndim > len(dims) else dims, data, *metadata)
