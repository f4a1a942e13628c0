"""The most frequent element of a window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State, choose
from poolkit._kernels.reducers.nodata import Skipping, is_data, nodata_value
from poolkit._kernels.reducers.totals import add
from poolkit._lang import Type, Value, constant, convert, select


@dataclass(frozen=True)
class MostFrequent(Reducer):
    """Each element counts its equals. That is quadratic in the taps, and free of branches and tables."""

    divisible: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    stored: Type
    label: Type
    counter: Type
    skipping: Skipping

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.label, self.counter)

    @property
    def unrolled_taps(self) -> int:
        return 16

    def _label(self, element: Element) -> Value:
        return convert(element.load(0), self.label)

    def fold(self) -> Fold:
        identity = (constant(self.label, 0), constant(self.counter, 0))

        def lift(element: Element) -> State:
            label = self._label(element)
            equals = Fold(
                identity[1:], lambda other: (convert(self._label(other).equals(label), self.counter),), add
            )
            state = (label, *element.site.fold(equals))
            return (
                state
                if self.skipping == "nothing"
                else choose(is_data(label, self.skipping), state, identity)
            )

        def merge(one: State, other: State) -> State:
            return choose((other[1] > one[1]) | (other[1].equals(one[1]) & (other[0] < one[0])), other, one)

        return Fold(identity, lift, merge)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        label, count = state
        if self.skipping != "nothing":
            label = select(count.equals(0), nodata_value(self.label), label)
        return [convert(label, self.stored)]
