"""Along one axis of a chunked array: which results each task makes, and which elements it needs for them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import Window, adaptive_window, ceil_divide


class Piece(NamedTuple):
    """Elements `start` up to `stop` give `length` results: if pooled, the first ones of `window`."""

    start: int
    stop: int
    length: int
    window: Window = Window()


def chunk_by_chunk(edges: Sequence[Sequence[int]]) -> list[list[Piece]]:
    """The pieces of axes that pass through."""
    return [
        [Piece(start, stop, stop - start) for start, stop in itertools.pairwise(along)] for along in edges
    ]


def window_pieces(window: Window, ceil_mode: bool, edges: Sequence[int]) -> list[Piece]:
    """Window `i` goes with the chunk that holds element `i * stride`, so aligned chunks stay aligned."""
    extent = edges[-1]
    count = window.outputs(extent, ceil_mode)
    if window.bins:
        return _adaptive_pieces(count, edges)
    firsts = {ceil_divide(edge, window.stride) for edge in edges[:-1] if edge < extent}
    # Every piece must hold an element, so a window that starts past the data cannot lead one.
    leaders = sorted(
        first for first in firsts if first < count and first * window.stride - window.before < extent
    )
    pieces = []
    for first, end in itertools.pairwise([*leaders, count]):
        start = first * window.stride - window.before
        stop = (end - 1) * window.stride - window.before + window.span
        elements, local = window.between(start, stop, extent)
        pieces.append(Piece(elements.start, elements.stop, end - first, local))
    return pieces


def _adaptive_pieces(bins: int, edges: Sequence[int]) -> list[Piece]:
    """Adaptive windows repeat with a period. A piece holds whole periods or, if too long, one window."""
    extent = edges[-1]
    periods = math.gcd(extent, bins)
    if periods >= len(edges) - 1:
        firsts = {ceil_divide(edge * periods, extent) * (bins // periods) for edge in edges}
    else:
        firsts = set(range(bins + 1))
    pieces = []
    for first, end in itertools.pairwise(sorted(firsts)):
        start, stop = first * extent // bins, ceil_divide(end * extent, bins)
        pieces.append(Piece(start, stop, end - first, adaptive_window(stop - start, end - first)))
    return pieces
