"""The largest or smallest element of a window, and where it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State, choose
from poolkit._kernels.reducers.nodata import Skipping, is_data, nodata_value
from poolkit._kernels.reducers.picks import index_of
from poolkit._kernels.reducers.rankings import NumberRanking, Ranking
from poolkit._lang import (
    Condition,
    Integer,
    Type,
    Value,
    as_type,
    constant,
    convert,
    select,
    signed,
)


@dataclass(frozen=True)
class Extreme(Reducer):
    """The value alone. With nodata, the state also says whether any element was seen."""

    ranking: Ranking
    skipping: Skipping

    @property
    def state(self) -> tuple[Type, ...]:
        key = self.ranking.compared
        return (key,) if self.skipping == "nothing" else (key, signed(key.bits))

    @property
    def minds_nan(self) -> bool:
        return self.ranking.compared.is_float and not isinstance(self.ranking, NumberRanking)

    def fold(self) -> Fold:
        fold, ranking = self._fold(), self.ranking
        if not self.minds_nan:
            return fold
        of_numbers = replace(self, ranking=NumberRanking(ranking.stored, ranking.compared, ranking.largest))
        return fold._replace(merge_numbers=of_numbers.fold().merge)

    def _fold(self) -> Fold:
        identity = (self.ranking.worst(), *(constant(element, 0) for element in self.state[1:]))

        def lift(element: Element) -> State:
            value = self.ranking.key(element.load(0))
            if self.skipping == "nothing":
                return (value,)
            return choose(is_data(value, self.skipping), (value, constant(self.state[1], -1)), identity)

        def merge(earlier: State, later: State) -> State:
            seen = [earlier[1] | later[1]] if len(earlier) > 1 else []
            return (self.ranking.better(earlier[0], later[0]), *seen)

        return Fold(identity, lift, merge, idempotent=True)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return [self.narrowed(state[0], self.skipping != "nothing" and state[1].equals(0))]

    def narrowed(self, value: Value, empty: Condition) -> Value:
        if self.skipping != "nothing":
            value = select(empty, nodata_value(value.type), value)
        return self.ranking.value(value)


@dataclass(frozen=True)
class ArgExtreme(Extreme):
    """The first best element and its tap."""

    tap: Type
    results: tuple[tuple[str, Type], ...]

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.ranking.compared, self.tap)

    @property
    def needs_spans(self) -> bool:
        return True

    def _fold(self) -> Fold:
        # Only with nodata does the state mark "no element yet"; `finish` can tell that of padding.
        skips = self.skipping != "nothing"
        identity = (self.ranking.worst(), constant(self.tap, -1 if skips else 0))

        def lift(element: Element) -> State:
            state = (self.ranking.key(element.load(0)), constant(self.tap, 0))
            return choose(is_data(state[0], self.skipping), state, identity) if skips else state

        def merge(earlier: State, later: State) -> State:
            displaced = self.ranking.displaces(later[0], earlier[0])
            return choose(displaced | (skips and earlier[1].equals(-1)), later, earlier)

        def merge_unordered(one: State, other: State) -> State:
            in_order = one[1] < other[1]
            return merge(choose(in_order, one, other), choose(in_order, other, one))

        def label(state: State, taps: Integer) -> State:
            labelled = state[1] + as_type(taps, self.tap)
            return (state[0], select(state[1].equals(-1), -1, labelled) if skips else labelled)

        return Fold(identity, lift, merge, merge_unordered=merge_unordered, label=label)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        value, tap = state
        empty: Condition = False
        if self.skipping != "nothing":
            empty = tap.equals(-1)
        else:
            # The worst value ties with padding. Then all real elements hold it, and the first one wins.
            first: Integer = 0
            for span in site.spans():
                first = first + span.first * span.frame.number("weight")
                if span.frame.hollow and isinstance(span.first, Value):
                    empty = span.first.equals(span.stop) | empty
            tap = select(value.equals(self.ranking.worst()), as_type(first, self.tap), tap)

        def result(name: str, element: Type) -> Value:
            if name == "values":
                return self.narrowed(value, empty)
            found = convert(tap, element) if name == "taps" else index_of(tap, site, element)
            return select(empty, -1, found)

        return [result(*wanted) for wanted in self.results]
