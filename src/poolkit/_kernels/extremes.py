"""The reducers of a maximum or minimum: its value alone, and its value with its tap."""

import dataclasses
from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._kernels.comparators import (
    Comparator,
    NoNaNComparator,
    RaisingComparator,
)
from poolkit._kernels.indices import index_of
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._kernels.selection import Selector
from poolkit._lang import (
    Condition,
    Integer,
    Type,
    Value,
    as_type,
    constant,
    convert,
    select,
)


@frozen
class MinMax(Reducer):
    """Finds the extreme value alone.

    An optional `counter` in the state tracks whether any element counted or, if `min_count` needs it, how
    many.
    """

    comparator: Comparator
    selector: Selector | None
    counter: Type | None

    @property
    def state(self) -> tuple[Type, ...]:
        return tuple(filter(None, (self.comparator.compared, self.counter)))

    @property
    def traits(self) -> Traits:
        may_meet_nan = self.comparator.compared.is_float and not isinstance(
            self.comparator, (NoNaNComparator, RaisingComparator)
        )
        counts = bool(self.counter and self.selector and self.selector.least)
        return PLAIN._replace(
            idempotent=not counts, weight=self.comparator.height, has_nnan_merge=may_meet_nan
        )

    def fold(self) -> Fold:
        fold, comparator = self._fold(), self.comparator
        if isinstance(comparator, RaisingComparator):

            def merge_raised(earlier: State, later: State, height: Value) -> State:
                key = comparator.raised(later[0], height, settles_ties=not self.traits.commutes)
                return fold.merge(earlier, (key, *later[1:]))

            return fold._replace(merge_weighted=merge_raised)
        if not self.traits.has_nnan_merge:
            return fold
        without_nan = NoNaNComparator(comparator.stored, comparator.compared, comparator.largest)
        return fold._replace(merge_nnan=dataclasses.replace(self, comparator=without_nan).fold().merge)

    def _fold(self) -> Fold:
        identity = (self.comparator.identity(), *(constant(element, 0) for element in self.state[1:]))

        counts = not self.traits.idempotent

        def lift(element: Element) -> State:
            return self._lifted(
                element, identity, *[constant(each, 1 if counts else -1) for each in self.state[1:]]
            )

        def merge(earlier: State, later: State) -> State:
            seen = [earlier[1] + later[1] if counts else earlier[1] | later[1]] if self.counter else []
            return (self.comparator.better(earlier[0], later[0]), *seen)

        return Fold(identity, lift, merge, idempotent=not counts, exact=True)

    def _lifted(self, element: Element, identity: State, *others: Value) -> State:
        state = (self.comparator.key(element.load(0)), *others)
        compared = element.load(0) if state[0].type.bits > 64 else state[0]
        return choose(self.selector.keeps(element, compared), state, identity) if self.selector else state

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [
            self.narrowed(
                state[0], self.selector.lacks(state[1]) if self.selector and self.counter else False
            )
        ]

    def narrowed(self, key: Value, empty: Condition) -> Value:
        value = self.comparator.value(key)
        return self.selector.marked(empty, self.selector.off_nodata(value, False)) if self.selector else value


@frozen
class ArgMinMax(MinMax):
    """Finds the first best element and its tap."""

    tap: Type
    results: tuple[tuple[str, Type], ...]
    # Whether the tap -1 marks an empty state. If not, only padding is skipped, which the bounds reveal.
    marks_empty: bool

    @property
    def state(self) -> tuple[Type, ...]:
        return tuple(filter(None, (self.comparator.compared, self.tap, self.counter)))

    @property
    def traits(self) -> Traits:
        gives_indices = any(name == "indices" for name, _ in self.results)
        return super().traits._replace(commutes=False, needs_bounds=True, gives_indices=gives_indices)

    def _fold(self) -> Fold:
        skips, counters = self.marks_empty, self.state[2:]
        identity = (
            self.comparator.identity(),
            constant(self.tap, -1 if skips else 0),
            *(constant(each, 0) for each in counters),
        )

        def lift(element: Element) -> State:
            return self._lifted(
                element, identity, constant(self.tap, 0), *(constant(each, 1) for each in counters)
            )

        def merge(earlier: State, later: State) -> State:
            beaten = self.comparator.beats(later[0], earlier[0]) | (skips and earlier[1].equals(-1))
            return (*choose(beaten, later[:2], earlier[:2]), *add(earlier[2:], later[2:]))

        def merge_unordered(one: State, other: State) -> State:
            in_order = one[1] < other[1]
            return merge(choose(in_order, one, other), choose(in_order, other, one))

        def offset_index(state: State, taps: Integer) -> State:
            moved = state[1] + as_type(taps, self.tap)
            return (state[0], select(state[1].equals(-1), -1, moved) if skips else moved, *state[2:])

        return Fold(identity, lift, merge, merge_unordered=merge_unordered, offset_index=offset_index)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        value, tap, *count = state
        empty: Condition = False
        if self.marks_empty:
            empty = self.selector.lacks(*count) if self.selector and count else tap.equals(-1)
        else:
            # The worst value ties with padding. Then all real elements hold it, and the first one wins.
            first: Integer = 0
            for bounds in output.bounds():
                first = first + bounds.first * bounds.spec.tap_stride.get()
                if bounds.spec.may_be_empty and isinstance(bounds.first, Value):
                    empty = bounds.first.equals(bounds.stop) | empty
            tap = select(value.equals(self.comparator.identity()), as_type(first, self.tap), tap)

        def result(name: str, element: Type) -> Value:
            if name == "values":
                return self.narrowed(value, empty)
            found = convert(tap, element) if name == "taps" else index_of(tap, output, element)
            return select(empty, -1, found)

        return [result(*wanted) for wanted in self.results]
