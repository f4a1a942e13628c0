"""The backward pass of long windows with few channels. Each window is read once for a vector of results.

for pixel in range(0, row, lanes):
    result[pixel : pixel + lanes] = finish(fold(broadcast(window) for window that covers any of them))
"""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._kernels.lanes import BroadcastLanes
from poolkit._lang import Value
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.across_taps import pixels_for
from poolkit._schedules.cpu.base import CpuSchedule, launch


@schedule("AcrossCovered", "splittable")
def across_covered(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    pooled, channels = nest.dimensions[-2].reduced, nest.dimensions[-1].results
    require(pooled and nest.transposed, "it takes backward passes along the row")
    assert pooled
    if operands.is_strided(nest, along_row=True):
        lanes = min(lanes, operands.STRIDED_LANES)
    pixels = pixels_for(lanes, channels, pooled.extent)
    require(pixels > 1, "a vector would hold a single pixel")
    stencil = operands.make_stencil(plan.isa, nest, stencils.rolled_axes(nest, row=True), along_row=True)
    nontemporal = operands.with_nontemporal_stores(plan, nest, stencil, pixels * channels, along_row=True)
    launch(plan, nest, AcrossCovered(nontemporal or stencil, pixels, channels), pixels)


@frozen
class AcrossCovered(CpuSchedule):
    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for position in self.steps(start, stop, self.pixels):
            self.trace_vector(tiles, BroadcastLanes(self.stencil, position, self.pixels, self.channels))
