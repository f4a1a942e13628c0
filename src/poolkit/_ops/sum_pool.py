"""Sums and means of windows, as a sum over a divisor, and their transpose, which is their gradient."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._geometry import Order, Pooling, Shape, extents_of, is_below, rounds_up, with_extents
from poolkit._kernels.division import SMALL_DIVISOR, tabled_divisors
from poolkit._kernels.pointwise import Quotient
from poolkit._kernels.reducer import Reducer
from poolkit._kernels.sums import UNSCALED, Counted, MeansGradient, Sum
from poolkit._kernels.weighted import WeightedSum
from poolkit._lang import (
    BFLOAT16,
    BOOL,
    FLOAT64,
    UINT64,
    Constant,
    Isa,
    Parameter,
    Type,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_nodata, check_result_dtype
from poolkit._ops.count_pool import all_kept, count_data, kept_elements, marked, off_nodata
from poolkit._ops.equivalents import (
    Arrays,
    WindowAlgebra,
    check_summable,
    count_elements,
    sum_weights,
    summing_dtype,
)
from poolkit._ops.jacobian import Algebra, Eager, Series, Term, count_taps, power_or_zero, weigh
from poolkit._ops.mending import Mended, mending_kind
from poolkit._ops.slopes import MeanSlope, SpreadSlopes, spreads_slopes
from poolkit._ops.windowed import EVERYTHING, Backward, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import counting_footprint
from poolkit._plan.loop_nest import Windows, make_loop_nest, windows_by_axis
from poolkit._schedules import dispatch

# What is counted in each window, or a constant (1 for a sum).
Divisor = Counted | int

# A divisor that is compiled in divides faster, but costs a kernel of its own. Small ones are few.
_LARGEST_COMPILED_DIVISOR = 64

# A gradient that is shared among this many elements is worth dividing once, in a launch of its own.
_MANY_SHARES = 32

# No sum of floats overflows after each is multiplied by this.
_SHRINKING = 2.0**-64

# float32 holds every bfloat16 exactly after dividing it by this, and then also the sum of as many.
_BFLOAT16_TERMS = 2**16


@operation("total")
class SumPool(Mended, Reduction):
    may_be_adaptive: ClassVar[bool] = True
    tap_numbers: ClassVar[tuple[str, ...]] = ("weights",)

    pooling: Pooling
    divisor: Divisor
    nodata: Nodata
    dtype: str
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        _check_quotient(inputs[0], self.divisor, self.dtype)
        check_nodata(self.nodata, self.dtype, "result")

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    @property
    def fewest(self) -> int:
        return 0 if self.selection.min_count == 0 and not isinstance(self.divisor, str) else super().fewest

    def avoids_nodata(self, source: str) -> bool:
        """Is true only for a mean. Sums are left as they are, as is a mean whose empty windows give 0."""
        is_mean = self.divisor != 1 and self.fewest > 0
        return is_mean and self.may_hit_nodata(source, stays_between=self.divisor == "real")

    def skips_cheaply(self, isa: Isa) -> bool:
        """Is false for a CPU's mean over a footprint, which must also count its taps where it meets padding.

        A GPU counts them everywhere, which spares it a dozen launches for the edges.
        """
        counts_taps = bool(self.pooling.footprint) and isinstance(self.divisor, str)
        return not counts_taps or self._counts_data or isa.is_gpu

    def may_overflow(self, source: str) -> bool:
        return _can_overflow(source)

    def least_trusted(self, source: str) -> float:
        """Is above 0 for a weighted mean, whose products may underflow though the mean does not."""
        is_weighted = self.pooling.footprint is not None and bool(self.pooling.footprint.weights)
        is_exposed = is_weighted and isinstance(self.divisor, str) and source != "float64"
        return 2.0**-126 / precision.LEAST_FLOAT32_WEIGHT if is_exposed else 0

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        source, result, divisor, taps = types[0], types[-1], self.divisor, self.pooling.present_taps
        if windows.footprint and windows.footprint.weights:
            real = precision.weighted_accumulator(source, result, windows)
            # The weights of the padding are a difference of two sums.
            real = FLOAT64 if self.is_mending or (divisor == "padded" and self._counts_data) else real
            by = divisor if isinstance(divisor, str) else Parameter(divisor, real)
            # A mean's weights add up to less than 1, and so cannot make its sum overflow.
            is_careful = self.is_careful(isa, source) and _can_overflow(source.name, real.name)
            scale = _room_for(windows.footprint.weights) if is_careful and not isinstance(by, str) else 1.0
            selector = self.selector(windows, source, real, result)
            return WeightedSum(real, result, selector, by, self.fewest > 0, scale=scale)
        if isinstance(divisor, str) and not self.selector(windows, source) and not windows.skips_padding:
            divisor = taps
        scales, bits = UNSCALED, 0
        if source.is_float:
            accumulator, scales = _summing(self, isa, source, result, precision.longest_chain(windows), taps)
        else:
            largest = taps if isinstance(divisor, str) else divisor
            accumulator, bits = precision.integer_accumulator(source, windows.terms, largest)
        selector, counter = self.selector(windows, source, accumulator, result), None
        if selector and (isinstance(divisor, str) or (self.fewest and selector.marks(result))):
            beside = BOOL if self.nodata is None and source.is_float else accumulator
            counter = precision.counter_type(taps + 1, beside)
        spare = precision.counting_bits(source, accumulator, bits, windows.terms) if counter else 0
        totals = functools.partial(
            Sum,
            accumulator,
            result,
            selector=selector,
            counter=counter,
            sum_bits=bits,
            count_bits=spare,
            scales=scales,
        )
        if isinstance(divisor, str):
            tabled = accumulator.bits == 16 and taps < tabled_divisors(isa)
            return totals(divisor, False, small_divisor=taps < SMALL_DIVISOR, tabled=tabled)
        return totals(_magnitude(divisor), divisor < 0, small_divisor=abs(divisor) < SMALL_DIVISOR)

    def linearized(self) -> Operation | None:
        return (
            self if self.nodata is None and self.selection == EVERYTHING and not self.is_composite else None
        )

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        if not self.is_linear:
            return super().transpose(shape, dtype)
        return SumPoolBackward(
            self.pooling, self.divisor, extents_of(shape, self.pooling.axes), dtype, self.order
        )

    @property
    def _counts_data(self) -> bool:
        """Whether the data decides the divisor."""
        return isinstance(self.divisor, str) and (self.nodata is not None or self.selection.mask is not None)

    @property
    def derivative_needs_float64(self) -> bool:
        """Is true if a weight is tiny.

        Beside holes only such weights may be left, and float32 cannot hold the reciprocal of their sum.
        """
        return self._counts_data and precision.has_tiny_weight(self.pooling.footprint)

    def _wide(self, source: str) -> str:
        """Returns the dtype of the derivative's steps, for an input of this dtype."""
        return "float64" if "float64" in (source, self.dtype) or self.derivative_needs_float64 else "float32"

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        kept = kept_elements(xp, self, inputs)
        if self._counts_data and self.pooling.footprint:
            return [*kept, self._shares(xp, inputs)]
        return [*kept, count_data(xp, self, inputs)] if self._counts_data or self.fewest > 1 else kept

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Differentiates the kept elements' sum over the divisor, in windows that have enough."""
        linear = self.replace(nodata=None, selection=EVERYTHING)
        if not (self._counts_data or self.fewest > 1):
            return [Term(linear, x.dtype, inner=residuals)]
        *kept, count = residuals
        wide = self._wide(x.dtype)
        if self._counts_data and self.pooling.footprint:
            return [Term(linear.replace(divisor=1, dtype=wide), wide, kept, [count != 0, count])]
        enough = (
            [xp.astype(count, xp.available_dtype("int64")) >= min(self.fewest, self.pooling.taps + 1)]
            if self.fewest > 1
            else []
        )
        if not self._counts_data:
            return [Term(linear, x.dtype, kept, enough)]
        share = 1 / xp.astype(self._divisors(xp, x.shape, count), wide)
        return [Term(linear.replace(divisor=1, dtype=wide), wide, kept, [*enough, share])]

    def fused_gradient(self, xp: Eager, x: TensorMeta, residuals: Sequence[Array], dy: Array) -> Array | None:
        if not spreads_slopes(xp, self.pooling, dy):
            return None
        (term,) = self.jacobian(xp, x, residuals)
        assert isinstance(term, Term)
        if term.linear.divisor != 1 or not term.inner:
            return None
        spread = SpreadSlopes(self.pooling, MeanSlope, x.shape, x.dtype, self.order)
        return xp.launch((spread,), [weigh(xp, dy, *term.outer[::-1]), *term.inner], ())[0]

    def _shares(self, xp: Algebra, inputs: Sequence[Array]) -> Array:
        """Gives one over each divisor of a footprint's mean, and 0 where a window has no result."""
        wide = self._wide(xp.dtype(inputs[0]))
        total = kept_weights(xp, self, inputs, wide)
        # The mean of ones tells what share of the divisor the padding has.
        ones = kept_weights(xp, self, inputs, wide, "padded") if self.divisor == "padded" else 1
        return ones * power_or_zero(xp, total, -1)

    def _divisors(self, xp: Algebra, shape: Shape, count: Array) -> Array:
        """Converts each window's number of kept elements to its divisor."""
        if self.divisor == "padded":
            pooling, shape = self.pooling.on_padded(shape)
            padded, real = (count_taps(xp, pooling, shape, count, padded=each) for each in (True, False))
            count = count + (padded - real)
        return count.clip(1, None)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        x, source, taps = inputs[0], xp.dtype(inputs[0]), self.pooling.taps
        check_summable(source)
        footprint = self.pooling.footprint
        wide = summing_dtype(taps, source, self.dtype) if source in FLOAT_BITS else "int64"
        wide = "float64" if footprint and footprint.weights else wide
        terms = weigh(xp, xp.astype(x, wide), *kept_elements(xp, self, inputs))
        total = xp.total(terms, self.pooling)
        if footprint and isinstance(self.divisor, str):
            inside, counted = (
                sum_weights(xp, self.pooling, x.shape, wide, padded=each)
                for each in (False, self.divisor == "padded")
            )
            divisor = xp.total(xp.astype(all_kept(xp, self, inputs), wide), self.pooling) + (counted - inside)
            divisor = xp.namespace.where(divisor > 0, divisor, 1)
        elif self._counts_data:
            divisor = xp.astype(self._divisors(xp, x.shape, count_data(xp, self, inputs)), "int64")
        else:
            divisor = _divisors(xp, self.pooling, self.divisor, x.shape, x)
        if self.dtype in FLOAT_BITS:
            real = wide if wide in FLOAT_BITS else "float64"
            exact = xp.astype(total, real) / xp.astype(divisor, real)
            if _can_overflow(source, wide):
                shrunk = xp.total(terms * _SHRINKING, self.pooling) / xp.astype(divisor, real)
                exact = _first_finite(xp, exact, shrunk)
            result = xp.astype(exact, self.dtype)
            rounded_up = xp.astype(result, real) > exact
        elif wide in FLOAT_BITS:
            exact = total / divisor
            result = xp.astype(exact.round().clip(*map(float, INTEGER_RANGES[self.dtype])), self.dtype)
            rounded_up = result > exact
        else:
            floor, remainder = divmod(total * xp.namespace.sign(divisor), abs(divisor))
            lowest, highest = INTEGER_RANGES[self.dtype]
            rounded_up = rounds_up(floor, remainder, abs(divisor))
            result = xp.astype((floor + rounded_up).clip(lowest, min(highest, 2**63 - 1)), self.dtype)
        if self.nodata is not None and self.avoids_nodata(source):
            result = off_nodata(xp, self.nodata, x, result, rounded_up)
        return [marked(xp, self, inputs, result)]


@operation("spread_total", ("dy",))
class SumPoolBackward(Mended, Backward):
    pooling: Pooling
    divisor: Divisor
    size: Shape
    dtype: str
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        _check_quotient(inputs[0], self.divisor, self.dtype)

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    def may_overflow(self, source: str) -> bool:
        """Is false if each element's gradient is a single upstream value over a fixed divisor."""
        is_lone = all(is_below(each.span - each.stride, 1) and not each.bins for each in self.pooling.windows)
        is_padded = self.pooling.ceil_mode or any(each.before or each.after for each in self.pooling.windows)
        is_lone = is_lone and not self.pooling.footprint
        return _can_overflow(source) and (not is_lone or (is_padded and isinstance(self.divisor, str)))

    def schedule(self, plan: PlanBuilder) -> None:
        gradient, result = plan.arrays()
        windows = windows_by_axis(self.pooling, result.shape)
        if windows.footprint:
            self._schedule_footprint(plan, windows)
            return
        divisor = self.pooling.taps if isinstance(self.divisor, str) else self.divisor
        counted = self.divisor if isinstance(self.divisor, str) and windows.skips_padding else None
        chain = max(pooled.most_covering for pooled in windows.values())
        # Each term may be scaled up for all taps but one.
        terms = self.pooling.taps * math.prod([pooled.most_covering for pooled in windows.values()])
        accumulator, scales = _summing(self, plan.isa, gradient.type, result.type, chain, terms)
        reducer = MeansGradient(
            accumulator, result.type, _magnitude(divisor), divisor < 0, scales=scales, counted=counted
        )
        if (
            chain == 1
            and not (counted or plan.isa.is_gpu)
            and divisor.bit_count() > 1
            and gradient.size * _MANY_SHARES <= result.size
        ):
            shares = plan.temporary(result.type, gradient.shape, gradient.order)
            dispatch.run(plan, make_loop_nest(reducer, [gradient], [shares], {}))
            gradient, reducer = shares, MeansGradient(accumulator, result.type, Constant(1), negated=False)
        dispatch.run(plan, make_loop_nest(reducer, [gradient], [result], windows, transposed=True))

    def _schedule_footprint(self, plan: PlanBuilder, windows: Windows) -> None:
        """Spreads the gradient over a footprint with the forward pass's reducer.

        If the divisors differ from window to window, the gradient is divided by them first.
        """
        (gradient, result), divisor = plan.arrays(), self.divisor
        real = precision.float_accumulator(gradient.type, result.type)
        real = FLOAT64 if precision.has_tiny_weight(self.pooling.footprint) else real
        if isinstance(divisor, str) and windows.skips_padding:
            planes = [extent if axis in windows else 1 for axis, extent in enumerate(gradient.shape)]
            one, divisors = (
                plan.temporary(real, shape, gradient.order) for shape in ([1] * len(planes), planes)
            )
            dispatch.fill(plan, one, 1)
            counted = self.pooling._replace(
                boundary=("edge" if divisor == "padded" else "skip",) * len(windows)
            )
            pooling, shape = counted.on_padded(with_extents(planes, counted.axes, self.size))
            counting = windows_by_axis(pooling, shape, divisors.shape)
            SumPool(pooling, 1, None, real.name, self.order).reduce(
                plan, [one.broadcast_to(shape)], [divisors], counting
            )
            shares = plan.temporary(real, gradient.shape, gradient.order)
            dispatch.run_pointwise(
                plan, Quotient(gradient.type, real), [gradient, divisors.broadcast_to(shares.shape)], shares
            )
            gradient, divisor = shares, 1
        forward = mending_kind(SumPool) if self.is_mending else SumPool
        reducer = forward(self.pooling, divisor, None, self.dtype, self.order).reducer(
            plan.isa, [gradient.type, result.type], windows
        )
        reducer = counting_footprint(reducer, windows) if reducer.traits.counts_taps else reducer
        dispatch.run(plan, make_loop_nest(reducer, [gradient], [result], windows, transposed=True))

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return SumPool(self.pooling, self.divisor, None, dtype, self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (dy,), shape = inputs, self.result_shape([inputs[0].shape])
        wide = (
            "float64"
            if self.pooling.is_adaptive or precision.has_tiny_weight(self.pooling.footprint)
            else summing_dtype(self.pooling.taps, xp.dtype(dy), self.dtype)
        )
        if self.pooling.footprint and isinstance(self.divisor, str):
            divisors = sum_weights(xp, self.pooling, shape, wide, padded=self.divisor == "padded")
            divisors = xp.namespace.where(divisors > 0, divisors, 1)
        else:
            divisors = _divisors(xp, self.pooling, self.divisor, shape, dy)
        shares = xp.astype(dy, wide) / xp.astype(divisors, wide)
        total = xp.spread(shares, self.pooling, shape)
        if self.may_overflow(xp.dtype(dy)) and _can_overflow(xp.dtype(dy), wide):
            total = _first_finite(xp, total, xp.spread(shares * _SHRINKING, self.pooling, shape))
        return [xp.astype(total, self.dtype)]


def _can_overflow(source: str, accumulator: str = "float32") -> bool:
    """Whether a sum of floats can overflow its accumulator, which is never narrower than they are."""
    return source == "float64" or (source in ("bfloat16", "float32") and accumulator == "float32")


def _room_for(weights: Sequence[Sequence[float]]) -> float:
    """Returns a power of two that scales a weighted sum to stay within the range of its elements.

    The scale is bounded, since it takes digits from the tiniest elements. A sum that would need more has
    cancelled so far that only rounding error is left.
    """
    growth = math.prod(max(sum(map(abs, vector)), 1) for vector in weights)
    return 2.0 ** -math.ceil(math.log2(min(growth, 2**24)) - 1e-6)


def _first_finite(xp: Algebra, plain: Array, shrunk: Array) -> Array:
    """Takes the plain sum where it is finite, and else rescales the sum of the shrunk terms."""
    return xp.namespace.where(abs(plain) < math.inf, plain, shrunk / _SHRINKING)


def _summing(
    operation: Mended, isa: Isa, source: Type, result: Type, chain: int, terms: int
) -> tuple[Type, tuple[float, ...]]:
    """Returns the type in which an operation adds up floats, and its `Sum.scales`."""
    accumulator = FLOAT64 if operation.is_mending else precision.float_accumulator(source, result, chain)
    if not operation.is_careful(isa, source) or not _can_overflow(source.name, accumulator.name):
        return accumulator, UNSCALED
    if source == result == BFLOAT16 and terms <= _BFLOAT16_TERMS:
        return accumulator, (1 / _BFLOAT16_TERMS,)
    return accumulator, (1.0, _SHRINKING)


def kept_weights(
    xp: Algebra, reduction: Reduction, inputs: Sequence[Array], dtype: str, divisor: Divisor = 1
) -> Array:
    """Gives the sum of the weights, or else the number, of the elements that count in each window.

    It is 0 where a window has too few. With a `divisor`, it is the mean of ones.
    """
    pooling, nodata = reduction.pooling, reduction.nodata
    # The mask is pooled, with its zeros as nodata. A number in the padding counts unless it is nodata.
    boundary = [
        each if isinstance(each, str) else int(each == each if nodata != nodata else each != nodata)
        for each in pooling.boundary
    ]
    selection = Selection(min_count=reduction.selection.min_count)
    summed = SumPool(
        pooling._replace(boundary=tuple(boundary)), divisor, 0, dtype, reduction.order, selection
    )
    return xp.apply(summed, [xp.astype(all_kept(xp, reduction, inputs), "uint8")])[0]


def _divisors(xp: Algebra, pooling: Pooling, divisor: Divisor, shape: Shape, like: Array) -> Array:
    if not isinstance(divisor, str):
        return xp.namespace.asarray(divisor)
    return count_elements(xp, pooling, shape, like, padded=divisor == "padded").clip(1, None)


def _check_quotient(x: TensorMeta, divisor: Divisor, dtype: str) -> None:
    check_result_dtype(x, dtype)
    if divisor == 0:
        raise ValueError("divisor is 0; use a non-zero integer, or None to count each window's elements")


def _magnitude(divisor: int) -> Constant | Parameter:
    return (
        Constant(abs(divisor))
        if abs(divisor) <= _LARGEST_COMPILED_DIVISOR
        else Parameter(abs(divisor), UINT64)
    )
