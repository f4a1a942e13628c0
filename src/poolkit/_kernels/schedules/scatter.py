"""Sends values to the caller's indices. Those that meet are taken in the order they came in, on any device.

The pooled axes count as one flat axis, and a *plane* is one position along all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
    loop,
    maximum,
    minimum,
    parameter,
    repeat_while,
    select,
    unless,
    when,
)
from poolkit._targets.base import Phase

VALUES, INDICES, RESULT, HEADS, LINKS = range(5)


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
class ScatterInOrder(_Scatter):
    """For CPUs, into zeros. A thread owns a bundle of planes that are neighbours along the last axis."""

    def trace(self, begin: Value, end: Value) -> None:
        for *outer, bundle in walk(begin, end, self.planes, INT64):
            first = bundle * parameter("bundle")
            stop = minimum(first + parameter("bundle"), parameter("last extent"))
            for source in loop(0, parameter("sources")):
                for last in loop(first, stop):
                    self._send([*outer, last], source)

    def _send(self, plane: Sequence[Value], source: Value) -> None:
        index = self.at(INDICES, plane, source).load(self.index)
        for _ in when(is_index(index)):
            value, result = self.at(VALUES, plane, source).load(self.value), self.at(RESULT, plane, index)
            result.store(result.reload(self.total) + convert(value, self.total) if self.total else value)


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
