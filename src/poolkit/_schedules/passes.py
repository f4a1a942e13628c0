"""Plans a loop nest: whole, or in passes over one axis each where that saves work or makes more threads.

for axis in pooled axes, from the last:
    states = fold(states, along axis)    # in scratch arrays; the last pass finishes them
"""

import math
from collections.abc import Iterator, Sequence

from poolkit._geometry import Window, ceil_divide
from poolkit._kernels.pointwise import Fill, Pointwise
from poolkit._kernels.reducer import PartialReduction
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import AxisWindows, LoopNest, Windows, make_loop_nest, merge_batch
from poolkit._schedules import cpu, gpu
from poolkit._schedules.cpu.channels_in_buffer import has_long_taps

# Up to this many merges per element, folding all axes at once beats the extra trip through memory.
DIRECT_OVERLAP = 36

# The same for a window that is too large to write out, and so reuses nothing.
_DIRECT_ROLLED_OVERLAP = 8

# Fewer results than the first leave a device's threads idle. From the second, a window repays being cut up.
_SPLIT_ON_CPU, _SPLIT_ON_GPU = (1 << 8, 1 << 16), (1 << 16, 1 << 10)

Pass = tuple[int, AxisWindows]


def run(plan: PlanBuilder, nest: LoopNest) -> None:
    schedule = gpu.schedule if plan.isa.is_gpu else cpu.schedule
    passes = list(_passes(nest, plan.isa.is_gpu)) if nest.reducer.separable else []
    for each in _nests(plan, nest, passes) if len(passes) > 1 else [nest]:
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


def _passes(nest: LoopNest, is_gpu: bool) -> Iterator[Pass]:
    """Each pass's axis and windows, from the last pooled axis to the first, which keeps the order of ties."""
    rolled = nest.taps > nest.reducer.unrolled_taps
    overlapping = nest.overlap > (_DIRECT_ROLLED_OVERLAP if rolled else DIRECT_OVERLAP)
    few_results, many_taps = _SPLIT_ON_GPU if is_gpu else _SPLIT_ON_CPU
    terms = math.prod(pooled.terms for pooled in nest.reduced)
    needs_split = not nest.transposed and nest.result_count < few_results and terms >= many_taps
    if not (overlapping or needs_split or (rolled and not is_gpu and has_long_taps(nest))):
        return
    axes = [(number, each.reduced) for number, each in enumerate(nest.dimensions) if each.reduced]
    for number, pooled in sorted(axes, key=lambda axis: -axis[1].rank):
        window, extent = pooled.window, pooled.terms
        is_plain = pooled.windows == window.dilation == 1 and not (window.before or window.bins)
        if needs_split and extent >= many_taps and is_plain:
            # By the size alone, so that the order of a sum never depends on the number of threads.
            piece = 1 << (extent.bit_length() // 2 + 2)
            pieces = ceil_divide(extent, piece)
            yield number, pooled._replace(window=Window(piece, piece), extent=extent, windows=pieces)
            joining = pooled._replace(window=Window(pieces, pieces), extent=pieces)
            yield number, joining._replace(tap_stride=pooled.tap_stride * piece)
        else:
            yield number, pooled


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
