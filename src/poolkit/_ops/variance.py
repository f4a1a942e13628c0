"""The variance of each window, or its root, from deviations that never cancel."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Order, Pooling, Shape, Window, extents_of
from poolkit._kernels.division import FLOAT64_BITS
from poolkit._kernels.moments import RANGES, Deviations, PowerSums, SplitSums
from poolkit._kernels.reducer import PLAIN, Reducer
from poolkit._kernels.weighted import FirstInRange, WeightedVariance
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Isa,
    Parameter,
    Type,
)
from poolkit._ops.base import operation
from poolkit._ops.checks import check_nodata
from poolkit._ops.count_pool import count_data, kept_elements, marked
from poolkit._ops.equivalents import Arrays, WindowAlgebra, check_summable
from poolkit._ops.jacobian import Algebra, Eager, Series, Term, count_taps, power_or_zero, pull_back, weigh
from poolkit._ops.mending import Mended
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.pivoted_sums import PivotedSums
from poolkit._ops.slopes import DeviationSlope, SpreadSlopes, VarianceSlope, spreads_slopes
from poolkit._ops.sum_pool import SumPool, kept_weights
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan.loop_nest import SHORT_CHAIN, Windows

# The squares about one pivot add up to at most `count + 1` times those about the mean, and their rounding
# errors grow alike, and with the terms that are added in a row. With this many of each, float32 stays within
# 3e-4 whatever the data.
_FLOAT32_TERMS = 128

# So many numbers of 24 bits, within a few powers of two of each other, add up exactly in float64.
_SPLIT_TERMS = 2**24


@operation("variance")
class VarPool(Mended, Reduction):
    tap_numbers: ClassVar[tuple[str, ...]] = ("weights",)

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
    def derivative_needs_float64(self) -> bool:
        """Is always true, since the derivative is the difference of two terms that nearly cancel."""
        return True

    @property
    def fewest_unmasked(self) -> int:
        return max(self.fewest, math.floor(self.ddof) + 1)

    def may_overflow(self, source: str) -> bool:
        return source in FLOAT_BITS and source != "float16"

    def least_trusted(self, source: str) -> float:
        """Returns the result below which the variance is a denormal. Only then do squares lose digits."""
        least = 2.0**-1022 if source == self.dtype == "float64" else 2.0**-126
        return math.sqrt(least) if self.root else least

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        source, result = types[0], types[-1]
        is_careful = self.is_careful(isa, source)
        if windows.footprint and windows.footprint.weights:
            selector, limits = self.selector(windows, source, FLOAT64, result), RANGES[FLOAT64]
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
            scales += [RANGES[real].shrinking, RANGES[real].growing][: 1 + self.root]
        return Deviations(result, self.root, ddof, selector, pivot, real, recentres, tuple(scales))

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        """Saves the inputs, and a copy of the standard deviations, which `fused_gradient` needs."""
        return [*inputs, results[0] * 1] if self.root and FLOAT_BITS[self.dtype] > 16 else inputs

    def fused_gradient(self, xp: Eager, x: TensorMeta, residuals: Sequence[Array], dy: Array) -> Array | None:
        inputs, saved = residuals[: self._inputs], residuals[self._inputs :]
        if x.dtype == "float64":  # It has no spare digits for terms that cancel.
            return self._pivoted_gradient(xp, x, inputs, saved if self.dtype == x.dtype else (), dy)
        if not spreads_slopes(xp, self.pooling, dy):
            return None
        count, has_enough = self._counts(xp, x, inputs)
        freedom = weigh(xp, (count - self.ddof).clip(0, None), has_enough)
        sources = [dy, self._means(xp, inputs), xp.astype(freedom if self.root else freedom / 2, "float32")]
        if self.root:
            sources += saved or xp.apply(self.replace(dtype="float32"), inputs)
        spread = SpreadSlopes(
            self.pooling, DeviationSlope if self.root else VarianceSlope, x.shape, x.dtype, self.order
        )
        return xp.launch((spread,), [*sources, inputs[0], *kept_elements(xp, self, inputs)], ())[0]

    def _pivoted_gradient(
        self, xp: Eager, x: TensorMeta, inputs: Sequence[Array], saved: Sequence[Array], dy: Array
    ) -> Array:
        """Computes the gradient of float64 from each element's exact distances to its windows' means."""
        pooling, shape = self.pooling.on_padded(x.shape)
        if self.is_composite:
            padded = [
                self._padded(xp, x.shape, *each)
                for each in zip(inputs, (None, self.selection.mask), strict=False)
            ]
            gradient = self.replace(pooling=pooling)._pivoted_gradient(
                xp, x._replace(shape=shape), padded, saved, dy
            )
            (gather, positions), _ = self.factors(xp, x.shape, dy, ())
            return pull_back(xp, [Term(gather, x.dtype, positions=positions)], gradient, x)
        zoom, kept = self._frame(xp, inputs)[1], kept_elements(xp, self, inputs)
        values, scale = weigh(xp, inputs[0] * zoom, *kept), self._scale(xp, x, inputs, zoom, saved)[0]
        ones, has_result = weigh(xp, xp.namespace.ones_like(values), *kept), scale != 0
        count, distances, pivots = xp.launch(
            (PivotedSums(pooling, self.order),), [ones, values, zoom * 0], ()
        )
        shares = [weigh(xp, each, has_result) for each in (dy * scale, pivots, distances / count)]
        total, distances, pivots = xp.launch((PivotedSums(pooling, self.order, shape),), shares, ())
        return weigh(xp, weigh(xp, values - pivots, total != 0, total) - distances, *kept)

    def _padded(self, xp: Algebra, shape: Shape, array: Array, number: bool | None) -> Array:
        """Writes out an input's boundaries, as maxima of single taps. A mask's constants are `number`."""
        windows, boundary = [], []
        for window, own in zip(self.pooling.windows, self.pooling.boundary, strict=True):
            windows.append(Window() if own == "skip" else Window(before=window.before, after=window.after))
            boundary.append(own if number is None or isinstance(own, str) else int(number))
        taps = Pooling(self.pooling.axes, tuple(windows), boundary=tuple(boundary))
        copy = MinMaxPool(taps, True, None, ("values",), self.order)
        return xp.apply(copy, (xp.namespace.broadcast_to(array, shape),))[0]

    @property
    def _inputs(self) -> int:
        return 1 if self.selection.mask is None else 2

    def _counts(self, xp: Algebra, x: TensorMeta, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """Gives each window's number of elements, or their weights' sum, and whether it has a result."""
        if self.pooling.footprint:
            count = kept_weights(xp, self, inputs, "float64")
            return count, count > 0
        is_selected = self.nodata is not None or len(inputs) > 1
        counted = (
            count_data(xp, self, inputs)
            if is_selected
            else count_taps(xp, *self.pooling.on_padded(x.shape), inputs[0])
        )
        count = xp.astype(counted, "float64")
        return count, count >= float(self.fewest)

    def _means(self, xp: Algebra, inputs: Sequence[Array]) -> Array:
        selection = self.selection._replace(fill=None)
        return xp.apply(SumPool(self.pooling, "real", self.nodata, "float64", self.order, selection), inputs)[
            0
        ]

    @property
    def _padding_numbers(self) -> list[float]:
        return [each for each in self.pooling.boundary if not isinstance(each, str)]

    def _reads_number(self, xp: Algebra, x: Array) -> Array:
        """Tells for each window whether it has a tap in padding that holds a number."""
        ones = tuple([each if isinstance(each, str) else 1 for each in self.pooling.boundary])
        total = SumPool(self.pooling._replace(boundary=ones), 1, None, "float64", self.order)
        return xp.apply(total, (xp.namespace.zeros_like(x),))[0] > 0

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        """Within a window, the variance's derivative by x is 2 * (x - mean) / (count - ddof)."""
        values, wide, residuals = residuals[0], "float64", residuals[: self._inputs]
        summed, kept = SumPool(self.pooling, 1, None, wide, self.order), kept_elements(xp, self, residuals)
        pivot, zoom = self._frame(xp, residuals) if x.dtype == wide else (None, None)
        scale, count = self._scale(xp, x, residuals, zoom)

        # The two terms cancel, which spare digits or a pivot near the mean make harmless.
        centred = xp.astype(values, wide)
        if x.dtype == wide:
            centred = weigh(xp, (centred - pivot) * zoom, *kept)
            mean = xp.apply(summed, (centred,))[0] * power_or_zero(xp, count, -1)
            if self._padding_numbers:  # These cannot be centred, since each plane has its own pivot.
                moved = (weigh(xp, self._means(xp, residuals), scale != 0) - pivot) * zoom
                mean = xp.namespace.where(self._reads_number(xp, values), moved, mean)
        else:
            centred, mean = weigh(xp, centred, *kept), weigh(xp, self._means(xp, residuals), scale != 0)
        has_result = scale != 0
        return [
            Term(summed, wide, [*kept, centred], [has_result, scale]),
            Term(summed, wide, kept, [has_result, -scale * mean]),
        ]

    def _scale(
        self,
        xp: Algebra,
        x: TensorMeta,
        inputs: Sequence[Array],
        zoom: Array | None,
        saved: Sequence[Array] = (),
    ) -> tuple[Array, Array]:
        """Gives each window's derivative over `zoom * (x - mean)`, 0 without a result, and its count.

        The standard deviations are computed again, unless they were `saved` in float64.
        """
        count, has_enough = self._counts(xp, x, inputs)
        scale = weigh(xp, 2 * power_or_zero(xp, (count - self.ddof).clip(0, None), -1), has_enough)
        if not self.root:
            return scale if zoom is None else scale / zoom, count
        (deviation,) = saved or xp.apply(self.replace(dtype="float64"), inputs)
        deviation = weigh(xp, deviation, scale != 0)
        deviation = deviation if zoom is None else deviation * zoom
        # The bound keeps the reciprocal finite where no one zoom suits a whole plane.
        bounded = weigh(xp, deviation.clip(2.0**-1015, None), deviation != 0)
        return scale * power_or_zero(xp, bounded, -1) / 2, count

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        """Folds states that hold a mean, the sum of the squares about it, and a count."""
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
            """Returns the scaled elements' sum of squares about their mean, and the result that it gives."""
            _, squares, count = xp.fold(
                merge, [values * scale, values * 0, ones], [0, 0, 0], self.pooling, weighed
            )
            variance = where(count > self.ddof, squares / (count - self.ddof), math.nan)
            if self.root:
                return squares, xp.namespace.sqrt(variance) / scale
            # XLA would join two divisions by the scale into one by its square, which is 0.
            return squares, variance if scale == 1 else (xp.namespace.sqrt(variance) / scale) ** 2

        (squares, result), limits = at_scale(1), RANGES[FLOAT64]
        if xp.dtype(x) == "float64":
            result = where(squares < limits.huge, result, at_scale(limits.shrinking)[1])
        if xp.dtype(x) == "float64" and self.root:
            grown, tiny = at_scale(limits.growing)
            result = where((squares < limits.tiny) & (grown < limits.huge), tiny, result)
        return [marked(xp, self, inputs, xp.astype(result, self.dtype))]

    def _frame(self, xp: Algebra, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """Returns a pivot for each plane of float64, and a power of two, the zoom, to scale distances by.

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
        is_huge = is_huge | (max([0, *map(abs, self._padding_numbers)]) > 2.0**900)
        zoom = xp.namespace.where(is_huge, ones * 2.0**-64, ones * 2.0**64)
        return weigh(xp, lowest, lowest > 0) + weigh(xp, highest, highest < 0), zoom
