"""Prefetches a CPU's memory in address order, ahead of a stencil that reads and writes it in another.

Hardware follows one ascending stream per page, and loses track of neighbouring rows that are used by turns.
Such kernels took up to twice as long without this.
"""

import itertools
from collections.abc import Sequence

from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.tiles import first_group
from poolkit._lang import INT64, Value, constant, convert, maximum

# How far ahead to prefetch each of several streams, and a lone one. A longer distance hides more latency, but
# evicts more.
PREFETCH_BYTES, LONE_PREFETCH_BYTES = 4096, 8192


def fresh_offsets(axis: Axis, *, source: bool) -> Sequence[int]:
    """Returns the offsets from a tile's first position that no earlier tile has used."""
    if not source:
        return range(axis.tile * axis.result_step)
    read = {offset for result in range(axis.tile * axis.result_step) for _, offset in axis.taps(result)}
    return sorted(offset for offset in read if offset >= axis.reach.stop - axis.source_step)


def prefetch_tile(stencil: Stencil, tiles: Sequence[Value], first: Value, count: int) -> None:
    """Prefetches for `count` groups of the vectorised axis from `first`, counting each channel as one."""
    for number, operand in enumerate(stencil.operands):
        if not isinstance(operand.prefetch, str):
            continue
        source = number < stencil.sources
        steps = [axis.source_step if source else axis.result_step for axis in stencil.axes]
        *outer, rows = (fresh_offsets(axis, source=source) for axis in stencil.axes[: len(tiles)])
        adjacent = operand.prefetch == "adjacent rows" and rows[-1] - rows[0] < len(rows)
        together = len(rows) if adjacent else 1
        elements = steps[len(tiles)] * together
        streams = list(itertools.product(*outer, rows[::together]))
        distance = LONE_PREFETCH_BYTES if len(streams) == 1 else PREFETCH_BYTES
        for offsets in streams:
            place = [
                first_group(stencil, axis, tile) * steps[axis] + offset
                for axis, (tile, offset) in enumerate(zip(tiles, offsets, strict=True))
            ]
            here = stencil.pointer(number, place).advance(first, elements * operand.type.size)
            axis = len(tiles) - 1 - adjacent
            if axis >= 0 and (skipped := stencil.axes[axis].tile * steps[axis] - 1):
                # After its row, a stream goes on past the rows of the others.
                start, stride = stencil.pointer(number, place[: axis + 1]), stencil.stride(number, axis)
                here = here.advance(
                    _rows_ended(here.number() - start.number(), distance, stride) * skipped, stride
                )
            here.advance(distance).prefetch(stencil.prefetched_bytes(number, elements * count))


def divide_ahead(stencil: Stencil) -> None:
    """Does the divisions of `prefetch_tile` here, since LLVM leaves them in the loop over tiles."""
    for axis, distance in itertools.product(stencil.axes[:-1], (PREFETCH_BYTES, LONE_PREFETCH_BYTES)):
        for stride, operand in zip(axis.strides, stencil.operands, strict=True):
            if isinstance(operand.prefetch, str):
                _rows_within(distance, stride.get())


def _rows_within(distance: int, stride: Value) -> tuple[Value, Value]:
    """Returns how many whole rows fit in `distance`, and the offset from which one more row ends in it."""
    length, way = maximum(stride, 1), constant(INT64, distance)
    return way // length, length - way % length


def _rows_ended(offset: Value, distance: int, stride: Value) -> Value:
    """Returns how many rows end within `distance` of an offset."""
    rows, threshold = _rows_within(distance, stride)
    return rows + convert(offset >= threshold, INT64)
