"""The ways to fold the elements of one result, or one vector of results, along one axis."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.stencil import Axis
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    INT32,
    Condition,
    Integer,
    Value,
    Variable,
    as_value,
    constant,
    loop,
    maximum,
    minimum,
    select,
    splat,
    when,
)

# How often a loop normalises its state. More often would cost time, and less often accuracy.
_NORMALIZED_MERGES = 64

# A position that is safe to read even if its tap is padding, or an offset along the row, or a run of offsets.
Offset = Value | int | range


class Tap(NamedTuple):
    offset: Offset
    number: Integer
    valid: Condition = True
    window: Callable[[], WindowBounds] | None = None  # if transposed: the window that the source stands for


Visit = Callable[[Tap], State]


class AxisReduction(Protocol):
    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State: ...

    def bounds(self) -> WindowBounds: ...


def merge_all(fold: Fold, states: Sequence[State]) -> State:
    """Merges in a balanced tree, which keeps the chain of dependent instructions short."""
    if len(states) <= 1:
        return states[0] if states else fold.identity
    if fold.sequential:
        return functools.reduce(fold.merge, states)
    middle = 1 << ((len(states) - 1).bit_length() - 1)
    return fold.merge(merge_all(fold, states[:middle]), merge_all(fold, states[middle:]))


def merge_in_pairs(fold: Fold, states: Sequence[State], first: int) -> State:
    """Merges pairs, pairs of pairs and so on at fixed places, so that overlapping windows share them.

    `first` is the place of the first state. Pairs start at odd places, so that windows 0 and 1 share most.
    """
    if len(states) <= 2:
        return merge_all(fold, states)
    lead = 1 - first % 2
    pairs = [fold.merge(*states[place : place + 2]) for place in range(lead, len(states) - 1, 2)]
    core = merge_in_pairs(fold, pairs, (first + lead) // 2 + 1)
    return merge_all(fold, [*states[:lead], core, *states[lead + 2 * len(pairs) :]])


class Accumulator:
    """A state that lives across a loop, and starts as the identity."""

    def __init__(self, fold: Fold, lanes: int) -> None:
        self._variables = [Variable(splat(value, lanes)) for value in fold.identity]
        self._fold, self._sets = fold, Variable(constant(INT32, 0)) if fold.normalize else None

    def get(self) -> State:
        return tuple(variable.get() for variable in self._variables)

    def set(self, state: State) -> None:
        self._store(state)
        if self._sets:
            self._sets.set(self._sets.get() + 1)
            for _ in when((self._sets.get() % _NORMALIZED_MERGES).equals(0)):
                self._store(self._fold.normalized(state))

    def _store(self, state: State) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.set(value)


def merge_in_loop(fold: Fold, states: Iterable[State], lanes: int) -> State:
    """Merges states into an accumulator. `states` comes from traced loops, which run as it is consumed."""
    accumulator = Accumulator(fold, lanes)
    for state in states:
        accumulator.set(fold.merge(accumulator.get(), state))
    return accumulator.get()


def repeats_edge(axis: Axis, fold: Fold) -> bool:
    """Whether reading the nearest real element in place of padding leaves the result as it is."""
    holds_edge = axis.window.dilation == 1 and not (axis.spec and axis.spec.may_be_empty)
    return fold.idempotent and not fold.reads_taps and holds_edge


def original_bounds(axis: Axis, position: Value, *, inside: bool = False) -> WindowBounds:
    assert axis.original
    return axis.original.bounds(position, inside=inside and axis.original is axis.spec)


class UnrolledTaps(NamedTuple):
    """Folds the result at an offset from a group, with code for each tap. A tile's results share it."""

    axis: Axis
    group: Value
    offset: int
    sources: Value

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        axis, taps = self.axis, self.axis.taps(self.offset)
        # A shifted tile computes some results again, so sums must not be grouped by their place in it.
        shares_merges = fold.is_exact and not fold.reads_taps
        if not (axis.spec and axis.tile > 1 and axis.window.stride == 1 and shares_merges):
            return merge_all(fold, [visit(self._tap(fold, *tap)) for tap in taps])
        # To share merges, windows count their taps from the tile's first.
        shift = self.offset // axis.window.dilation
        state = merge_in_pairs(
            fold, [visit(self._tap(fold, tap + shift, offset)) for tap, offset in taps], shift
        )
        return fold.offset_index(state, -shift * axis.spec.tap_stride.get()) if fold.offset_index else state

    def _tap(self, fold: Fold, tap: int, offset: int) -> Tap:
        axis, spec = self.axis, self.axis.spec
        place = position = self.group * axis.source_step + offset
        valid: Condition = True
        may_precede = offset < 0 and not axis.inside
        may_follow = offset >= axis.tile * axis.source_step + axis.input_tail and not axis.inside
        if spec and spec.boundary != "skip" and (may_precede or may_follow):
            return Tap(spec.source_at(position), tap)
        if may_precede:
            place, valid = maximum(place, 0), position >= 0
        if may_follow:
            place, valid = minimum(place, self.sources - 1), (position < self.sources) & valid
        window = (lambda: spec.bounds(position, inside=axis.inside)) if spec else None
        return Tap(place, tap, repeats_edge(axis, fold) or valid, window)

    def bounds(self) -> WindowBounds:
        return original_bounds(self.axis, self.group + self.offset, inside=self.axis.inside)


class TapLoop(NamedTuple):
    """Loops over a window's real taps. In a team of GPU threads, each member takes every `team`-th."""

    axis: Axis
    position: Value
    member: Integer = 0
    team: int = 1

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        spec = self.axis.spec
        assert spec
        bounds, dilation = spec.bounds(self.position), spec.dilation.get()
        taps = loop(as_value(bounds.first + self.member, spec.position), bounds.stop, self.team)
        states = (visit(Tap(spec.source_at(bounds.start + tap * dilation), tap)) for tap in taps)
        return merge_in_loop(fold, states, lanes)

    def bounds(self) -> WindowBounds:
        return original_bounds(self.axis, self.position)


class CoveringWindowLoop(NamedTuple):
    """A loop over the windows that cover any of `positions`, which run from `first` to `last`."""

    axis: Axis
    positions: Value
    first: Value
    last: Value

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        spec = self.axis.spec
        assert spec
        if self.axis.covered:
            return visit(self._tap(as_value(0, spec.position)))
        start, stop = spec.covering(self.first, self.last)
        return merge_in_loop(fold, (visit(self._tap(number)) for number in loop(start, stop)), lanes)

    def _tap(self, number: Value) -> Tap:
        spec = self.axis.spec
        assert spec
        bounds, dilation = spec.bounds(number), spec.dilation.get()
        distance = self.positions - bounds.start
        tap = distance // dilation
        valid: Condition = True
        if self.positions.lanes > 1 and not self.axis.covered:
            valid = (distance >= 0) & (tap < bounds.stop)
        if spec.known.dilation != 1:
            valid = (distance % dilation).equals(0) & valid
        return Tap(number, tap if valid is True else select(valid, tap, 0), valid, lambda: bounds)

    def bounds(self) -> WindowBounds:
        raise TypeError("an element that windows cover has no window of its own")


class SingleTap(NamedTuple):
    """Reads one source, for a schedule that does the merging along this axis itself."""

    axis: Axis
    tap: Tap
    position: Value
    inside: bool = False  # the result's window is known to meet no padding

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        return visit(self.tap)

    def bounds(self) -> WindowBounds:
        return original_bounds(self.axis, self.position, inside=self.inside)
