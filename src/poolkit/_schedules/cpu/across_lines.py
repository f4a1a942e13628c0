"""Wide windows along the row, for costly merges: each lane scans its own line, in three merges per result.

for rows in range(0, all rows, lanes):    # or for stretches of one long row, whose two ends are done apart
    result[rows] = the block scan along the row, of elements that are gathered from these rows
"""

from poolkit._geometry import ceil_divide
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import AxisWindows, Dimension, LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.across_channels import across_channels
from poolkit._schedules.cpu.block_scan import block_scan_lanes
from poolkit._schedules.cpu.operands import STRIDED_LANES

# A window that overlaps less gains too little to repay two more launches. The second number applies to a pass
# that scatters its states to scratch.
_LEAST_OVERLAP, _LEAST_SCATTERING_OVERLAP = 16, 64

# Each stretch begins by reading a whole window, so it should be this many long.
_LEAST_SPANS = 2


@schedule("AcrossLines", "separable", reads_boundaries=True)
def across_lines(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    *leading, rows, row, channels = nest.dimensions
    pooled = row.reduced
    require(
        pooled and len(nest.reduced) == channels.results == 1, "it takes one channel, pooled along the row"
    )
    require(not (nest.transposed or nest.gives_indices), "it takes forward passes without indices")
    assert pooled
    swapped = nest._replace(dimensions=(*leading, channels, row, rows))
    require(
        row.original in (None, pooled) and block_scan_lanes(swapped, lanes, -1), "the row cannot be scanned"
    )
    prefer(nest, _pays(nest, pooled, lanes), "merges are too cheap to repay gathering the lanes")
    if rows.is_batch and rows.results >= STRIDED_LANES:
        across_channels.add_steps(plan, swapped)
        return

    window = pooled.window
    first = min(ceil_divide(window.before, window.stride), row.results)
    stop = min((pooled.extent - 1 - window.lead) // window.stride + 1, row.results)
    length = (stop - first) // STRIDED_LANES
    require(length * window.stride >= _LEAST_SPANS * window.span, "the rows are too few and too short")
    require(not pooled.may_be_empty, "some windows may hold only padding")
    for results in filter(None, (range(first), range(first + length * STRIDED_LANES, row.results))):
        across_channels.add_steps(plan, nest.part(-2, results))
    stretch = nest.part(-2, range(first, first + length))
    steps = [window.stride] * nest.sources + [1] * (len(nest.arrays) - nest.sources)
    strides = tuple(length * step * stride for step, stride in zip(steps, row.strides, strict=True))
    dimensions = (*stretch.dimensions[:-1], Dimension(STRIDED_LANES, STRIDED_LANES, strides))
    across_channels.add_steps(plan, stretch._replace(dimensions=dimensions))


def _pays(nest: LoopNest, pooled: AxisWindows, lanes: int) -> bool:
    """Whether gathering a line into each lane beats the doubling of `ScanAlongRow`.

    Gathering costs more with each lane. Doubling costs more with each field of the state, and grows with the
    logarithm of the window.
    """
    fields, results = len(nest.reducer.state), len(nest.arrays) - nest.sources
    if fields == 1 or nest.sources > 2 or (results > 1 and lanes > fields):
        return False
    least = _LEAST_SCATTERING_OVERLAP if results > 1 else _LEAST_OVERLAP
    return pooled.overlap >= max(least, 2 * (lanes // fields) ** 3)
