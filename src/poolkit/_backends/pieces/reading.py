"""Runs operations on stores, with one piece in memory at a time. Each piece reads its own halo."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from poolkit._arrays import Array
from poolkit._backends.numpy import NUMPY
from poolkit._backends.pieces.parts import Region, joined, region_of, run_piece
from poolkit._backends.pieces.results import Result
from poolkit._backends.pieces.source import StoredArray
from poolkit._backends.pieces.tiling import even_edges
from poolkit._geometry import Shape
from poolkit._ops.splits.base import Piece, Split

# Gives a region of one input.
Reader = Callable[[Region], Array]


def boxes(shape: Shape, steps: Shape) -> Iterator[tuple[range, ...]]:
    """Yields an array's boxes of these extents, in row-major order."""
    return itertools.product(*(_between(even_edges(*each)) for each in zip(shape, steps, strict=True)))


def read_into(
    results: Sequence[Sequence[Result]], splits: Sequence[Split], readers: Sequence[Reader], steps: Shape
) -> None:
    """Fills the results of each split. Several splits have one input, and share each read of it."""
    # By axis, then by place along it, then by split.
    grid = [
        zip(*(_pieces(split, axis, even_edges(extent, step)) for split in splits), strict=True)
        for axis, (extent, step) in enumerate(zip(splits[0].shapes[0], steps, strict=True))
    ]
    for place in itertools.product(*([each for each in along if any(each)] for along in grid)):
        work = [
            (targets, split, pieces)
            for targets, split, *pieces in zip(results, splits, *place, strict=True)
            if all(pieces)
        ]
        shared = [_shared(readers[0], [pieces for *_, pieces in work])] if len(work) > 1 else readers
        for targets, split, pieces in work:
            region = region_of([piece.wanted for piece in pieces])
            for target, part in zip(targets, _computed(split, pieces, shared), strict=True):
                target[region] = part


class Deferred:
    """A store that holds the one result of a split operation on `x`, and computes what is read of it."""

    def __init__(self, split: Split, x: StoredArray) -> None:
        self.split, self.x, self.shape = split, x, split.result_shape
        edges = [[0, min(each), each[1]] for each in zip(x.chunk, x.shape, strict=True)]
        self.chunks = tuple(max(split.cuts(*each)[1], 1) for each in enumerate(edges))

    def __getitem__(self, region: Region) -> Array:
        box = [range(extent)[each] for extent, each in zip(self.shape, region, strict=True)]
        return _computed(
            self.split, [*itertools.starmap(self.split.piece, enumerate(box))], [self.x.__getitem__]
        )[0]


def _computed(split: Split, pieces: Sequence[Piece], readers: Sequence[Reader]) -> list[Array]:
    parts = [_read(read, [piece.reads[number] for piece in pieces]) for number, read in enumerate(readers)]
    return run_piece(NUMPY, split, pieces, parts)


def _between(edges: Sequence[int]) -> list[range]:
    return [*itertools.starmap(range, itertools.pairwise(edges))]


def _pieces(split: Split, axis: int, edges: Sequence[int]) -> list[Piece | None]:
    return [split.piece(axis, wanted) if wanted else None for wanted in _between(split.cuts(axis, edges))]


def _read(read: Reader, reads: Sequence[Sequence[range]]) -> Array:
    """Reads the elements in these ranges along each axis, and joins them."""
    edges = [[0, *itertools.accumulate(map(len, ranges))] for ranges in reads]
    parts = [read(region_of(box)) for box in itertools.product(*reads)]
    places = [*map(region_of, itertools.product(*map(_between, edges)))]
    return joined(tuple(along[-1] for along in edges), parts, places)


def _shared(read: Reader, work: Sequence[Sequence[Piece]]) -> Reader:
    """Reads at once all that these boxes of pieces need, and gives a reader of that."""
    ranges = [[each for piece in along for each in piece.reads[0]] for along in zip(*work, strict=True)]
    hull = [range(min(each.start for each in along), max(each.stop for each in along)) for along in ranges]
    held = read(region_of(hull))

    def read_held(region: Region) -> Array:
        shifted = zip(region, hull, strict=True)
        return held[tuple(slice(each.start - box.start, each.stop - box.start) for each, box in shifted)]

    return read_held
