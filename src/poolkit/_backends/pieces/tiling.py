"""Chooses where a store is cut, so that its pieces are small and keep its own chunks whole."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from poolkit._geometry import Order, Shape, ceil_divide, with_extents
from poolkit._ops.splits.base import Piece, Split

# For each axis, the positions in the first input at which it is cut, with both ends.
Edges = list[list[int]]

# Thinner pieces must shrink to this share, or they only add halos.
_WORTHWHILE = 0.75

# The most times that one axis is halved. More would take long to evaluate, and other axes can be cut too.
_MOST_HALVINGS = 14


def even_edges(extent: int, step: int) -> list[int]:
    return [*range(0, max(extent, 1), max(step, 1)), extent]


def pieces_along(split: Split, axis: int, edges: Sequence[int]) -> list[Piece]:
    """Returns the pieces along an axis that have results. An axis with no results has one empty piece."""
    cuts = sorted(set(split.cuts(axis, edges)))
    return [split.piece(axis, range(*pair)) for pair in itertools.pairwise(cuts if cuts[1:] else [0, 0])]


def piece_bytes(split: Split, itemsizes: Sequence[int]) -> Callable[[Shape], int]:
    """Returns a function from the steps that cut the first input to the bytes of a piece's largest array.

    `itemsizes` are those of the inputs, and then that of the results.
    """

    @functools.cache
    def longest(axis: int, step: int) -> list[int]:
        pieces = pieces_along(split, axis, even_edges(split.shapes[0][axis], step))
        lengths = [[*map(piece.extent, range(len(split.shapes))), len(piece.computed)] for piece in pieces]
        return [*map(max, zip(*lengths, strict=True))]

    def size(steps: Shape) -> int:
        arrays = zip(itemsizes, *itertools.starmap(longest, enumerate(steps)), strict=True)
        return split.copies * max(map(math.prod, arrays))

    return size


def choose_steps(
    shape: Shape, chunk: Shape, order: Order, size: Callable[[Shape], int], budget: int
) -> Shape:
    """Halves the outermost axes while that makes pieces smaller, until their `size` is within the budget."""
    steps, least = shape, size(shape)
    for axis in order:
        # A power of two of chunks, with which most windows line up.
        count = 1 << max(ceil_divide(shape[axis], chunk[axis]) - 1, 0).bit_length()
        for _ in range(_MOST_HALVINGS):
            if count == 1 or least <= budget:
                break
            count //= 2
            halved = with_extents(steps, [axis], [count * chunk[axis]])
            if size(halved) <= _WORTHWHILE * least:
                steps, least = halved, size(halved)
    return steps
