"""Gives a loop nest to the first schedule in its device's list that takes it."""

from collections.abc import Sequence

from poolkit._kernels.pointwise import Fill, Pointwise
from poolkit._lang import Isa
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import LoopNest, Windows, make_loop_nest, with_channels
from poolkit._plan.schedule import Declined, Schedule, require
from poolkit._runtime import override
from poolkit._runtime.base import Choice


class BoundaryUnread(Exception):
    """Raised if the best schedule can only skip padding, so that the boundary must be written out."""


def schedules_of(isa: Isa) -> Sequence[Schedule]:
    """Gives a device's schedules, in order of preference. The last takes any nest."""
    if isa.is_gpu:
        from poolkit._schedules import gpu

        return gpu.SCHEDULES
    from poolkit._schedules import cpu

    return cpu.SCHEDULES


def run(plan: PlanBuilder, nest: LoopNest) -> None:
    """Adds the steps that compute a nest."""
    nest, traits, trial = with_channels(nest)._replace(is_forced=False), nest.traits, override()
    schedules = schedules_of(plan.isa)
    if trial.forced or trial.left_out:
        kept = [each for each in schedules if each.name not in trial.left_out]
        schedules = sorted(kept, key=lambda each: each.name != trial.forced)
    choices, roll_back = plan.choices, plan.checkpoint()
    for candidate in schedules:
        if not isinstance(nest.reducer, candidate.serves):
            continue
        plan.choices = (*choices, Choice(candidate.name, None))
        try:
            require(candidate.takes_footprints or not nest.footprint, "it takes only plain boxes")
            for guarantee in candidate.needs:
                if not getattr(traits, guarantee):
                    raise Declined(f"the reducer does not guarantee {guarantee!r}")
            candidate.add_steps(
                plan, nest._replace(is_forced=True) if candidate.name == trial.forced else nest
            )
        except Declined as reason:
            choices += (Choice(candidate.name, str(reason)),)
            roll_back()
            continue
        if not candidate.reads_boundaries and any(each.boundary != "skip" for each in nest.reduced):
            raise BoundaryUnread(candidate.name)
        return
    raise AssertionError(f"no schedule takes the nest: {choices}")


def run_pointwise(
    plan: PlanBuilder,
    reducer: Pointwise,
    sources: Sequence[View],
    result: View,
    windows: Windows | None = None,
) -> None:
    """Runs a reducer that folds nothing, though it may ask where the `windows` lie."""
    run(plan, make_loop_nest(reducer, sources, [result], windows or {}, folds=False))


def fill(plan: PlanBuilder, array: View, number: int) -> None:
    run_pointwise(plan, Fill(array.type, array.type, number), [array], array)
