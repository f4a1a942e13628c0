"""A split computes any box of an operation's results from the parts of the inputs that the box needs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolkit._arrays import Array
from poolkit._geometry import Shape, Window
from poolkit._ops.base import Operation

# Runs an operation on NumPy arrays.
Apply = Callable[[Operation, Sequence[Array]], Sequence[Array]]


class Piece(NamedTuple):
    """The work for a range of results, along one axis."""

    wanted: range
    computed: range  # the results that the work gives, which include the wanted ones
    reads: Sequence[Sequence[range]]  # for each input: ascending ranges, whose elements are joined end to end
    window: Window = Window()  # on the elements that were read

    def extent(self, number: int) -> int:
        """Returns how many elements the piece reads of the input with this number."""
        return sum(map(len, self.reads[number]))


class Split:
    """Cuts the axes that pass through, and no others. Subclasses cut the coupled axes too."""

    # How many arrays as large as a piece the work holds at once, so that pieces can be smaller to match.
    copies = 1

    def __init__(self, operation: Operation, shapes: Sequence[Shape]) -> None:
        self.operation, self.shapes = operation, tuple(shapes)
        self.result_shape = operation.result_shape(shapes)

    def cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        """Maps each edge between chunks of the first input to an edge between results. Those may repeat."""
        if axis not in self.operation.coupled_axes:
            return list(edges)
        count = self.result_shape[axis]
        return [*(min(cut, count) for cut in self._cuts(axis, edges)[:-1]), count]

    def halo(self, axis: int) -> int:
        """Returns how many elements of the first input two neighbouring pieces both read."""
        return 0

    def piece(self, axis: int, wanted: range) -> Piece:
        if wanted and axis in self.operation.coupled_axes:
            piece = self._piece(axis, wanted)
        else:
            piece = Piece(wanted, wanted, [[wanted]] * len(self.shapes))
        # A mask is broadcast along its axes of length 1.
        reads = [
            [range(1)] if shape[axis] == 1 != self.shapes[0][axis] else ranges
            for shape, ranges in zip(self.shapes, piece.reads, strict=True)
        ]
        return piece._replace(reads=reads)

    def run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> list[Array]:
        """Computes the wanted results of a box, given as a piece for each axis.

        `parts` holds what the box reads of each input.
        """
        wanted = [
            slice(piece.wanted.start - piece.computed.start, piece.wanted.stop - piece.computed.start)
            for piece in pieces
        ]
        return [result[tuple(wanted)] for result in self._run(apply, pieces, parts)]

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        return [0] * len(edges)

    def _piece(self, axis: int, wanted: range) -> Piece:
        return Piece(wanted, range(self.result_shape[axis]), [[range(shape[axis])] for shape in self.shapes])

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        return apply(self.operation, parts)


def along(axis: int, index: object) -> tuple[object, ...]:
    """Returns a subscript that applies `index` to one axis of an array."""
    return (*[slice(None)] * axis, index)
