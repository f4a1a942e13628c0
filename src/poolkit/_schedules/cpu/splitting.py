"""When a CPU folds a window in several passes.

for band in the first pooled axis:    # one, unless states are bulky
    for pass in passes:
        states = fold(states, along the pass's axis)
"""

import math
from collections.abc import Iterator

from poolkit._geometry import ceil_divide
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, Pass
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._recording import gcd
from poolkit._schedules.cpu.channels_in_buffer import has_long_taps
from poolkit._schedules.passes import run_passes, within_bounds

# Up to this many merges per element, folding all axes at once beats the extra trip through memory.
_DIRECT_OVERLAP = 36

# The same for a window that is too large to write out, and so reuses nothing.
_DIRECT_ROLLED_OVERLAP = 8

# With fewer than `_FEW_RESULTS`, a CPU's threads would be idle, and a window of `_MANY_TAPS` repays being cut
# up.
_FEW_RESULTS, _MANY_TAPS = 1 << 8, 1 << 16

# Along a row, each overlap repeats a window's shuffles, and a scan makes the results between the strides too.
# Folding groups of taps first repays its scratch from these sizes on, and for a long window always.
_FEW_CHANNELS, _GROUPED_OVERLAP, _LEAST_GROUP, _LONG_WINDOW = 4, 4, 3, 64

# States of this many fields cost more to scan than elements do, and their scratch outweighs the arrays.
_BULKY_FIELDS = 3

# A band's scratch should stay cached, and yet be worth its launches and its planning.
_BAND_BYTES, _MOST_BANDS = 1 << 21, 32


@schedule("SplitWindow", "separable", reads_boundaries=True)
def split_window(plan: PlanBuilder, nest: LoopNest) -> None:
    """Folds pieces or groups of one axis's taps, and then joins those."""
    require(len(nest.reduced) == 1, "it takes windows along one axis")
    run_passes(plan, nest, within_bounds(nest, list(_passes(nest))))


@schedule("PassPerAxis", "separable", reads_boundaries=True)
def pass_per_axis(plan: PlanBuilder, nest: LoopNest) -> None:
    require(len(nest.reduced) > 1, "it takes windows along several axes")
    rolled = nest.taps > nest.traits.unrolled_taps
    overlapping = nest.overlap > (_DIRECT_ROLLED_OVERLAP if rolled else _DIRECT_OVERLAP)
    pays = overlapping or _needs_split(nest) or (rolled and has_long_taps(nest))
    prefer(nest, pays, "folding all axes at once is quicker than a trip through memory")
    passes = within_bounds(nest, list(_passes(nest)))
    bands = _bands(nest) if passes == nest.passes else []
    for band in bands:
        with plan.reusing_scratch():
            run_passes(plan, band, within_bounds(band, sorted(band.passes)))
    if not bands:
        run_passes(plan, nest, passes)


def _needs_split(nest: LoopNest) -> bool:
    """Whether a few huge windows would leave the threads idle."""
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    return not nest.transposed and nest.result_count < _FEW_RESULTS and terms >= _MANY_TAPS


def _passes(nest: LoopNest) -> Iterator[Pass]:
    """Gives a pass for each axis, or two where its windows are best cut into pieces or grouped."""
    for number, pooled in nest.passes:
        if _needs_split(nest) and pooled.terms >= _MANY_TAPS and pooled.can_be_cut:
            # By the size alone, so that the order of a sum never depends on the number of threads.
            piece = 1 << (pooled.terms.bit_length() // 2 + 2)
            yield from ((number, each) for each in pooled.cut(piece))
        elif group := _group(nest, number):
            yield from ((number, each) for each in pooled.grouped(group))
        else:
            yield number, pooled


def _group(nest: LoopNest, number: int) -> int:
    """Returns the size of the groups of taps to fold first, or 0 for none.

    Overlapping windows along the row each hold all of a group or none of it.
    """
    pooled, inner = nest.dimensions[number].reduced, nest.dimensions[number + 1 :]
    assert pooled
    window, group = pooled.window, gcd(pooled.window.size, pooled.window.stride)
    is_row = math.prod(each.results for each in inner) <= _FEW_CHANNELS
    if (
        nest.transposed
        or window.dilation > 1
        or window.bins
        or pooled.boundary != "skip"
        or pooled.overlap < _GROUPED_OVERLAP
        or not is_row
    ):
        return 0
    return group if group >= (2 if window.size > _LONG_WINDOW else _LEAST_GROUP) else 0


def _bands(nest: LoopNest) -> list[LoopNest]:
    """Cuts a nest with bulky states into bands along its outermost pooled axis.

    Each band has a whole number of a scan's blocks. Any other nest gives an empty list.
    """
    (number, pooled), state = min(nest.passes), nest.reducer.state
    is_regular = not (nest.transposed or pooled.window.bins or pooled.may_be_empty)
    if len(state) < _BULKY_FIELDS or not (nest.traits.commutes and is_regular):
        return []
    scratch = nest.result_count * sum(field.size for field in state)
    least = ceil_divide(pooled.windows, min(ceil_divide(scratch, _BAND_BYTES), _MOST_BANDS))
    block = pooled.window.span // pooled.window.stride + 1
    length, results = max(least // block, 1) * block, range(pooled.windows)
    return [nest.part(number, results[first : first + length]) for first in results[::length]]
