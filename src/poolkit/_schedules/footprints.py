"""The schedules that give any device any footprint, by making it a box for the others to take."""

from poolkit._kernels.footprints import OverFootprint
from poolkit._lang import Parameter
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import present_taps, tap_numbers, weight_column
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules import dispatch
from poolkit._schedules.passes import run_passes, within_bounds

# Up to this many merges for each element, weighing every tap beats the extra trips through memory.
_DIRECT_OVERLAP = 9


@schedule("WeighByAxis", "separable", reads_boundaries=True, takes_footprints=True)
def weigh_by_axis(plan: PlanBuilder, nest: LoopNest) -> None:
    """Takes a pass for each axis, with that axis's weights."""
    require(nest.footprint and nest.footprint.is_by_axis, "it takes weights that are given by axis")
    pays = nest.overlap > _DIRECT_OVERLAP or nest.taps > nest.traits.unrolled_taps
    prefer(nest, pays, "weighing every tap is quicker than a trip through memory")
    run_passes(
        plan, nest, within_bounds(nest, [(axis, each._replace(tap_stride=1)) for axis, each in nest.passes])
    )


@schedule("EveryTap", reads_boundaries=True, takes_footprints=True)
def every_tap(plan: PlanBuilder, nest: LoopNest) -> None:
    """Folds the whole box, and masks the taps that are absent. It costs by the box's area."""
    require(nest.footprint, "the window is a plain box")
    assert nest.footprint
    present = present_taps(nest.footprint, nest.taps)
    columns = [present, weight_column(nest, tap_numbers(nest.footprint))] if nest.traits.weight else [present]
    with plan.tables(*columns) as (flags, *weights):
        tables = (None if present.all() else flags, weights[0] if weights else None)
        known = tuple(present.tolist()) if nest.traits.drops_absent_taps else ()
        reducer = OverFootprint(nest.reducer, *tables, Parameter(nest.taps - 1), known)
        dispatch.run(plan, nest._replace(reducer=reducer, footprint=None))
