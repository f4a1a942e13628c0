"""The reducers of sums and means, and of their gradients."""

import math
from collections.abc import Sequence
from typing import Literal

from poolkit._frozen import frozen
from poolkit._kernels.division import FLOAT64_BITS, divide_to_even
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._kernels.selection import Selector, rounded
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    Constant,
    Integer,
    Parameter,
    Type,
    Value,
    absolute,
    as_type,
    clamp,
    constant,
    convert,
    maximum,
    select,
    small_as_type,
)

UNSCALED: tuple[float, ...] = (1.0,)

# What a mean divides by: the number of real elements, or that number plus declared padding.
Counted = Literal["real", "padded"]


@frozen
class Sum(Reducer):
    accumulator: Type
    result: Type
    divisor: Counted | Constant | Parameter  # its magnitude
    negated: bool
    selector: Selector | None = None
    counter: Type | None = None  # of the elements that count
    sum_bits: int = 0  # for integers: enough for the sum's magnitude
    # A masked sum of integers keeps its count in the accumulator's spare bits, so one addition merges both.
    count_bits: int = 0  # the low bits of an integer sum that hold the count, if any do
    small_divisor: bool = True
    tabled: bool = False  # whether the divisor is among the `tabled_divisors`
    # Floats are added up once at each of these scales, which are powers of two. The first finite sum is used.
    scales: tuple[float, ...] = UNSCALED

    @property
    def state(self) -> tuple[Type, ...]:
        counters = [self.counter] if self.counter and not self.count_bits else []
        return (*[self.accumulator] * len(self.scales), *counters)

    @property
    def traits(self) -> Traits:
        needs_bounds = self.divisor == "padded" or (self.divisor == "real" and not self.counter)
        return PLAIN._replace(
            needs_bounds=needs_bounds, counts_taps=needs_bounds, invertible=not self.accumulator.is_float
        )

    def fold(self) -> Fold:
        identity = tuple(constant(element, 0) for element in self.state)

        def lift(element: Element) -> State:
            value = element.load(0)
            widened = convert(value, self.accumulator)
            terms = tuple(widened if scale == 1 else widened * scale for scale in self.scales)
            if not self.selector:
                return terms
            kept = self.selector.keeps(element, value if self.accumulator.bits > 64 else widened)
            terms = (widened << self.count_bits | 1,) if self.count_bits else terms
            return choose(kept, (*terms, *(constant(each, 1) for each in self.state[len(terms) :])), identity)

        return Fold(identity, lift, add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        state, undoing = self._at_one_scale(self.unpacked(state))
        quotient = self._quotient(
            -state[0] if self.negated else state[0], self._divisor(state, output), undoing
        )
        return [
            self.selector.marked(self.selector.lacks(state[1]), quotient)
            if self.selector and self.counter
            else quotient
        ]

    def unpacked(self, state: State) -> State:
        """Returns the sum and any count as separate fields, even if the state packs them into one number."""
        if self.counter and self.count_bits:
            return state[0] >> self.count_bits, convert(state[0] & (2**self.count_bits - 1), self.counter)
        return state

    def _at_one_scale(self, state: State) -> tuple[State, Value | None]:
        """Chooses the first finite sum. Returns the state with only that, and the factor to unscale it."""
        if self.scales == UNSCALED:
            return state, None
        undoings = [constant(self.accumulator, 1 / scale) for scale in self.scales]
        if len(self.scales) == 1:
            return state, undoings[0]
        is_finite = absolute(state[0]) < math.inf
        return (select(is_finite, *state[:2]), *state[2:]), select(is_finite, *undoings)

    def saturated(self, integer: Value) -> Value:
        """Clamps an integer to the range of the result's type."""
        result, own = self.result, integer.type
        return clamp(integer, max(result.lowest, own.lowest), min(result.highest, own.highest))

    def _divisor(self, state: State, output: OutputVector) -> Integer:
        if not isinstance(self.divisor, str):
            return self.divisor.get()
        count = count_in_window(output, self.divisor) if self.traits.needs_bounds else state[1]
        if self.counter and self.divisor == "padded":
            count = state[1] + as_type(count - count_in_window(output, "real"), self.counter)
        return maximum(count, 1)

    def _quotient(self, total: Value, divisor: Integer, undoing: Value | None) -> Value:
        result = self.result
        if result.is_float:
            if not total.type.is_float:
                real_type = FLOAT32 if result == FLOAT32 and self.sum_bits <= 24 else FLOAT64
                total = (small_as_type if self.sum_bits <= FLOAT64_BITS else convert)(total, real_type)
            real = (small_as_type if self.small_divisor else as_type)(divisor, total.type)
            # Lanes often share a reciprocal, and rounding to 16 bits dwarfs its error.
            if result.is_half:
                return rounded(
                    self.selector, total * (1 / real * undoing if undoing is not None else 1 / real), result
                )
            return rounded(
                self.selector, total / real * undoing if undoing is not None else total / real, result
            )
        quotient = divide_to_even(
            total, divisor, self.sum_bits, small_divisor=self.small_divisor, tabled=self.tabled
        )
        held = convert(self.saturated(quotient), result)
        if not (self.selector and self.selector.beside):
            return held
        return self.selector.off_nodata(held, quotient * as_type(divisor, total.type) > total)


def count_in_window(output: OutputVector, divisor: Counted) -> Integer:
    count: Integer = 1
    for bounds in output.bounds():
        count = count * bounds.counted(divisor)
    return count


@frozen
class MeansGradient(Sum):
    """Adds up the covering windows' gradients, each scaled up for the taps that its divisor left out."""

    counted: Counted | None = None

    @property
    def traits(self) -> Traits:
        return super().traits._replace(has_scale=self.counted is not None)

    def fold(self) -> Fold:
        def scale(state: State, bounds: WindowBounds) -> State:
            if bounds.complete or not self.counted:
                return state
            size, count = bounds.spec.size.get(), bounds.counted(self.counted)
            factor = as_type(size, self.accumulator) / as_type(count, self.accumulator)
            return tuple(total * factor for total in state)

        return super().fold()._replace(scale=scale if self.counted else None)
