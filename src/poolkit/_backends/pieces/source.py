"""A source that is read by slicing it, or a Dask array in a wrapper."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.extras import refuse_mask
from poolkit._backends.pieces.parts import Region, bare, in_dtype, is_masked, with_mask
from poolkit._geometry import Order, Shape

Step = tuple[Callable[[Array], Array], np.dtype[Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class StoredArray:
    """A source that is read in parts, with the conversions to apply to each part."""

    name: str
    source: Any
    read_as: np.dtype[Any]  # the dtype of its parts, which need not be the one that it declares
    is_masked: bool = False
    order: Order | None = None  # of its parts in memory, unless they are row-major
    steps: tuple[Step, ...] = ()  # element-wise functions, each with the dtype that it gives

    @property
    def shape(self) -> Shape:
        return tuple(map(int, self.source.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.steps[-1][1] if self.steps else self.read_as

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def is_lazy(self) -> bool:
        """Whether the source is a Dask array."""
        return hasattr(self.source, "dask") and hasattr(self.source, "map_blocks")

    @property
    def chunk(self) -> Shape:
        """The extents of the store's own chunks, each of which takes as long to read in part as whole."""
        # netCDF4 has a method, and xarray keeps its file's chunks in a dictionary.
        own = self.source.chunking() if hasattr(type(self.source), "chunking") else None
        encoding = getattr(self.source, "encoding", None)
        noted = map(encoding.get, ("chunks", "chunksizes")) if isinstance(encoding, dict) else ()
        for chunk in (getattr(self.source, "chunks", None), own, *noted):
            if isinstance(chunk, (tuple, list)) and [*map(type, chunk)] == [int] * self.ndim:
                return tuple(chunk)
        return (1,) * self.ndim

    def __getitem__(self, region: Region) -> Array:
        """Reads a region as `read` does, but refuses a mask."""
        part = self.read(region)
        refuse_mask(self.name, part)
        return part

    def read(self, region: Region) -> Array:
        return self.converted(self.source[region])

    def converted(self, part: Any) -> Array:
        array = in_dtype(self.name, bare(self.name, part), self.read_as)
        for function, dtype in self.steps:
            array = with_mask(function(np.asarray(array)).astype(dtype, copy=False), array)
        return np.ma.MaskedArray(array) if self.is_masked and not is_masked(array) else array

    def mapped(self, function: Callable[[Array], Array], dtype: np.dtype[Any]) -> "StoredArray":
        return dataclasses.replace(self, steps=(*self.steps, (function, dtype)))

    def whole(self) -> Array:
        return self[(slice(None),) * self.ndim]
