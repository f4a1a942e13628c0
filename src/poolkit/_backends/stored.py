"""Sources that may not fit in memory: Zarr and HDF5 arrays, memory maps to convert, wrappers of Dask arrays.

They count as NumPy arrays, and give NumPy results, but are read in pieces.
"""

import dataclasses
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._arrays import Array, TensorMeta
from poolkit._backends.base import numpy_dtype
from poolkit._backends.extras import refuse_mask, warn
from poolkit._backends.masked import apply_masked, check_masked_out
from poolkit._backends.numpy import NUMPY, NumPy
from poolkit._backends.outputs import check_out, out_guard
from poolkit._backends.pieces.parts import bare, is_masked, plan_largest, region_of
from poolkit._backends.pieces.reading import Deferred, Reader, boxes, read_into
from poolkit._backends.pieces.results import Result, UndeclaredMaskError
from poolkit._backends.pieces.source import StoredArray as StoredArray
from poolkit._backends.pieces.tiling import choose_steps, even_edges, piece_bytes, pieces_along
from poolkit._geometry import Shape, dense_strides, memory_order
from poolkit._ops.base import Operation
from poolkit._ops.splits import split_of
from poolkit._ops.splits.base import Split
from poolkit._ops.splits.indexed import IndexedSplit
from poolkit._ops.splits.stages import stages_of
from poolkit._runtime import override

# Smaller pieces spend more on calls and halos, and larger ones more memory.
PIECE_BYTES = 16 << 20


def is_large(source: Any) -> bool:
    return bool(math.prod(map(int, source.shape)) * source.dtype.itemsize > PIECE_BYTES)


def stored_array(name: str, source: Any, sample: Any) -> StoredArray:
    """Wraps a source. Its `sample` shows the dtype, mask and memory order that reading gives."""
    part = bare(name, sample)
    # This flag of netCDF4's says that a part may be masked.
    may_be_masked = is_masked(part) or getattr(source, "mask", None) is True
    order = memory_order(part.shape, part.strides) if part.size else None
    return StoredArray(name, source, part.dtype, may_be_masked, order)


def in_pieces(name: str, array: Array, dtype: np.dtype[Any]) -> StoredArray | None:
    """Wraps a large NumPy array so that it is converted piece by piece. A small one gives None."""
    return stored_array(name, array, array).mapped(np.asarray, dtype) if is_large(array) else None


def is_memory_mapped(array: Any) -> bool:
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


def loaded(array: Array) -> Array:
    return array.whole() if isinstance(array, StoredArray) else array


def deferred(name: str, operation: Operation, x: StoredArray) -> StoredArray:
    """Returns the operation's one result as a store, which computes each region as it is read."""
    dtype = numpy_dtype(operation.result_dtypes()[0] or x.dtype)
    if not x.is_lazy:
        return StoredArray(name, Deferred(split_of(operation, [x.shape]), x), dtype)
    from poolkit._backends.dask.wrapped import lazy_results_of

    return StoredArray(name, lazy_results_of([operation], [x], may_be_masked=False)[0], dtype)


class Stored(NumPy):
    """The backend of stored arrays. Any of an operation's inputs may also be a plain NumPy array."""

    def check(self, name: str, array: Array) -> None:
        super().check(name, np.empty(0, array.dtype))

    def is_masked(self, array: Array) -> bool:
        return bool(array.is_masked) if isinstance(array, StoredArray) else is_masked(array)

    def shows_values(self, array: Array) -> bool:
        """Is false, since each piece's values are audited as they are made."""
        return False

    def strides(self, array: Array) -> tuple[int, ...]:
        if not isinstance(array, StoredArray):
            return super().strides(array)
        return dense_strides(array.shape, array.order or range(array.ndim))

    def place(self, array: Array) -> object:
        return "cpu"

    def map(self, function: Callable[[Array], Array], array: Array, dtype: str) -> Array:
        return (
            array.mapped(function, numpy_dtype(dtype)) if isinstance(array, StoredArray) else function(array)
        )

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        if not any(isinstance(each, StoredArray) for each in inputs):
            if is_masked(inputs[0]):
                return apply_masked(NUMPY, operation, inputs, out)
            return NUMPY.apply_audited(operation, inputs, out)
        x, *others = _as_stored(operation.operands[0], inputs[0]), *inputs[1:]
        try:
            return self._apply(operation, x, others, out)
        except UndeclaredMaskError:
            # The pieces so far must be masked too, where their windows have no result.
            return self._apply(operation, dataclasses.replace(x, is_masked=True), others, out)

    def apply_together(self, operations: Sequence[Operation], array: Array) -> Sequence[Array]:
        """Runs the operations so that they share each read of the array."""
        if not isinstance(array, StoredArray):
            return NUMPY.apply_together(operations, array)
        return self._read(operations, [array], (), may_be_masked=all(each.takes_mask for each in operations))

    def _apply(
        self, operation: Operation, x: StoredArray, others: Sequence[Array], out: Sequence[Array]
    ) -> Sequence[Array]:
        stages = stages_of(operation, TensorMeta(x.name, x.shape, self.dtype(x)), is_masked=x.is_masked)
        if stages is None:
            inputs = [x, *(_as_stored("where", each) for each in others)]
            return self._read([operation], inputs, out, may_be_masked=operation.takes_mask)
        tiles = self._read(stages.of_tiles, [x], (), may_be_masked=operation.takes_mask)
        (result,) = self.apply(stages.of_plane, tiles[:1], out)
        others = [self.apply(stages.of_plane, [each])[0] for each in tiles[1:]]
        np.asarray(result)[...] = stages.finished(np.asarray(result), *others)
        return [result]

    def _read(
        self,
        operations: Sequence[Operation],
        inputs: Sequence[StoredArray],
        out: Sequence[Array],
        *,
        may_be_masked: bool,
    ) -> Sequence[Array]:
        for array in inputs[may_be_masked:]:
            if array.is_masked:
                refuse_mask(array.name, np.ma.MaskedArray([]))
        results = self._results(operations, inputs, out)
        splits = [split_of(each, [array.shape for array in inputs]) for each in operations]
        if any(each.is_lazy for each in inputs) and not isinstance(splits[0], IndexedSplit):
            from poolkit._backends.dask.wrapped import lazy_results_of, store

            lazy = lazy_results_of(operations, inputs, may_be_masked=may_be_masked)
            if not override().dry_run:
                store(lazy, [result for group in results for result in group])
        elif override().dry_run:
            _plan(splits, inputs, _steps(splits, inputs, results))
        else:
            if isinstance(splits[0], IndexedSplit):
                _survey(splits[0], inputs[1])
            readers: list[Reader] = [each.__getitem__ for each in inputs]
            readers[0] = inputs[0].read if may_be_masked else readers[0]
            read_into(results, splits, readers, _steps(splits, inputs, results))
        return [result.array for group in results for result in group]

    def _results(
        self, operations: Sequence[Operation], inputs: Sequence[StoredArray], out: Sequence[Array]
    ) -> list[list[Result]]:
        """Allocates each operation's results, or checks `out`, which only a single operation may have."""
        x, shapes = inputs[0], [each.shape for each in inputs]
        wanted = [
            [(each.result_shape(shapes), dtype, each.order) for dtype in each.result_dtypes()]
            for each in operations
        ]
        if out:
            layouts = [NUMPY.layout(array) for array in out]
            check_out(layouts, [(shape, dtype or self.dtype(x)) for shape, dtype, _ in wanted[0]])
            read = [each.source for each in inputs if isinstance(each.source, np.ndarray)]
            guard = out_guard([*map(NUMPY.layout, read)], layouts, NUMPY.is_writable)
            guard([*read, *out], [*map(NUMPY.address, (*read, *out))])
            if x.is_masked:
                check_masked_out(out[0])
        arrays = [out] if out else [[NUMPY.allocator(x, *each)(x) for each in group] for group in wanted]
        return [
            [
                Result(array, is_masked=x.is_masked and not n, is_out=bool(out))
                for n, array in enumerate(group)
            ]
            for group in arrays
        ]


def _as_stored(name: str, array: Array) -> StoredArray:
    return array if isinstance(array, StoredArray) else stored_array(name, array, array)


def _steps(
    splits: Sequence[Split], inputs: Sequence[StoredArray], results: Sequence[Sequence[Result]]
) -> Shape:
    """Chooses the extents at which the first input is cut, and warns if the pieces stay large."""
    x, itemsizes = inputs[0], [max(each.read_as.itemsize, each.itemsize) for each in inputs]
    sizes = [
        piece_bytes(split, [*itemsizes, max(result.array.itemsize for result in group)])
        for split, group in zip(splits, results, strict=True)
    ]

    def size(steps: Shape) -> int:
        return max(each(steps) for each in sizes)

    chunk = max((each.chunk for each in inputs if each.shape == x.shape), key=math.prod)
    steps = choose_steps(x.shape, chunk, splits[0].operation.order, size, PIECE_BYTES)
    if (largest := size(steps) // splits[0].copies) > 4 * PIECE_BYTES and not override().dry_run:
        warn(
            f"{x.name} is read in pieces of {largest >> 20} MiB, to hold whole chunks, whole windows and all "
            "that its indices name; use smaller chunks, or pool in two steps"
        )
    return steps


def _survey(split: IndexedSplit, indices: StoredArray) -> None:
    """Checks the indices, and shows the split how far they reach."""

    def size(steps: Shape) -> int:
        return math.prod(steps) * split.copies * np.dtype(np.int64).itemsize

    limit = split.operation.index_limit(split.shapes)
    steps = choose_steps(indices.shape, indices.chunk, tuple(range(indices.ndim)), size, PIECE_BYTES)
    for box in filter(all, boxes(indices.shape, steps)):
        part = indices[region_of(box)]
        NUMPY.check_indices(part, limit or 0)
        split.survey(box, part)


def _plan(splits: Sequence[Split], inputs: Sequence[StoredArray], steps: Shape) -> None:
    """Plans one piece for `explain`, and reads nothing."""
    for split in splits:
        edges = [even_edges(*each) for each in zip(inputs[0].shape, steps, strict=True)]
        pieces = [pieces_along(split, *each) for each in enumerate(edges)]
        plan_largest(NUMPY, split, pieces, [each.dtype for each in inputs])


STORED = Stored()
