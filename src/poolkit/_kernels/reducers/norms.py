"""Lp norms that neither overflow nor underflow where the result fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from poolkit._kernels.reducers import Element, Fold, Reducer, Site, State
from poolkit._kernels.reducers.totals import add
from poolkit._lang import (
    FLOAT64,
    Type,
    Value,
    absolute,
    bitcast,
    constant,
    convert,
    maximum,
    parameter,
    select,
    square_root,
)
from poolkit._lang.logarithms import exponential, logarithm


@dataclass(frozen=True)
class PlainNorm(Reducer):
    """For a power of 1 or infinity, or of 2 when `total` can hold every square."""

    stored: Type
    total: Type
    power: float

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.total,)

    def magnitude(self, element: Element) -> Value:
        return absolute(convert(element.load(0), self.total))

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            magnitude = self.magnitude(element)
            return (magnitude * magnitude if self.power == 2 else magnitude,)

        def larger(earlier: State, later: State) -> State:
            return (maximum(earlier[0], later[0]),)

        return Fold((constant(self.total, 0),), lift, larger if self.power == math.inf else add)

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return [convert(square_root(state[0]) if self.power == 2 else state[0], self.stored)]


@dataclass(frozen=True)
class ScaledNorm(PlainNorm):
    """Finds the largest magnitude, then sums powers of ratios to it. Any power but 2 is a parameter."""

    divisible: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    squares: bool

    @property
    def unrolled_taps(self) -> int:
        return 27 if self.squares else 4

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        (largest,) = state
        norm = self._by_squares(largest, site) if self.squares else self._by_logarithms(largest, site)
        return [convert(select((largest > 0) & (largest < math.inf), norm, largest), self.stored)]

    def _by_squares(self, largest: Value, site: Site) -> Value:
        def lift(element: Element) -> State:
            ratio = self.magnitude(element) / largest
            return (ratio * ratio,)

        return largest * square_root(site.fold(Fold((constant(FLOAT64, 0),), lift, add))[0])

    def _by_logarithms(self, largest: Value, site: Site) -> Value:
        power, bits = bitcast(parameter("power"), FLOAT64), 56 if self.stored == FLOAT64 else 34
        top_whole, top_fraction = logarithm(largest, bits)

        def lift(element: Element) -> State:
            magnitude = self.magnitude(element)
            whole, fraction = logarithm(magnitude, bits)
            term = exponential(((whole - top_whole) + (fraction - top_fraction)) * power, bits)
            return (select(magnitude > 0, term, 0),)

        whole, fraction = logarithm(site.fold(Fold((constant(FLOAT64, 0),), lift, add))[0], bits)
        # For a small power the root alone may overflow, though its product with a tiny `largest` does not.
        third = exponential((whole + fraction) / power / 3, bits)
        return largest * third * third * third
