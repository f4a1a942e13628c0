"""Reducers that read saved taps, each of which names the element that won a window."""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._kernels.indices import index_of
from poolkit._kernels.pointwise import Pointwise
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, Traits
from poolkit._lang import (
    Condition,
    Type,
    Value,
    as_type,
    bitcast,
    constant,
    convert,
    isa,
    minimum,
    select,
    signed,
    unsigned,
)


@frozen
class AtTaps(Pointwise):
    """The base of reducers that read at saved taps.

    A tap that names no real element counts as none, so a wrong one never leads out of the array.
    """

    @property
    def traits(self) -> Traits:
        return super().traits._replace(needs_bounds=True)

    def is_valid(self, tap: Value, output: OutputVector) -> Condition:
        valid = tap.differs(-1) & (tap >= 0)
        for bounds in output.bounds():
            position = bounds.position(tap)
            valid = valid & (position >= 0) & (position < bounds.spec.extent.get())
        return valid


@frozen
class IndexAtTap(AtTaps):
    @property
    def traits(self) -> Traits:
        return super().traits._replace(gives_indices=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [select(self.is_valid(state[0], output), index_of(state[0], output, self.result), -1)]


@frozen
class WinnersGradient(Reducer):
    """Adds up the gradients of the windows that an element won. Without overlap, it only moves bits."""

    stored: Type
    accumulator: Type | None
    box_extremes: bool

    @property
    def traits(self) -> Traits:
        return Traits(splittable=True, commutes=True, box_extremes=self.box_extremes)

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.accumulator or unsigned(self.stored.bits),)

    def fold(self) -> Fold:
        held = self.state[0]

        def lift(element: Element) -> State:
            taps = element.load(1)
            # A comparison as wide as the gradient gives a mask that selects it without being repacked.
            wide = signed(max(held.bits, taps.type.bits))
            # Masking the taps serves every result that reads them.
            won = convert(select(element.is_valid(), taps, -1), wide).equals(as_type(element.tap(), wide))
            return (self._share(won, element.load(0)),)

        def merge(earlier: State, later: State) -> State:
            return (earlier[0] + later[0] if self.accumulator else earlier[0] | later[0],)

        return Fold((constant(held, 0),), lift, merge, masks=True, reads_taps=True, sequential=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [self.rounded(state)]

    def rounded(self, state: State) -> Value:
        total = state[0] + 0.0 if self._adds_under_mask else state[0]
        return convert(total, self.stored) if self.accumulator else bitcast(total, self.stored)

    def _share(self, won: Value, gradient: Value) -> Value:
        held = (convert if self.accumulator else bitcast)(gradient, self.state[0])
        # Adding -0 changes no number, so choosing and adding can be one masked instruction.
        return select(won, held, -0.0 if self._adds_under_mask else 0)

    @property
    def _adds_under_mask(self) -> bool:
        return self.accumulator is not None and isa().masks_arithmetic


@frozen
class WinningRowsGradient(WinnersGradient):
    """Takes the gradient along a window's first axis alone: each row's sum, and its winner's tap within it.

    It needs `box_extremes`, by which one tap serves all the windows that chose a row. A row that none chose
    gets a tap past its end.
    """

    tap: Type  # unsigned
    row: int  # taps

    @property
    def state(self) -> tuple[Type, ...]:
        return (*super().state, self.tap)

    def fold(self) -> Fold:
        sums = super().fold()

        def lift(element: Element) -> State:
            within = element.load(1) - as_type(element.tap(), self.tap)
            return (self._share(within < self.row, element.load(0)), within)

        def merge(earlier: State, later: State) -> State:
            return (*sums.merge(earlier, later), minimum(earlier[1], later[1]))

        return Fold((*sums.identity, constant(self.tap, -1)), lift, merge, reads_taps=True)
