"""Reducers that fold nothing, for the element-wise steps of a plan."""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits
from poolkit._lang import Type, Value, constant, convert, select


@frozen
class Pointwise(Reducer):
    """A reducer whose state is the first operand's element at the result's own position."""

    loaded: Type
    result: Type

    @property
    def traits(self) -> Traits:
        return PLAIN

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.loaded,)

    def fold(self) -> Fold:
        return Fold((constant(self.loaded, 0),), lambda element: (element.load(0),), lambda _, later: later)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [convert(state[0], self.result)]


@frozen
class Fill(Pointwise):
    number: int

    def fold(self) -> Fold:
        return super().fold()._replace(lift=lambda _: (constant(self.loaded, self.number),))


@frozen
class Quotient(Pointwise):
    """Divides the first operand by the second, which has the result's type. A divisor of 0 gives 0."""

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.result,)

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            divisor = element.load(1)
            return (select(divisor.equals(0), 0, convert(element.load(0), self.result) / divisor),)

        return Fold((constant(self.result, 0),), lift, lambda _, later: later)
