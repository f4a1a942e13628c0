"""A CPU's schedules for stencils, in order of preference. Each but the last may decline a loop nest."""

from collections.abc import Callable
from functools import partial

from poolkit._lang import Isa
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, with_channels
from poolkit._schedules.cpu import (
    across_channels,
    across_covered,
    across_lines,
    across_planes,
    across_taps,
    along_row,
    carry_along_row,
    channels_in_buffer,
    long_scan,
    running_sums,
    scan_along_row,
)

_FOR_FEW_CHANNELS: tuple[Callable[[PlanBuilder, LoopNest, int], bool], ...] = (
    carry_along_row.schedule,
    running_sums.schedule,
    across_lines.schedule,
    scan_along_row.schedule,
    long_scan.schedule,
    along_row.schedule,
    partial(scan_along_row.schedule, unrolls=False),
    across_planes.schedule,
    across_taps.schedule,
    across_covered.schedule,
)
_FOR_ANY_CHANNELS = (channels_in_buffer.schedule, across_channels.schedule)


def schedule(plan: PlanBuilder, nest: LoopNest) -> None:
    nest = with_channels(nest)
    lanes = _lanes(plan.isa, nest)
    for candidate in _FOR_FEW_CHANNELS * _has_few_channels(nest, lanes) + _FOR_ANY_CHANNELS:
        if candidate(plan, nest, lanes):
            return


def scans_whole(isa: Isa, nest: LoopNest) -> bool:
    """Whether one kernel would share the work of overlapping windows along all their axes."""
    nest = with_channels(nest)
    lanes = _lanes(isa, nest)
    return _has_few_channels(nest, lanes) and (
        any(each.takes(nest, lanes) for each in (running_sums, scan_along_row))
        or carry_along_row.takes(isa, nest, lanes)
    )


def _lanes(isa: Isa, nest: LoopNest) -> int:
    return max(isa.vector_bytes // max(element.size for element in nest.reducer.state), 1)


def _has_few_channels(nest: LoopNest, lanes: int) -> bool:
    """Other counts fill most of a vector by themselves, and would take many shuffles to lay along a row."""
    channels = nest.dimensions[-1].results
    return channels < lanes and (lanes % channels == 0 or 2 * channels < lanes or channels == 3)
