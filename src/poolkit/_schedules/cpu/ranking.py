"""A CPU's schedules for ranks and modes in windows that are too large to write out."""

import dataclasses

from poolkit._kernels.modes import MostFrequent
from poolkit._kernels.ranks import RankReducer
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._plan.window_tiles import TiledWindow
from poolkit._schedules.cpu.across_taps import fold_across_taps
from poolkit._schedules.cpu.histogram_modes import slide_votes
from poolkit._schedules.cpu.histogram_ranks import slide_histogram
from poolkit._schedules.cpu.sliding import changes_per_result
from poolkit._schedules.cpu.sliding_ranks import slide_bits

# Bisection reads each tap some twenty times, but in vectors. Sorting tiles pays from this overlap on.
_SLIDING_OVERLAP = 8

# Searching a histogram takes about as long as flipping the bits of this many elements that enter a window.
# Keys wider than a byte must scan a bucket too. Their pair of numbers is for a box, and then for a footprint,
# which has no column histograms.
_LEAST_CHANGES_OF_BYTES, _LEAST_CHANGES = 2, (14, 28)

# A bucket's length grows with the window's box. Past this ratio, scanning one takes longer than the flips.
_MOST_TAPS_PER_CHANGE = 1000

# A mode from a sliding histogram takes about as long as comparing this many vectors.
_PAIRS_PER_HISTOGRAM = 100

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


@schedule("HistogramRanks", serves=RankReducer, reads_boundaries=True, takes_footprints=True)
def histogram_ranks(plan: PlanBuilder, nest: LoopNest) -> None:
    reducer = nest.reducer
    assert isinstance(reducer, RankReducer)
    _leave_to_stencils(nest, reducer, plan.isa.vector_bytes // reducer.counter.size)
    window = TiledWindow.of(nest)
    prefer(nest, window.overlap >= _SLIDING_OVERLAP, "the windows hardly overlap")
    changes, is_byte = changes_per_result(window), reducer.key.bits == 8
    least = _LEAST_CHANGES_OF_BYTES if is_byte else _LEAST_CHANGES[window.footprint is not None]
    prefer(nest, changes >= least, "few elements enter a window, so a set of bits is quicker")
    prefer(
        nest,
        is_byte or window.box <= _MOST_TAPS_PER_CHANGE * changes,
        "its buckets would be too long to scan",
    )
    slide_histogram(plan, nest, reducer, window)


@schedule("SlidingRanks", serves=RankReducer, reads_boundaries=True, takes_footprints=True)
def sliding_ranks(plan: PlanBuilder, nest: LoopNest) -> None:
    assert isinstance(nest.reducer, RankReducer)
    _leave_to_stencils(nest, nest.reducer, plan.isa.vector_bytes // nest.reducer.counter.size)
    slide_bits(plan, nest, nest.reducer, TiledWindow.of(nest))


@schedule("HistogramModes", serves=MostFrequent, reads_boundaries=True, takes_footprints=True)
def histogram_modes(plan: PlanBuilder, nest: LoopNest) -> None:
    assert isinstance(nest.reducer, MostFrequent)
    pairs = nest.taps**2 * nest.reducer.counter.size // plan.isa.vector_bytes
    prefer(nest, pairs > _PAIRS_PER_HISTOGRAM, "comparing all pairs of taps is quicker")
    window = TiledWindow.of(nest)
    prefer(nest, window.overlap >= _SLIDING_OVERLAP, "the windows hardly overlap")
    slide_votes(plan, nest, nest.reducer, window)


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
