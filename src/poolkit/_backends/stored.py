"""Sources that may not fit in memory: Zarr and HDF5 arrays, memory maps to convert, wrappers of Dask arrays.

They count as NumPy arrays, and give NumPy results, but are read in pieces.
"""

import importlib.util
import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolkit._arrays import Array, TensorMeta
from poolkit._backends.base import numpy_dtype
from poolkit._backends.extras import refuse_mask, warn
from poolkit._backends.numpy import NUMPY, NumPy
from poolkit._backends.outputs import check_out, out_guard
from poolkit._geometry import Shape, dense_strides
from poolkit._ops.base import Operation
from poolkit._runtime import override

# Smaller pieces spend more on tasks and halos, and larger ones more memory.
PIECE_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A source that can be sliced, or a Dask array, with what is to be done to each part of it."""

    name: str
    source: Any
    dtype: np.dtype[Any]
    function: Callable[[Array], Array] = np.asarray

    @property
    def shape(self) -> Shape:
        return tuple(self.source.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __getitem__(self, region: Any) -> Array:
        return self.converted(self.source[region])

    def converted(self, part: Any) -> Array:
        array = np.asanyarray(part)
        refuse_mask(self.name, array)
        return self.function(np.asarray(array)).astype(self.dtype, copy=False)

    def mapped(self, function: Callable[[Array], Array], dtype: np.dtype[Any]) -> "StoredArray":
        return StoredArray(self.name, self.source, dtype, lambda part: function(self.converted(part)))

    def whole(self) -> Array:
        is_lazy = hasattr(self.source, "__dask_graph__")
        return self.converted(self.source.compute() if is_lazy else self.source[(slice(None),) * self.ndim])


def in_pieces(name: str, source: Any, dtype: np.dtype[Any]) -> StoredArray | None:
    """None for a source that is to be loaded whole."""
    size = math.prod(source.shape) * dtype.itemsize
    if size <= PIECE_BYTES or dtype.hasobject:
        return None
    if importlib.util.find_spec("dask") is None:
        warn(f"{name} is loaded whole, {size >> 20} MiB of it; install Dask, and it is read in pieces")
        return None
    return StoredArray(name, source, dtype)


def is_memory_mapped(array: Any) -> bool:
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


class Stored(NumPy):
    """Any of an operation's inputs may be a plain NumPy array."""

    def check(self, name: str, array: Array) -> None:
        """Each piece is checked as it is read."""

    def strides(self, array: Array) -> tuple[int, ...]:
        source = array.source if isinstance(array, StoredArray) else array
        return (
            source.strides
            if isinstance(source, np.ndarray)
            else dense_strides(array.shape, range(array.ndim))
        )

    def place(self, array: Array) -> object:
        return "cpu"

    def map(self, function: Callable[[Array], Array], array: Array, dtype: str) -> Array:
        return (
            array.mapped(function, numpy_dtype(dtype)) if isinstance(array, StoredArray) else function(array)
        )

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        return self._read([operation], inputs, out)

    def apply_together(self, operations: Sequence[Operation], array: Array) -> Sequence[Array]:
        return self._read(operations, [array], ())

    def _read(
        self, operations: Sequence[Operation], inputs: Sequence[Array], out: Sequence[Array]
    ) -> Sequence[Array]:
        first = inputs[0]
        if not isinstance(first, StoredArray):
            return NUMPY.launch(tuple(operations), [*map(loaded, inputs)], out)
        stages = operations[0].in_stages(TensorMeta(first.name, first.shape, self.dtype(first)))
        if stages and len(operations) == 1:
            return NUMPY.apply(stages[1], self._read(stages[:1], inputs, ()), out)
        try:
            for each in operations:
                each.pieces([[0, extent] for extent in first.shape])
        except TypeError:
            warn(f"{first.name} is loaded whole, since gradients and max_unpool are not taken in pieces")
            return self._read(operations, [first.whole(), *inputs[1:]], out)

        from poolkit._backends.dask.reading import read_into

        results = self._results(operations, inputs, out)
        read_into(results, operations, inputs, computes=not override().dry_run)
        return results

    def _results(
        self, operations: Sequence[Operation], inputs: Sequence[Array], out: Sequence[Array]
    ) -> Sequence[Array]:
        first, shapes = inputs[0], [each.shape for each in inputs]
        wanted = [
            (each.result_shape(shapes), dtype, each.order)
            for each in operations
            for dtype in each.result_dtypes()
        ]
        if not out:
            return [NUMPY.allocator(first, *result)(first) for result in wanted]
        layouts = [NUMPY.layout(array) for array in out]
        check_out(layouts, [(shape, dtype or self.dtype(first)) for shape, dtype, _ in wanted])
        sources = [each.source if isinstance(each, StoredArray) else each for each in inputs]
        read = [source for source in sources if isinstance(source, np.ndarray)]
        guard = out_guard([*map(NUMPY.layout, read)], layouts, NUMPY.is_writable)
        guard([*read, *out], [*map(NUMPY.address, (*read, *out))])
        return out


def loaded(array: Array) -> Array:
    return array.whole() if isinstance(array, StoredArray) else array


STORED = Stored()
