"""When a GPU folds a window in several passes."""

import math
from collections.abc import Iterator

from poolkit._plan.loop_nest import LoopNest, Pass

# Up to this many merges per element, folding all axes at once beats the extra trip through memory.
_DIRECT_OVERLAP = 36

# The same for a window that is too large to write out, and so reuses nothing.
_DIRECT_ROLLED_OVERLAP = 8

# Fewer results than the first leave threads idle. From the second, a window repays being cut up.
_FEW_RESULTS, _MANY_TAPS = 1 << 16, 1 << 10


def passes(nest: LoopNest) -> Iterator[Pass]:
    rolled = nest.taps > nest.reducer.unrolled_taps
    overlapping = nest.overlap > (_DIRECT_ROLLED_OVERLAP if rolled else _DIRECT_OVERLAP)
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    needs_split = not nest.transposed and nest.result_count < _FEW_RESULTS and terms >= _MANY_TAPS
    if not (overlapping or needs_split):
        return
    for number, pooled in nest.passes:
        if needs_split and pooled.terms >= _MANY_TAPS and pooled.can_be_cut:
            yield from ((number, each) for each in pooled.cut(1 << (pooled.terms.bit_length() // 2 + 2)))
        else:
            yield number, pooled
