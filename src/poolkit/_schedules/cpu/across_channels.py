"""Lanes across the channels of one pixel. With one lane, this takes any loop nest.

for channel in range(0, channels, lanes):
    for result in tile:
        result[channel : channel + lanes] = finish(fold(its window))
"""

from collections.abc import Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._kernels.lanes import ChannelLanes
from poolkit._kernels.prefetch import prefetch_tile
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import CACHE_LINE, Value
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import block_scan_lanes, scanning_stencil
from poolkit._schedules.cpu.code_size import MOST_CODE, shorter_stencils, tile_code_size

# A loop over taps waits on its own last step, unless it is unrolled over several vectors. More than these
# would spill.
_UNROLLED_VECTORS = 8

# Longer windows share too much with their neighbours to give up a large tile.
_SMALL_WINDOW = 3


@schedule("AcrossChannels", reads_boundaries=True)
def across_channels(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.state_lanes(plan.isa, nest)
    rolled, scan_lanes = stencils.rolled_axes(nest), block_scan_lanes(nest, lanes, -1)
    if len(nest.dimensions) - 2 in rolled and nest.traits.splittable:
        lanes *= _UNROLLED_VECTORS // len(nest.reducer.state)
    lanes = power_of_two_within(min(scan_lanes or lanes, nest.dimensions[-1].results))
    if operands.is_strided(nest, along_row=False):
        lanes = min(lanes, operands.STRIDED_LANES)
    if scan_lanes:
        stencil = scanning_stencil(plan.isa, nest, lanes, along_row=False)
        launch(plan, nest, AcrossChannels(stencil, 1, lanes), lanes)
        return
    # Part of a cache line is slow to write past the caches if other lines come before the rest of it.
    line = max(lanes, min(CACHE_LINE // nest.arrays[nest.sources].type.size, 4 * lanes))
    for stencil in shorter_stencils(plan.isa, nest, rolled, -1, along_row=False):
        if tile_code_size(plan.isa, stencil, 1, lanes) <= MOST_CODE:
            break
    if plan.isa.vector_bytes == 32 and not rolled and _wants_lines(nest, lanes):
        shallow = operands.make_stencil(plan.isa, nest, rolled, along_row=False, depth=2)
        if tile_code_size(plan.isa, shallow, 1, 2 * lanes) <= MOST_CODE:
            stencil, lanes = shallow, 2 * lanes
    nontemporal = operands.with_nontemporal_stores(plan, nest, stencil, line, along_row=False)
    if nontemporal and tile_code_size(plan.isa, stencil, 1, line) <= MOST_CODE:
        # At stride 1 the result keeps its distance from the source, so a bad one would stall every tile.
        in_step = plan.isa.vector_bytes == 32 and all(each.window.stride == 1 for each in nest.reduced)
        stencil, lanes = nontemporal._replace(stores_last=in_step and bool(nest.reduced)), line
    launch(plan, nest, AcrossChannels(stencil, 1, lanes), lanes)


def _wants_lines(nest: LoopNest, lanes: int) -> bool:
    """Whether a small tile of whole cache lines beats a large one of half lines, which evict one another."""
    widest = max(array.type.size for array in nest.arrays)
    is_small = all(each.window.stride == 1 and each.window.size <= _SMALL_WINDOW for each in nest.reduced)
    has_registers = len(nest.reducer.state) <= 2 and nest.traits.splittable
    is_half_line = 2 * lanes * widest == CACHE_LINE and nest.dimensions[-1].results % (2 * lanes) == 0
    return widest >= 4 and is_half_line and is_small and has_registers and len(nest.reduced) == 2


def one_by_one(plan: PlanBuilder, nest: LoopNest) -> None:
    """Plans a nest with one lane, for a reducer that takes no vectors."""
    stencil = operands.make_stencil(plan.isa, nest, stencils.rolled_axes(nest), along_row=False)
    launch(plan, nest, AcrossChannels(stencil, 1, 1), 1)


@frozen
class AcrossChannels(CpuSchedule):
    vector_axis: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for channel in self.steps(start, stop, self.channels):
            prefetch_tile(self.stencil, tiles, channel, self.channels)
            self.trace_vector(tiles, ChannelLanes(self.stencil, channel, self.channels))
