"""Lanes along a long row, for overlapping windows up to a vector wide. Partial folds stay in registers.

for group in range(head, groups - tail, lanes):    # the ends have code of their own, as in AlongRow
    for result in tile:
        part[1] = fold(the sources that no earlier group has read, along the other axes)
        for taps in 2, 4, ...:
            part[taps] = merge(shift(the last group's part[taps / 2], part[taps / 2]), part[taps / 2])
        result[group : group + lanes] = finish(merge(the parts that make up a window))
"""

from collections.abc import Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._kernels.doubled_row import CarriedRow, DoubledRow
from poolkit._kernels.peeled_row import PeeledRow
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import tile_coords
from poolkit._lang import Isa, Value, Variable, loop, minimum, repeat_while
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import Declined, prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.along_row import AlongRow, peeled_kernel, tuned_for_stores
from poolkit._schedules.cpu.base import launch
from poolkit._schedules.cpu.code_size import MOST_CODE, doubling_code_size

# The ends and the first carry take the work of several vectors, which a shorter row does not repay.
_LEAST_VECTORS = 8

# Each step of the stride has parts of its own, which past this are too many to keep.
_MOST_STRIDE = 2

# Every result folds all the rows of its window, so a scan is quicker for windows with more rows than these.
_MASKED_ROWS = 7  # if the call has a mask
_INTEGER_ROWS = 9  # for integer sums, which could be running sums instead
_MOST_ROWS = 17  # in every other case

# Up to this many lone elements, a sequential fold merges them quicker than it would parts.
_FEW_TAPS = 9


@schedule("CarryAlongRow", "separable", "splittable", "commutes", reads_boundaries=True)
def carry_along_row(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    # AVX2 takes two instructions to shift across registers, and has half as many. It gains nothing.
    prefer(nest, plan.isa.vector_bytes == 64, "it gains nothing without AVX-512")
    pixels = operands.filling_pixels(lanes, nest.dimensions[-1].results)
    require(_can_carry(nest, pixels), "it takes small overlapping windows along a long, dense row, forward")
    prefer(nest, _pays(nest), "the window has too few taps along the row, or too many rows")
    kernel = tuned_for_stores(plan, nest, _kernel(plan.isa, nest, pixels))
    launch(plan, nest, kernel, kernel.pixels)


def _kernel(isa: Isa, nest: LoopNest, pixels: int) -> AlongRow:
    # Deeper tiles would carry more than the registers hold.
    depths = (2, 1) if len(nest.reducer.state) > 1 else (operands.TILE_DEPTH, 2, 1)
    for depth in depths:
        stencil = operands.make_stencil(isa, nest, set(), along_row=True, depth=depth)
        kernel = peeled_kernel(CarryAlongRow, isa, nest, stencil, pixels)
        if kernel and kernel.code_size(isa) <= MOST_CODE:
            return kernel
    raise Declined("the code would be too long")


def _can_carry(nest: LoopNest, pixels: int) -> bool:
    row = nest.dimensions[-2]
    if nest.transposed or not row.reduced:
        return False
    window = row.reduced.window
    return (
        all(stencils.can_unroll(nest, each) for each in nest.reduced)
        and window.stride <= _MOST_STRIDE
        and 0 < window.span - window.stride <= pixels * window.stride
        and min(row.results, row.sources) >= _LEAST_VECTORS * pixels
        and not operands.is_strided(nest, along_row=True)
    )


def _pays(nest: LoopNest) -> bool:
    reducer, size = nest.reducer, nest.reduced[-1].window.size
    rows = nest.taps // size
    if size <= 2:
        return False
    if reducer.traits.is_sequential:
        return rows <= _MOST_ROWS and (nest.taps > _FEW_TAPS or nest.sources > 1)
    return rows <= (
        _MASKED_ROWS if nest.sources > 1 else _INTEGER_ROWS if reducer.traits.invertible else _MOST_ROWS
    )


@frozen
class CarryAlongRow(AlongRow):
    layout: ClassVar[type[PeeledRow]] = DoubledRow

    def tile_code_size(self, isa: Isa, stencil: Stencil) -> int:
        return doubling_code_size(isa, stencil, self.pixels, self.channels)

    def sweep_middle(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        stencil, shape = self.stencil, (self.pixels, self.channels)
        last, done = self.extent() - (self.margins[1] + self.pixels), Variable(start)
        # A last vector that is shifted inward takes a second turn, since nothing is carried into it.
        for _ in repeat_while(lambda: done.get() < stop):
            first = minimum(done.get(), last)
            layout = DoubledRow(stencil, first, *shape, None, None)
            carries = [layout.carry_into(coords) for coords in tile_coords(stencil, tiles)]
            for group in loop(first, minimum(stop, last + 1), self.pixels):
                self.prefetch(tiles, group)
                self.trace_vector(tiles, CarriedRow(stencil, group, *shape, iter(carries)))
                done.set(group + self.pixels)
