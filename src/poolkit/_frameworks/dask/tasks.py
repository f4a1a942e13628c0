"""What runs on a worker. Tasks carry operations, never plans: each process compiles for its own processor."""

from collections.abc import Sequence

import numpy as np

from poolkit._buffers import Array
from poolkit._buffers.dask import CHUNK
from poolkit._frameworks.dask.pieces import Piece, Reduction
from poolkit._geometry import Shape, memory_order
from poolkit._primitives.evaluate import evaluate
from poolkit._problem import Extremum, Move

Region = tuple[slice, ...]


def cut_halo(chunk: Array, region: Region) -> Array:
    """A copy, since a view would keep the whole chunk in memory."""
    return chunk[region].copy(order="K")


class ChunkTask:
    """Joins the parts of chunks that one chunk of the result needs, and runs the operation on them."""

    def __init__(
        self,
        operation: Reduction | Move,
        shape: Shape,
        pieces: Sequence[Piece],
        moves: Sequence[tuple[Region, Region]],
    ) -> None:
        """`shape` is the whole input's. Each move says what to take of a part, and where it goes."""
        self.operation, self.shape, self.pieces, self.moves = operation, shape, pieces, moves

    def __call__(self, *parts: Array) -> Array:
        x = self._joined(parts)
        operation = self.operation._replace(order=memory_order(x.shape, x.strides))
        if not isinstance(operation, Move):
            windows = tuple(self.pieces[axis].window for axis in operation.pooling.axes)
            operation = operation._replace(pooling=operation.pooling._replace(windows=windows))
        wanted = tuple(slice(piece.length) for piece in self.pieces)
        results = [result[wanted] for result in evaluate(CHUNK, operation, [x])]
        if isinstance(operation, Extremum) and "indices" in operation.results:
            return results[0], self._in_whole_array(results[1], operation.pooling.axes)
        return results[0]

    def _joined(self, parts: Sequence[Array]) -> Array:
        for part in parts:
            CHUNK.check("x", part)
        if len(parts) == 1:
            return parts[0][self.moves[0][0]]
        largest = max(parts, key=np.size)
        joined = np.empty_like(largest, shape=[piece.stop - piece.start for piece in self.pieces])
        for part, (taken, place) in zip(parts, self.moves, strict=True):
            joined[place] = part[taken]
        return joined

    def _in_whole_array(self, indices: Array, axes: tuple[int, ...]) -> Array:
        renumbered, remaining, step = np.zeros_like(indices), indices, 1
        for axis in reversed(axes):
            piece = self.pieces[axis]
            remaining, position = np.divmod(remaining, piece.stop - piece.start)
            renumbered += (position + piece.start) * step
            step *= self.shape[axis]
        renumbered[indices < 0] = -1
        return renumbered
