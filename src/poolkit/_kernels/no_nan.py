"""Merging as if there were no NaN, while watching for one."""

from poolkit._frozen import frozen
from poolkit._kernels.reducer import Element, Fold, State, Wrapper
from poolkit._lang import (
    Type,
    Value,
    Variable,
    any_lane,
    constant,
    cse,
    isa,
    optimization_barrier,
    shuffle,
    splat,
)

# Enough that an addition seldom waits for the last.
_ACCUMULATORS = 4


class NaNDetector:
    """Detects a NaN by adding values up. Opposite infinities give a false alarm, which costs only time."""

    def __init__(self, element: Type, lanes: int) -> None:
        self._lanes = min(lanes, isa().vector_bytes // element.size)
        self._totals = [Variable(splat(constant(element, 0), self._lanes)) for _ in range(_ACCUMULATORS)]

    def add(self, value: Value) -> None:
        for first in range(0, value.lanes, self._lanes):
            part = shuffle(value, [min(first + lane, value.lanes - 1) for lane in range(self._lanes)])
            total = self._totals.pop(0)
            total.set(total.get() + part)
            self._totals.append(total)
            optimization_barrier(total.get())

    def suspects_nan(self) -> Value:
        first, *others = (total.get() for total in self._totals)
        total = sum(others, first)
        return any_lane(total.differs(total))


@frozen
class AssumeNoNaN(Wrapper):
    """The speculative fast path of a reducer. Its results count only if the detector suspects nothing."""

    detector: NaNDetector

    def fold(self) -> Fold:
        fold = self.reducer.fold()
        assert fold.merge_nnan

        def lift(element: Element) -> State:
            state = fold.lift(element)
            cse((self.detector, state[0].text), lambda: self.detector.add(state[0]))
            return state

        return fold._replace(lift=lift, merge=fold.merge_nnan)
