"""When a GPU folds a window in several passes."""

import math
from collections.abc import Iterator

from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, Pass
from poolkit._plan.schedule import prefer, schedule
from poolkit._schedules.passes import run_passes, within_bounds

# A window that is too large to write out shares no work with its neighbours. Up to this many merges per
# element, that still beats the extra trip through memory.
_DIRECT_OVERLAP = 8

# A team lies within one block. With fewer than `_FEW_RESULTS`, teams leave multiprocessors idle, and from
# `_MANY_TAPS` on, that costs more than another launch.
_FEW_RESULTS, _MANY_TAPS = 1 << 12, 1 << 13

# Along one axis, a window is cut into pieces from this many taps on.
_LONG_WINDOW = 1 << 10


@schedule("PassPerAxis", "separable", reads_boundaries=True)
def pass_per_axis(plan: PlanBuilder, nest: LoopNest) -> None:
    overlapping = nest.taps > nest.traits.unrolled_taps and nest.overlap > _DIRECT_OVERLAP
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    needs_split = not nest.transposed and nest.result_count < _FEW_RESULTS and terms >= _MANY_TAPS
    prefer(nest, overlapping or needs_split, "folding all axes at once is quicker than a trip through memory")
    run_passes(plan, nest, within_bounds(nest, list(_passes(nest, needs_split))))


def _passes(nest: LoopNest, needs_split: bool) -> Iterator[Pass]:
    for number, pooled in nest.passes:
        if needs_split and pooled.terms >= _LONG_WINDOW and pooled.can_be_cut and pooled.boundary == "skip":
            yield from ((number, each) for each in pooled.cut(1 << (pooled.terms.bit_length() // 2 + 2)))
        else:
            yield number, pooled
