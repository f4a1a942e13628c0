"""Pools a stored array into NumPy results, with only a few of its pieces in memory at a time."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
from dask.base import get_scheduler

from poolkit._arrays import Array
from poolkit._backends.dask import DASK
from poolkit._backends.dask.tasks import ChunkTask
from poolkit._backends.extras import warn
from poolkit._backends.stored import PIECE_BYTES, StoredArray
from poolkit._geometry import Shape, ceil_divide, with_extents
from poolkit._ops.base import Operation
from poolkit._ops.pieces import Piece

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
        arrays[0] = _splittable(operation, x, arrays[0])
    largest = max(_piece_bytes(each, x, arrays[0].chunks) for each in operations)
    if largest > 4 * max(PIECE_BYTES, math.prod(arrays[0].chunksize) * x.itemsize * is_lazy):
        warn(f"{x.name} is read in pieces of {largest >> 20} MiB, to hold whole windows; pool in two steps")
    if computes and not is_lazy and len(operations) == 1 and not operations[0].has_boundary:
        return _read_with_halos(results, operations[0], inputs, chunks)
    lazy = [result for operation in operations for result in DASK.apply(operation, arrays)]
    if computes and is_lazy and get_scheduler():
        # The caller's own scheduler may hold the chunks, and cannot write to this process.
        for result, values in zip(results, dask.compute(*lazy), strict=True):  # type: ignore[attr-defined]
            np.asarray(result)[...] = values
    elif computes:
        # Each further thread would hold further pieces.
        dask.array.store(lazy, [*map(np.asarray, results)], lock=False, scheduler="synchronous")


def _read_with_halos(
    results: Sequence[Array], operation: Operation, inputs: Sequence[Array], chunks: Any
) -> None:
    """Tasks that read their own halos. Exchanging them would keep a whole layer of chunks in memory."""
    x, pieces = inputs[0], operation.pieces(_edges(chunks))
    starts = _edges([[piece.length for piece in along] for along in pieces])
    for place in np.ndindex(*map(len, pieces)):
        box = [pieces[axis][number] for axis, number in enumerate(place)]
        task = ChunkTask(operation, x.shape, box, [[((), ())]] * len(inputs), x.dtype)
        values = task(*[_part(each, box) for each in inputs])
        region = tuple(slice(*starts[axis][number : number + 2]) for axis, number in enumerate(place))
        for result, part in zip(results, values if len(results) > 1 else [values], strict=True):
            np.asarray(result)[region] = part


def _part(array: Array, box: Sequence[Piece]) -> Array:
    """An axis of length 1 is broadcast."""
    region = [
        slice(*piece[:2]) if extent > 1 else slice(1) for piece, extent in zip(box, array.shape, strict=True)
    ]
    return np.broadcast_to(array[tuple(region)], [piece.stop - piece.start for piece in box])


def _edges(chunks: Any) -> list[list[int]]:
    return [[0, *itertools.accumulate(sizes)] for sizes in chunks]


def _as_dask(array: Any, chunks: Any) -> Array:
    stored = array if isinstance(array, StoredArray) else StoredArray("where", array, array.dtype)
    meta = np.empty((0,) * stored.ndim, stored.dtype)
    if isinstance(stored.source, dask.array.Array):
        return stored.source.map_blocks(stored.converted, meta=meta, name=f"convert-{id(stored)}")
    fitted = [along if extent > 1 else -1 for along, extent in zip(chunks, stored.shape, strict=True)]
    return dask.array.from_array(stored, tuple(fitted), name=False, meta=meta, fancy=False)


def _splittable(operation: Operation, x: StoredArray, lazy: Array) -> Array:
    """With one chunk along each axis on which the operation refuses these."""
    for axis in operation.coupled_axes:
        try:
            _piece_bytes(operation, x, with_extents([(n,) for n in x.shape], [axis], [lazy.chunks[axis]]))  # type: ignore[misc]
        except ValueError:
            lazy = lazy.rechunk({axis: -1})
    return lazy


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


def _piece_bytes(operation: Operation, x: StoredArray, chunks: Any) -> int:
    pieces = operation.pieces(_edges(chunks))
    return int(x.source.dtype.itemsize) * math.prod(
        max(piece.stop - piece.start for piece in along) for along in pieces
    )
