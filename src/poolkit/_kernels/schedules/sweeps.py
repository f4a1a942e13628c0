"""Stencils on a CPU. A unit of work sweeps one line along its axis, or along one segment of a long one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.courses import At, Cell
from poolkit._kernels.lines import ChannelLine, CoverLine, Line, PlanesLine, TapLine
from poolkit._kernels.prefetch import prefetch_tile
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.reducers.hasty import Hasty, Watch
from poolkit._kernels.rows import ExactRow
from poolkit._kernels.scans import scan_block, scan_run
from poolkit._kernels.schedules.grids import walk
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import Site, Stop, bases_of, stops, store, trace_tile
from poolkit._lang import Condition, Integer, Value, constant, loop, maximum, minimum, parameter, when


@dataclass(frozen=True)
class Sweep(ABC):
    swept: ClassVar[int] = -2

    stencil: Stencil
    pixels: int
    channels: int
    segmented: bool = field(default=False, kw_only=True)
    hasty: bool = field(default=False, kw_only=True)

    def trace(self, begin: Value, end: Value) -> None:
        leading = len(self.stencil.axes) + self.swept
        for tiles in walk(begin, end, leading + self.segmented, self.stencil.position):
            start, stop = constant(self.stencil.position, 0), self.extent()
            if self.segmented:
                length = parameter("segment", self.stencil.position)
                start = tiles[-1] * length
                stop = minimum(start + length, stop)
            (self._sweep_hastily if self.hasty else self.sweep)(tiles[:leading], start, stop)

    def _sweep_hastily(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        """As if there were no NaN. If there was one, again, and without tiles to keep the code short."""
        stencil = self.stencil
        watch = Watch(stencil.reducer.state[0], self.pixels * self.channels)
        hasty = stencil._replace(reducer=Hasty(stencil.reducer, watch))
        replace(self, stencil=hasty).sweep(tiles, start, stop)
        careful = stencil._replace(axes=tuple(axis._replace(tile=1) for axis in stencil.axes))
        for _ in when(watch.suspects_nan()):
            for bases in bases_of(stencil, tiles):
                replace(self, stencil=careful).sweep(bases, start, stop)

    @abstractmethod
    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None: ...

    def trace_line(self, tiles: Sequence[Value], line: Line) -> None:
        (scan_block if any(axis.scanned for axis in self.stencil.axes) else trace_tile)(
            self.stencil, tiles, line
        )

    def extent(self) -> Value:
        return self.stencil.extent("bases", self.swept)

    def steps(self, start: Value, stop: Value, step: int, margin: Integer = 0) -> Iterator[Value]:
        """The last step is shifted inward, to end `margin` before the axis does."""
        for position in loop(start, stop, step):
            yield minimum(position, self.extent() - (margin + step)) if step > 1 else position


@dataclass(frozen=True)
class AcrossChannels(Sweep):
    swept: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for channel in self.steps(start, stop, self.channels):
            prefetch_tile(self.stencil, tiles, channel, self.channels)
            self.trace_line(tiles, ChannelLine(self.stencil, channel, self.channels))


@dataclass(frozen=True)
class ChannelsInBuffer(Sweep):
    """For one loop over taps that each have many channels: adding tap after tap reads memory in order."""

    swept: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        stencil, lanes, fold = self.stencil, self.channels, self.stencil.reducer.fold()
        place = [next(stops(stencil, number, tile)) for number, tile in enumerate(tiles)]
        number, axis = next((number, axis) for number, axis in enumerate(stencil.axes) if axis.frame)
        course, position, _ = place[number]
        run = capacity(stencil.reducer.state, 4)
        buffer = Buffer(stencil.reducer.state, run)

        def lines(first: Value) -> Iterator[tuple[Value, Line]]:
            for slot in loop(0, minimum(stop - first, run), lanes):
                yield slot, ChannelLine(stencil, minimum(first + slot, self.extent() - lanes), lanes)

        def add(first: Value, cell: Cell) -> State:
            at_cell = [*place[:number], Stop(At(axis, cell, position), position), *place[number + 1 :]]
            for slot, line in lines(first):
                state = Site(stencil, at_cell, line, None).fold(fold)
                buffer.put(slot, lanes, fold.merge(buffer.get(slot, lanes), state))
            return ()

        for first in loop(start, stop, run):
            for slot, _line in lines(first):
                buffer.put(slot, lanes, fold.identity)
            course.fold(Fold((), lambda _: (), lambda *_: ()), functools.partial(add, first), 1)
            for slot, line in lines(first):
                results = stencil.reducer.finish(buffer.get(slot, lanes), Site(stencil, place, line, None))
                store(stencil, place, line, [results])


@dataclass(frozen=True)
class AcrossTaps(Sweep):
    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for position in loop(start, stop):
            self.trace_line(tiles, TapLine(self.stencil, position, self.pixels, self.channels))


@dataclass(frozen=True)
class AcrossPlanes(Sweep):
    swept: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for plane in self.steps(start, stop, self.channels):
            self.trace_line(
                tiles[:-1], PlanesLine(self.stencil, tiles[-1], plane, self.pixels, self.channels)
            )


@dataclass(frozen=True)
class AcrossCovered(Sweep):
    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for position in self.steps(start, stop, self.pixels):
            self.trace_line(tiles, CoverLine(self.stencil, position, self.pixels, self.channels))


@dataclass(frozen=True)
class AlongRow(Sweep):
    """The bases within `margins` of the row's ends get code of their own, and the rest a loop without tests.

    A row so short that one vector could touch both margins is written out for its number of `bases`.
    """

    margins: tuple[int, int]
    bases: int | None

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        def trace(base: Value, left: int | None, right: int | None) -> None:
            prefetch_tile(self.stencil, tiles, base * self.channels, self.pixels * self.channels)
            self.trace_line(tiles, ExactRow(self.stencil, base, self.pixels, self.channels, left, right))

        def at(flag: Value) -> Condition:
            return not self.segmented or flag

        if self.bases is not None:
            for unshifted in range(0, self.bases, self.pixels):
                left = max(min(unshifted, self.bases - self.pixels), 0)
                trace(constant(start.type, left), left, self.bases - left)
            return
        head, tail = (ceil_divide(margin, self.pixels) * self.pixels for margin in self.margins)
        for _ in when(at(start.equals(0))):
            for left in range(0, head, self.pixels):
                trace(constant(start.type, left), left, None)
        middle = maximum(start, head), minimum(stop, self.extent() - tail)
        for base in self.steps(*middle, self.pixels, self.margins[1]):
            trace(base, None, None)
        for _ in when(at(stop.equals(self.extent()))):
            for right in range(tail, 0, -self.pixels):
                trace(self.extent() - right, None, right)


@dataclass(frozen=True)
class ScanAlongRow(Sweep):
    """In runs that fit the scan's buffers. The row has at least `pixels` sources and results."""

    lanes: int

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        run = parameter("run", start.type)
        for unshifted in loop(start, stop, run):
            first = minimum(unshifted, self.extent() - self.pixels)
            results = maximum(minimum(run, stop - first), self.pixels)
            scan_run(self.stencil, tiles, first, results, self.pixels, self.channels, self.lanes)
