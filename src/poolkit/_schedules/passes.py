"""Plans a loop nest: whole, or in passes over one axis each where that saves work or makes more threads.

for band in the first pooled axis:           # one, unless states are bulky
    for axis in pooled axes, from the last:    # or else from the first
        states = fold(states, along axis)        # in scratch arrays; the last pass finishes them
"""

import math
from collections.abc import Iterator, Sequence

from poolkit._geometry import ceil_divide
from poolkit._kernels.pointwise import Fill, Pointwise
from poolkit._kernels.reducer import PartialReduction
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import Dimension, LoopNest, Pass, Windows, make_loop_nest, merge_batch

# Up to this many merges per element, folding all axes at once beats the extra trip through memory.
DIRECT_OVERLAP = 36

# The same for a window that is too large to write out, and so reuses nothing.
_DIRECT_ROLLED_OVERLAP = 8

# Fewer results than the first leave a CPU's threads idle. From the second, a window repays being cut up.
_FEW_RESULTS, _MANY_TAPS = 1 << 8, 1 << 16

# Along a row, each overlap repeats a window's shuffles, and a scan makes the results between the strides too.
# Folding groups of taps first repays its scratch from these sizes on, and for a long window always.
_FEW_CHANNELS, _GROUPED_OVERLAP, _LEAST_GROUP, _LONG_WINDOW = 4, 4, 3, 64

# States of this many fields are dearer to scan than elements are, and their scratch outweighs the arrays.
_BULKY_FIELDS = 3

# A band's scratch should stay cached, and yet be worth its launches and its planning.
_BAND_BYTES, _MOST_BANDS = 1 << 21, 32


def run(plan: PlanBuilder, nest: LoopNest) -> None:
    from poolkit._schedules import cpu

    schedule, choose = cpu.schedule, _passes
    if plan.isa.is_gpu:
        from poolkit._schedules import gpu

        schedule, choose = gpu.schedule, gpu.passes
    if nest.reducer.has_costly_lift and nest.overlap > 1:
        nest = _lifted(plan, nest)
    is_scanned = not plan.isa.is_gpu and len(nest.reduced) > 1 and cpu.scans_whole(plan.isa, nest)
    is_whole = is_scanned or not nest.reducer.separable
    passes = [] if is_whole else _within_bounds(nest, list(choose(nest)))
    if len(passes) <= 1:
        schedule(plan, nest)
    elif bands := not plan.isa.is_gpu and passes == nest.passes and _bands(nest):
        for band in bands:
            with plan.reusing_scratch():
                for each in _nests(plan, band, _within_bounds(band, sorted(band.passes))):
                    schedule(plan, each)
    else:
        for each in _nests(plan, nest, passes):
            schedule(plan, each)


def run_pointwise(
    plan: PlanBuilder,
    reducer: Pointwise,
    sources: Sequence[View],
    result: View,
    windows: Windows | None = None,
) -> None:
    """For a reducer that folds nothing, though it may ask where the `windows` lie."""
    run(plan, make_loop_nest(reducer, sources, [result], windows or {}, folds=False))


def fill(plan: PlanBuilder, array: View, number: int) -> None:
    run_pointwise(plan, Fill(array.type, array.type, number), [array], array)


def _lifted(plan: PlanBuilder, nest: LoopNest) -> LoopNest:
    """Lifts every source into scratch, and gives the nest that folds those states."""
    sources, dimensions = nest.sources, nest.dimensions
    states = tuple(plan.temporary(each, [axis.sources for axis in dimensions]) for each in nest.reducer.state)
    pairs = list(zip(dimensions, zip(*(array.strides for array in states), strict=True), strict=True))
    lifting = nest._replace(
        reducer=PartialReduction(nest.reducer, resumes=False, finishes=False),
        arrays=nest.arrays[:sources] + states,
        dimensions=tuple(
            Dimension(each.sources, each.sources, each.strides[:sources] + own) for each, own in pairs
        ),
    )
    run(plan, lifting.merged(merge_batch))
    return nest._replace(
        reducer=PartialReduction(nest.reducer, resumes=True, finishes=True),
        arrays=states + nest.arrays[sources:],
        sources=len(states),
        dimensions=tuple(each._replace(strides=own + each.strides[sources:]) for each, own in pairs),
    )


def _passes(nest: LoopNest) -> Iterator[Pass]:
    """A CPU's passes."""
    from poolkit._schedules.cpu.channels_in_buffer import has_long_taps

    rolled = nest.taps > nest.reducer.unrolled_taps
    overlapping = nest.overlap > (_DIRECT_ROLLED_OVERLAP if rolled else DIRECT_OVERLAP)
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    needs_split = not nest.transposed and nest.result_count < _FEW_RESULTS and terms >= _MANY_TAPS
    groups = {number: _group(nest, number) for number, _ in nest.passes}
    if not (
        overlapping
        or needs_split
        or (rolled and has_long_taps(nest))
        or (len(groups) == 1 and any(groups.values()))
    ):
        return
    for number, pooled in nest.passes:
        if needs_split and pooled.terms >= _MANY_TAPS and pooled.can_be_cut:
            # By the size alone, so that the order of a sum never depends on the number of threads.
            piece = 1 << (pooled.terms.bit_length() // 2 + 2)
            yield from ((number, each) for each in pooled.cut(piece))
        elif groups[number]:
            yield from ((number, each) for each in pooled.grouped(groups[number]))
        else:
            yield number, pooled


def _group(nest: LoopNest, number: int) -> int:
    """How many taps to fold first, since overlapping windows along the row hold all or none of them; or 0."""
    pooled, inner = nest.dimensions[number].reduced, nest.dimensions[number + 1 :]
    assert pooled
    window, group = pooled.window, math.gcd(pooled.window.size, pooled.window.stride)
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
    """If states are bulky: parts along the outermost pooled axis, of as many results as one scan makes."""
    (number, pooled), state = min(nest.passes), nest.reducer.state
    is_regular = not (nest.transposed or pooled.window.bins or pooled.may_be_empty)
    if len(state) < _BULKY_FIELDS or not (nest.reducer.commutes and is_regular):
        return []
    scratch = nest.result_count * sum(field.size for field in state)
    least = ceil_divide(pooled.windows, min(ceil_divide(scratch, _BAND_BYTES), _MOST_BANDS))
    block = pooled.window.span // pooled.window.stride + 1
    length, results = max(least // block, 1) * block, range(pooled.windows)
    return [nest.part(number, results[first : first + length]) for first in results[::length]]


def _within_bounds(nest: LoopNest, passes: list[Pass]) -> list[Pass]:
    """Passes whose states never outnumber sources and results. For that, axes may have to shrink first."""
    extents = [dimension.sources for dimension in nest.dimensions]
    most = math.prod(extents) + nest.result_count
    for axis, pooled in passes:
        extents[axis] = pooled.extent if nest.transposed else pooled.windows
        if math.prod(extents) > most:
            break
    else:
        return passes
    if not nest.reducer.commutes:
        return []
    return sorted(
        passes, key=lambda each: nest.dimensions[each[0]].results > nest.dimensions[each[0]].sources
    )


def _nests(plan: PlanBuilder, nest: LoopNest, passes: Sequence[Pass]) -> Iterator[LoopNest]:
    sources = nest.arrays[: nest.sources]
    strides = [dimension.strides[: nest.sources] for dimension in nest.dimensions]
    extents = [dimension.sources for dimension in nest.dimensions]
    for count, (axis, pooled) in enumerate(passes, 1):
        finishes, reached = count == len(passes), list(extents)
        reached[axis] = pooled.extent if nest.transposed else pooled.windows
        if finishes:
            results = nest.arrays[nest.sources :]
            written = [dimension.strides[nest.sources :] for dimension in nest.dimensions]
        else:
            results = tuple(plan.temporary(element, reached) for element in nest.reducer.state)
            written = list(zip(*(array.strides for array in results), strict=True))
        dimensions = tuple(
            dimension._replace(
                sources=extents[number],
                results=reached[number],
                strides=strides[number] + written[number],
                reduced=pooled if number == axis else None,
                original=dimension.original if finishes else None,
            )
            for number, dimension in enumerate(nest.dimensions)
        )
        reducer = PartialReduction(nest.reducer, resumes=count > 1, finishes=finishes)
        partial = nest._replace(
            reducer=reducer, arrays=sources + results, sources=len(sources), dimensions=dimensions
        )
        yield partial.merged(merge_batch)
        sources, strides, extents = results, written, reached
