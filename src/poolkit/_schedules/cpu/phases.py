"""Dilated windows at stride 1, as plain windows on every `dilation`-th element.

Neighbouring dilated windows share no element, so a tile of them shares no load and no merge. Windows that lie
`dilation` apart, in the same *phase*, share as much as plain neighbours do.

    for phase in range(dilation):
        result[phase::dilation] = pool(source[phase - before :: dilation], without dilation)
"""

import itertools
from collections.abc import Iterator

from poolkit._geometry import Window, ceil_divide
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import AxisWindows, Dimension, LoopNest, merge_batch
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules import dispatch
from poolkit._schedules.cpu import operands

# With fewer results than this, a phase's tiles would mostly meet padding.
_LEAST_RESULTS = 8

# With lanes along the row, phases gain only where a window's rows lie this far apart.
_FAR_ROWS = 8

# Windows this small gain only if each launch reads whole rows.
_FEW_TAPS = 9

# Planning goes through every phase.
_MOST_PHASES = 64


@schedule("Phases", reads_boundaries=True)
def phases(plan: PlanBuilder, nest: LoopNest) -> None:
    # Lanes that lie along the row are neighbours whatever the dilation, and would be scattered.
    has_row_lanes = operands.are_few(nest.dimensions[-1].results, operands.state_lanes(plan.isa, nest))
    axes = [number for number, each in enumerate(nest.dimensions[: -1 - has_row_lanes]) if _is_dilated(each)]
    require(axes, "no window is dilated at stride 1, but for those along the lanes")
    require(not nest.gives_indices, "indices would count within a phase")
    pooled = nest.windows[axes[0]]
    prefer(nest, len(nest.reduced) > 1 and nest.traits.shares_taps, "neighbours have too little to share")
    prefer(nest, pooled.windows >= _LEAST_RESULTS * pooled.window.dilation, "each phase has too few results")
    parts = list(_parts(nest, axes[0]))
    if has_row_lanes:
        prefer(nest, pooled.window.dilation >= _FAR_ROWS, "reading the rows in their order is quicker")
    elif nest.taps <= _FEW_TAPS:
        shares_merges = nest.traits.separable or not nest.transposed
        splits_rows = len(parts) > 1 and axes[0] == len(nest.dimensions) - 2
        prefer(nest, shares_merges and not splits_rows, "so few taps do not repay several passes")
    for part in parts:
        dispatch.run(plan, part.merged(merge_batch))


def _is_dilated(dimension: Dimension) -> bool:
    pooled = dimension.reduced
    if not pooled or pooled.boundary != "skip" or dimension.original not in (None, pooled):
        return False
    return (
        pooled.window.stride == 1 < pooled.window.dilation <= min(pooled.extent, pooled.windows, _MOST_PHASES)
    )


def _parts(nest: LoopNest, number: int) -> Iterator[LoopNest]:
    """Gives a nest for each run of phases that have equally many elements and equal padding."""
    whole = nest.dimensions[number]
    assert whole.reduced
    pooled, window = whole.reduced, whole.reduced.window

    def of_phase(phase: int) -> AxisWindows:
        start, first = divmod(phase - window.before, window.dilation)
        extent, padded = (
            ceil_divide(each - first, window.dilation)
            for each in (pooled.extent, pooled.extent + window.after)
        )
        plain = Window(window.size, before=-start, after=padded - extent)
        return pooled._replace(
            window=plain, extent=extent, windows=ceil_divide(pooled.windows - phase, window.dilation)
        )

    for plain, group in itertools.groupby(range(window.dilation), of_phase):
        phase, *others = group
        unpooled = (phase - window.before) % window.dilation
        sources, results = (plain.extent, unpooled), (plain.windows, phase)
        sources, results = (results, sources) if nest.transposed else (sources, results)
        firsts = [sources[1]] * nest.sources + [results[1]] * (len(nest.arrays) - nest.sources)
        offsets = [first * stride for first, stride in zip(firsts, whole.strides, strict=True)]
        arrays = tuple(array.moved(offset) for array, offset in zip(nest.arrays, offsets, strict=True))
        steps = tuple(stride * window.dilation for stride in whole.strides)
        within = Dimension(sources[0], results[0], steps, plain, whole.original and plain)
        across = Dimension(1 + len(others), 1 + len(others), whole.strides)
        # The phases of the last pooled axis lie beside the channels, and join them.
        both = (within, across) if number == len(nest.dimensions) - 2 else (across, within)
        yield nest._replace(
            arrays=arrays, dimensions=(*nest.dimensions[:number], *both, *nest.dimensions[number + 1 :])
        )
