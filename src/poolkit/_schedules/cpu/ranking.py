"""Chooses a CPU's schedule for ranks in windows that no vectorised sorting network serves."""

import dataclasses

from poolkit._kernels.ranks import RankReducer
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, with_channels
from poolkit._schedules.cpu import across_taps, sliding_ranks

# Bisection reads each tap some twenty times, but in vectors. Sorting tiles pays from this overlap on.
_SLIDING_OVERLAP = 8

# Shorter rows leave lanes across taps too idle, and longer strides make lanes along a row all shuffles.
_LEAST_ROW = 8


def schedule(plan: PlanBuilder, nest: LoopNest) -> bool:
    """Declines what suits the usual stencils: a network, or bisection across channels."""
    reducer, whole = nest.reducer, with_channels(nest)
    assert isinstance(reducer, RankReducer)
    row, channels = whole.dimensions[-2].reduced, whole.dimensions[-1].results
    lanes = plan.isa.vector_bytes // reducer.counter.size
    fills_lanes = 2 * channels >= lanes
    lies_along_row = stencils.can_unroll(whole, row, along_row=True) and (
        not row or row.window.stride < _LEAST_ROW
    )
    if reducer.network and not stencils.rolled_axes(whole) and (fills_lanes or lies_along_row):
        return False
    if nest.overlap < _SLIDING_OVERLAP:
        if fills_lanes:
            return False
        if channels == 1 and row and row.terms >= _LEAST_ROW:
            split = dataclasses.replace(reducer, network=0, shares_rows=False, lanes_across_taps=True)
            if across_taps.schedule(plan, whole._replace(reducer=split), lanes):
                return True
    return sliding_ranks.schedule(plan, nest)
