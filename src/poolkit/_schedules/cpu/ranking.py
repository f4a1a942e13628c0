"""A CPU's schedules for ranks in windows that no vectorised sorting network serves."""

import dataclasses

from poolkit._kernels.ranks import RankReducer
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, merge_batch
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu.across_taps import fold_across_taps
from poolkit._schedules.cpu.sliding_ranks import slide

# Bisection reads each tap some twenty times, but in vectors. Sorting tiles pays from this overlap on.
_SLIDING_OVERLAP = 8

# Shorter rows leave lanes across taps too idle, and longer strides make lanes along a row all shuffles.
_LEAST_ROW = 8


@schedule("RanksAcrossTaps", serves=RankReducer)
def ranks_across_taps(plan: PlanBuilder, nest: LoopNest) -> None:
    """Bisects one window at a time, with lanes across its taps."""
    reducer, row = nest.reducer, nest.dimensions[-2].reduced
    assert isinstance(reducer, RankReducer)
    lanes = plan.isa.vector_bytes // reducer.counter.size
    _leave_to_stencils(nest, reducer, lanes)
    require(nest.dimensions[-1].results == 1, "it takes one channel")
    prefer(nest, nest.overlap < _SLIDING_OVERLAP, "the windows overlap enough to share a sort")
    prefer(nest, row and row.terms >= _LEAST_ROW, "a window's rows are too short to fill a vector")
    split = dataclasses.replace(reducer, network=0, shares_rows=False, lanes_across_taps=True)
    fold_across_taps(plan, nest._replace(reducer=split), lanes)


@schedule("SlidingRanks", serves=RankReducer)
def sliding_ranks(plan: PlanBuilder, nest: LoopNest) -> None:
    assert isinstance(nest.reducer, RankReducer)
    _leave_to_stencils(nest, nest.reducer, plan.isa.vector_bytes // nest.reducer.counter.size)
    slide(plan, nest.merged(merge_batch))


def _leave_to_stencils(nest: LoopNest, reducer: RankReducer, lanes: int) -> None:
    """Declines what suits the usual stencils: a sorting network, or bisection across channels."""
    row, fills_lanes = nest.dimensions[-2].reduced, 2 * nest.dimensions[-1].results >= lanes
    lies_along_row = stencils.can_unroll(nest, row, along_row=True) and (
        not row or row.window.stride < _LEAST_ROW
    )
    has_network = reducer.network and not stencils.rolled_axes(nest) and (fills_lanes or lies_along_row)
    prefer(nest, not has_network, "a sorting network is quicker")
    prefer(
        nest, nest.overlap >= _SLIDING_OVERLAP or not fills_lanes, "bisection across the channels is quicker"
    )
