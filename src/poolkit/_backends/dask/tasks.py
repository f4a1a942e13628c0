"""What runs on a worker. Tasks carry operations, never plans: each process compiles for its own processor."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.extras import check_extras, refuse_mask
from poolkit._backends.masked import fill_value_for
from poolkit._backends.numpy import NumPy
from poolkit._backends.numpy_memory import aligned
from poolkit._backends.pieces.parts import Region, bare, in_dtype, is_masked, joined, run_piece
from poolkit._ops.splits.base import Piece, Split
from poolkit._runtime.serial import serial_for


class Chunk(NumPy):
    """The backend for a NumPy array inside a task.

    Dask already runs one task per core, so a kernel keeps to its thread.
    """

    def check(self, name: str, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"{name} has chunks of type {type(array).__name__}; make them NumPy arrays with map_blocks"
            )
        super().check(name, np.asarray(array))
        if type(array) is not np.ndarray and not is_masked(array):
            check_extras(name, array)

    def queue(self, array: Array) -> int:
        return serial_for()

    def large_allocator(self, size: int, empty: Callable[[], Array]) -> Callable[[Array], Array]:
        """Allocates without recycling.

        A worker would count idle buffers against its limit, and could not spill them.
        """
        return lambda _: aligned(empty)


CHUNK = Chunk()


def cut_halo(chunk: Array, region: Region) -> Array:
    """Copies a region out of a chunk. A view would keep the whole chunk in memory."""
    return chunk[region].copy(order="K")


def as_declared(chunk: Array, dtype: np.dtype[Any], region: Region = ()) -> Array:
    """Returns a region of a chunk, without a unit and in the dtype that its array declares."""
    CHUNK.check("x", chunk)
    return in_dtype("x", bare("x", chunk[region]), dtype)


def unmasked(chunk: Array, name: str) -> Array:
    refuse_mask(name, chunk)
    return chunk


class Gathering(NamedTuple):
    """How a task puts together its part of one input."""

    meta: Array  # an empty array of the kind that the input declares
    taken: Sequence[Region]  # of each chunk or halo
    places: Sequence[Region]  # where these go

    def part(self, shape: Sequence[int], chunks: Sequence[Array]) -> Array:
        parts = [
            as_declared(chunk, self.meta.dtype, region)
            for chunk, region in zip(chunks, self.taken, strict=True)
        ]
        part = joined(tuple(shape), parts, self.places)
        if is_masked(self.meta) and not is_masked(part):
            return np.ma.MaskedArray(part, fill_value=fill_value_for(self.meta, part.dtype))
        return part


class ChunkTask:
    """Joins the parts of chunks that one chunk of the result needs, and runs the operation on them."""

    def __init__(self, split: Split, pieces: Sequence[Piece], gatherings: Sequence[Gathering]) -> None:
        self.split, self.pieces, self.gatherings = split, pieces, gatherings

    def __call__(self, *chunks: Array) -> Array:
        """Takes the chunks and halos of each input in turn."""
        remaining = iter(chunks)
        parts = [
            each.part([piece.extent(number) for piece in self.pieces], [next(remaining) for _ in each.taken])
            for number, each in enumerate(self.gatherings)
        ]
        first, *others = run_piece(CHUNK, self.split, self.pieces, parts)
        return (first, *others) if others else first
