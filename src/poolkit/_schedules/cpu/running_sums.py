"""Sums of integers over two axes. Taking a term out again is exact, so one line of sums slides down the rows.

for run in row, as much as the buffers hold:
    for result in a block of rows:
        line += lift(the rows that enter its window) - lift(the rows that leave)
        result[run] = finish(the windows along the line, as in ScanAlongRow)
"""

import math
import operator
from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.reductions import Accumulator
from poolkit._lang import Value, loop, select
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.block_scan import Block, scanning, whole_block
from poolkit._schedules.cpu.scan_along_row import (
    ScanAlongRow,
    check_overlap,
    divide_buffers,
    launch_lines,
)

# Up to this many rows, adding them all takes no longer than adding one and taking one out.
_FEW_ROWS = 3

# A block begins by adding up a whole window, so it should be this many windows long, if that leaves enough
# blocks to share out.
_BLOCK_WINDOWS, _ENOUGH_BLOCKS = 8, 16

# Two lines alternate, since a vector that is shifted inward would update some sums twice. A third holds
# parts.
_BUFFERS = 3


@schedule("RunningSums", "separable", "invertible", reads_boundaries=True)
def running_sums(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    require(len(nest.reduced) == 2, "it takes windows along two axes")
    is_tall = nest.reduced[0].window.size > _FEW_ROWS and nest.reduced[0].overlap > 2
    prefer(nest, is_tall, "adding all of a window's few rows is as quick")
    check_overlap(nest)
    sizes = divide_buffers(nest, lanes, capacity(nest.reducer.state, _BUFFERS), several_vectors=True)
    folded = [number for number, dimension in enumerate(nest.dimensions) if dimension.reduced]
    stencil = operands.make_stencil(
        plan.isa, nest, set(folded), along_row=True, ahead=operands.REGISTER_BYTES
    )
    rows, window = (
        math.prod(each.results for each in nest.dimensions[:-2]),
        whole_block(nest, nest.reduced[0]),
    )
    block = min(max(ceil_divide(rows, _ENOUGH_BLOCKS), window), _BLOCK_WINDOWS * window)
    launch_lines(RunningSums, plan, nest, scanning(nest, stencil, folded[0], block), sizes, lanes)


@frozen
class RunningSums(ScanAlongRow):
    def scan(self, tiles: Sequence[Value], first: Value, results: Value) -> None:
        state, fold, lanes = (
            self.stencil.reducer.state,
            self.stencil.reducer.fold(),
            self.lifted * self.channels,
        )
        block, room, (start, length) = (
            Block(self.stencil, tiles),
            capacity(state, _BUFFERS),
            self.line(first, results),
        )
        lines, parts = Buffer(state, 2 * room), Buffer(state, room)
        for base in (0, room):
            for element in loop(base, base + 2 * self.slack.get() + self.pitch.get(), self.lanes):
                lines.put(element, self.lanes, fold.identity)

        for result in loop(0, block.results):
            old, new = (self.slack.get() + (each & 1) * room for each in (result, result + 1))
            low, high = block.steps(result)
            left, entered = (select(result > 0, end, low) for end in block.steps(result - 1))
            for source, element, inside in self.source_vectors(start, length):
                sums = Accumulator(fold, lanes)
                sums.set(lines.get(old + element, lanes))
                for begin, end, change in ((entered, high, operator.add), (left, low, operator.sub)):
                    for step in loop(begin, end):
                        terms = self.lift(block.coords(result, step), source, inside=inside)
                        sums.set(tuple(map(change, sums.get(), terms)))
                lines.put(new + element, lanes, sums.get())
            self.copy_boundary(lines, new, start, length)
            if self.doubling:
                self.double(lines, new, parts, length * self.channels)
            self.finish_line(block.coords(result), first, results, (lines, new), (parts, 0))
