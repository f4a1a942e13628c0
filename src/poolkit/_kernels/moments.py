"""The reducers of a variance or its root, none of which cancels however large the mean is.

Rounded sums of squares would cancel, and a running mean would need a division for every merge.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._kernels.selection import Selector
from poolkit._kernels.sums import count_in_window
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    Parameter,
    Type,
    Value,
    absolute,
    as_type,
    bitcast,
    constant,
    convert,
    multiply_add,
    round_to_integer,
    select,
    signed,
    small_as_type,
    splat,
    square_root,
)


class Range(NamedTuple):
    """The limits of a safe sum of squares, and the scales that bring other sums within them.

    A sum above `huge` is taken from deviations times `shrinking`, and one below `tiny` from deviations times
    `growing`.
    """

    huge: float
    shrinking: float
    tiny: float
    growing: float


RANGES = {
    FLOAT32: Range(2.0**120, 2.0**-80, 2.0**-100, 2.0**100),
    FLOAT64: Range(2.0**1000, 2.0**-600, 2.0**-900, 2.0**700),
}


@frozen
class Variance(Reducer):
    result: Type
    root: bool
    ddof: Parameter
    selector: Selector | None

    def quotient(
        self, squares: Value, count: Value, scale: Value | int = 1, unit: Value | None = None
    ) -> Sequence[Value]:
        """Finishes the result from `squares`, which is `scale` times the sum of squared deviations.

        If the deviations were scaled, `unit` undoes that.
        """
        freedom = count - convert(self.ddof.get(), count.type)
        if self.result.bits < squares.type.bits:
            # Lanes often share a reciprocal, and rounding to the result dwarfs its error.
            variance = squares * select(freedom > 0, 1 / (freedom * scale), math.nan)
        else:
            variance = select(freedom > 0, squares / (freedom * scale), math.nan)
        exact = square_root(variance) if self.root else variance
        if unit is not None:
            exact = exact * unit if self.root else exact * unit * unit
        result = convert(exact, self.result)
        return [self.selector.marked(self.selector.lacks(count), result) if self.selector else result]


@frozen
class Moments(Variance):
    """Keeps plain sums of the elements' powers, and their count unless the window's bounds give it."""

    sums: tuple[Type, ...]
    real: Type  # in which they are finished

    @abstractmethod
    def powers(self, value: Value) -> State: ...

    @abstractmethod
    def from_sums(self, count: Value, *sums: Value) -> Sequence[Value]:
        """Finishes the result from the count and the sums, which have the type `real`."""

    @property
    def state(self) -> tuple[Type, ...]:
        return (*self.sums, self.sums[0]) if self.selector else self.sums

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(
            needs_bounds=not self.selector,
            counts_taps=not self.selector,
            invertible=not self.sums[0].is_float,
        )

    def fold(self) -> Fold:
        identity = tuple(constant(element, 0) for element in self.state)

        def lift(element: Element) -> State:
            value = convert(element.load(0), self.sums[0])
            if not self.selector:
                return self.powers(value)
            kept = self.selector.keeps(element, value)
            return (*self.powers(select(kept, value, 0)), as_type(kept, value.type))

        return Fold(identity, lift, add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        count = state[-1] if self.selector else count_in_window(output, "real")
        return self.from_sums(*(small_as_type(each, self.real) for each in (count, *state[: len(self.sums)])))


@frozen
class PowerSums(Moments):
    """Adds up small integers and their squares, which is exact."""

    recentres: bool  # whether to move to the integer nearest the mean, where products of the sums would round

    def powers(self, value: Value) -> State:
        return value, convert(value, self.sums[1]) * convert(value, self.sums[1])

    def from_sums(self, count: Value, *sums: Value) -> Sequence[Value]:
        total, squares = sums
        if self.recentres:
            pivot = small_as_type(round_to_integer(total * (1 / count)), self.real)
            moved = total - count * pivot
            total, squares = moved, squares - pivot * (total + moved)
        return self.quotient(count * squares - total * total, count, count)


@frozen
class SplitSums(Moments):
    """Adds up floats of at most 24 bits in float64, with each square split into a high and a low part.

    Squares cancel only where the elements are of one magnitude, and there all three sums are exact.
    """

    def powers(self, value: Value) -> State:
        square = value * value
        high = bitcast(bitcast(square, INT64) & -(2 ** (53 - 24)), FLOAT64)
        return value, high, square - high

    def from_sums(self, count: Value, *sums: Value) -> Sequence[Value]:
        """Moves the sums to a 24-bit pivot near the mean, which is also exact, and finishes the result."""
        share = 1 / count
        pivot = convert(convert(sums[0] * share, FLOAT32), FLOAT64)
        total, high, low = (
            each - count * power for each, power in zip(sums, self.powers(pivot), strict=True)
        )
        spread = high - 2 * pivot * total + low - total * total * share
        return self.quotient(select(spread < 0, 0, spread), count)


@frozen
class Deviations(Variance):
    """Keeps a pivot, the sum of the deviations from it, the sum of their squares, and their count.

    The pivot is one of the elements, so a large mean costs no digits, and equal elements give exactly 0. For
    each further scale, the state ends with both sums again, of the deviations times that scale.
    """

    pivot: Type  # 64-bit integers stay so, since no float holds them
    real: Type
    recentres: bool  # whether the pivot moves to the mean whenever a state is normalised
    scales: tuple[float, ...]  # 1, and then perhaps those of the `Range`

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.pivot, *[self.real] * (1 + 2 * len(self.scales)))

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(is_sequential=True)

    def fold(self) -> Fold:
        # Adding -0 changes no number, so LLVM drops the additions of a lone element's sums. And x86 can
        # select by the sign of an empty count, with no comparison.
        zero = constant(self.real, -0.0)
        zeros = (zero,) * (len(self.state) - 1)
        identity = (constant(self.pivot, 0), *zeros)

        def lift(element: Element) -> State:
            value = convert(element.load(0), self.pivot)
            # LLVM folds a vector of known counts into the merges, but not a scalar that selects vectors.
            state = (value, zero, zero, splat(constant(self.real, 1), value.lanes), *zeros[3:])
            return choose(self.selector.keeps(element, value), state, identity) if self.selector else state

        def merge(earlier: State, later: State) -> State:
            is_empty = bitcast(earlier[3], signed(self.real.bits)) < 0
            return self._joined((select(is_empty, later[0], earlier[0]), *earlier[1:]), later)

        def recentre(state: State) -> State:
            mean = state[0] + state[1] / select(state[3] > 1, state[3], 1)
            return self._joined((mean, *zeros), state)

        fold = Fold(identity, lift, merge, sequential=self.traits.is_sequential)
        return fold._replace(normalize=recentre) if self.recentres else fold

    def _joined(self, kept: State, added: State) -> State:
        """Merges two states, and expresses all deviations from the first one's pivot."""
        pivot, own, count, sums = kept[0], added[0], added[3], []
        for scale, held, (total, squares) in zip(self.scales, _sums(kept), _sums(added), strict=True):
            shift = self._shift(pivot, own, count, scale)
            moved = multiply_add(count, shift, total)
            sums += [held[0] + moved, multiply_add(shift, total + moved, held[1] + squares)]
        return pivot, *sums[:2], kept[3] + count, *sums[2:]

    def _shift(self, pivot: Value, own: Value, count: Value, scale: float) -> Value:
        """Returns `(own - pivot) * scale`, where `own` is the pivot of a state of `count` elements."""
        if not pivot.type.is_float:
            distance = convert(convert(select(own > pivot, own - pivot, pivot - own), UINT64), self.real)
            return select(own > pivot, distance, -distance)
        if scale > 1:
            # An empty state's pivot is 0, which is infinitely far at this scale from any large one.
            return select(count > 0, (own - pivot) * scale, 0)
        return own - pivot if scale == 1 else multiply_add(own, scale, pivot * -scale)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        pivot, total, squares, count = state[:4]
        unit = None
        if len(self.scales) > 1:
            limits, size = RANGES[self.real], absolute(squares)
            unit = constant(self.real, 1)
            outside = [~(size < limits.huge), size < limits.tiny]
            for is_taken, sums, scale in zip(outside, _sums(state)[1:], self.scales[1:], strict=False):
                other = (*sums, constant(self.real, 1 / scale))
                total, squares, unit = choose(is_taken, other, (total, squares, unit))
        spread = squares - total * (total / count)
        # A NaN or an infinity that is alone in its window has met no subtraction yet.
        spread = select(spread < 0, 0, spread) + (pivot - pivot if pivot.type.is_float else -0.0)
        return self.quotient(spread, count, unit=unit)


def _sums(state: State) -> list[State]:
    """Returns the two sums of `Deviations` at each scale."""
    return [state[first : first + 2] for first in (1, *range(4, len(state), 2))]
