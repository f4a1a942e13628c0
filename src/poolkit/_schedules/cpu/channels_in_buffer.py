"""One loop over taps that each have many channels. Merging tap after tap into a buffer reads memory in order.

for run in channels, as many as the buffer holds:
    for tap in window:
        for channel in run:
            buffer[channel] = merge(buffer[channel], lift(source[tap, channel]))
    result[run] = finish(buffer)
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.lanes import ChannelLanes, LaneLayout
from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import SingleTap, Tap
from poolkit._kernels.tiles import OutputCoord, OutputVector, first_coords, store
from poolkit._lang import Value, loop, minimum
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import block_scan_lanes

# Up to this size a source is likely to be cached, and the order in which it is read hardly matters.
_CACHED_BYTES = 16 << 20


def has_long_taps(nest: LoopNest) -> bool:
    """Whether a tap's channels are too many to hold in registers while a loop goes over the taps."""
    last, size = nest.dimensions[-1], nest.arrays[0].type.size
    is_long = last.is_batch and last.strides[0] == size and size * last.sources > operands.REGISTER_BYTES
    return is_long and nest.reducer.splittable and not nest.transposed


def schedule(plan: PlanBuilder, nest: LoopNest, lanes: int) -> bool:
    rolled = stencils.rolled_axes(nest)
    is_one_loop = rolled and len(nest.reduced) == 1 and not block_scan_lanes(nest, lanes, -1)
    if not (is_one_loop and has_long_taps(nest) and nest.arrays[0].size > _CACHED_BYTES):
        return False
    stencil = operands.make_stencil(plan.isa, nest, rolled, along_row=False, ahead=LONE_PREFETCH_BYTES)
    return launch(plan, nest, ChannelsInBuffer(stencil, 1, lanes), operands.REGISTER_BYTES)


@dataclass(frozen=True)
class ChannelsInBuffer(CpuSchedule):
    vector_axis: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        stencil, lanes, reducer = self.stencil, self.channels, self.stencil.reducer
        fold, coords = reducer.fold(), first_coords(stencil, tiles)
        number, axis = next((number, axis) for number, axis in enumerate(stencil.axes) if axis.spec)
        reduction, position, _ = coords[number]
        run = capacity(reducer.state, 4)
        buffer = Buffer(reducer.state, run)

        def layouts(first: Value) -> Iterator[tuple[Value, LaneLayout]]:
            for slot in loop(0, minimum(stop - first, run), lanes):
                yield slot, ChannelLanes(stencil, minimum(first + slot, self.extent() - lanes), lanes)

        def add(first: Value, tap: Tap) -> State:
            at_tap = list(coords)
            at_tap[number] = OutputCoord(SingleTap(axis, tap, position), position)
            for slot, layout in layouts(first):
                state = OutputVector(stencil, at_tap, layout, None).fold(fold)
                buffer.put(slot, lanes, fold.merge(buffer.get(slot, lanes), state))
            return ()

        for first in loop(start, stop, run):
            for slot, _layout in layouts(first):
                buffer.put(slot, lanes, fold.identity)
            reduction.fold(Fold((), lambda _: (), lambda *_: ()), functools.partial(add, first), 1)
            for slot, layout in layouts(first):
                results = reducer.finish(buffer.get(slot, lanes), OutputVector(stencil, coords, layout, None))
                store(stencil, coords, layout, [results])
