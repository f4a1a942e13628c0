"""The variance of each window, or its root, from deviations that never cancel."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Window, extents_of
from poolkit._kernels.division import FLOAT64_BITS
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._kernels.selection import Selector
from poolkit._kernels.weighted import FirstInRange, WeightedVariance
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    Isa,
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
from poolkit._ops.base import operation
from poolkit._ops.checks import check_nodata
from poolkit._ops.count_pool import count_data, kept_elements, marked
from poolkit._ops.equivalents import Arrays, WindowAlgebra, check_summable
from poolkit._ops.jacobian import Algebra, Series, Term, count_taps, power_or_zero, weigh
from poolkit._ops.mending import Mended
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.sum_pool import SumPool, count_in_window, kept_weights
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan.loop_nest import SHORT_CHAIN, Windows

# The squares about one pivot add up to at most `count + 1` times those about the mean, and their rounding
# errors grow alike, and with the terms that are added in a row. With this many of each, float32 stays within
# 3e-4 whatever the data.
_FLOAT32_TERMS = 128

# So many numbers of 24 bits, within a few powers of two of each other, add up exactly in float64.
_SPLIT_TERMS = 2**24


class _Range(NamedTuple):
    """Sums of squares above `huge` are taken from deviations times `shrinking`; below `tiny`, `growing`."""

    huge: float
    shrinking: float
    tiny: float
    growing: float


_RANGES = {
    FLOAT32: _Range(2.0**120, 2.0**-80, 2.0**-100, 2.0**100),
    FLOAT64: _Range(2.0**1000, 2.0**-600, 2.0**-900, 2.0**700),
}


@operation("variance")
class VarPool(Mended, Reduction):
    tap_numbers: ClassVar[tuple[str, ...]] = ("weights",)
    derivative_cancels: ClassVar[bool] = True

    pooling: Pooling
    root: bool
    ddof: float
    nodata: Nodata
    dtype: str
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if self.dtype not in FLOAT_BITS:
            raise TypeError(f"dtype is {self.dtype}; a variance needs a float dtype")
        if not 0 <= self.ddof < math.inf:
            raise ValueError(f"ddof is {self.ddof!r}; use a finite number, 0 or more")
        if self.ddof and self.pooling.footprint and self.pooling.footprint.weights:
            raise ValueError(f"ddof is {self.ddof!r}, but a weighted variance takes none; leave it out")
        check_nodata(self.nodata, self.dtype, "result")

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    @property
    def keeps_unit(self) -> bool:
        return self.root

    @property
    def fewest_unmasked(self) -> int:
        return max(self.fewest, math.floor(self.ddof) + 1)

    def may_overflow(self, source: str) -> bool:
        return source in FLOAT_BITS and source != "float16"

    def least_trusted(self, source: str) -> float:
        """Squares lose digits only if the variance is a denormal."""
        least = 2.0**-1022 if source == self.dtype == "float64" else 2.0**-126
        return math.sqrt(least) if self.root else least

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        source, result = types[0], types[-1]
        is_careful = self.is_careful(isa, source)
        if windows.footprint and windows.footprint.weights:
            selector, limits = self.selector(windows, source, FLOAT64, result), _RANGES[FLOAT64]
            at_scale = functools.partial(WeightedVariance, FLOAT64, result, selector, self.root)
            if not (is_careful and source == FLOAT64):
                return at_scale()
            others = [at_scale(scale=each) for each in (limits.shrinking, limits.growing)[: 1 + self.root]]
            return FirstInRange(at_scale(), tuple(others), limits.huge, limits.tiny)
        ddof = Parameter(self.ddof, FLOAT64)
        largest = max(-source.lowest, source.highest)
        if not source.is_float and largest * (total := largest * windows.terms) < 2**FLOAT64_BITS:
            # A float holds the product of two sums if each has half its bits.
            real = FLOAT32 if result == FLOAT32 and total <= 2**12 else FLOAT64
            sums = tuple(INT32 if most < 2**31 else INT64 for most in (total, largest * total))
            selector = self.selector(windows, source, sums[0], result)
            return PowerSums(result, self.root, ddof, selector, sums, real, total >= 2**26)
        # A lone window may be merged with the next axis's, and then shares its pivot.
        by_axis = all(axis.windows > 1 and axis.terms <= SHORT_CHAIN for axis in windows.values())
        by_axis = by_axis and not windows.footprint
        is_short = windows.terms <= _FLOAT32_TERMS
        is_narrow = result != FLOAT64 and (source == FLOAT32 or source.bits <= 16) and (is_short or by_axis)
        if is_careful and (self.is_mending or windows.terms > PLAIN.unrolled_taps):
            # float64 holds every square, in less scratch than sums at three scales would take.
            is_narrow = False
        if (
            source.is_float
            and source != FLOAT64
            and not (is_narrow or is_short)
            and windows.terms <= _SPLIT_TERMS
        ):
            selector = self.selector(windows, source, FLOAT64, result)
            return SplitSums(result, self.root, ddof, selector, (FLOAT64,) * 3, FLOAT64)
        real = FLOAT32 if is_narrow else FLOAT64
        pivot = source if source.bits == 64 else real
        selector = self.selector(windows, source, pivot, result)
        longest = max(axis.terms for axis in windows.values())
        recentres = is_narrow and longest * windows.terms > _FLOAT32_TERMS**2
        scales = [1.0]
        if is_careful and (real == FLOAT32 or source == FLOAT64):
            # Underflow costs a variance only its last denormal, but a root all its digits.
            scales += [_RANGES[real].shrinking, _RANGES[real].growing][: 1 + self.root]
        return Deviations(result, self.root, ddof, selector, pivot, real, recentres, tuple(scales))

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Within a window, the variance's derivative by x is 2 * (x - mean) / (count - ddof)."""
        values, wide = residuals[0], "float64"
        summed, kept = SumPool(self.pooling, 1, None, wide, self.order), kept_elements(xp, self, residuals)
        if self.pooling.footprint:
            count = kept_weights(xp, self, residuals, wide)
            has_enough = count > 0
        else:
            counted = (
                count_data(xp, self, residuals)
                if kept
                else count_taps(xp, *self.pooling.on_padded(x.shape), values)
            )
            count = xp.astype(counted, wide)
            has_enough = count >= float(self.fewest)
        scale = weigh(xp, 2 * power_or_zero(xp, (count - self.ddof).clip(0, None), -1), has_enough)

        # The two terms cancel, which spare digits or a pivot near the mean make harmless.
        centred, zoom = xp.astype(values, wide), None
        if x.dtype == wide and all(isinstance(each, str) for each in self.pooling.boundary):
            pivot, zoom = self._frame(xp, residuals)
            centred = weigh(xp, (centred - pivot) * zoom, *kept)
            mean = xp.apply(summed, (centred,))[0] * power_or_zero(xp, count, -1)
        else:
            selection = self.selection._replace(fill=None)
            averaged = SumPool(self.pooling, "real", self.nodata, wide, self.order, selection)
            centred, mean = weigh(xp, centred, *kept), weigh(xp, xp.apply(averaged, residuals)[0], scale != 0)
        if self.root:
            deviation = weigh(xp, xp.apply(self.replace(dtype=wide), residuals)[0], scale != 0)
            deviation = deviation if zoom is None else deviation * zoom
            # The bound keeps the reciprocal finite where no one zoom suits a whole plane.
            scale = (
                scale * power_or_zero(xp, weigh(xp, deviation.clip(2.0**-1015, None), deviation != 0), -1) / 2
            )
        elif zoom is not None:
            scale = scale / zoom
        has_result = scale != 0
        return [
            Term(summed, wide, [*kept, centred], [has_result, scale]),
            Term(summed, wide, kept, [has_result, -scale * mean]),
        ]

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        """A state is a mean, the sum of the squares about it, and a count."""
        x, where = inputs[0], xp.namespace.where
        check_summable(xp.dtype(x))

        def merge(one: Arrays, other: Arrays) -> Arrays:
            count, shift = one[2] + other[2], other[0] - one[0]
            share = other[2] / where(count > 0, count, 1)
            return one[0] + shift * share, one[1] + other[1] + shift * one[2] * (shift * share), count

        kept = kept_elements(xp, self, inputs)
        values = weigh(xp, xp.astype(x, "float64"), *kept)
        ones = weigh(xp, xp.namespace.ones_like(values), *kept)
        is_weighted = self.pooling.footprint and self.pooling.footprint.weights
        weighed = (lambda one, weight: [one[0], one[1] * weight, one[2] * weight]) if is_weighted else None

        def at_scale(scale: float) -> tuple[Array, Array]:
            """The squares of the scaled elements about their mean, and the result that they give."""
            _, squares, count = xp.fold(
                merge, [values * scale, values * 0, ones], [0, 0, 0], self.pooling, weighed
            )
            variance = where(count > self.ddof, squares / (count - self.ddof), math.nan)
            if self.root:
                return squares, xp.namespace.sqrt(variance) / scale
            # XLA would join two divisions by the scale into one by its square, which is 0.
            return squares, variance if scale == 1 else (xp.namespace.sqrt(variance) / scale) ** 2

        (squares, result), limits = at_scale(1), _RANGES[FLOAT64]
        if xp.dtype(x) == "float64":
            result = where(squares < limits.huge, result, at_scale(limits.shrinking)[1])
        if xp.dtype(x) == "float64" and self.root:
            grown, tiny = at_scale(limits.growing)
            result = where((squares < limits.tiny) & (grown < limits.huge), tiny, result)
        return [marked(xp, self, inputs, xp.astype(result, self.dtype))]

    def _frame(self, xp: Algebra, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """For each plane of float64: a pivot, and a power of two to multiply the distances from it by.

        The pivot is the number nearest to 0 within the plane's range, so it is no farther from any element
        than 0 is. The zoom keeps sums of huge elements finite, or else reciprocals of tiny deviations.
        """
        values = inputs[0]
        for kept in kept_elements(xp, self, inputs):
            values = xp.namespace.where(kept, values, math.nan)
        extents = extents_of(tuple(values.shape), self.pooling.axes)
        planes = Pooling(self.pooling.axes, tuple([Window(extent, extent) for extent in extents]))
        lowest, highest = (
            xp.apply(MinMaxPool(planes, largest, math.nan, ("values",), self.order), (values,))[0]
            for largest in (False, True)
        )
        ones, is_huge = xp.namespace.ones_like(lowest), (lowest < -(2.0**900)) | (highest > 2.0**900)
        zoom = xp.namespace.where(is_huge, ones * 2.0**-64, ones * 2.0**64)
        return weigh(xp, lowest, lowest > 0) + weigh(xp, highest, highest < 0), zoom


@frozen
class Variance(Reducer):
    result: Type
    root: bool
    ddof: Parameter
    selector: Selector | None

    def quotient(
        self, squares: Value, count: Value, scale: Value | int = 1, unit: Value | None = None
    ) -> Sequence[Value]:
        """The result, from `scale` times the sum of the squares of deviations that are counted in `unit`s."""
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
    """Plain sums of each element's powers, and their count unless the window's bounds tell it."""

    sums: tuple[Type, ...]
    real: Type  # in which they are finished

    @abstractmethod
    def powers(self, value: Value) -> State: ...

    @abstractmethod
    def from_sums(self, count: Value, *sums: Value) -> Sequence[Value]:
        """The result, from `real` numbers."""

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
    """For small integers, whose sums are exact."""

    recentres: bool  # on the integer nearest the mean, since the products of the sums would be rounded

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
    """For floats of at most 24 bits, whose squares are added up in two halves.

    Squares cancel only where the elements are of one magnitude, and there all three sums are exact.
    """

    def powers(self, value: Value) -> State:
        square = value * value
        high = bitcast(bitcast(square, INT64) & -(2 ** (53 - 24)), FLOAT64)
        return value, high, square - high

    def from_sums(self, count: Value, *sums: Value) -> Sequence[Value]:
        """Moves the sums to a pivot of 24 bits beside the mean, which rounds nothing either."""
        share = 1 / count
        pivot = convert(convert(sums[0] * share, FLOAT32), FLOAT64)
        total, high, low = (
            each - count * power for each, power in zip(sums, self.powers(pivot), strict=True)
        )
        spread = high - 2 * pivot * total + low - total * total * share
        return self.quotient(select(spread < 0, 0, spread), count)


@frozen
class Deviations(Variance):
    """A pivot, the sum of deviations from it, the sum of their squares, and their count.

    The pivot is one of the elements, so a large mean costs no digits, and equal elements give exactly 0.
    Both sums follow again for each further scale, which the deviations are multiplied by.
    """

    pivot: Type  # 64-bit integers stay so, since no float holds them
    real: Type
    recentres: bool  # on the mean, whenever a state is normalised
    scales: tuple[float, ...]  # 1, and then perhaps those of the `_Range`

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
        """The elements of both, as deviations from the first's pivot."""
        pivot, own, count, sums = kept[0], added[0], added[3], []
        for scale, held, (total, squares) in zip(self.scales, _sums(kept), _sums(added), strict=True):
            shift = self._shift(pivot, own, count, scale)
            moved = multiply_add(count, shift, total)
            sums += [held[0] + moved, multiply_add(shift, total + moved, held[1] + squares)]
        return pivot, *sums[:2], kept[3] + count, *sums[2:]

    def _shift(self, pivot: Value, own: Value, count: Value, scale: float) -> Value:
        """From one pivot to another, which has this many elements, times the scale."""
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
            limits, size = _RANGES[self.real], absolute(squares)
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
    """The two sums of `Deviations` at each scale."""
    return [state[first : first + 2] for first in (1, *range(4, len(state), 2))]
