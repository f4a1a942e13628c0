"""Lp norms of windows, which neither overflow nor underflow where the result fits."""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, ceil_divide, product
from poolkit._kernels.powers import LARGEST_KNOWN_POWER, raised, unless_special
from poolkit._kernels.reducer import (
    PLAIN,
    QUADRATIC,
    Element,
    Fold,
    OutputVector,
    Reducer,
    State,
    Traits,
    add,
)
from poolkit._lang import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Isa,
    Parameter,
    Type,
    Value,
    absolute,
    constant,
    convert,
    maximum,
    multiply_add,
    select,
    square_root,
)
from poolkit._lang.logarithms import (
    exponent_of,
    exponential,
    logarithm,
    nearest_whole,
    power_of_two,
    saturating_exponential,
    split,
)
from poolkit._ops.base import operation
from poolkit._ops.checks import check_float
from poolkit._ops.equivalents import Arrays, WindowAlgebra, summing_dtype
from poolkit._ops.jacobian import Algebra, Eager, Series, Term, along, power_or_zero, weigh
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.slopes import NormSlope, SpreadSlopes, spreads_slopes
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.windowed import EVERYTHING, Reduction
from poolkit._plan import precision
from poolkit._plan.loop_nest import SHORT_CHAIN, Windows

# Up to these powers, float64 holds x**(p - 1) and dy / y**(p - 1) over the whole range of the dtype.
_LARGEST_SEPARABLE_POWER = {"float16": 32, "bfloat16": 6, "float32": 6, "float64": 2}

# Up to these powers, float64 holds every x**p, and the sum of any number of them.
_LARGEST_UNSCALED_POWER = {FLOAT16: 42, BFLOAT16: 7, FLOAT32: 6.75}

# Below the least power, the root magnifies rounding. Above the most, powers of numbers near 1 overflow.
_LEAST_POWER, _MOST_POWER = 1 / 16, 512

# A power with this many bits after the point gives an exact product with any exponent.
_LEADING_BITS = 32


@operation("norm")
class LpPool(Reduction):
    nodata, selection = None, EVERYTHING

    pooling: Pooling
    power: float
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_float(inputs[0])
        super().check(inputs)
        if not self.power > 0:
            raise ValueError(f"p is {self.power!r}; use a number above 0, or infinity")

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        stored, power = types[0], float(self.power)
        if power in (1, math.inf):
            chain = precision.longest_chain(windows) if power == 1 else 1
            return PlainNorm(stored, precision.float_accumulator(stored, stored, chain), power)
        if not _LEAST_POWER <= power <= _MOST_POWER:
            return NormOfRatios(stored, FLOAT64, math.inf, Parameter(power, FLOAT64))
        fits = power <= _LARGEST_UNSCALED_POWER.get(stored, 0)
        # A half-integer power costs a square root, and would give a scaled sum a fractional exponent.
        known = power if (power * (2 if fits else 1)).is_integer() and power <= LARGEST_KNOWN_POWER else None
        leading = math.ldexp(round(math.ldexp(power, _LEADING_BITS)), -_LEADING_BITS)
        numbers = (Parameter(each, FLOAT64) for each in (power, 1 / power, leading, power - leading))
        return (PowerSum if fits else ScaledPowerSum)(stored, known, *numbers)

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        """Saves the inputs, and a copy of the norms if `fused_gradient` would otherwise recompute them."""
        return [*inputs, results[0] * 1] if self._is_fused(xp.dtype(inputs[0])) else inputs

    def _is_fused(self, dtype: str) -> bool:
        """Whether `NormSlope` can raise an element and its norm to their powers separately."""
        return (
            not self.pooling.footprint
            and _LEAST_POWER <= self.power <= _LARGEST_SEPARABLE_POWER[dtype]
            and dtype != "float64"
        )

    def fused_gradient(self, xp: Eager, x: TensorMeta, residuals: Sequence[Array], dy: Array) -> Array | None:
        if not (self._is_fused(x.dtype) and spreads_slopes(xp, self.pooling, dy)):
            return None
        values, norms = residuals
        if FLOAT_BITS[x.dtype] == 16:  # The result was rounded too far.
            (norms,) = xp.apply(self, [xp.astype(values, "float32")])
        spread = SpreadSlopes(self.pooling, NormSlope, x.shape, x.dtype, self.order, (self.power - 1,))
        return xp.launch((spread,), [dy, norms, values], ())[0]

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Within a window of norm y, the derivative by x is sign(x) * |x / y| ** (p - 1)."""
        values, pooling, power, order = residuals[0], self.pooling, self.power, self.order
        if power == math.inf:
            taps = xp.apply(MinMaxPool(pooling, True, None, ("taps",), order), (abs(values),))
            return [
                Term(
                    SelectAtArgmax(pooling, order, box_extremes=True),
                    x.dtype,
                    [xp.namespace.sign(values)],
                    positions=taps,
                )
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
        """Folds states that hold the largest magnitude, and the sum of the powers of the ratios to it."""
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
    """Divides the windows into groups within which none overlap.

    Returns the number of groups, and each window's group.
    """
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


@frozen
class PlainNorm(Reducer):
    """Reduces to the sum or the maximum of the magnitudes, for a power of 1 or infinity."""

    stored: Type
    accumulator: Type
    power: float

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.accumulator,)

    @property
    def traits(self) -> Traits:
        return PLAIN

    def magnitude(self, element: Element) -> Value:
        return absolute(convert(element.load(0), self.accumulator))

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            return (self.magnitude(element),)

        def larger(earlier: State, later: State) -> State:
            return (maximum(earlier[0], later[0]),)

        return Fold((constant(self.accumulator, 0),), lift, larger if self.power == math.inf else add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [convert(state[0], self.stored)]


@frozen
class PowerSum(Reducer):
    """Adds up the powers in float64, for dtypes and powers that cannot leave its range."""

    stored: Type
    known: float | None  # the power, if it is compiled in
    power: Parameter
    reciprocal: Parameter
    leading: Parameter  # the power's first bits
    trailing: Parameter

    @property
    def state(self) -> tuple[Type, ...]:
        return (FLOAT64,)

    @property
    def traits(self) -> Traits:
        is_costly = self.known is None or not self.known.is_integer()
        return PLAIN._replace(has_costly_lift=is_costly, unrolled_taps=4 if self.known is None else 27)

    @property
    def bits(self) -> int:
        return 56 if self.stored == FLOAT64 else 32

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            magnitude = absolute(convert(element.load(0), FLOAT64))
            return (raised(magnitude, self.known or self.power, self.bits),)

        return Fold((constant(FLOAT64, 0),), lift, add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [convert(self.root(state[0]), self.stored)]

    def root(self, total: Value, scale: Value | float = 0) -> Value:
        """Returns the p-th root of `total * 2**scale`. The scale must be 0 if the power is compiled in."""
        if self.known in (2, 4):
            return square_root(total if self.known == 2 else square_root(total))
        exponent, factor = split(total, denormal=False)
        logarithms = (exponent + scale + logarithm(factor, self.bits)) * self.reciprocal.get()
        return unless_special(total, saturating_exponential(logarithms, self.bits))


@frozen
class ScaledPowerSum(PowerSum):
    """Keeps the sum together with a whole exponent of 2 that scales it, so that no power overflows."""

    @property
    def state(self) -> tuple[Type, ...]:
        return (FLOAT64, FLOAT64)

    @property
    def traits(self) -> Traits:
        return super().traits._replace(unrolled_taps=4 if self.known is None else 9)

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            magnitude = absolute(convert(element.load(0), FLOAT64))
            if self.known:
                exponent = exponent_of(magnitude)
                return (raised(magnitude * power_of_two(-exponent), self.known), exponent * self.known)
            exponent, factor = split(magnitude, denormal=self.stored == FLOAT64)
            scale = nearest_whole(exponent * self.power.get())
            rest = multiply_add(logarithm(factor, self.bits), self.power.get(), self._excess(exponent, scale))
            return (unless_special(magnitude, exponential(rest, self.bits)), scale)

        def merge(one: State, other: State) -> State:
            scale = select(one[1] > other[1], one[1], other[1])

            def rescaled(total: Value, own: Value) -> Value:
                # What lies further down is lost in the sum all the same, and an infinity must not meet a 0.
                return total * power_of_two(select(own - scale > -700, own - scale, -700))

            return (rescaled(*one) + rescaled(*other), scale)

        return Fold((constant(FLOAT64, 0), constant(FLOAT64, -1100 * _MOST_POWER)), lift, merge)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        total, scale = state
        exponent = select(total > 0, nearest_whole(scale * self.reciprocal.get()), 0)
        root = self.root(total, 0 if self.known else -self._excess(exponent, scale))
        half = nearest_whole(exponent * 0.5)
        return [convert(root * power_of_two(half) * power_of_two(exponent - half), self.stored)]

    def _excess(self, exponent: Value, scale: Value) -> Value:
        """Computes `exponent * power - scale` without losing the digits that cancel."""
        return exponent * self.leading.get() - scale + exponent * self.trailing.get()


@frozen
class NormOfRatios(PlainNorm):
    """Serves extreme powers: it finds the largest magnitude, and then sums powers of the ratios to it."""

    exponent: Parameter

    @property
    def traits(self) -> Traits:
        return QUADRATIC._replace(unrolled_taps=4)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        (largest,), power, bits = state, self.exponent.get(), 56
        top_exponent, top_factor = split(largest)

        def lift(element: Element) -> State:
            magnitude = self.magnitude(element)
            exponent, factor = split(magnitude)
            below = (exponent - top_exponent) + (logarithm(factor, bits) - logarithm(top_factor, bits))
            return (select(magnitude > 0, saturating_exponential(below * power, bits), 0),)

        exponent, factor = split(output.fold(Fold((constant(FLOAT64, 0),), lift, add))[0])
        # For a small power the root alone may overflow, though its product with a tiny `largest` does not.
        third = saturating_exponential((exponent + logarithm(factor, bits)) / power / 3, bits)
        return [convert(unless_special(largest, largest * third * third * third), self.stored)]
