"""The split of a block move. A piece holds whole blocks, and all the channels."""

from collections.abc import Sequence

from poolkit._geometry import ceil_divide
from poolkit._ops.depth_space import DepthSpace
from poolkit._ops.splits.base import Piece, Split


class BlockSplit(Split):
    operation: DepthSpace

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        if axis not in self.operation.axes:
            return super()._cuts(axis, edges)
        block = self._block(axis)
        return [edge * block if self.operation.to_space else ceil_divide(edge, block) for edge in edges]

    def _piece(self, axis: int, wanted: range) -> Piece:
        if axis not in self.operation.axes:
            return super()._piece(axis, wanted)
        block = self._block(axis)
        if not self.operation.to_space:
            return Piece(wanted, wanted, [[range(wanted.start * block, wanted.stop * block)]])
        pixels = range(wanted.start // block, ceil_divide(wanted.stop, block))
        return Piece(wanted, range(pixels.start * block, pixels.stop * block), [[pixels]])

    def _block(self, axis: int) -> int:
        return self.operation.blocks[self.operation.axes.index(axis)]
