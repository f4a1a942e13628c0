"""Splits of the operations that take the caller's indices.

An index may name any place in its plane, so a piece holds whole planes unless the indices have been surveyed.
A survey notes how far they reach, and those from a pool stay close to their own place.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from poolkit._arrays import Array
from poolkit._geometry import Shape, ceil_divide, extents_of
from poolkit._ops.indexed import Gather, Scatter
from poolkit._ops.splits.base import Apply, Piece, Split

# Along each axis, a survey tells this many groups of neighbouring indices apart.
_GROUPS = 4096


class _Reach:
    """The lowest and highest position along one axis that each group of indices names."""

    def __init__(self, count: int, extent: int) -> None:
        self.count, self.extent, self.group = count, extent, ceil_divide(max(count, 1), _GROUPS)
        groups = ceil_divide(count, self.group)
        self.lowest, self.highest = np.full(groups, extent), np.full(groups, -1)

    def note(self, axis: int, start: int, positions: Array, is_named: Array) -> None:
        others = tuple(each for each in range(positions.ndim) if each != axis)
        groups = np.arange(start, start + positions.shape[axis]) // self.group
        np.minimum.at(self.lowest, groups, positions.min(others, where=is_named, initial=self.extent))
        np.maximum.at(self.highest, groups, positions.max(others, where=is_named, initial=-1))

    def named_by(self, indices: range) -> range:
        """Returns a range, never empty, that holds all the positions which these indices name."""
        groups = slice(indices.start // self.group, ceil_divide(indices.stop, self.group))
        return range(self.lowest[groups].min(), self.highest[groups].max() + 1) or range(1)

    def naming(self, positions: range) -> range:
        """Returns a range, never empty, that holds all the indices which name these positions."""
        groups = np.flatnonzero((self.lowest < positions.stop) & (self.highest >= positions.start))
        if not groups.size:
            return range(min(self.count, 1))
        return range(groups[0] * self.group, min((groups[-1] + 1) * self.group, self.count))


class IndexedSplit(Split):
    operation: Gather | Scatter

    copies = 4

    def __init__(self, operation: Gather | Scatter, shapes: Sequence[Shape]) -> None:
        super().__init__(operation, shapes)
        self.reaches: dict[int, _Reach] = {}

    @property
    def _plane(self) -> Shape:
        """The extents of the axes that the indices number."""
        raise NotImplementedError

    def survey(self, region: Sequence[range], indices: Array) -> None:
        """Records how far one region of valid indices reaches. Either all regions are surveyed, or none."""
        is_named = indices >= 0
        for axis, extent, positions in self._positions(indices):
            if axis not in self.reaches:
                self.reaches[axis] = _Reach(self.shapes[1][axis], extent)
            self.reaches[axis].note(axis, region[axis].start, positions, is_named)

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        if not self.reaches:
            return super()._cuts(axis, edges)
        return [edge * self.result_shape[axis] // edges[-1] for edge in edges]

    def _positions(self, indices: Array) -> Iterator[tuple[int, int, Array]]:
        """Yields each pooled axis from the last, with its extent and the indices' positions along it."""
        rest = indices.astype(np.int64)
        for axis, extent in zip(self.operation.axes[::-1], self._plane[::-1], strict=True):
            rest, positions = np.divmod(rest, extent)
            yield axis, extent, positions

    def _renumbered(self, indices: Array, box: dict[int, range]) -> Array:
        """Renumbers indices relative to a box within the plane. Any outside it become -1."""
        if not self.reaches:
            return indices
        local, is_inside, step = np.zeros(indices.shape, np.int64), indices >= 0, 1
        for axis, _, positions in self._positions(indices):
            is_inside &= (positions >= box[axis].start) & (positions < box[axis].stop)
            local += (positions - box[axis].start) * step
            step *= len(box[axis])
        local[~is_inside] = -1
        return local


class GatherSplit(IndexedSplit):
    @property
    def _plane(self) -> Shape:
        return extents_of(self.shapes[0], self.operation.axes)

    def _piece(self, axis: int, wanted: range) -> Piece:
        if not self.reaches:
            return Piece(wanted, wanted, [[range(self.shapes[0][axis])], [wanted]])
        return Piece(wanted, wanted, [[self.reaches[axis].named_by(wanted)], [wanted]])

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        box = {axis: pieces[axis].reads[0][0] for axis in self.operation.axes}
        return apply(self.operation, [parts[0], self._renumbered(parts[1], box)])


class ScatterSplit(IndexedSplit):
    """Splits a scatter. Each piece reads one box of the values, so repeated indices keep their order."""

    @property
    def _plane(self) -> Shape:
        return extents_of(self.result_shape, self.operation.axes)

    def _piece(self, axis: int, wanted: range) -> Piece:
        if not self.reaches:
            return super()._piece(axis, wanted)
        return Piece(wanted, wanted, [[self.reaches[axis].naming(wanted)]] * 2)

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        box = {axis: pieces[axis].computed for axis in self.operation.axes}
        local = self.operation.replace(size=tuple(map(len, box.values())))
        return apply(local, [parts[0], self._renumbered(parts[1], box)])
