"""Gives any schedule any boundary, by reducing the windows that meet padding apart from the rest.

result[interior] = reduce(source)
for box in the slabs around the interior:        # cut up until each is small
    result[box] = reduce(pad(source)[the box's windows])    # through scratch

A GPU's tiles spare it that for any boundary, and a CPU's most common schedules where the padding holds what
lies within the same window.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from poolkit._boundary import NEARBY, Boundary, index_in_source, mode_of
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Window, ceil_divide
from poolkit._kernels.pointwise import Pointwise
from poolkit._kernels.reducer import OutputVector, State
from poolkit._lang import Parameter, Value, select
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import Windows, windows_by_axis
from poolkit._schedules import dispatch, pad

# A box should stay cached until it is reduced, and yet be worth its launches: it takes this many bytes, or
# this share of a large source.
_CPU_BOX, _GPU_BOX = (1 << 19, 32), (1 << 23, 8)

# Both halves of a box read the halo between them. A box stays whole if that would grow its sources by more
# than this factor.
_MOST_GROWTH = 1.15

# With less than this share of the results in the interior, the slabs' short rows cost more than it saves.
_LEAST_INTERIOR = 0.8

# A box whose results lie in shorter runs than this is transposed in scratch, so that its vectors are full.
_SHORTEST_RUN = 16

# The results along each axis.
Box = tuple[range, ...]


class Reduce(NamedTuple):
    """A reduction of whole arrays. The first source has the values, and any other is a mask."""

    pooling: Pooling
    sources: Sequence[View]
    results: Sequence[View]
    run: Callable[[Sequence[View], Sequence[View], Windows], None]
    counting_mask: bool  # what a mask holds for a number in the padding
    indices: int | None  # which result, if any, holds indices
    skips_cheaply: bool  # whether windows that meet padding leave the kernel as fast as it is without them


def schedule(plan: PlanBuilder, whole: Reduce) -> None:
    pooling, source, result = whole.pooling, whole.sources[0], whole.results[0]
    if _reads_in_place(plan, whole):
        return
    least, shares = _GPU_BOX if plan.isa.is_gpu else _CPU_BOX
    if not pooling.boundary and (whole.skips_cheaply or source.size <= least):
        whole.run(whole.sources, whole.results, windows_by_axis(pooling, source.shape))
        return
    everything = tuple(map(range, result.shape))
    interior = _interior(whole, everything)
    share = math.prod(map(len, interior)) / math.prod(result.shape)
    room = max(least, source.size // shares)
    if not pooling.boundary and (interior == everything or not share):
        whole.run(whole.sources, whole.results, windows_by_axis(pooling, source.shape))
        return
    slabs = list(_slabs(everything, interior))
    if pooling.boundary and (share < _LEAST_INTERIOR or source.size <= least // 8):
        slabs = [everything]
    elif whole.skips_cheaply:
        # Whole rows keep the stores aligned. The slabs then overwrite what is wrong.
        whole.run(whole.sources, whole.results, windows_by_axis(pooling, source.shape, result.shape))
    else:
        _reduce_box(plan, whole, interior, may_transpose=False)
    for slab in slabs:
        for box in _halved(whole, slab, room):
            with plan.reusing_scratch():
                _reduce_box(plan, whole, box)


def _reads_in_place(plan: PlanBuilder, whole: Reduce) -> bool:
    """Plans the whole with its boundaries, if the schedules that suit its windows can read those."""
    if not whole.pooling.boundary or whole.indices is not None:
        return False
    windows = windows_by_axis(whole.pooling, whole.sources[0].shape, whole.results[0].shape)
    for axis, boundary in whole.pooling.filled.items():
        along, window = windows[axis], windows[axis].window
        after = (along.windows - 1) * window.stride + window.lead + 1 - along.extent
        is_near = 2 * max(window.before, after) < window.span + (boundary != "reflect")
        suits_cpu = boundary in NEARBY and is_near and window.span <= along.extent
        if after > window.after or not (suits_cpu or plan.isa.is_gpu):
            return False
        if along.touches_padding:
            numbers = () if isinstance(boundary, str) else (boundary, whole.counting_mask)
            windows[axis] = along._replace(boundary=mode_of(boundary), numbers=numbers)
    if not whole.skips_cheaply and windows.skips_padding:
        return False
    roll_back = plan.checkpoint()
    try:
        whole.run(whole.sources, whole.results, windows)
    except dispatch.BoundaryUnread:
        roll_back()
        return False
    return True


def _can_cut(whole: Reduce, axis: int) -> bool:
    """Whether boxes may be cut along an axis.

    Every box must hold an element, so they may not if a window starts past the data.
    """
    if axis not in whole.pooling.axes or axis in whole.pooling.filled:
        return True
    window, last = whole.pooling.windows[whole.pooling.axes.index(axis)], whole.results[0].shape[axis] - 1
    return last * window.stride - window.before < whole.sources[0].shape[axis]


def _interior(whole: Reduce, everything: Box) -> Box:
    """Returns the box of results whose windows meet no padding that needs separate treatment."""
    box = list(everything)
    for axis, window in zip(whole.pooling.axes, whole.pooling.windows, strict=True):
        if axis in whole.pooling.filled or (not whole.skips_cheaply and _can_cut(whole, axis)):
            stop = (whole.sources[0].shape[axis] - 1 - window.lead) // window.stride + 1
            box[axis] = box[axis][ceil_divide(window.before, window.stride) : max(stop, 0)]
    return tuple(box)


def _slabs(everything: Box, interior: Box) -> Iterator[Box]:
    for axis, (along, inside) in enumerate(zip(everything, interior, strict=True)):
        for side in filter(None, (along[: inside.start], along[inside.stop :])):
            yield (*interior[:axis], side, *everything[axis + 1 :])


def _sources(whole: Reduce, box: Box) -> tuple[Box, Pooling]:
    """Returns the positions that a box's windows cover, and those windows relative to the positions."""
    pooling, positions, windows = whole.pooling, list(box), []
    for axis, window in zip(pooling.axes, pooling.windows, strict=True):
        extent = whole.sources[0].shape[axis]
        start = box[axis][0] * window.stride - window.before
        stop = box[axis][-1] * window.stride - window.before + window.span
        if axis in pooling.filled:
            positions[axis] = range(start, min(stop, extent + window.after))
            windows.append(Window(*window[:3]))
        else:
            positions[axis], local = window.between(start, stop, extent)
            windows.append(local)
    return tuple(positions), pooling._replace(windows=tuple(windows), boundary=())


def _halved(whole: Reduce, box: Box, room: int) -> Iterator[Box]:
    """Halves a box until each part's sources fit the `room`, as far as their halos allow."""
    source, (positions, _) = whole.sources[0], _sources(whole, box)
    if math.prod(map(len, positions)) * source.type.size > room:
        for axis in source.order:
            middle = len(box[axis]) // 2
            if middle and _can_cut(whole, axis):
                halves = [
                    (*box[:axis], half, *box[axis + 1 :]) for half in (box[axis][:middle], box[axis][middle:])
                ]
                covered = sum(len(_sources(whole, half)[0][axis]) for half in halves)
                if covered <= _MOST_GROWTH * len(positions[axis]):
                    yield from (part for half in halves for part in _halved(whole, half, room))
                    return
    yield box


def _scratch_order(result: View, order: Order) -> Order:
    run = 1
    for axis in reversed(order):
        run = run * result.shape[axis] if abs(result.strides[axis]) == run * result.type.size else run
    longest = max(reversed(order), key=result.shape.__getitem__)
    if run >= _SHORTEST_RUN or result.shape[longest] < _SHORTEST_RUN:
        return order
    return (*(axis for axis in order if axis != longest), longest)


def _reduce_box(plan: PlanBuilder, whole: Reduce, box: Box, *, may_transpose: bool = True) -> None:
    (positions, pooling), source = _sources(whole, box), whole.sources[0]
    results = [result.sliced(box) for result in whole.results]
    filled = {
        axis: boundary
        for axis, boundary in whole.pooling.filled.items()
        if positions[axis].start < 0 or positions[axis].stop > source.shape[axis]
    }
    order = _scratch_order(results[0], source.order) if may_transpose else source.order
    if filled or order != source.order:
        sources = [plan.temporary(each.type, [*map(len, positions)], order) for each in whole.sources]
        masks: dict[int, Boundary] = {
            axis: each if isinstance(each, str) else whole.counting_mask for axis, each in filled.items()
        }
        for given, copy, boundaries in zip(whole.sources, sources, (filled, masks), strict=False):
            pad.schedule(plan, given, copy, [along.start for along in positions], boundaries)
    else:
        sources = [each.sliced(positions) for each in whole.sources]
    written = [
        plan.temporary(each.type, each.shape, order)
        if order != source.order or number == whole.indices
        else each
        for number, each in enumerate(results)
    ]
    whole.run(sources, written, windows_by_axis(pooling, sources[0].shape, results[0].shape))
    for number, (scratch, result) in enumerate(zip(written, results, strict=True)):
        if number == whole.indices:
            dispatch.run_pointwise(plan, _renumbering(whole, positions), [scratch], result)
        elif scratch is not result:
            dispatch.run_pointwise(plan, Pointwise(result.type, result.type), [scratch], result)


def _renumbering(whole: Reduce, positions: Box) -> "IndexInSource":
    axes, element = whole.pooling.axes, whole.results[-1].type
    box = tuple((Parameter(positions[axis].start), Parameter(len(positions[axis]))) for axis in axes)
    extents = tuple(Parameter(whole.sources[0].shape[axis]) for axis in axes)
    modes = tuple(mode_of(whole.pooling.filled.get(axis, "skip")) for axis in axes)
    return IndexInSource(element, element, box, extents, modes)


@frozen
class IndexInSource(Pointwise):
    box: tuple[tuple[Parameter, Parameter], ...]
    extents: tuple[Parameter, ...]
    modes: tuple[str, ...]

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        box = [(start.get(self.result), length.get(self.result)) for start, length in self.box]
        extents = [extent.get(self.result) for extent in self.extents]
        return [index_in_source(state[0], box, extents, self.modes, select)]
