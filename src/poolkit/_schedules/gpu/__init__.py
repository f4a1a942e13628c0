"""A GPU's schedules for stencils. Neighbouring threads take neighbouring data, so that accesses coalesce."""

from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, with_channels
from poolkit._schedules.gpu import team_per_window, thread_per_tile
from poolkit._schedules.gpu.operands import has_few_channels
from poolkit._schedules.gpu.splitting import passes

__all__ = ["passes", "schedule"]


def schedule(plan: PlanBuilder, nest: LoopNest) -> None:
    nest = with_channels(nest)
    if not (
        team_per_window.schedule(plan, nest)
        or (has_few_channels(nest) and thread_per_tile.along_row(plan, nest))
    ):
        thread_per_tile.across_channels(plan, nest)
