"""What one result, or one vector of results, folds along one axis."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from poolkit._kernels.frames import Span, adaptive_bounds
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.stencil import Axis
from poolkit._lang import Condition, Integer, Value, Variable, as_value, loop, maximum, minimum, select, splat

# A position that is safe to read even if its cell is not real, or a line's offset, or a run of offsets.
Place = Value | int | range


class Cell(NamedTuple):
    place: Place
    tap: Integer
    real: Condition = True
    window: Callable[[], Span] | None = None  # when spreading: the window that the source stands for


Visit = Callable[[Cell], State]


class Course(Protocol):
    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State: ...

    def span(self) -> Span: ...


def merge_all(fold: Fold, states: Sequence[State]) -> State:
    """A balanced tree, which keeps the chain of dependent instructions short."""
    if len(states) <= 1:
        return states[0] if states else fold.identity
    if fold.chains:
        return functools.reduce(fold.merge, states)
    middle = 1 << ((len(states) - 1).bit_length() - 1)
    return fold.merge(merge_all(fold, states[:middle]), merge_all(fold, states[middle:]))


def merge_in_pairs(fold: Fold, states: Sequence[State], first: int) -> State:
    """Pairs, pairs of pairs and so on at fixed places, which overlapping windows therefore have in common.

    `first` is the place of the first state. Pairs start at odd places, so that windows 0 and 1 share most.
    """
    if len(states) <= 2:
        return merge_all(fold, states)
    lead = 1 - first % 2
    pairs = [fold.merge(*states[place : place + 2]) for place in range(lead, len(states) - 1, 2)]
    core = merge_in_pairs(fold, pairs, (first + lead) // 2 + 1)
    return merge_all(fold, [*states[:lead], core, *states[lead + 2 * len(pairs) :]])


class Running:
    """A state that lives across a loop, and starts as the identity."""

    def __init__(self, fold: Fold, lanes: int) -> None:
        self._variables = [Variable(splat(value, lanes)) for value in fold.identity]

    def get(self) -> State:
        return tuple(variable.get() for variable in self._variables)

    def set(self, state: State) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.set(value)


def merge_in_loop(fold: Fold, states: Iterable[State], lanes: int) -> State:
    """`states` comes from traced loops, which run as it is consumed."""
    running = Running(fold, lanes)
    for state in states:
        running.set(fold.merge(running.get(), state))
    return running.get()


def repeats_edge(axis: Axis, fold: Fold) -> bool:
    """Whether reading the nearest real element in place of padding leaves the result as it is."""
    return fold.idempotent and axis.window.dilation == 1 and not (axis.frame and axis.frame.hollow)


def whole_span(axis: Axis, position: Value, *, inside: bool = False) -> Span:
    assert axis.whole
    return axis.whole.span(position, inside=inside and axis.whole == axis.frame)


class Unrolled(NamedTuple):
    """The result at an offset from a base, with code for each cell. A tile's results share that code."""

    axis: Axis
    base: Value
    offset: int
    sources: Value

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        axis, cells = self.axis, self.axis.cells(self.offset)
        # A shifted tile computes some results again, so sums must not be grouped by their place in it.
        if not (axis.frame and axis.tile > 1 and axis.window.stride == 1 and fold.is_exact):
            return merge_all(fold, [visit(self._cell(fold, *cell)) for cell in cells])
        # To share merges, windows count their taps from the tile's first.
        shift = self.offset // axis.window.dilation
        state = merge_in_pairs(
            fold, [visit(self._cell(fold, tap + shift, offset)) for tap, offset in cells], shift
        )
        return fold.label(state, -shift * axis.frame.number("weight")) if fold.label else state

    def _cell(self, fold: Fold, tap: int, offset: int) -> Cell:
        axis, frame = self.axis, self.axis.frame
        place = position = self.base * axis.source_step + offset
        real: Condition = True
        if offset < 0:
            place, real = maximum(place, 0), position >= 0
        if offset >= axis.tile * axis.source_step + axis.surplus:
            place, real = minimum(place, self.sources - 1), (position < self.sources) & real
        window = (lambda: frame.span(position)) if frame else None
        return Cell(place, tap, repeats_edge(axis, fold) or real, window)

    def span(self) -> Span:
        return whole_span(self.axis, self.base + self.offset)


class Rolled(NamedTuple):
    """A loop over a window's real taps. A member of a team of threads takes every `team`-th."""

    axis: Axis
    position: Value
    member: Integer = 0
    team: int = 1

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        frame = self.axis.frame
        assert frame
        span, dilation = frame.span(self.position), frame.number("dilation")
        taps = loop(as_value(span.first + self.member, frame.position), span.stop, self.team)
        return merge_in_loop(fold, (visit(Cell(span.start + tap * dilation, tap)) for tap in taps), lanes)

    def span(self) -> Span:
        return whole_span(self.axis, self.position)


class Covering(NamedTuple):
    """A loop over the windows that cover any of `positions`, which run from `first` to `last`."""

    axis: Axis
    positions: Value
    first: Value
    last: Value

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        frame = self.axis.frame
        assert frame
        if self.axis.covered:
            return visit(self._cell(as_value(0, frame.position)))
        if frame.window.bins:
            start, stop = adaptive_bounds(self.first, self.last, frame.given("bins"), frame.given("extent"))
        else:
            stride, before = frame.number("stride"), frame.number("before")
            last_tap = (frame.number("size") - 1) * frame.number("dilation")
            start = (maximum(self.first + before - last_tap, 0) + (stride - 1)) // stride
            stop = minimum((self.last + before) // stride + 1, frame.given("count"))
        return merge_in_loop(fold, (visit(self._cell(number)) for number in loop(start, stop)), lanes)

    def _cell(self, number: Value) -> Cell:
        frame = self.axis.frame
        assert frame
        span, dilation = frame.span(number), frame.number("dilation")
        distance = self.positions - span.start
        tap = distance // dilation
        real: Condition = True
        if self.positions.lanes > 1 and not self.axis.covered:
            real = (distance >= 0) & (tap < span.stop)
        if frame.window.dilation != 1:
            real = (distance % dilation).equals(0) & real
        return Cell(number, tap if real is True else select(real, tap, 0), real, lambda: span)

    def span(self) -> Span:
        raise TypeError("an element that windows cover has no window of its own")


class At(NamedTuple):
    """One source, for a schedule that does the merging along this axis itself."""

    axis: Axis
    cell: Cell
    position: Value

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        return visit(self.cell)

    def span(self) -> Span:
        return whole_span(self.axis, self.position)
