"""Sends values to the caller's indices. Those that meet are taken in a fixed order, on any device.

The pooled axes count as one flat axis, and a *plane* is one position along all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poolkit._kernels.reducers.picks import is_index, offset_of
from poolkit._kernels.schedules.grids import own_unit, walk
from poolkit._lang import (
    INT64,
    UINT64,
    Pointer,
    Type,
    Value,
    Variable,
    array,
    constant,
    convert,
    dialect,
    local,
    loop,
    maximum,
    minimum,
    parameter,
    repeat_while,
    select,
    splat,
    unless,
    when,
)
from poolkit._targets.base import Phase

VALUES, INDICES, RESULT, HEADS, LINKS = range(5)


class _Range(NamedTuple):
    start: Value
    stop: Value

    @property
    def length(self) -> Value:
        return self.stop - self.start


@dataclass(frozen=True)
class _Scatter:
    value: Type
    index: Type
    total: Type | None  # None if the last value wins
    ranks: tuple[int, ...]  # of each operand's flat axis
    planes: int  # axes that are not pooled

    def at(self, operand: int, plane: Sequence[Value], position: Value) -> Pointer:
        pointer = array(operand)
        for axis, coordinate in enumerate(plane):
            pointer = pointer.advance(coordinate, parameter(("stride", operand, axis)))
        return pointer.advance(offset_of(position, operand, self.ranks[operand]))


@dataclass(frozen=True)
class ScatterInBands(_Scatter):
    """For CPUs. A unit owns a band of positions in a bundle of planes, neighbours along the last axis.

    It clears them, which brings them into the cache, and then tries every source that could be sent there.
    """

    consecutive: Literal["positions", "planes"] | None  # in the result; only planes come in bundles
    dense: bool  # the same is consecutive in the values and the indices
    banded: bool  # so that many sources miss
    in_order: bool  # or else from a few places by turns, since additions to one element wait for each other

    def trace(self, begin: Value, end: Value) -> None:
        for *outer, band, bundle in walk(begin, end, self.planes + 1, INT64):
            low = band * parameter("band")
            owned = _Range(low, minimum(low + parameter("band"), parameter("positions")))
            start = band * parameter("band of sources") - parameter("sources before")
            tried = _Range(
                maximum(start, 0), minimum(start + parameter("sources tried"), parameter("sources"))
            )
            if self.consecutive == "planes":
                first = bundle * parameter("bundle")
                planes = _Range(first, minimum(first + parameter("bundle"), parameter("last extent")))
                self._fill_bundle(outer, planes, owned, tried)
            else:
                self._fill_plane([*outer, bundle], owned, tried)

    def at(self, operand: int, plane: Sequence[Value], position: Value) -> Pointer:
        if not self.dense:
            return super().at(operand, plane, position)
        size, zero = (self.value, self.index, self.total or self.value)[operand].size, constant(INT64, 0)
        if self.consecutive == "planes":
            return super().at(operand, plane[:-1], position).advance(plane[-1], size)
        return super().at(operand, plane, zero).advance(position, size)

    def _fill_bundle(self, outer: Sequence[Value], planes: _Range, owned: _Range, tried: _Range) -> None:
        for position in loop(*owned):
            self._clear(self.at(RESULT, [*outer, planes.start], position), planes.length)
        for source in loop(*tried):
            for last in _in_fours(*planes, apart=False):
                self._send([*outer, last], source, owned)

    def _fill_plane(self, plane: Sequence[Value], owned: _Range, tried: _Range) -> None:
        if self.consecutive:
            self._clear(self.at(RESULT, plane, owned.start), owned.length)
        else:
            for position in loop(*owned):
                self.at(RESULT, plane, position).store(constant(self.total or self.value, 0))
        for source in _in_fours(*tried, apart=not self.in_order):
            self._send(plane, source, owned)

    def _clear(self, start: Pointer, count: Value) -> None:
        element = self.total or self.value
        lanes = max(dialect().vector_bytes // element.size, 1)
        whole = count - count % lanes
        for first, stop, step in ((0, whole, lanes), (whole, count, 1)):
            for place in loop(first, stop, step):
                start.advance(place, element.size).store(splat(constant(element, 0), step))

    def _send(self, plane: Sequence[Value], source: Value, owned: _Range) -> None:
        index = convert(self.at(INDICES, plane, source).load(self.index), INT64)
        is_owned = convert(index - owned.start, UINT64) < convert(owned.length, UINT64)
        for _ in when(self.banded or is_owned):
            value, result = self.at(VALUES, plane, source).load(self.value), self.at(RESULT, plane, index)
            if self.banded:
                # A branch would often be mispredicted.
                result = result.where(is_owned, local(8))
            result.store(result.reload(self.total) + convert(value, self.total) if self.total else value)


def _in_fours(start: Value, stop: Value, *, apart: bool) -> Iterator[Value]:
    """A loop whose body is written out four times, for neighbours or else for one from each quarter."""
    quarter = maximum(stop - start, 0) >> 2
    for step in loop(0, quarter):
        for part in range(4):
            yield start + (quarter * part + step if apart else step * 4 + part)
    yield from loop(start + quarter * 4, stop)


@dataclass(frozen=True)
class _Lists(_Scatter):
    """For GPUs. Each result heads a linked list of its sources, ended by -1. Only the list's order varies."""

    position: Type
    flat: int  # the flat axis's place in the grid

    def own(self, block: Value, thread: Value) -> Iterator[tuple[list[Value], Value]]:
        for plane in own_unit(block, thread, self.planes + 1, self.position):
            position = plane.pop(self.flat)
            yield plane, position


@dataclass(frozen=True)
class LinkSources(_Lists):
    def phases(self) -> Sequence[Phase]:
        return [self._link]

    def _link(self, block: Value, thread: Value) -> None:
        for plane, source in self.own(block, thread):
            index = self.at(INDICES, plane, source).load(self.index)
            for _ in when(is_index(index)):
                self.at(LINKS, plane, source).store(self.at(HEADS, plane, index).exchange(source))


@dataclass(frozen=True)
class CollectSources(_Lists):
    def phases(self) -> Sequence[Phase]:
        return [self._collect]

    def _listed(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        source = Variable(self.at(HEADS, plane, result).load(self.position))
        for _ in repeat_while(lambda: source.get() >= 0):
            yield source.get()
            source.set(self.at(LINKS, plane, source.get()).load(self.position))

    def _collect(self, block: Value, thread: Value) -> None:
        for plane, result in self.own(block, thread):
            held = Variable(constant(self.total or self.value, 0))
            for source in self._in_order(plane, result) if self.total else self._last(plane, result):
                value = self.at(VALUES, plane, source).load(self.value)
                held.set(held.get() + convert(value, self.total) if self.total else value)
            self.at(RESULT, plane, result).store(convert(held.get(), self.value))

    def _last(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        last = Variable(constant(self.position, -1))
        for source in self._listed(plane, result):
            last.set(maximum(last.get(), source))
        for _ in when(last.get() >= 0):
            yield last.get()

    def _in_order(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        """A short list is searched for each next source. For a long one, reading every index is quicker."""
        count = Variable(constant(INT64, 0))
        for _ in self._listed(plane, result):
            count.set(count.get() + 1)
        length, sources = count.get(), parameter("sources", self.position)
        short = minimum(length, 2**31) * minimum(length, 2**31) <= parameter("sources")
        for _ in when(short):
            previous = Variable(constant(self.position, -1))
            for _ in loop(0, length):
                least = Variable(sources)
                for source in self._listed(plane, result):
                    least.set(select(source > previous.get(), minimum(least.get(), source), least.get()))
                previous.set(least.get())
                yield least.get()
        for _ in unless(short):
            for source in loop(0, sources):
                index = self.at(INDICES, plane, source).load(self.index)
                for _ in when(convert(index, UINT64).equals(convert(result, UINT64))):
                    yield source
