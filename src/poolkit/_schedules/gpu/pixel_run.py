"""A thread's run of whole pixels along the row.

A GPU's loads and stores are wide, but its arithmetic is not. So the run is read and written in chunks, and
each of its results is folded by itself, like those of a tile along any other axis. Overlapping windows then
share their masks, weights and merges.
"""

from collections.abc import Sequence
from typing import Self

from poolkit._kernels.lanes import LaneLayout
from poolkit._kernels.reducer import Fold
from poolkit._kernels.reductions import AxisReduction, Offset, SingleTap, Tap, UnrolledTaps, repeats_edge
from poolkit._kernels.rows import RowLanes
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    Condition,
    Pointer,
    Value,
    array,
    constant,
    gather_lanes,
    maximum,
    minimum,
    select,
    splat,
    when,
)


class TileTaps(UnrolledTaps):
    """Unrolled taps that know which of a tile's windows never reach the padding, and so need no count."""

    def bounds(self) -> WindowBounds:
        return self._bounds(self.offset) if self.axis.original is self.axis.spec else super().bounds()

    def _tap(self, fold: Fold, tap: int, offset: int) -> Tap:
        found = super()._tap(fold, tap, offset)
        return found._replace(window=lambda: self._bounds(offset)) if found.window else found

    def _bounds(self, window: int) -> WindowBounds:
        axis = self.axis
        assert axis.spec
        start = window * axis.window.stride - axis.window.before
        unpooled = axis.tile * axis.window.stride + (
            -axis.output_tail if axis.transposed else axis.input_tail
        )
        return axis.spec.bounds(self.group + window, inside=0 <= start <= unpooled - axis.window.span)


class PixelRun(LaneLayout):
    """The layout of a thread's run from `group` on.

    The row and the run start and end at multiples of `granule` sources.
    """

    def __init__(self, stencil: Stencil, group: Value, channels: int, granule: int) -> None:
        super().__init__(stencil, 1, channels)
        self.group, self.granule = group, granule
        self.origin, self.sources = group * self.row.source_step, self.row.sources.get()
        self.certain = range(self.row.tile * self.row.source_step + self.row.input_tail)

    def reductions(self) -> Sequence[AxisReduction | None]:
        results = range(self.row.tile * self.row.result_step)
        return [_RunTaps(self, offset) for offset in results]

    def holds(self, pixel: int) -> Condition:
        first = self.origin + (pixel - pixel % self.granule)
        return (pixel >= 0 or first >= 0) & (pixel < self.certain.stop or first < self.sources)

    def pointer(self, operand: int, positions: Sequence[Value]) -> Pointer:
        """Returns the address of the run's first pixel."""
        first = self.origin if operand < self.stencil.sources else self.group * self.row.result_step
        return self.stencil.pointer(
            operand, positions, self.view(operand, array(operand)).moved(first).pointer
        )

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, int)
        element, _, chunk, *_ = self.stencil.operands[operand]
        if chunk == 0:
            return splat(pointer.load(element), self.lanes)
        wanted = range(offset * self.channels, (offset + 1) * self.channels)
        chunks = [self._chunk(operand, pointer, each - each % chunk).load(element, chunk) for each in wanted]
        return gather_lanes([(loaded, each % chunk) for loaded, each in zip(chunks, wanted, strict=True)])

    def _chunk(self, operand: int, pointer: Pointer, start: int) -> Pointer:
        """Returns the address of the chunk this many elements into the run.

        One outside the row is moved inward.
        """
        view, (element, dense, chunk, *_) = self.view(operand, pointer), self.stencil.operands[operand]
        pixel, channel = divmod(start, self.channels)
        if pixel in self.certain:
            return view.address(start)
        # A chunk that holds parts of several pixels moves by elements, and any other by pixels.
        units, length, channel = (1, 1, channel) if self.channels % chunk == 0 else (self.channels, chunk, 0)
        inward = constant(self.origin.type, start * units // self.channels)
        if pixel >= self.certain.stop:
            inward = minimum(inward, (self.sources - self.origin) * units - length)
        if pixel < 0:
            inward = maximum(inward, self.origin * -units)
        step = constant(inward.type, element.size * self.channels // units)
        stride = step if dense else self.stencil.stride(operand, -2)
        return self.view(operand, pointer.advance(inward, stride)).address(channel)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        row, certain = self.row, len(vectors) - self.row.output_tail
        self._write(operand, pointer, 0, vectors[:certain])
        for _ in when(row.output_tail > 0 and self.group + row.tile < row.groups.get()):
            self._write(operand, pointer, certain, vectors[certain:])

    def _write(self, operand: int, pointer: Pointer, first: int, vectors: Sequence[Value]) -> None:
        lanes = [(splat(vector, self.lanes), lane) for vector in vectors for lane in range(self.lanes)]
        self.view(operand, pointer).moved(first).write(lanes)


class _RunTaps(TileTaps):
    run: PixelRun

    def __new__(cls, run: PixelRun, offset: int) -> Self:
        taps = super().__new__(cls, run.row, run.group, offset, run.sources)
        taps.run = run
        return taps

    def _tap(self, fold: Fold, tap: int, offset: int) -> Tap:
        # When it is moved inward, only a chunk of a pixel or less gives the pixel at the edge.
        repeats = self.run.granule == 1 and repeats_edge(self.axis, fold)
        return (
            super()._tap(fold, tap, offset)._replace(offset=offset, valid=repeats or self.run.holds(offset))
        )


class UnfoldedRow(RowLanes):
    """Lays lanes over the pixels of a row along which nothing is folded."""

    def valid(self, offset: int, fold: Fold) -> Condition:
        return True

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        return self.view(operand, pointer).moved(self.group).read(range(self.pixels), range(self.pixels), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).moved(self.group).write(self.interleaved(vectors))


class AbuttingWindows(LaneLayout):
    """The layout of a gradient that is constant within each window.

    A run meets at most two windows, and folds just those.
    """

    def __init__(self, stencil: Stencil, first: Value, channels: int) -> None:
        super().__init__(stencil, 1, channels)
        assert self.row.spec
        self.first, self.stride = first, self.row.spec.stride.get()
        self.windows = [(first + pixel) // self.stride for pixel in (0, self.row.tile - 1)]

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [SingleTap(self.row, Tap(window, 0), window) for window in self.windows]

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, Value)
        return self.view(operand, pointer).moved(offset).read([0], range(1), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        boundary = self.windows[1] * self.stride - self.first
        pixels = [splat(select(boundary > pixel, *vectors), self.lanes) for pixel in range(self.row.tile)]
        lanes = [(pixel, lane) for pixel in pixels for lane in range(self.lanes)]
        self.view(operand, pointer).moved(self.first).write(lanes)
