"""A CPU's schedules for stencils, in order of preference. Each but the last may decline a loop nest."""

from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, with_channels
from poolkit._schedules.cpu import (
    across_channels,
    across_covered,
    across_planes,
    across_taps,
    along_row,
    channels_in_buffer,
    scan_along_row,
)

_FOR_FEW_CHANNELS = (scan_along_row, along_row, across_planes, across_taps, across_covered)
_FOR_ANY_CHANNELS = (channels_in_buffer, across_channels)


def schedule(plan: PlanBuilder, nest: LoopNest) -> None:
    nest = with_channels(nest)
    lanes = max(plan.isa.vector_bytes // max(element.size for element in nest.reducer.state), 1)
    channels = nest.dimensions[-1].results
    # Other counts fill most of a vector by themselves, and would take many shuffles to lay along a row.
    few = channels < lanes and (lanes % channels == 0 or 2 * channels < lanes or channels == 3)
    for candidate in _FOR_FEW_CHANNELS * few + _FOR_ANY_CHANNELS:
        if candidate.schedule(plan, nest, lanes):
            return
