"""Each window's sum over a divisor, and the transpose of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._geometry import Order, Pooling, Shape, extents_of, rounds_up
from poolkit._kernels.division import SMALL_DIVISOR, divide_to_even
from poolkit._kernels.nodata import NodataMarker, nodata_marker
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, add, choose
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    UINT64,
    Constant,
    Integer,
    Isa,
    Parameter,
    Type,
    Value,
    as_type,
    clamp,
    constant,
    convert,
    maximum,
    select,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_nodata, check_result_dtype
from poolkit._ops.equivalents import Arrays, WindowAlgebra, check_summable, count_elements, summing_dtype
from poolkit._ops.jacobian import Algebra, Series, Term, count_taps, is_data, weigh
from poolkit._ops.windowed import Backward, Nodata, Reduction
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import Windows, make_loop_nest, windows_by_axis
from poolkit._schedules import passes

# The number of real elements, that number plus declared padding, or a constant (1 for a sum).
Counted = Literal["real", "padded"]
Divisor = Counted | int

# A divisor that is compiled in divides faster, but costs a kernel of its own. Small ones are few.
_LARGEST_COMPILED_DIVISOR = 64


@operation("total")
class SumPool(Reduction):
    may_be_adaptive: ClassVar[bool] = True

    pooling: Pooling
    divisor: Divisor
    nodata: Nodata
    dtype: str
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        _check_quotient(inputs[0], self.divisor, self.dtype)
        check_nodata(self.nodata, inputs[0].dtype)
        check_nodata(self.nodata, self.dtype, "result")

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        (source, result), divisor, taps = types, self.divisor, self.pooling.taps
        if isinstance(divisor, str) and self.nodata is None and not windows.touches_padding:
            divisor = taps
        if source.is_float:
            accumulator, bits = (
                precision.float_accumulator(source, result, precision.longest_chain(windows)),
                0,
            )
        else:
            largest = taps if isinstance(divisor, str) else divisor
            accumulator, bits = precision.integer_accumulator(source, windows.terms, largest)
        nodata = nodata_marker(self.nodata, source, accumulator, result)
        counter = precision.counter_type(taps, accumulator) if nodata else None
        if isinstance(divisor, str):
            return Sum(accumulator, result, divisor, False, nodata, counter, bits, taps < SMALL_DIVISOR)
        small = abs(divisor) < SMALL_DIVISOR
        return Sum(accumulator, result, _magnitude(divisor), divisor < 0, nodata, counter, bits, small)

    def linearized(self) -> Operation | None:
        return self if self.nodata is None else None

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        if self.nodata is not None:
            return super().transpose(shape, dtype)
        return SumPoolBackward(
            self.pooling, self.divisor, extents_of(shape, self.pooling.axes), dtype, self.order
        )

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        return () if self.nodata is None else (is_data(xp, inputs[0], self.nodata),)

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """With nodata, the sum of the elements that count, over a divisor that the data decides."""
        if not (residuals and isinstance(self.divisor, str)):
            return [Term(self.replace(nodata=None), x.dtype, inner=residuals)]
        (kept,), wide = residuals, "float64" if "float64" in (x.dtype, self.dtype) else "float32"
        count = count_data(xp, self.pooling, kept, self.order, padded=self.divisor == "padded")
        share = 1 / xp.astype(count.clip(1, None), wide)
        return [Term(SumPool(self.pooling, 1, None, wide, self.order), wide, [kept], [share])]

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (x,), source, taps = inputs, xp.dtype(inputs[0]), self.pooling.taps
        check_summable(source)
        wide = summing_dtype(taps, source, self.dtype) if source in FLOAT_BITS else "int64"
        kept = [] if self.nodata is None else [is_data(xp, x, self.nodata)]
        total = xp.total(weigh(xp, xp.astype(x, wide), *kept), self.pooling)
        divisor = _divisors(xp, self.pooling, self.divisor, x.shape, x, *kept)
        if self.dtype in FLOAT_BITS:
            real = wide if source in FLOAT_BITS else "float64"
            result = xp.astype(xp.astype(total, real) / xp.astype(divisor, real), self.dtype)
        else:
            floor, remainder = divmod(total * xp.namespace.sign(divisor), abs(divisor))
            lowest, highest = INTEGER_RANGES[self.dtype]
            rounded = floor + rounds_up(floor, remainder, abs(divisor))
            result = xp.astype(rounded.clip(lowest, min(highest, 2**63 - 1)), self.dtype)
        if self.nodata is None:
            return [result]
        has_data = count_data(xp, self.pooling, kept[0], self.order) > 0
        return [xp.namespace.where(has_data, result, xp.scalar(xp.scalar(self.nodata, x), result))]


@operation("spread_total", ("dy",))
class SumPoolBackward(Backward):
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

    def schedule(self, plan: PlanBuilder) -> None:
        gradient, result = plan.arrays()
        windows = windows_by_axis(self.pooling, result.shape)
        divisor = self.pooling.taps if isinstance(self.divisor, str) else self.divisor
        counted = self.divisor if isinstance(self.divisor, str) and windows.touches_padding else None
        chain = max(pooled.most_covering for pooled in windows.values())
        accumulator = precision.float_accumulator(gradient.type, result.type, chain)
        reducer = MeansGradient(accumulator, result.type, _magnitude(divisor), divisor < 0, counted=counted)
        passes.run(plan, make_loop_nest(reducer, [gradient], [result], windows, transposed=True))

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return SumPool(self.pooling, self.divisor, None, dtype, self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (dy,), shape = inputs, self.result_shape([inputs[0].shape])
        wide = (
            "float64"
            if self.pooling.is_adaptive
            else summing_dtype(self.pooling.taps, xp.dtype(dy), self.dtype)
        )
        shares = xp.astype(dy, wide) / xp.astype(_divisors(xp, self.pooling, self.divisor, shape, dy), wide)
        return [xp.astype(xp.spread(shares, self.pooling, shape), self.dtype)]


def _divisors(
    xp: Algebra, pooling: Pooling, divisor: Divisor, shape: Shape, like: Array, *kept: Array
) -> Array:
    if not isinstance(divisor, str):
        return xp.namespace.asarray(divisor)
    if kept:
        return count_data(xp, pooling, kept[0], tuple(range(len(shape))), padded=divisor == "padded").clip(
            1, None
        )
    return count_elements(xp, pooling, shape, like, padded=divisor == "padded").clip(1, None)


def count_data(xp: Algebra, pooling: Pooling, kept: Array, order: Order, *, padded: bool = False) -> Array:
    """How many elements of each window are `kept` or, if `padded`, lie in declared padding."""
    counter = SumPool(pooling, 1, None, xp.available_dtype("int64"), order)
    if not padded:
        return xp.apply(counter, (kept,))[0]
    return count_taps(xp, pooling, tuple(kept.shape), kept, padded=True) - xp.apply(counter, (~kept,))[0]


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


@dataclass(frozen=True)
class Sum(Reducer):
    accumulator: Type
    result: Type
    divisor: Counted | Constant | Parameter  # its magnitude
    negated: bool
    nodata: NodataMarker | None = None
    counter: Type | None = None  # of the elements that are not nodata
    sum_bits: int = 0  # for integers: enough for the sum's magnitude
    small_divisor: bool = True

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.accumulator, self.counter) if self.counter else (self.accumulator,)

    @property
    def needs_bounds(self) -> bool:
        return self.divisor == "padded" or (self.divisor == "real" and not self.counter)

    def fold(self) -> Fold:
        identity = tuple(constant(element, 0) for element in self.state)

        def lift(element: Element) -> State:
            value = element.load(0)
            widened = convert(value, self.accumulator)
            if not (self.nodata and self.counter):
                return (widened,)
            present = self.nodata.is_data(value if self.accumulator.bits > 64 else widened)
            return choose(present, (widened, constant(self.counter, 1)), identity)

        return Fold(identity, lift, add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        quotient = self._quotient(-state[0] if self.negated else state[0], self._divisor(state, output))
        return [
            select(state[1].equals(0), self.nodata.value(self.result), quotient) if self.nodata else quotient
        ]

    def _divisor(self, state: State, output: OutputVector) -> Integer:
        if not isinstance(self.divisor, str):
            return self.divisor.get()
        count = count_in_window(output, self.divisor) if self.needs_bounds else state[1]
        if self.counter and self.divisor == "padded":
            count = state[1] + as_type(count - count_in_window(output, "real"), self.counter)
        return maximum(count, 1)

    def _quotient(self, total: Value, divisor: Integer) -> Value:
        result = self.result
        if result.is_float:
            if not total.type.is_float:
                total = convert(total, FLOAT32 if result == FLOAT32 and self.sum_bits <= 24 else FLOAT64)
            real = as_type(divisor, total.type)
            # Lanes often share a reciprocal, and rounding to 16 bits dwarfs its error.
            return convert(total * (1 / real) if result.is_half else total / real, result)
        quotient = divide_to_even(total, divisor, self.sum_bits, small_divisor=self.small_divisor)
        lowest, highest = max(result.lowest, total.type.lowest), min(result.highest, total.type.highest)
        return convert(clamp(quotient, lowest, highest), result)


def count_in_window(output: OutputVector, divisor: Counted) -> Integer:
    count: Integer = 1
    for bounds in output.bounds():
        count = count * bounds.counted(divisor)
    return count


@dataclass(frozen=True)
class MeansGradient(Sum):
    """The sum over the covering windows, each scaled up for the taps that its divisor left out."""

    counted: Counted | None = None

    @property
    def has_scale(self) -> bool:
        return self.counted is not None

    def fold(self) -> Fold:
        def scale(state: State, bounds: WindowBounds) -> State:
            if bounds.complete or not self.counted:
                return state
            size, count = bounds.spec.size.get(), bounds.counted(self.counted)
            return (state[0] * (as_type(size, self.accumulator) / as_type(count, self.accumulator)),)

        return super().fold()._replace(scale=scale if self.counted else None)
