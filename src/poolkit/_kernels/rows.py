"""Lanes along a row, one base each. Loads pick strided pixels apart, and stores weave them together."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._kernels.courses import Cell, Course, Place, Visit, merge_all, repeats_edge, whole_span
from poolkit._kernels.frames import Span
from poolkit._kernels.lines import Line
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.strips import chunk_start
from poolkit._lang import (
    MASK,
    Condition,
    Lane,
    Pointer,
    Value,
    arrange,
    as_value,
    clamp,
    constant,
    splat,
    when,
)


class RowLine(Line):
    def __init__(self, stencil: Stencil, base: Value, pixels: int, channels: int, *, inside: bool) -> None:
        super().__init__(stencil, pixels, channels)
        self.base, self.inside = base, inside
        self.results = pixels * self.row.result_step

    @abstractmethod
    def real(self, offset: int, fold: Fold) -> Condition:
        """Which lanes' sources at this offset count. False if none does."""

    def courses(self) -> Sequence[Course | None]:
        return [_AlongRow(self, phase) for phase in range(self.row.result_step)]

    def picking_apart(self, fold: Fold, visit: Visit) -> Visit:
        return visit

    def sources(self, offset: int) -> range:
        step = self.row.source_step
        return range(offset, offset + self.pixels * step, step)

    def woven(self, vectors: Sequence[Value]) -> list[Lane]:
        full = [splat(vector, self.lanes) for vector in vectors]
        lanes = [
            (vector, pixel * self.channels + channel)
            for pixel in range(self.pixels)
            for vector in full
            for channel in range(self.channels)
        ]
        return lanes[: self.results * self.channels]

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        strip = self.strip(operand, pointer).moved(self.base)
        return strip.pointer, strip.offsets([min(pixel, self.results - 1) for pixel in range(self.pixels)])


class _AlongRow(NamedTuple):
    line: RowLine
    phase: int

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        cells = [self._cell(fold, *cell) for cell in self.line.row.cells(self.phase)]
        visit = self.line.picking_apart(fold, visit)
        return merge_all(fold, [visit(cell) for cell in cells if cell.real is not False])

    def _cell(self, fold: Fold, tap: int, offset: int) -> Cell:
        line, frame = self.line, self.line.row.frame
        window = (lambda: frame.span(line.along(line.base + offset), inside=line.inside)) if frame else None
        return Cell(offset, tap, line.real(offset, fold), window)

    def span(self) -> Span:
        return whole_span(self.line.row, self.line.along(self.line.base), inside=self.line.inside)


class ExactRow(RowLine):
    """For CPUs. Near an end of the row, the distance to it is known, so no load or store needs a mask.

    `left` bases lie before `base`, and `right` from it on; None means too many to matter.
    """

    def __init__(
        self, stencil: Stencil, base: Value, pixels: int, channels: int, left: int | None, right: int | None
    ) -> None:
        super().__init__(stencil, base, pixels, channels, inside=left is None and right is None)
        row = self.row
        low, high = row.reach.start, (pixels - 1) * row.source_step + row.reach.stop
        if left is not None:
            low = max(low, -left * row.source_step)
        if right is not None:
            high = min(high, right * row.source_step + row.surplus)
            self.results = min(self.results, right * row.result_step - row.missing)
        self.readable = range(low, high)

    def real(self, offset: int, fold: Fold) -> Condition:
        real = [pixel in self.readable for pixel in self.sources(offset)]
        if all(real) or not any(real):
            return real[0]
        return repeats_edge(self.row, fold) or constant(
            MASK, [each for each in real for _ in range(self.channels)]
        )

    def folds_row_last(self, fold: Fold) -> bool:
        """Where order does not matter, rows are merged as they lie, and only the outcome is picked apart.

        This changes a sum's rounding, so all the lines of a row that threads share must agree on it.
        """
        row, step = self.row, self.row.source_step
        clipped = max(-row.reach.start, 0) + row.reach.stop - step - row.surplus
        if step == 1:
            pays = fold.idempotent and max(clipped, 3) < len(row.reach) <= self.pixels // 2 + 1
        else:
            pays = len(row.reach) == row.window.size >= step and clipped <= self.pixels * (step - 1)
        return (
            pays
            and self.stencil.reducer.separable
            and not fold.label
            and any(axis.frame for axis in self.stencil.axes[:-2])
            and len(self.readable) >= self.pixels
        )

    def picking_apart(self, fold: Fold, visit: Visit) -> Visit:
        runs: dict[int, State] = {}

        def pick(cell: Cell) -> State:
            assert isinstance(cell.place, int)
            lanes = []
            for pixel in self._nearest(cell.place):
                start = chunk_start(pixel, self.pixels, 0, self.readable)
                if start not in runs:
                    run = visit(Cell(range(start, start + self.pixels), 0))
                    runs[start] = tuple(splat(value, self.lanes) for value in run)
                first = (pixel - start) * self.channels
                lanes += [(runs[start], lane) for lane in range(first, first + self.channels)]
            fields = range(len(fold.identity))
            return fold.masked(
                cell.real, tuple(arrange([(run[field], lane) for run, lane in lanes]) for field in fields)
            )

        return pick if self.folds_row_last(fold) else visit

    def _nearest(self, offset: int) -> list[int]:
        return [
            max(min(pixel, self.readable.stop - 1), self.readable.start) for pixel in self.sources(offset)
        ]

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        assert not isinstance(place, Value)
        low, high, step = self.readable.start, self.readable.stop, self.row.source_step
        strip = self.strip(operand, pointer).moved(self.base * step)
        if isinstance(place, range):
            return strip.read(place, place, place.start)
        # Taps within one stride of each other share their loads.
        first = max(min(place - (place - self.row.reach.start) % step, high - self.pixels * step), low)
        return strip.read(self._nearest(place), self.readable, first)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.strip(operand, pointer).moved(self.base * self.row.result_step).write(self.woven(vectors))


class GuardedRow(RowLine):
    """For GPUs. Chunks are aligned and divide the row, so each lies wholly inside it or wholly outside."""

    def __init__(self, stencil: Stencil, base: Value, pixels: int, channels: int) -> None:
        super().__init__(stencil, base, pixels, channels, inside=False)
        self.origin = base * self.row.source_step
        self.certain = range(pixels * self.row.source_step + self.row.surplus)

    def _holds(self, pixel: int) -> Condition:
        if pixel in self.certain:
            return True
        return (self.origin + pixel >= 0) & (self.origin + pixel < self.stencil.extent("sources", -2))

    def real(self, offset: int, fold: Fold) -> Condition:
        real = [self._holds(pixel) for pixel in self.sources(offset)]
        if all(each is True for each in real):
            return True
        return arrange([(as_value(each, MASK), 0) for each in real for _ in range(self.channels)])

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        assert isinstance(place, int)
        element, _, chunk, *_ = self.stencil.operands[operand]
        strip = self.strip(operand, pointer)
        if chunk == 0:
            return splat(pointer.load(element), self.lanes)
        sources = self.stencil.extent("sources", -2)
        lanes = []
        for pixel in self.sources(place):
            for channel in range(self.channels):
                start, lane = divmod(pixel * self.channels + channel, chunk)
                if pixel in self.certain:
                    address = strip.moved(self.origin).address(start * chunk)
                elif chunk == 1:
                    address = strip.moved(clamp(self.origin + pixel, 0, sources - 1)).address(channel)
                else:
                    first = self.origin * self.channels + start * chunk
                    address = strip.moved_across(clamp(first, 0, sources * self.channels - chunk)).pointer
                lanes.append((address.load(element, chunk), lane))
        return arrange(lanes)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        strip = self.strip(operand, pointer).moved(self.base * self.row.result_step)
        lanes, certain = self.woven(vectors), self.results - self.row.missing
        strip.write(lanes[: certain * self.channels])
        for _ in when(self.row.missing > 0 and self.base + self.pixels < self.stencil.extent("bases", -2)):
            strip.moved(certain).write(lanes[certain * self.channels :])
