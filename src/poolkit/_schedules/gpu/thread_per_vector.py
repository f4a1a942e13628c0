"""Each thread makes a vector of results: some channels of one pixel, or all the channels of a few pixels.

thread per vector, and per tile of rows:
    for result in tile:
        result[vector] = finish(fold(its window))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import BroadcastLanes, ChannelLanes, LaneLayout
from poolkit._kernels.reducer import Fold
from poolkit._kernels.reductions import Offset
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.rows import RowLanes
from poolkit._kernels.stencil import Operand, Stencil
from poolkit._kernels.tiles import trace_tile
from poolkit._lang import MASK, Condition, Pointer, Value, as_value, clamp, gather_lanes, splat, when
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder, alignment_of
from poolkit._plan.loop_nest import LoopNest, merge_rows, with_channels
from poolkit._runtime.base import Phase

_ACCESS_BYTES = 16

# Each row that is written out holds its loads in registers, and more registers mean fewer threads.
_UNROLLED_ROWS = 8
_ROW_TAPS = 128


def has_few_channels(nest: LoopNest) -> bool:
    """Whether a pixel is less than one access, and its channels still pack well along a row."""
    channels = nest.dimensions[-1].results
    return channels * _element_size(nest) < _ACCESS_BYTES and (channels <= 4 or channels % 2 == 0)


def _element_size(nest: LoopNest) -> int:
    """The size of an element of the unpooled array, which has most of the bytes."""
    return nest.arrays[-1 if nest.transposed else 0].type.size


def _operand(nest: LoopNest, number: int, elements: int, *, along_row: bool) -> Operand:
    """An operand for threads whose vectors start at multiples of `elements`."""
    array = nest.arrays[number]
    if not stencils.is_dense(nest, number, along_row=along_row):
        return stencils.strided_operand(nest, number, along_row=along_row)
    inner, size = 2 if along_row else 1, array.type.size
    length = math.prod(nest.extent(dimension, number) for dimension in nest.dimensions[-inner:])
    strides = [each.strides[number] for each in nest.dimensions[:-inner] if nest.extent(each, number) > 1]
    return Operand(
        array.type, True, alignment_of(array.alignment, elements * size, length * size, *strides) // size
    )


def across_channels(plan: PlanBuilder, nest: LoopNest) -> None:
    channels = nest.dimensions[-1].results
    lanes = math.gcd(
        channels, min(_ACCESS_BYTES // _element_size(nest), 16 if nest.reducer.splittable else 2)
    )
    operands = [_operand(nest, number, lanes, along_row=False) for number in range(len(nest.arrays))]
    rolled = stencils.rolled_axes(nest, longest=_UNROLLED_ROWS)
    tiles = stencils.shared_rows(nest, rolled, 2) if nest.reducer.separable else {}
    stencil = stencils.make_stencil(nest, rolled, tiles, operands, nest.result_count // lanes)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), channels // lanes])
    plan.launch(ThreadPerVector(stencil, grid, None, lanes), grid, nest.arrays, lanes=lanes)


def along_row(plan: PlanBuilder, nest: LoopNest) -> bool:
    """Declines a forward pass whose window is too long to write out."""
    rolled = not stencils.can_unroll(nest, nest.dimensions[-2].reduced, along_row=True)
    if rolled and not nest.transposed:
        return False
    nest = with_channels(merge_rows(nest))
    *_, above, row, last = nest.dimensions
    channels, groups = last.results, stencils.groups(nest, row, rolled=rolled)
    stride = row.reduced.window.stride if row.reduced and not rolled else 1
    # One full access of results if the stride allows, but no more than two of the unpooled array.
    pixel_bytes = math.gcd(channels * _element_size(nest), _ACCESS_BYTES)
    most = max(_ACCESS_BYTES * min(stride, 2) // (pixel_bytes * power_of_two_within(stride)), 1)
    if row.reduced and not rolled:
        most = min(most, power_of_two_within(_ROW_TAPS // row.reduced.window.size))
    pixels = math.gcd(groups, most if nest.reducer.splittable else 1)

    def elements(number: int) -> int:
        unpooled = (number >= nest.sources) == nest.transposed
        return channels if rolled and not unpooled else channels * pixels * (stride if unpooled else 1)

    operands = [
        _operand(nest, number, elements(number), along_row=True) for number in range(len(nest.arrays))
    ]
    rolls = stencils.rolled_axes(nest, row=rolled, longest=_UNROLLED_ROWS)
    # Only a separable reducer shares partial results between rows; any other holds all their loads.
    shared = max(16 // pixels, 2) if nest.reducer.separable else max(8 // pixels, 1)
    tiles = stencils.shared_rows(nest, rolls, min(shared, 8 if nest.reducer.separable else 2))
    is_narrow = pixels * channels * _element_size(nest) < _ACCESS_BYTES // 2
    if not (tiles or rolls) and is_narrow and nest.reducer.splittable:
        # An odd width leaves a thread a narrow vector. Several rows keep enough of its loads in flight.
        tiles = {len(nest.dimensions) - 3: min(4 if nest.taps <= 9 else 2, stencils.groups(nest, above))}
    stencil = stencils.make_stencil(nest, rolls, tiles, operands, nest.result_count // pixels)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -2), groups // pixels])
    plan.launch(ThreadPerVector(stencil, grid, pixels, channels), grid, nest.arrays, lanes=pixels * channels)
    return True


@dataclass(frozen=True)
class ThreadPerVector:
    stencil: Stencil
    grid: Grid
    pixels: int | None  # None for some channels of one pixel
    channels: int

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        stencil = self.stencil
        for *tiles, last in self.grid.own_unit(block, thread, stencil.position):
            layout: LaneLayout
            if self.pixels is None:
                layout = ChannelLanes(stencil, last * self.channels, self.channels)
            else:
                kind = BroadcastLanes if stencil.axes[-2].rolled else PredicatedRow
                layout = kind(stencil, last * self.pixels, self.pixels, self.channels)
            trace_tile(stencil, tiles, layout)


class PredicatedRow(RowLanes):
    """Chunks are aligned and divide the row, so each lies wholly inside it or wholly outside."""

    def __init__(self, stencil: Stencil, group: Value, pixels: int, channels: int) -> None:
        super().__init__(stencil, group, pixels, channels, inside=False)
        self.origin = group * self.row.source_step
        self.certain = range(pixels * self.row.source_step + self.row.input_tail)

    def _holds(self, pixel: int) -> Condition:
        if pixel in self.certain:
            return True
        return (self.origin + pixel >= 0) & (self.origin + pixel < self.row.sources.get())

    def valid(self, offset: int, fold: Fold) -> Condition:
        valid = [self._holds(pixel) for pixel in self.sources(offset)]
        if all(each is True for each in valid):
            return True
        return gather_lanes([(as_value(each, MASK), 0) for each in valid for _ in range(self.channels)])

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, int)
        element, _, chunk, *_ = self.stencil.operands[operand]
        view = self.view(operand, pointer)
        if chunk == 0:
            return splat(pointer.load(element), self.lanes)
        sources = self.row.sources.get()
        lanes = []
        for pixel in self.sources(offset):
            for channel in range(self.channels):
                start, lane = divmod(pixel * self.channels + channel, chunk)
                if pixel in self.certain:
                    address = view.moved(self.origin).address(start * chunk)
                elif chunk == 1:
                    address = view.moved(clamp(self.origin + pixel, 0, sources - 1)).address(channel)
                else:
                    first = self.origin * self.channels + start * chunk
                    address = view.moved_across(clamp(first, 0, sources * self.channels - chunk)).pointer
                lanes.append((address.load(element, chunk), lane))
        return gather_lanes(lanes)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        view = self.view(operand, pointer).moved(self.group * self.row.result_step)
        lanes, certain = self.interleaved(vectors), self.results - self.row.output_tail
        view.write(lanes[: certain * self.channels])
        for _ in when(self.row.output_tail > 0 and self.group + self.pixels < self.row.groups.get()):
            view.moved(certain).write(lanes[certain * self.channels :])
