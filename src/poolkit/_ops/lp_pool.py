"""Lp norms of windows, which neither overflow nor underflow where the result fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from poolkit._arrays import Array, TensorMeta
from poolkit._geometry import Order, Pooling, ceil_divide, product
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, add
from poolkit._lang import (
    FLOAT64,
    Isa,
    Parameter,
    Type,
    Value,
    absolute,
    constant,
    convert,
    maximum,
    select,
    square_root,
)
from poolkit._lang.logarithms import exponential, logarithm
from poolkit._ops.base import operation
from poolkit._ops.checks import check_float
from poolkit._ops.equivalents import Arrays, WindowAlgebra, summing_dtype
from poolkit._ops.jacobian import Algebra, Series, Term, along, power_or_zero, weigh
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.windowed import Reduction
from poolkit._plan import precision
from poolkit._plan.loop_nest import SHORT_CHAIN, Windows

# Up to these powers, float64 holds x**(p - 1) and dy / y**(p - 1) over the whole range of the dtype.
_LARGEST_SEPARABLE_POWER = {"float16": 32, "bfloat16": 6, "float32": 6, "float64": 2}


@operation("norm")
class LpPool(Reduction):
    pooling: Pooling
    power: float
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_float(inputs[0])
        super().check(inputs)
        if not self.power > 0:
            raise ValueError(f"p is {self.power!r}; use a number above 0, or infinity")

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        stored, power = types[0], self.power
        if power in (1, math.inf):
            chain = precision.longest_chain(windows) if power == 1 else 1
            return PlainNorm(stored, precision.float_accumulator(stored, stored, chain), power)
        if power == 2 and stored != FLOAT64:
            return PlainNorm(stored, FLOAT64, power)
        return ScaledNorm(stored, FLOAT64, math.inf, None if power == 2 else Parameter(power, FLOAT64))

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Within a window of norm y, the derivative by x is sign(x) * |x / y| ** (p - 1)."""
        (values,), pooling, power, order = residuals, self.pooling, self.power, self.order
        if power == math.inf:
            taps = xp.apply(MinMaxPool(pooling, True, None, ("taps",), order), (abs(values),))
            return [
                Term(SelectAtArgmax(pooling, order), x.dtype, [xp.namespace.sign(values)], positions=taps)
            ]
        if power == 1:
            return [Term(SumPool(pooling, 1, None, x.dtype, order), x.dtype, [xp.namespace.sign(values)])]

        overlaps = any(window.span > window.stride for window in pooling.windows)
        separable = overlaps and power <= _LARGEST_SEPARABLE_POWER[x.dtype]
        is_long = product([ceil_divide(each.span, each.stride) for each in pooling.windows]) > SHORT_CHAIN
        wide = xp.available_dtype("float64") if separable or is_long or x.dtype == "float64" else "float32"
        values, summed = xp.astype(values, wide), SumPool(pooling, 1, None, wide, order)
        # Computed again because the result may have been rounded to 16 bits, or changed in place.
        (norms,) = xp.apply(self, (values,))
        if separable and wide == "float64":
            return [
                Term(
                    summed,
                    wide,
                    [_signed_power(xp, values, power - 1)],
                    [power_or_zero(xp, norms, 1 - power)],
                )
            ]

        # Dividing by y before raising to the power avoids overflow, but each element must then have one y.
        count, groups = _disjoint_groups(xp, pooling, norms)

        def term(group: Any) -> Term:
            chosen = [groups == group] if count > 1 else []
            (scale,) = xp.apply(summed.transpose(x.shape, wide), (weigh(xp, norms, *chosen),))
            ratio = weigh(xp, values, scale != 0) / xp.namespace.where(scale != 0, scale, 1)
            return Term(summed, wide, [_signed_power(xp, ratio, power - 1)], chosen)

        return [Series(count, term)]

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        """A state is the largest magnitude, and the sum of the powers of the ratios to it."""
        dtype, power, where = xp.dtype(inputs[0]), self.power, xp.namespace.where
        if power == math.inf:
            return xp.fold(
                lambda one, other: [xp.namespace.maximum(*one, *other)], [abs(inputs[0])], [0], self.pooling
            )

        def merge(*states: Arrays) -> Arrays:
            top = xp.namespace.maximum(states[0][0], states[1][0])
            one, other = (total * where(own == top, 1, own / top) ** power for own, total in states)
            return top, one + other

        wide = summing_dtype(self.pooling.taps, dtype) if power in (1, 2) else "float64"
        magnitudes = abs(xp.astype(inputs[0], wide))
        top, total = xp.fold(merge, [magnitudes, xp.namespace.ones_like(magnitudes)], [0, 0], self.pooling)
        return [xp.astype(where((top > 0) & (top < math.inf), top * total ** (1 / power), top), dtype)]


def _disjoint_groups(xp: Algebra, pooling: Pooling, pooled: Array) -> tuple[int, Array]:
    """How many groups of windows share no element within themselves, and the group of each window."""
    count, groups = 1, 0
    for axis, window in zip(pooling.axes, pooling.windows, strict=True):
        period, extent = ceil_divide(window.span, window.stride), pooled.shape[axis]
        period = min(period, extent) if type(extent) is int else period
        count, groups = (
            count * period,
            groups * period + along(xp.arange(extent, pooled) % period, axis, pooled.ndim),
        )
    return count, groups


def _signed_power(xp: Algebra, base: Array, exponent: float) -> Array:
    if exponent % 2 == 1:
        return base if exponent == 1 else base ** int(exponent)
    return xp.namespace.sign(base) * power_or_zero(xp, abs(base), exponent)


@dataclass(frozen=True)
class PlainNorm(Reducer):
    """For a power of 1 or infinity, or of 2 when the accumulator can hold every square."""

    stored: Type
    accumulator: Type
    power: float

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.accumulator,)

    def magnitude(self, element: Element) -> Value:
        return absolute(convert(element.load(0), self.accumulator))

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            magnitude = self.magnitude(element)
            return (magnitude * magnitude if self.power == 2 else magnitude,)

        def larger(earlier: State, later: State) -> State:
            return (maximum(earlier[0], later[0]),)

        return Fold((constant(self.accumulator, 0),), lift, larger if self.power == math.inf else add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [convert(square_root(state[0]) if self.power == 2 else state[0], self.stored)]


@dataclass(frozen=True)
class ScaledNorm(PlainNorm):
    """Finds the largest magnitude, then sums powers of ratios to it."""

    splittable: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    exponent: Parameter | None  # None for 2

    @property
    def unrolled_taps(self) -> int:
        return 4 if self.exponent else 27

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        (largest,) = state
        exponent = self.exponent
        norm = (
            self._by_logarithms(largest, exponent.get(), output)
            if exponent
            else self._by_squares(largest, output)
        )
        return [convert(select((largest > 0) & (largest < math.inf), norm, largest), self.stored)]

    def _by_squares(self, largest: Value, output: OutputVector) -> Value:
        def lift(element: Element) -> State:
            ratio = self.magnitude(element) / largest
            return (ratio * ratio,)

        return largest * square_root(output.fold(Fold((constant(FLOAT64, 0),), lift, add))[0])

    def _by_logarithms(self, largest: Value, power: Value, output: OutputVector) -> Value:
        bits = 56 if self.stored == FLOAT64 else 34
        top_whole, top_fraction = logarithm(largest, bits)

        def lift(element: Element) -> State:
            magnitude = self.magnitude(element)
            whole, fraction = logarithm(magnitude, bits)
            term = exponential(((whole - top_whole) + (fraction - top_fraction)) * power, bits)
            return (select(magnitude > 0, term, 0),)

        whole, fraction = logarithm(output.fold(Fold((constant(FLOAT64, 0),), lift, add))[0], bits)
        # For a small power the root alone may overflow, though its product with a tiny `largest` does not.
        third = exponential((whole + fraction) / power / 3, bits)
        return largest * third * third * third
