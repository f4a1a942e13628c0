"""Sums and means, and their gradients."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from poolkit._kernels.frames import Span
from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State, choose
from poolkit._kernels.reducers.division import divide_to_even
from poolkit._kernels.reducers.nodata import Skipping, is_data, nodata_value
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    UINT64,
    Integer,
    Type,
    Value,
    as_type,
    clamp,
    constant,
    convert,
    maximum,
    parameter,
    select,
)


def add(earlier: State, later: State) -> State:
    return tuple(map(operator.add, earlier, later))


@dataclass(frozen=True)
class Sum(Reducer):
    """A window's sum over a divisor: a count of its taps, a constant, or the parameter "divisor"."""

    total: Type
    result: Type
    divisor: Literal["real", "padded", "given"] | int
    negated: bool = False
    skipping: Skipping = "nothing"
    counter: Type | None = None  # of the elements that are not nodata
    total_bits: int = 0  # for integers: enough for the sum's magnitude
    small_divisor: bool = True

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.total, self.counter) if self.counter else (self.total,)

    @property
    def needs_spans(self) -> bool:
        return self.divisor == "padded" or (self.divisor == "real" and not self.counter)

    def fold(self) -> Fold:
        identity = tuple(constant(element, 0) for element in self.state)

        def lift(element: Element) -> State:
            value = element.load(0)
            widened = convert(value, self.total)
            if not self.counter:
                return (widened,)
            present = is_data(value if self.total.bits > 64 else widened, self.skipping)
            return choose(present, (widened, constant(self.counter, 1)), identity)

        return Fold(identity, lift, add)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        quotient = self._quotient(-state[0] if self.negated else state[0], self._divisor(state, site))
        return [select(state[1].equals(0), nodata_value(self.result), quotient) if self.counter else quotient]

    def _divisor(self, state: State, site: Site) -> Integer:
        if isinstance(self.divisor, int):
            return self.divisor
        if self.divisor == "given":
            return parameter("divisor", UINT64)
        count = _count(site, self.divisor) if self.needs_spans else state[1]
        if self.counter and self.divisor == "padded":
            count = state[1] + as_type(count - _count(site, "real"), self.counter)
        return maximum(count, 1)

    def _quotient(self, total: Value, divisor: Integer) -> Value:
        if self.result.is_float:
            if not total.type.is_float:
                total = convert(
                    total, FLOAT32 if self.result == FLOAT32 and self.total_bits <= 24 else FLOAT64
                )
            real = as_type(divisor, total.type)
            # Lanes often share a reciprocal, and rounding to 16 bits dwarfs its error.
            return convert(total * (1 / real) if self.result.is_half else total / real, self.result)
        quotient = divide_to_even(total, divisor, self.total_bits, small_divisor=self.small_divisor)
        lowest, highest = (
            max(self.result.lowest, total.type.lowest),
            min(self.result.highest, total.type.highest),
        )
        return convert(clamp(quotient, lowest, highest), self.result)


def _count(site: Site, divisor: str) -> Integer:
    count: Integer = 1
    for span in site.spans():
        count = count * span.counted(divisor)
    return count


@dataclass(frozen=True)
class MeansGradient(Sum):
    """The sum over the covering windows, each scaled up for the taps that its divisor left out."""

    counted: Literal["real", "padded"] | None = None

    def fold(self) -> Fold:
        def weigh(state: State, span: Span) -> State:
            if span.complete or not self.counted:
                return state
            size, count = span.frame.number("size"), span.counted(self.counted)
            return (state[0] * (as_type(size, self.total) / as_type(count, self.total)),)

        return super().fold()._replace(weigh=weigh if self.counted else None)
