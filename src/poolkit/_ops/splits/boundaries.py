"""The split of a reduction with a boundary. A piece at an end of an axis writes its padding out."""

import itertools
from collections.abc import Sequence

import numpy as np

from poolkit._arrays import Array
from poolkit._boundary import mode_of, source_of
from poolkit._geometry import Shape, with_extents
from poolkit._ops.splits.base import Apply, Piece, along
from poolkit._ops.splits.windows import ReductionSplit, window_piece
from poolkit._ops.windowed import Reduction


class BoundarySplit(ReductionSplit):
    def __init__(self, operation: Reduction, shapes: Sequence[Shape]) -> None:
        super().__init__(operation, shapes)
        self.padded, self.padded_shape = operation.pooling.on_padded(shapes[0])

    def _piece(self, axis: int, wanted: range) -> Piece:
        if axis not in self.operation.pooling.filled:
            return super()._piece(axis, wanted)
        before, middle, after = self._origins(axis, wanted)
        copied = [range(side.min(), side.max() + 1) for side in (before, after) if side.size and side[0] >= 0]
        reads = _merged([middle, *copied]) or [range(1)]
        return self._padded_piece(axis, wanted)._replace(reads=[reads] * len(self.shapes))

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        operation, (x, *masks) = self.operation, parts
        for axis, boundary in operation.pooling.filled.items():
            origins, reads = self._origins(axis, pieces[axis].wanted), pieces[axis].reads[0]
            x = _written_out(x, axis, reads, *origins, boundary)
            # A number in the padding always counts.
            masks = [
                _written_out(_widened(mask, axis, reads), axis, reads, *origins, operation.selection.mask)
                for mask in masks
            ]
        axes = operation.pooling.axes if operation.indices_result is not None else ()
        local = operation.replace(pooling=self._local(pieces))
        return self._run_on_copies(apply, local, [x, *masks], [self._all_origins(n, pieces[n]) for n in axes])

    def _padded_piece(self, axis: int, wanted: range) -> Piece:
        window = self.padded.windows[self.padded.axes.index(axis)]
        return window_piece(window, self.padded.ceil_mode, self.padded_shape[axis], wanted)

    def _origins(self, axis: int, wanted: range) -> tuple[Array, range, Array]:
        """Returns the elements under these windows: before the data, within it, and after it."""
        places, extent = self._padded_piece(axis, wanted).reads[0][0], self.shapes[0][axis]
        start, stop = (place - self._window(axis).before for place in (places.start, places.stop))
        mode = mode_of(self.operation.pooling.filled[axis])
        before, after = (
            source_of(positions, extent, mode, np.where)
            for positions in (np.arange(start, min(stop, 0)), np.arange(max(start, extent), stop))
        )
        return before, range(max(start, 0), min(stop, extent)), after

    def _all_origins(self, axis: int, piece: Piece) -> Array:
        if axis not in self.operation.pooling.filled:
            return np.arange(piece.reads[0][0].start, piece.reads[0][0].stop)
        before, middle, after = self._origins(axis, piece.wanted)
        return np.concatenate([before, np.arange(middle.start, middle.stop), after])


def _merged(ranges: Sequence[range]) -> list[range]:
    """Merges ranges into as few ascending ones as hold the same positions."""
    merged: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if merged and each.start <= merged[-1].stop:
            each = range(merged[-1].start, max(merged.pop().stop, each.stop))
        merged.append(each)
    return merged


def _widened(mask: Array, axis: int, reads: Sequence[range]) -> Array:
    return np.broadcast_to(mask, with_extents(mask.shape, [axis], [sum(map(len, reads))]))


def _written_out(
    part: Array, axis: int, reads: Sequence[range], before: Array, middle: range, after: Array, number: object
) -> Array:
    """Pads a part along one axis with its elements at these origins. An origin of -1 gives `number`."""
    if not before.size and not after.size:
        return part
    starts = np.array([each.start for each in reads])
    shifts = np.array([0, *itertools.accumulate(map(len, reads[:-1]))]) - starts

    def places(origins: Array) -> Array:
        return origins + shifts[np.searchsorted(starts, origins, side="right") - 1]

    # A masked array passes on its fill value, but an empty one no mask.
    shape = with_extents(part.shape, [axis], [before.size + len(middle) + after.size])
    padded = np.empty_like(part[along(axis, slice(0))], shape=shape)
    if middle:
        first = places(middle.start)
        inside = part[along(axis, slice(first, first + len(middle)))]
        padded[along(axis, slice(before.size, before.size + len(middle)))] = inside
    for side, start in ((before, 0), (after, before.size + len(middle))):
        if side.size:
            values = part[along(axis, places(side))] if side[0] >= 0 else number
            padded[along(axis, slice(start, start + side.size))] = values
    return padded
