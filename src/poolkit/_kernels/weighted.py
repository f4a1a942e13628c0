"""Reducers whose taps have weights: sums, means and variances."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._frozen import frozen
from poolkit._kernels.comparators import greater, lesser
from poolkit._kernels.reducer import (
    PLAIN,
    Element,
    Fold,
    OutputVector,
    Reducer,
    State,
    Traits,
    Wrapper,
    add,
    choose,
)
from poolkit._kernels.selection import Selector, rounded
from poolkit._lang import (
    Condition,
    Parameter,
    Type,
    Value,
    absolute,
    as_type,
    constant,
    convert,
    maximum,
    multiply_add,
    select,
    square_root,
    to_integer,
)


@frozen
class Weighted(Reducer):
    """The base of weighted reducers.

    With a selector, the state ends with the weights' sum and the elements' count.
    """

    real: Type  # of the weights, and of every field
    result: Type
    selector: Selector | None
    scale: float = dataclasses.field(default=1.0, kw_only=True)  # of the elements; the result undoes it

    def scaled(self, value: Value) -> Value:
        return value if self.scale == 1 else value * self.scale

    def unscaled(self, value: Value) -> Value:
        return value if self.scale == 1 else value * (1 / self.scale)

    def kept(self, element: Element, value: Value) -> Condition:
        """Whether an element counts. A 64-bit integer is compared before it is rounded to `value`."""
        loaded = element.load(0)
        return not self.selector or self.selector.keeps(element, loaded if loaded.type.bits == 64 else value)

    def marked(self, count: Value, result: Value) -> list[Value]:
        return [self.selector.marked(self.selector.lacks(count), result) if self.selector else result]


@frozen
class WeightedSum(Weighted):
    """Divides a weighted sum by a number, or by the weights of the "real" or the "padded" taps."""

    divisor: str | Parameter
    needs_elements: bool  # or else an empty window gives 0

    @property
    def traits(self) -> Traits:
        counts_taps = self.divisor == "padded" or (self.divisor == "real" and not self.selector)
        return PLAIN._replace(needs_bounds=counts_taps, counts_taps=counts_taps, weight=self.real)

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.real,) * (3 if self.selector else 1)

    def fold(self) -> Fold:
        identity = tuple(constant(field, 0) for field in self.state)

        def lift(element: Element) -> State:
            value = convert(element.load(0), self.real)
            return choose(
                self.kept(element, value),
                (self.scaled(value), *(constant(each, 1) for each in self.state[1:])),
                identity,
            )

        def merge_weighted(earlier: State, later: State, weight: Value) -> State:
            weighed = (
                multiply_add(term, weight, total) for total, term in zip(earlier[:2], later, strict=False)
            )
            return (*weighed, *add(earlier[2:], later[2:]))

        return Fold(identity, lift, add, merge_weighted=merge_weighted)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        total = state[0]
        if isinstance(self.divisor, Parameter):
            quotient = self.unscaled(total / self.divisor.get())
        else:
            divisor = self._weights(state, output)
            quotient = total / select(divisor > 0, divisor, 1)
            # Rounding may lift a mean of the largest numbers past them.
            largest = float(np.finfo(self.real.name).max)
            quotient = select(
                absolute(total) <= largest,
                greater(lesser(quotient, constant(self.real, largest)), constant(self.real, -largest)),
                total,
            )
        if self.result.is_float:
            result = rounded(self.selector, quotient, self.result)
        else:
            result = to_integer(quotient, self.result)
            result = (
                self.selector.off_nodata(result, convert(result, self.real) > quotient)
                if self.selector
                else result
            )
        return self.marked(state[-1], result) if self.needs_elements else [result]

    def _weights(self, state: State, output: OutputVector) -> Value:
        if not self.traits.counts_taps:
            return state[1]
        (taps,) = output.bounds()
        counted, real = (as_type(taps.counted(each), self.real) for each in (str(self.divisor), "real"))
        return state[1] + maximum(counted - real, 0) if self.selector else counted


@frozen
class WeightedVariance(Weighted):
    """Keeps a pivot, the mean's distance from it, the weighted squares about the mean, and the weights' sum.

    The pivot is one of the elements, so a large mean costs no digits. The squares are about the mean, so a
    pivot that has next to no weight costs none either.
    """

    root: bool

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(weight=self.real, unrolled_taps=9)

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.real,) * (5 if self.selector else 4)

    def fold(self) -> Fold:
        identity = tuple(constant(field, 0) for field in self.state)

        def lift(element: Element) -> State:
            value, rest = element.load(0), identity[1]
            if value.type.bits == 64 and not value.type.is_float:
                value, rest = value & -2048, convert(value & 2047, self.real)  # Each part fits a float64.
            pivot = convert(value, self.real)
            ones = (constant(each, 1) for each in self.state[3:])
            return choose(self.kept(element, pivot), (self.scaled(pivot), rest, identity[2], *ones), identity)

        def merge(earlier: State, later: State) -> State:
            pivot, total = select(earlier[3] > 0, earlier[0], later[0]), earlier[3] + later[3]
            shift = (later[0] - pivot) + (later[1] - earlier[1])
            moved = shift * (later[3] / select(total > 0, total, 1))
            squares = multiply_add(moved, shift * earlier[3], earlier[2] + later[2])
            return (pivot, earlier[1] + moved, squares, *add(earlier[3:], later[3:]))

        def merge_weighted(earlier: State, later: State, weight: Value) -> State:
            return merge(earlier, (*later[:2], later[2] * weight, later[3] * weight, *later[4:]))

        return Fold(identity, lift, merge, merge_weighted=merge_weighted)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        variance = select(state[3] > 0, state[2] / state[3] + (state[0] - state[0]), math.nan)
        exact = self.unscaled(square_root(variance) if self.root else self.unscaled(variance))
        return self.marked(state[-1], convert(exact, self.result))


@frozen
class FirstInRange(Wrapper):
    """Computes a weighted variance at its own scale, at a small one, and perhaps at a large one.

    The small scale gives the result where the squares are `huge`, and the large one where they are `tiny`.
    """

    others: tuple[WeightedVariance, ...]
    huge: float
    tiny: float

    @property
    def state(self) -> tuple[Type, ...]:
        return self.reducer.state * (1 + len(self.others))

    def _parts(self, state: State) -> list[State]:
        length = len(self.reducer.state)
        return [state[first : first + length] for first in range(0, len(state), length)]

    def fold(self) -> Fold:
        folds = [each.fold() for each in (self.reducer, *self.others)]

        def on_parts(merge: Any) -> Callable[..., State]:
            return lambda earlier, later, *weight: sum(
                (
                    merge(*pair, *weight)
                    for pair in zip(self._parts(earlier), self._parts(later), strict=True)
                ),
                (),
            )

        return Fold(
            folds[0].identity * len(folds),
            lambda element: sum((each.lift(element) for each in folds), ()),
            on_parts(folds[0].merge),
            merge_weighted=on_parts(folds[0].merge_weighted),
        )

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        own, *parts = self._parts(state)
        (result,) = self.reducer.finish(own, output)
        # Equal elements have tiny squares at any size, and may overflow at the large scale.
        wanted = [
            ~(own[2] < self.huge),
            (own[2] < self.tiny) & (parts[-1][2] + absolute(parts[-1][0]) < self.huge),
        ]
        for is_wanted, other, part in zip(wanted, self.others, parts, strict=False):
            result = select(is_wanted, other.finish(part, output)[0], result)
        return [result]
