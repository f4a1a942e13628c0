"""Reading at saved taps or at indices, and sending gradients back to taps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State
from poolkit._lang import (
    INT64,
    UINT64,
    Condition,
    Integer,
    Type,
    Value,
    as_type,
    bitcast,
    constant,
    convert,
    dialect,
    minimum,
    parameter,
    select,
    signed,
    unsigned,
)


def index_of(tap: Value, site: Site, element: Type) -> Value:
    """A tap's row-major position among the pooled axes."""
    index: Integer = 0
    for span in site.spans():
        index = index + span.position(tap) * span.frame.given("index_step")
    return as_type(index, element)


def is_index(index: Value) -> Value:
    """Whether an index of any type names one of the pooled positions."""
    return convert(index, UINT64) < parameter("positions", UINT64)


def offset_of(index: Value, operand: int, rank: int) -> Value:
    """The bytes from an operand's first pooled position to this one, when they lie along `rank` axes."""
    rest, offset = convert(index, INT64), constant(INT64, 0)
    for axis in range(rank - 1, 0, -1):
        extent = parameter(("indexed extent", operand, axis))
        offset, rest = offset + rest % extent * parameter(("indexed stride", operand, axis)), rest // extent
    return offset + rest * parameter(("indexed stride", operand, 0))


@dataclass(frozen=True)
class Pointwise(Reducer):
    """Folds nothing: the state is the first operand's element at the result's own position."""

    loaded: Type

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.loaded,)

    def fold(self) -> Fold:
        return Fold((constant(self.loaded, 0),), lambda element: (element.load(0),), lambda _, later: later)


@dataclass(frozen=True)
class Convert(Pointwise):
    result: Type

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return [convert(state[0], self.result)]


@dataclass(frozen=True)
class Fill(Pointwise):
    number: int

    def fold(self) -> Fold:
        return super().fold()._replace(lift=lambda _: (constant(self.loaded, self.number),))

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return state


@dataclass(frozen=True)
class AtTaps(Pointwise):
    """Taps that name no real element count as none, so a wrong one never leads out of the array."""

    result: Type

    @property
    def needs_spans(self) -> bool:
        return True

    def is_real(self, tap: Value, site: Site) -> Condition:
        real = tap.differs(-1) & (tap >= 0)
        for span in site.spans():
            position = span.position(tap)
            real = real & (position >= 0) & (position < span.frame.given("extent"))
        return real


@dataclass(frozen=True)
class IndexAtTap(AtTaps):
    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return [select(self.is_real(state[0], site), index_of(state[0], site, self.result), -1)]


@dataclass(frozen=True)
class ElementAtTap(AtTaps):
    def finish(self, state: State, site: Site) -> Sequence[Value]:
        pointer, offsets = site.anchor(1)
        for span in site.spans():
            offsets = offsets + convert(span.position(state[0]), INT64) * parameter((span.frame.key, "bytes"))
        return [pointer.gather(self.result, offsets, self.is_real(state[0], site))]


@dataclass(frozen=True)
class ElementAtIndex(Pointwise):
    result: Type
    rank: int

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        pointer, offsets = site.anchor(1)
        return [pointer.gather(self.result, offsets + offset_of(state[0], 1, self.rank), is_index(state[0]))]


@dataclass(frozen=True)
class WinnersGradient(Reducer):
    """The sum of the gradients of the windows that an element won. Without overlap, it only moves bits."""

    separable: ClassVar[bool] = False

    stored: Type
    total: Type | None

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.total or unsigned(self.stored.bits),)

    def fold(self) -> Fold:
        held = self.state[0]

        def lift(element: Element) -> State:
            taps = element.load(1)
            # A comparison as wide as the gradient gives a mask that selects it without being repacked.
            wide = signed(max(held.bits, taps.type.bits))
            # Masking the taps serves every result that reads them.
            won = convert(select(element.is_real(), taps, -1), wide).equals(as_type(element.tap(), wide))
            return (self._share(won, element.load(0)),)

        def merge(earlier: State, later: State) -> State:
            return (earlier[0] + later[0] if self.total else earlier[0] | later[0],)

        return Fold((constant(held, 0),), lift, merge, masks=True, chains=dialect().family != "nvptx")

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return [self.rounded(state)]

    def rounded(self, state: State) -> Value:
        total = state[0] + 0.0 if self._adds_under_mask else state[0]
        return convert(total, self.stored) if self.total else bitcast(total, self.stored)

    def _share(self, won: Value, gradient: Value) -> Value:
        held = (convert if self.total else bitcast)(gradient, self.state[0])
        # Adding -0 changes no number, so choosing and adding can be one masked instruction.
        return select(won, held, -0.0 if self._adds_under_mask else 0)

    @property
    def _adds_under_mask(self) -> bool:
        return self.total is not None and dialect().masks_arithmetic


@dataclass(frozen=True)
class WinningRowsGradient(WinnersGradient):
    """The same along a window's first axis alone: the sum for each row, and its winner's tap within it.

    Windows that chose the same row of elements also chose the same element of it, so one tap serves them all.
    A row that none chose gets a tap past its end.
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

        return Fold((*sums.identity, constant(self.tap, -1)), lift, merge)
