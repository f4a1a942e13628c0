"""When a GPU folds a window in several passes."""

import math
from collections.abc import Iterator

from poolkit._plan.loop_nest import LoopNest, Pass

# A window that is too large to write out shares no work with its neighbours. Up to this many merges per
# element, that still beats the extra trip through memory.
_DIRECT_OVERLAP = 8

# A team lies within one block. With fewer results than the first, teams leave multiprocessors idle, and from
# the second number of taps on, that costs more than another launch.
_FEW_RESULTS, _MANY_TAPS = 1 << 12, 1 << 13

# Along one axis, a window is cut into pieces from this many taps on.
_LONG_WINDOW = 1 << 10


def passes(nest: LoopNest) -> Iterator[Pass]:
    overlapping = nest.taps > nest.reducer.unrolled_taps and nest.overlap > _DIRECT_OVERLAP
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    needs_split = not nest.transposed and nest.result_count < _FEW_RESULTS and terms >= _MANY_TAPS
    if not (overlapping or needs_split):
        return
    for number, pooled in nest.passes:
        if needs_split and pooled.terms >= _LONG_WINDOW and pooled.can_be_cut:
            yield from ((number, each) for each in pooled.cut(1 << (pooled.terms.bit_length() // 2 + 2)))
        else:
            yield number, pooled
