"""Along one axis: which results each task makes, and which elements it needs for them."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import Window, ceil_divide
from poolkit._problem import Extremum, Mode, Move, Norm, Total

Reduction = Extremum | Total | Norm | Mode


class Piece(NamedTuple):
    """Elements `start` up to `stop` give `length` results: if pooled, the first ones of `window`."""

    start: int
    stop: int
    length: int
    window: Window = Window()


class Part(NamedTuple):
    """Elements `start` up to `stop` of one chunk."""

    chunk: int
    start: int
    stop: int


def pieces_by_axis(operation: Reduction | Move, chunks: Sequence[Sequence[int]]) -> list[list[Piece]]:
    edges = [chunk_edges(sizes) for sizes in chunks]
    pieces = [
        [Piece(start, stop, stop - start) for start, stop in itertools.pairwise(along)] for along in edges
    ]
    if not isinstance(operation, Move):
        for axis, window in zip(operation.pooling.axes, operation.pooling.windows, strict=True):
            if window.bins and len(chunks[axis]) > 1:
                raise ValueError(
                    f"x has {len(chunks[axis])} chunks along axis {axis}, and adaptive pooling is not "
                    f"offered across chunks; pass x.rechunk({{{axis}: -1}}), or use a fixed window"
                )
            pieces[axis] = _windowed(window, operation.pooling.ceil_mode, edges[axis])
        return pieces

    channels = edges[operation.channel_axis][-1]
    moved = channels
    for axis, block in zip(operation.axes, operation.blocks, strict=True):
        moved = moved // block if operation.to_space else moved * block
        if operation.to_space:
            pieces[axis] = [piece._replace(length=piece.length * block) for piece in pieces[axis]]
        elif edges[axis][-1]:
            pieces[axis] = _windowed(Window(block, block), False, edges[axis])
    pieces[operation.channel_axis] = [Piece(0, channels, moved)]
    if operation.packed:
        pieces[-1] = [Piece(0, edges[-1][-1], edges[-1][-1])]
    return pieces


def chunk_edges(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes)]


def parts_of(piece: Piece, edges: Sequence[int]) -> list[Part]:
    """Where the piece's elements lie. A piece without any gets an empty part, to have a shape and dtype."""
    first, last = bisect.bisect_right(edges, piece.start) - 1, bisect.bisect_left(edges, piece.stop)
    parts = [
        Part(chunk, max(piece.start - edges[chunk], 0), min(piece.stop, edges[chunk + 1]) - edges[chunk])
        for chunk in range(first, last)
    ]
    return [part for part in parts if part.start < part.stop] or [Part(0, 0, 0)]


def _windowed(window: Window, ceil_mode: bool, edges: Sequence[int]) -> list[Piece]:
    """Window `i` goes with the chunk that holds element `i * stride`, so aligned chunks stay aligned."""
    extent = edges[-1]
    count = window.outputs(extent, ceil_mode)
    if window.bins:
        return [Piece(0, extent, count, window)]
    firsts = {ceil_divide(edge, window.stride) for edge in edges[:-1] if edge < extent}
    # Every piece must hold an element, so a window that starts past the data cannot lead one.
    leaders = sorted(
        first for first in firsts if first < count and first * window.stride - window.before < extent
    )
    pieces = []
    for first, end in itertools.pairwise([*leaders, count]):
        start = first * window.stride - window.before
        stop = (end - 1) * window.stride - window.before + window.span
        local = window._replace(before=max(-start, 0), after=window.after if stop > extent else 0)
        pieces.append(Piece(max(start, 0), min(max(stop, 1), extent), end - first, local))
    return pieces
