"""A GPU's schedules for stencils. Neighbouring threads take neighbouring data, so that accesses coalesce."""

from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, with_channels
from poolkit._schedules.gpu import subwarp_per_window, thread_per_vector
from poolkit._schedules.gpu.splitting import passes

__all__ = ["passes", "schedule"]


def schedule(plan: PlanBuilder, nest: LoopNest) -> None:
    nest = with_channels(nest)
    if not thread_per_vector.has_few_channels(nest) or not (
        thread_per_vector.along_row(plan, nest) or subwarp_per_window.schedule(plan, nest)
    ):
        thread_per_vector.across_channels(plan, nest)
