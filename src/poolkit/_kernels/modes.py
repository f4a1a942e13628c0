"""Reducers that find the most frequent label of a window."""

import math
from collections.abc import Callable, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.ranks import KeyReducer
from poolkit._kernels.reducer import (
    QUADRATIC,
    Element,
    Fold,
    OutputVector,
    State,
    Traits,
    add,
    choose,
    counting,
)
from poolkit._kernels.tally import Tally, TallySpec
from poolkit._lang import MASK, Condition, Type, Value, Variable, as_type, constant, convert, is_nan, select

# The most taps whose every pair is worth writing out.
_UNROLLED_TAPS = 16


@frozen
class MostFrequent(KeyReducer):
    """Finds the mode by counting each element's equals.

    That is quadratic in the taps, but needs no branch or table.
    """

    stored: Type
    by_tap: bool  # whether the earliest tap wins a tie, rather than the smallest label

    @property
    def traits(self) -> Traits:
        return QUADRATIC._replace(unrolled_taps=_UNROLLED_TAPS)

    def _counting(self, holds: Callable[[Value], Condition]) -> Fold:
        def counts(element: Element) -> Condition:
            label, kept = self.read(element)
            return holds(label) & kept

        return counting(self.counter, counts)

    def electing(self, votes: Callable[[Value], Value]) -> Fold:
        """Returns a fold that picks the label with the most `votes`.

        Its state is a label, its votes, and the number that settles a tie.
        """
        identity = tuple(
            constant(each, 0) for each in (self.key, self.counter, self.counter if self.by_tap else self.key)
        )

        def lift(element: Element) -> State:
            label, kept = self.read(element)
            count = select(is_nan(label), self.counter.highest, votes(label))
            return choose(
                kept, (label, count, as_type(element.tap(), self.counter) if self.by_tap else label), identity
            )

        def merge(one: State, other: State) -> State:
            return choose((other[1] > one[1]) | (other[1].equals(one[1]) & (other[2] < one[2])), other, one)

        return Fold(identity, lift, merge, reads_taps=self.by_tap)

    def mode(self, output: OutputVector) -> Value:
        return output.fold(self.electing(lambda label: output.fold(self._counting(label.equals))[0]))[0]

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self._marked(state[0], self.mode(output))

    def results(self, count: Value, has_nan: Condition, label: Value) -> Sequence[Value]:
        """Finishes a mode that a schedule has found by itself. The label of an empty window is ignored."""
        label = select(count.equals(0), 0, label)
        return self._marked(count, select(has_nan, math.nan, label) if self.key.is_float else label)

    def _marked(self, count: Value, label: Value) -> Sequence[Value]:
        mode = convert(label, self.stored)
        return [self.selector.marked(self.selector.lacks(count), mode) if self.selector else mode]


@frozen
class Tallied(MostFrequent):
    """Finds one window's mode in two passes: the first counts labels in a table, and the second reads it."""

    table: TallySpec

    @property
    def traits(self) -> Traits:
        return QUADRATIC._replace(unrolled_taps=1)

    def mode(self, output: OutputVector) -> Value:
        tally, has_nan = Tally(self.table, self.counter), Variable(constant(MASK, 0))

        def enter(element: Element) -> State:
            label, kept = self.read(element)
            tally.add(label, element.is_valid() & kept)
            has_nan.set(has_nan.get() | (is_nan(label) & element.is_valid() & kept))
            return ()

        def lift(element: Element) -> State:
            label, kept = self.read(element)
            is_top = tally.count(label).equals(tally.most()) & kept
            tie = as_type(element.tap(), self.counter) if self.by_tap else label
            return choose(is_top, (label, tie), last)

        # Among the labels with the most votes, one comparison settles the tie.
        election = self.electing(tally.count)
        last = tuple(constant(each.type, each.type.highest) for each in election.identity[::2])
        tying = Fold(
            last, lift, lambda one, other: choose(other[1] < one[1], other, one), reads_taps=self.by_tap
        )
        best = [Variable(field) for field in election.identity]
        for _ in tally.shares(lambda: output.fold(Fold((), enter, add, masks=True))):
            label, tie = output.fold(tying)
            state = election.merge(tuple(field.get() for field in best), (label, tally.most(), tie))
            for field, value in zip(best, state, strict=True):
                field.set(value)
        label, votes, _ = (field.get() for field in best)
        label = select(votes > 0, label, 0)
        return select(has_nan.get(), math.nan, label) if self.key.is_float else label
