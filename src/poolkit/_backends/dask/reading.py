"""Pools a stored array into NumPy results, with only a few of its pieces in memory at a time."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
from dask.base import get_scheduler

from poolkit._arrays import Array
from poolkit._backends.dask import DASK
from poolkit._backends.extras import warn
from poolkit._backends.stored import PIECE_BYTES, StoredArray
from poolkit._geometry import Shape, ceil_divide, with_extents
from poolkit._ops.base import Operation

# Thinner chunks must shrink the pieces to this share, or they only add halos.
_WORTHWHILE = 0.75

# Along one axis. More would take long to weigh, and other axes can be cut too.
_MOST_HALVINGS = 14


def read_into(
    results: Sequence[Array], operations: Sequence[Operation], inputs: Sequence[Array], *, computes: bool
) -> None:
    x = inputs[0]
    is_lazy = isinstance(x.source, dask.array.Array)
    chunks = x.source.chunks if is_lazy else _chunk_shape(operations, x)
    arrays = [_as_dask(each, chunks) for each in inputs]
    for operation in operations:
        arrays[0] = _splittable(operation, arrays[0])
    largest = max(_piece_bytes(each, x, arrays[0].chunks) for each in operations)
    if largest > 4 * max(PIECE_BYTES, math.prod(arrays[0].chunksize) * x.itemsize * is_lazy):
        warn(f"{x.name} is read in pieces of {largest >> 20} MiB, to hold whole windows; pool in two steps")
    lazy = [result for operation in operations for result in DASK.apply(operation, arrays)]
    if computes and is_lazy and get_scheduler():
        # The caller's own scheduler may hold the chunks, and cannot write to this process.
        for result, values in zip(results, dask.compute(*lazy), strict=True):  # type: ignore[attr-defined]
            np.asarray(result)[...] = values
    elif computes:
        # Each further thread would hold further pieces.
        dask.array.store(lazy, [*map(np.asarray, results)], lock=False, scheduler="synchronous")


def _as_dask(array: Any, chunks: Any) -> Array:
    stored = array if isinstance(array, StoredArray) else StoredArray("where", array, array.dtype)
    meta = np.empty((0,) * stored.ndim, stored.dtype)
    if isinstance(stored.source, dask.array.Array):
        return stored.source.map_blocks(stored.converted, meta=meta, name=f"convert-{id(stored)}")
    fitted = [along if extent > 1 else -1 for along, extent in zip(chunks, stored.shape, strict=True)]
    return dask.array.from_array(stored, tuple(fitted), name=False, meta=meta, fancy=False)


def _splittable(operation: Operation, x: Array) -> Array:
    """With one chunk along each axis on which the operation refuses these."""
    for axis in operation.coupled_axes:
        try:
            _piece_bytes(operation, x, with_extents([(n,) for n in x.shape], [axis], [x.chunks[axis]]))  # type: ignore[misc]
        except ValueError:
            x = x.rechunk({axis: -1})
    return x


def _chunk_shape(operations: Sequence[Operation], x: StoredArray) -> tuple[tuple[int, ...], ...]:
    """Halves the outermost axes while that makes pieces smaller, and keeps the store's own chunks whole."""
    own = getattr(x.source, "chunks", None)
    grain = own if isinstance(own, tuple) and {*map(type, own)} == {int} else (1,) * x.ndim
    steps = x.shape

    def cut(steps: Shape) -> tuple[tuple[int, ...], ...]:
        return dask.array.core.normalize_chunks(steps, x.shape)  # type: ignore[no-any-return]

    def size(steps: Shape) -> int:
        return max(_piece_bytes(operation, x, cut(steps)) for operation in operations)

    least = size(steps)
    for axis in operations[0].order:
        # A power of two of them, with which most windows line up.
        count = 1 << (ceil_divide(x.shape[axis], grain[axis]) - 1).bit_length()
        for _ in range(_MOST_HALVINGS):
            if count == 1 or least <= PIECE_BYTES:
                break
            count //= 2
            halved = with_extents(steps, [axis], [count * grain[axis]])
            with contextlib.suppress(ValueError):  # The operation takes only other chunks.
                if size(halved) <= _WORTHWHILE * least:
                    steps, least = halved, size(halved)
    return cut(steps)


def _piece_bytes(operation: Operation, x: Any, chunks: Any) -> int:
    pieces = operation.pieces([[0, *np.cumsum(sizes).tolist()] for sizes in chunks])
    return int(x.itemsize) * math.prod(max(piece.stop - piece.start for piece in along) for along in pieces)
