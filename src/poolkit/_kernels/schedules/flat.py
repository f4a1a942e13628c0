"""A max's gradient on a CPU, where the gradient, the taps and the result are laid out alike.

A tap never names padding, so a window is harmless beyond the end of its row or plane. The arrays can thus be
taken as flat, with every lane in use however short their rows. Each pooled axis gets a pass of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.courses import merge_in_loop
from poolkit._kernels.reducers import Site, State
from poolkit._kernels.reducers.picks import WinningRowsGradient
from poolkit._lang import (
    Condition,
    Pointer,
    Type,
    Value,
    array,
    constant,
    local,
    loop,
    maximum,
    minimum,
    parameter,
    splat,
    unless,
)

GRADIENT, TAPS, RESULT = range(3)

Read = Callable[[Value], State]


@dataclass(frozen=True)
class SpreadFlat:
    """A unit is a run of results. Between passes, it waits in buffers with the margins that the next need."""

    passes: tuple[WinningRowsGradient, ...]  # from the first pooled axis
    lanes: int
    streams: bool

    def trace(self, begin: Value, end: Value) -> None:
        lanes, elements, run = self.lanes, parameter("elements"), parameter("run")
        state = self.passes[0].state
        buffers = [Buffer(state, capacity(state, len(self.passes) - 1)) for _ in self.passes[1:]]
        for unit in loop(begin, end):
            first = minimum(unit * run, elements - lanes)
            length = minimum(run, elements - first)
            read, origin = self._read_sources, first
            for number, buffer in enumerate(buffers):
                lead = parameter(("lead", number))
                for place in loop(0, length + parameter(("margins", number)), lanes):
                    buffer.put(place, lanes, self._fold(number, read, origin - lead + place))
                    # Each pass fetches for the other, so that memory is busy throughout.
                    if number == 0 and not self.streams:
                        self._prefetch(RESULT, first + place)
                read, origin = partial(buffer.get, lanes=lanes), lead
            for unshifted in loop(0, length, lanes):
                place = minimum(unshifted, length - lanes)
                result = self.passes[-1].rounded(self._fold(len(buffers), read, origin + place))
                (Pointer.stream if self.streams else Pointer.store)(self._at(RESULT, first + place), result)
                for source in (GRADIENT, TAPS):
                    self._prefetch(source, first + place + parameter("ahead"))

    def _type(self, operand: int) -> Type:
        return self.passes[0].tap if operand == TAPS else self.passes[0].stored

    def _at(self, operand: int, place: Value) -> Pointer:
        return array(operand).advance(place, self._type(operand).size)

    def _prefetch(self, operand: int, place: Value) -> None:
        self._at(operand, place).prefetch(self.lanes * self._type(operand).size)

    def _fold(self, number: int, read: Read, place: Value) -> State:
        reducer = self.passes[number]
        fold, first, step = reducer.fold(), place + parameter(("before", number)), parameter(("step", number))
        taps = loop(0, parameter(("size", number)))
        states = (fold.lift(_Windows(read(first - tap * step), tap * reducer.row)) for tap in taps)
        return merge_in_loop(fold, states, self.lanes)

    def _read_sources(self, start: Value) -> State:
        """Across an end of the arrays this reads a copy, which has no tap where they have no element."""
        lanes, left, state = self.lanes, parameter("elements") - start, []
        is_inside = (start >= 0) & (left >= lanes)
        copies = {source: local(lanes * self._type(source).size) for source in (GRADIENT, TAPS)}
        for _ in unless(is_inside):
            for source, copy in copies.items():
                element = self._type(source)
                copy.store(splat(constant(element, -1), lanes))
                for lane in loop(maximum(-start, 0), minimum(left, lanes)):
                    copy.advance(lane, element.size).store(self._at(source, start + lane).load(element))
        for source, copy in copies.items():
            state.append(self._at(source, start).where(is_inside, copy).reload(self._type(source), lanes))
        return tuple(state)


class _Windows(NamedTuple):
    """Those that hold a vector of results at one tap."""

    operands: State
    number: Value

    @property
    def site(self) -> Site:
        raise TypeError("flat arrays do not tell where their windows lie")

    def load(self, operand: int) -> Value:
        return self.operands[operand]

    def tap(self) -> Value:
        return self.number

    def is_real(self) -> Condition:
        return True
