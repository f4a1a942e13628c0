"""Merging as if there were no NaN, while watching for one."""

from collections.abc import Sequence
from dataclasses import dataclass

from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State
from poolkit._lang import Type, Value, Variable, any_lane, constant, dialect, pin, remember, shuffle, splat

# Enough that an addition seldom waits for the last.
_TOTALS = 4


class Watch:
    """Adds values up, since a NaN survives that. Opposite infinities give a false alarm, and no more."""

    def __init__(self, element: Type, lanes: int) -> None:
        self._lanes = min(lanes, dialect().vector_bytes // element.size)
        self._totals = [Variable(splat(constant(element, 0), self._lanes)) for _ in range(_TOTALS)]

    def add(self, value: Value) -> None:
        for first in range(0, value.lanes, self._lanes):
            part = shuffle(value, [min(first + lane, value.lanes - 1) for lane in range(self._lanes)])
            total = self._totals.pop(0)
            total.set(total.get() + part)
            self._totals.append(total)
            pin(total.get())

    def suspects_nan(self) -> Value:
        first, *others = (total.get() for total in self._totals)
        total = sum(others, first)
        return any_lane(total.differs(total))


@dataclass(frozen=True)
class Hasty(Reducer):
    reducer: Reducer
    watch: Watch

    @property
    def state(self) -> tuple[Type, ...]:
        return self.reducer.state

    def fold(self) -> Fold:
        fold = self.reducer.fold()
        assert fold.merge_numbers

        def lift(element: Element) -> State:
            state = fold.lift(element)
            remember((self.watch, state[0].text), lambda: self.watch.add(state[0]))
            return state

        return fold._replace(lift=lift, merge=fold.merge_numbers)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return self.reducer.finish(state, site)
