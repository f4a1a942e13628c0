"""What runs on a worker. Tasks carry operations, never plans: each process compiles for its own processor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.extras import check_extras
from poolkit._backends.numpy import NumPy
from poolkit._backends.numpy_memory import aligned
from poolkit._geometry import Shape, memory_order
from poolkit._ops.base import Operation
from poolkit._ops.pieces import Piece
from poolkit._runtime.serial import serial_for

Region = tuple[slice, ...]


class Chunk(NumPy):
    """A NumPy array inside a task. Dask already runs one task per core, so a kernel keeps to its thread."""

    def check(self, name: str, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"{name} has chunks of type {type(array).__name__}; make them NumPy arrays with map_blocks"
            )
        super().check(name, array)
        if type(array) is not np.ndarray:
            check_extras(name, array)

    def queue(self, array: Array) -> int:
        return serial_for()

    def large_allocator(self, size: int, empty: Callable[[], Array]) -> Callable[[Array], Array]:
        """Nothing is recycled: a worker would count it against its limit, and could not spill it."""
        return lambda _: aligned(empty)


CHUNK = Chunk()


def cut_halo(chunk: Array, region: Region) -> Array:
    """A copy, since a view would keep the whole chunk in memory."""
    return chunk[region].copy(order="K")


def apply_to_pieces(
    operation: Operation, shape: Shape, pieces: Sequence[Piece], inputs: Sequence[Array]
) -> list[Array]:
    order = memory_order(inputs[0].shape, inputs[0].strides)
    local = operation.on_pieces(pieces, shape).replace(order=order)
    wanted = tuple(slice(piece.length) for piece in pieces)
    return [result[wanted] for result in CHUNK.apply(local, inputs)]


class ChunkTask:
    """Joins the parts of chunks that one chunk of the result needs, and runs the operation on them."""

    def __init__(
        self,
        operation: Operation,
        shape: Shape,
        pieces: Sequence[Piece],
        moves: Sequence[Sequence[tuple[Region, Region]]],
        dtype: np.dtype[Any],
    ) -> None:
        """`shape` and `dtype` are the first input's. Moves say what to take of a part, and where it goes."""
        self.operation, self.shape, self.pieces, self.moves = operation, shape, pieces, moves
        self.dtype = dtype

    def __call__(self, *parts: Array) -> Array:
        """Takes the parts of each input in turn."""
        remaining = map(self._as_declared, parts)
        inputs = [self._joined([next(remaining) for _ in moves], moves) for moves in self.moves]
        results = apply_to_pieces(self.operation, self.shape, self.pieces, inputs)
        first, *others = self.operation.from_pieces(results, self.pieces, self.shape)
        return (first, *others) if others else first

    def _as_declared(self, part: Array) -> Array:
        """A chunk's byte order need not be the one that its array declares."""
        CHUNK.check("x", part)
        return np.asarray(part, self.dtype if part.dtype.newbyteorder() == self.dtype else None)

    def _joined(self, parts: Sequence[Array], moves: Sequence[tuple[Region, Region]]) -> Array:
        if len(parts) == 1:
            return parts[0][moves[0][0]]
        largest = max(parts, key=np.size)
        joined = np.empty_like(largest, shape=[piece.stop - piece.start for piece in self.pieces])
        for part, (taken, place) in zip(parts, moves, strict=True):
            joined[place] = part[taken]
        return joined
