"""Asks a CPU for memory in address order, ahead of a stencil that reads and writes it in another.

Hardware follows one ascending stream per page, and loses track of neighbouring rows that are used by turns.
Such kernels took up to twice as long without this.
"""

import itertools
from collections.abc import Sequence

from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.tiles import first_base
from poolkit._lang import INT64, Value, convert

# How far ahead. From 2 to 8 KiB, it hardly matters.
PREFETCH_BYTES = 4096


def fresh_offsets(axis: Axis, *, source: bool) -> range:
    """From a tile's first position, those that no earlier tile has used."""
    if not source:
        return range(axis.tile * axis.result_step)
    first = max(axis.reach.stop - axis.source_step, axis.reach.start)
    return range(first, axis.reach.stop + (axis.tile - 1) * axis.source_step)


def prefetch_tile(stencil: Stencil, tiles: Sequence[Value], first: Value, count: int) -> None:
    """For the line over `count` bases of the swept axis from `first`, counting each channel as one."""
    for number, operand in enumerate(stencil.operands):
        if operand.prefetch in (None, "each access"):
            continue
        source = number < stencil.sources
        steps = [axis.source_step if source else axis.result_step for axis in stencil.axes]
        *outer, rows = (fresh_offsets(axis, source=source) for axis in stencil.axes[: len(tiles)])
        together = len(rows) if operand.prefetch == "adjacent rows" else 1
        size = steps[len(tiles)] * operand.type.size * together
        for offsets in itertools.product(*outer, rows[::together]):
            place = [
                first_base(stencil, axis, tile) * steps[axis] + offset
                for axis, (tile, offset) in enumerate(zip(tiles, offsets, strict=True))
            ]
            ahead = convert(first, INT64) * size + PREFETCH_BYTES
            stencil.pointer(number, place).advance(ahead).prefetch(size * count)
