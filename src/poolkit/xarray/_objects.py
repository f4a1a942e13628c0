"""What the accessor's `rolling` and `coarsen` return."""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from poolkit._arrays import Array
from poolkit.xarray._statistics import Keywords, is_lazy
from poolkit.xarray._windows import Reduce, Windows, in_memory, keeps_attributes

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


class _Statistics(Generic[Labelled]):
    """The statistics that poolkit has kernels for. Any other attribute is that of xarray's object."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._windows.theirs, name)

    def __dir__(self) -> set[str]:
        return {*super().__dir__(), *(name for name in dir(self._windows.theirs) if name[0] != "_")}

    def __repr__(self) -> str:
        return repr(self._windows.theirs)

    def mean(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the mean of each window, as xarray's `mean` does. It takes `skipna`."""
        return self._reduce("mean", keep_attrs, kwargs)

    def sum(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the sum of each window. It takes `skipna`, and `min_count` after `coarsen`."""
        return self._reduce("sum", keep_attrs, kwargs)

    def max(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the maximum of each window. It takes `skipna`."""
        return self._reduce("max", keep_attrs, kwargs)

    def min(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the minimum of each window. It takes `skipna`."""
        return self._reduce("min", keep_attrs, kwargs)

    def std(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the standard deviation of each window. It takes `skipna` and `ddof`."""
        return self._reduce("std", keep_attrs, kwargs)

    def var(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the variance of each window. It takes `skipna` and `ddof`."""
        return self._reduce("var", keep_attrs, kwargs)

    def median(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Returns the median of each window. It takes `skipna`."""
        return self._reduce("median", keep_attrs, kwargs)

    def count(self, keep_attrs: bool | None = None, **kwargs: Any) -> Labelled:
        """Counts the elements of each window that are not missing."""
        return self._reduce("count", keep_attrs, kwargs)

    def quantile(
        self,
        q: ArrayLike,
        method: str = "linear",
        *,
        keep_attrs: bool | None = None,
        skipna: bool | None = None,
    ) -> Labelled:
        """Returns quantiles of each window, as `DataArray.quantile` does, for `q` from 0 to 1.

        The result has the coordinate "quantile", which is its first dimension if `q` is a sequence.
        """
        levels = _levels(q)

        def reduce(label: Hashable, variable: xr.Variable) -> Array:
            source, keywords = in_memory(variable), {"method": method, "skipna": skipna}
            each = [self._data(label, source, "quantile", {"q": float(q), **keywords}) for q in levels.flat]
            if not levels.ndim:
                return each[0]
            parts = [xr.Variable(source.dims, data) for data in each]
            return xr.Variable.concat(parts, "quantile").data  # type: ignore[no-untyped-call]

        return self._assembled(reduce, "quantile", keep_attrs).assign_coords(quantile=levels)

    def _reduce(self, statistic: str, keep_attrs: object, keywords: Keywords) -> Labelled:
        def reduce(label: Hashable, variable: xr.Variable) -> Array:
            return self._data(label, in_memory(variable), statistic, keywords)

        return self._assembled(reduce, statistic, keep_attrs)

    def _data(self, label: Hashable, variable: xr.Variable, statistic: str, keywords: Keywords) -> Array:
        windows, call = self._windows, (label, variable, statistic, keywords)
        data = windows.by_xarray(*call) if windows.obstacle(*call) else windows.by_kernels(*call)
        return windows.rechunked(data, variable) if is_lazy(data) and data.size > 0 else data

    def _assembled(self, reduce: Reduce, statistic: str, keep_attrs: object) -> Labelled:
        return self._windows.assembled(reduce, statistic, keeps_attributes(keep_attrs))  # type: ignore[no-any-return]


class Rolling(_Statistics[Labelled]):
    """Stands in for xarray's `DataArrayRolling` and `DatasetRolling`."""

    def __len__(self) -> int:
        return len(self._windows.theirs)

    def __iter__(self) -> Iterator[tuple[xr.DataArray, xr.DataArray]]:
        yield from self._windows.theirs


class Coarsen(_Statistics[Labelled]):
    """Stands in for xarray's `DataArrayCoarsen` and `DatasetCoarsen`."""

    def _assembled(self, reduce: Reduce, statistic: str, keep_attrs: object) -> Labelled:
        """Assembles the result, and gives coordinates that xarray coarsens lazily the data's chunks."""
        result = super()._assembled(reduce, statistic, keep_attrs)
        for label, given in self._windows.theirs.obj.coords.variables.items():
            if given.chunks and (made := result.coords.variables[label]).size:
                made.data = self._windows.rechunked(made.data, given)
        return result  # type: ignore[return-value]


def _levels(q: ArrayLike) -> np.ndarray[Any, np.dtype[np.float64]]:
    levels = np.array(q)
    is_valid = levels.dtype.kind in "iuf" and levels.ndim < 2 and levels.size
    if not (is_valid and np.all((levels >= 0) & (levels <= 1))):
        raise ValueError(f"q is {q!r}; use a number from 0 to 1, or a sequence of such numbers")
    return levels.astype(np.float64)
