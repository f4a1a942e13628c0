"""Computes a loop nest in passes over one axis each, where that saves work or makes more threads.

for axis in pooled axes, from the last:
    states = fold(states, along axis)    # in scratch arrays; the last pass finishes them
"""

import math
from collections.abc import Sequence

from poolkit._footprint import Footprint
from poolkit._kernels.reducer import PartialReduction
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import Dimension, LoopNest, Pass, merge_batch
from poolkit._plan.schedule import require, schedule
from poolkit._schedules import dispatch


@schedule("LiftFirst", "separable", reads_boundaries=True, takes_footprints=True)
def lift_first(plan: PlanBuilder, nest: LoopNest) -> None:
    """Lifts every source into scratch once, and then folds those states."""
    require(nest.traits.has_costly_lift and nest.overlap > 1, "lifting an element again costs little")
    sources, dimensions = nest.sources, nest.dimensions
    states = tuple(plan.temporary(each, [axis.sources for axis in dimensions]) for each in nest.reducer.state)
    pairs = list(zip(dimensions, zip(*(array.strides for array in states), strict=True), strict=True))
    lifting = nest._replace(
        footprint=None,
        reducer=PartialReduction(nest.reducer, resumes=False, finishes=False),
        arrays=nest.arrays[:sources] + states,
        dimensions=tuple(
            Dimension(each.sources, each.sources, each.strides[:sources] + own) for each, own in pairs
        ),
    )
    dispatch.run(plan, lifting.merged(merge_batch))
    folding = nest._replace(
        reducer=PartialReduction(nest.reducer, resumes=True, finishes=True),
        arrays=states + nest.arrays[sources:],
        sources=len(states),
        dimensions=tuple(each._replace(strides=own + each.strides[sources:]) for each, own in pairs),
    )
    dispatch.run(plan, folding)


def within_bounds(nest: LoopNest, passes: list[Pass]) -> list[Pass]:
    """Orders the passes so that their states never outnumber the sources and results.

    The axes that shrink may have to go first. If the reducer forbids that, the list is empty.
    """
    extents = [dimension.sources for dimension in nest.dimensions]
    most = math.prod(extents) + nest.result_count
    for axis, pooled in passes:
        extents[axis] = pooled.extent if nest.transposed else pooled.windows
        if math.prod(extents) > most:
            break
    else:
        return passes
    if not nest.traits.commutes:
        return []
    return sorted(
        passes, key=lambda each: nest.dimensions[each[0]].results > nest.dimensions[each[0]].sources
    )


def run_passes(plan: PlanBuilder, nest: LoopNest, passes: Sequence[Pass]) -> None:
    """Adds the steps of these passes, in order."""
    require(not nest.is_pass, "it is a pass already")
    require(not any(each.numbers for each in nest.reduced), "a number in the padding is no pass's state")
    require(len(passes) > 1, "it makes fewer than two passes, or their states would outgrow the arrays")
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
            reducer=reducer,
            arrays=sources + results,
            sources=len(sources),
            dimensions=dimensions,
            is_pass=True,
        )
        if nest.footprint:
            partial = partial._replace(footprint=Footprint(weights=(nest.footprint.weights[pooled.rank],)))
        dispatch.run(plan, partial.merged(merge_batch))
        sources, strides, extents = results, written, reached
