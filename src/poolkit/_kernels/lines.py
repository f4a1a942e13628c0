"""The ways to lay a vector's lanes over the last axes: across channels, or across a long window."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._kernels.courses import Cell, Course, Covering, Place, Visit, merge_in_loop, whole_span
from poolkit._kernels.frames import Span
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.strips import Strip
from poolkit._lang import (
    Pointer,
    Value,
    arrange,
    array,
    constant,
    lane_numbers,
    loop,
    minimum,
    shuffle,
    splat,
    when,
)


class Line(ABC):
    """`pixels` by `channels` lanes."""

    def __init__(self, stencil: Stencil, pixels: int, channels: int) -> None:
        self.stencil, self.pixels, self.channels = stencil, pixels, channels
        self.lanes = pixels * channels
        self.row = stencil.axes[-2]

    @abstractmethod
    def courses(self) -> Sequence[Course | None]:
        """One per vector of results; None if the row axis is not the line's."""

    @abstractmethod
    def load(self, operand: int, pointer: Pointer, place: Place) -> Value: ...

    @abstractmethod
    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None: ...

    def pointer(self, operand: int, positions: Sequence[Value]) -> Pointer:
        """What the other methods take, for these positions along the leading axes."""
        return self.stencil.pointer(operand, positions)

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        raise TypeError(f"a {type(self).__name__} always folds its row")

    def folds_row_last(self, fold: Fold) -> bool:
        return False

    def collect(self, fold: Fold, state: State) -> State:
        """From the state of the lanes to the state of the results."""
        return state

    def strip(self, operand: int, pointer: Pointer) -> Strip:
        return Strip(self.stencil, operand, pointer, self.channels)

    def along(self, first: Value) -> Value:
        """The position of each lane's pixel."""
        return first + lane_numbers(first.type, self.pixels, repeat=self.channels)


class ChannelLine(Line):
    """Consecutive channels of one pixel. With one lane it is the plain schedule, which takes any problem."""

    def __init__(self, stencil: Stencil, channel: Value, lanes: int) -> None:
        super().__init__(stencil, 1, lanes)
        self.channel = channel

    def courses(self) -> Sequence[Course | None]:
        return [None]

    def pointer(self, operand: int, positions: Sequence[Value]) -> Pointer:
        """From the channel on, or LLVM would keep every tap's pixel in a stack slot of its own."""
        start = self.strip(operand, array(operand)).moved_across(self.channel).pointer
        return self.stencil.pointer(operand, positions, start)

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        return self.strip(operand, pointer).read([0], range(1), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.strip(operand, pointer).write_vector(splat(vectors[0], self.lanes))

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        strip = self.strip(operand, pointer)
        return strip.pointer, strip.offsets([0])


class RunLine(Line):
    """Consecutive pixels, read wherever a course says and written from `position` on."""

    def __init__(self, stencil: Stencil, position: Value, pixels: int, channels: int) -> None:
        super().__init__(stencil, pixels, channels)
        self.position = position

    def courses(self) -> Sequence[Course | None]:
        return [None]

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        assert isinstance(place, Value)
        return self.strip(operand, pointer).moved(place).read(range(self.pixels), range(self.pixels), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.strip(operand, pointer).moved(self.position).write_vector(splat(vectors[0], self.lanes))


class TapLine(RunLine):
    """Consecutive taps of one undilated window, in a row of at least `pixels`, which is a power of two."""

    def courses(self) -> Sequence[Course | None]:
        return [_AcrossTaps(self.row, self)]

    def collect(self, fold: Fold, state: State) -> State:
        merge, lanes = fold.merge_unordered or fold.merge, self.lanes
        while lanes > self.channels:
            state = merge(*(tuple(shuffle(value, half) for value in state) for half in self.halves(lanes)))
            lanes //= 2
        return state

    def halves(self, lanes: int) -> Iterator[Sequence[int]]:
        """Of the lanes that are left, those of each window's first half, and then those of its second."""
        return (range(start, start + lanes // 2) for start in (0, lanes // 2))

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.strip(operand, pointer).moved(self.position).write_vector(splat(vectors[0], self.channels))


class PlanesLine(TapLine):
    """The same in several planes, which stand in for channels and so share the work of joining lanes.

    The source's rows are consecutive in memory, and so are a plane's lanes.
    """

    def __init__(self, stencil: Stencil, position: Value, plane: Value, pixels: int, planes: int) -> None:
        super().__init__(stencil, position, pixels, planes)
        self.plane = plane

    def along(self, first: Value) -> Value:
        return first + constant(first.type, [*range(self.pixels)] * self.channels)

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        assert isinstance(place, Value)
        stride, pixels = self.stencil.stride(operand, -1), range(self.pixels)
        first = Strip(self.stencil, operand, pointer, 1).moved(place).pointer.advance(self.plane, stride)
        strips = [
            Strip(self.stencil, operand, first.advance(plane, stride), 1) for plane in range(self.channels)
        ]
        runs = [strip.read(pixels, pixels, 0) for strip in strips]
        return arrange([(run, lane) for run in runs for lane in pixels])

    def halves(self, lanes: int) -> Iterator[Sequence[int]]:
        half = lanes // self.channels // 2
        return ([lane for lane in range(lanes) if lane // half % 2 == side] for side in (0, 1))

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        row = pointer.advance(self.position, self.stencil.stride(operand, -2))
        self.strip(operand, row).moved_across(self.plane).write_vector(splat(vectors[0], self.channels))


class _AcrossTaps(NamedTuple):
    axis: Axis
    line: TapLine

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        return merge_in_loop(fold, map(visit, self._cells()), lanes)

    def _cells(self) -> Iterator[Cell]:
        line = self.line
        assert self.axis.frame
        span = self.axis.frame.span(line.position)
        start, stop = span.start + span.first, span.start + span.stop
        rest = stop - (stop - start) % line.pixels
        for place in loop(start, rest, line.pixels):
            yield Cell(place, line.along(place) - span.start)
        for _ in when(rest < stop):
            place = minimum(rest, line.stencil.extent("sources", -2) - line.pixels)
            positions = line.along(place)
            yield Cell(place, positions - span.start, (positions >= rest) & (positions < stop))

    def span(self) -> Span:
        return whole_span(self.axis, self.line.position)


class CoverLine(RunLine):
    """Consecutive results under long windows, each of which is read once for all lanes."""

    def courses(self) -> Sequence[Course | None]:
        return [
            Covering(self.row, self.along(self.position), self.position, self.position + (self.pixels - 1))
        ]

    def load(self, operand: int, pointer: Pointer, place: Place) -> Value:
        assert isinstance(place, Value)
        return self.strip(operand, pointer).moved(place).read([0] * self.pixels, range(1), 0)
