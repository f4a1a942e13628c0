"""Long windows over many channels. Merging taps into a buffer reads memory in a few long streams.

for run in channels, as many as the buffer holds:
    for taps in window, a few at a time:
        for channel in run:
            buffer[channel] = merge(buffer[channel], lift(source[tap, channel]) for tap in taps)
    result[run] = finish(buffer)
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.lanes import ChannelLanes, LaneLayout
from poolkit._kernels.prefetch import PREFETCH_BYTES
from poolkit._kernels.reductions import SingleTap, Tap, merge_all
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.tiles import OutputCoord, OutputVector, first_coords, store
from poolkit._lang import CACHE_LINE, Parameter, Value, as_value, loop, minimum
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import block_scan_lanes

# Up to this size a source is likely to be in the second-level cache, and the order of reading hardly matters.
_CACHED_BYTES = 1 << 20

# Each further tap spares the buffer a load and a store, but is one more stream for memory to serve.
_TAPS = 4

# Shorter runs share out better, and stream worse. So channels are cut only while the runs are this few.
_LEAST_RUN_BYTES, _ENOUGH_RUNS = 4 << 10, 32


def has_long_taps(nest: LoopNest) -> bool:
    """Whether a tap's channels are too many to hold in registers while a loop goes over the taps."""
    last, size = nest.dimensions[-1], nest.arrays[0].type.size
    is_long = last.is_batch and last.strides[0] == size and size * last.sources > operands.REGISTER_BYTES
    return is_long and not nest.transposed


@schedule("ChannelsInBuffer", "splittable")
def channels_in_buffer(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.state_lanes(plan.isa, nest)
    rolled = stencils.rolled_axes(nest)
    require(rolled and len(nest.reduced) == 1, "it takes long windows along one axis")
    require(has_long_taps(nest), "it takes forward passes over more channels than the registers hold")
    prefer(nest, not block_scan_lanes(nest, lanes, -1), "the windows overlap enough to be scanned")
    prefer(nest, nest.arrays[0].size > _CACHED_BYTES, "the source fits in the cache")
    dimension = next(each for each in nest.dimensions if each.reduced)
    size, channels = nest.arrays[0].type.size, nest.dimensions[-1].results
    lanes = power_of_two_within(max(lanes, CACHE_LINE // size // len(nest.reducer.state)))
    shared = min(channels * size // _LEAST_RUN_BYTES, ceil_divide(_ENOUGH_RUNS * channels, nest.result_count))
    runs = max(shared, ceil_divide(channels, capacity(nest.reducer.state, 4)))
    run = ceil_divide(channels, runs * lanes) * lanes
    stencil = operands.make_stencil(plan.isa, nest, rolled, along_row=False)
    (pooled,) = nest.reduced
    # A tap prefetches its next run if the cache can keep all of those, and else a tap that follows it.
    is_kept = runs > 1 and pooled.terms * run * size <= _CACHED_BYTES // 4
    ahead = ceil_divide(PREFETCH_BYTES, run * size) if nest.traits.commutes else _TAPS
    sources = [
        operand._replace(
            prefetch=Parameter(
                run * operand.type.size if is_kept else ahead * pooled.window.dilation * stride
            )
        )
        if operand.dense
        else operand
        for operand, stride in zip(stencil.operands[: nest.sources], dimension.strides, strict=False)
    ]
    stencil = stencil._replace(operands=(*sources, *stencil.operands[nest.sources :]))
    launch(plan, nest, ChannelsInBuffer(stencil, 1, lanes, Parameter(run, stencil.position)), run)


@frozen
class ChannelsInBuffer(CpuSchedule):
    vector_axis: ClassVar[int] = -1

    run: Parameter

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        stencil, lanes, reducer = self.stencil, self.channels, self.stencil.reducer
        fold, coords = reducer.fold(), first_coords(stencil, tiles)
        number, axis = next((number, axis) for number, axis in enumerate(stencil.axes) if axis.spec)
        assert axis.spec
        position, dilation = coords[number].position, axis.spec.dilation.get()
        bounds, buffer = axis.spec.bounds(position), Buffer(reducer.state, capacity(reducer.state, 4))

        def layouts(first: Value) -> Iterator[tuple[Value, LaneLayout]]:
            for slot in loop(0, minimum(stop - first, self.run.get()), lanes):
                yield slot, ChannelLanes(stencil, minimum(first + slot, self.extent() - lanes), lanes)

        def at(tap: Value) -> list[OutputCoord]:
            own = OutputCoord(SingleTap(axis, Tap(bounds.start + tap * dilation, tap), position), position)
            return [*coords[:number], own, *coords[number + 1 :]]

        low, high = (as_value(end, position.type) for end in (bounds.first, bounds.stop))
        part = (high - low) // _TAPS
        whole = low + part * _TAPS
        # Hardware follows one stream in each page, which neighbouring taps may share. So where their order is
        # free, the taps that are merged together come from different parts of the window.
        main = (low, low + part, 1, part) if reducer.traits.commutes else (low, whole, _TAPS, 1)
        for first in loop(start, stop, self.run.get()):
            for slot, _layout in layouts(first):
                buffer.put(slot, lanes, fold.identity)
            for count, (begin, end, step, spacing) in ((_TAPS, main), (1, (whole, high, 1, 1))):
                for tap in loop(begin, end, step):
                    for slot, layout in layouts(first):
                        places = [at(tap + spacing * each) for each in range(count)]
                        taps = [OutputVector(stencil, each, layout, None) for each in places]
                        states = merge_all(fold, [each.fold(fold) for each in taps])
                        buffer.put(slot, lanes, fold.merge(buffer.get(slot, lanes), states))
            for slot, layout in layouts(first):
                results = reducer.finish(buffer.get(slot, lanes), OutputVector(stencil, coords, layout, None))
                store(stencil, coords, layout, [results])
