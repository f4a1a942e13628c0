"""Sends values to the caller's indices. Those that meet are taken in a fixed order, on any device."""

from collections.abc import Sequence

from poolkit._geometry import Window
from poolkit._kernels.pointwise import Pointwise
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder, View
from poolkit._schedules import passes
from poolkit._schedules.scatter import by_lists, in_bands


def schedule(
    plan: PlanBuilder,
    arrays: Sequence[View],
    axes: Sequence[int],
    *,
    adds: bool,
    window: Window | None = None,
) -> None:
    """For values, indices and a result.

    With the `window` of the first of the axes, each index lies in its own window, and the order is free.
    """
    values, indices, result = arrays
    accumulator = precision.float_accumulator(result.type, result.type) if adds else None
    if 0 in values.shape:
        passes.fill(plan, result, 0)
    elif plan.isa.is_gpu:
        by_lists.schedule(plan, arrays, axes, accumulator)
    elif accumulator and accumulator != result.type:
        sums = plan.temporary(accumulator, result.shape, result.order)
        in_bands.schedule(plan, (values, indices, sums), axes, accumulator, window)
        passes.run_pointwise(plan, Pointwise(accumulator, result.type), [sums], result)
    else:
        in_bands.schedule(plan, arrays, axes, accumulator, window)
