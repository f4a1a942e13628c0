"""Scatters values to the caller's indices. Values that meet are taken in a fixed order, on any device."""

import math
from collections.abc import Sequence

from poolkit._geometry import extents_of
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import Windows
from poolkit._schedules import dispatch
from poolkit._schedules.scatter import by_lists, in_bands, last_wins


def schedule(
    plan: PlanBuilder,
    arrays: Sequence[View],
    axes: Sequence[int],
    *,
    adds: bool,
    windows: Windows | None = None,
    traps: bool = False,
) -> None:
    """Plans a scatter of values, by indices, into a result.

    With `windows`, each index lies within its own window, and the order of additions is free.

    An index out of range is skipped, but with `traps` it makes a GPU's kernel fail.
    """
    values, _, result = arrays
    covering = (
        [each.most_covering for each in windows.values()] if windows else extents_of(values.shape, axes)
    )
    accumulator = precision.float_accumulator(result.type, result.type, math.prod(covering)) if adds else None
    if 0 in values.shape:
        dispatch.fill(plan, result, 0)
    elif plan.isa.is_gpu:
        by_lists.schedule(plan, arrays, axes, accumulator, traps=traps)
    else:
        in_bands.schedule(plan, arrays, axes, accumulator, windows[axes[0]].window if windows else None)


def schedule_transposed(plan: PlanBuilder, arrays: Sequence[View], axes: Sequence[int]) -> None:
    """Plans the transpose of a scatter that does not add, which computes the values."""
    (by_lists.schedule_transposed if plan.isa.is_gpu else last_wins.schedule)(plan, arrays, axes)
