"""The largest or smallest element of each window, and where it is."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import INTEGER_RANGES, tap_dtype
from poolkit._geometry import Order, Pooling
from poolkit._kernels.comparators import (
    Comparator,
    KeyComparator,
    NaNSkippingComparator,
    NoNaNComparator,
    PairComparator,
    RaisingComparator,
)
from poolkit._kernels.extremes import ArgMinMax, MinMax
from poolkit._kernels.reducer import Reducer
from poolkit._lang import (
    BOOL,
    Isa,
    Type,
    signed,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_heights
from poolkit._ops.count_pool import all_kept, marked, off_nodata
from poolkit._ops.equivalents import Arrays, WindowAlgebra, check_summable, numbered, taps_at
from poolkit._ops.indexed import Gather
from poolkit._ops.jacobian import Algebra
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows


@operation("extremum")
class MinMaxPool(Reduction):
    may_be_adaptive: ClassVar[bool] = True
    returns_list: ClassVar[bool] = True
    tap_numbers: ClassVar[tuple[str, ...]] = ("heights",)

    pooling: Pooling
    largest: bool
    nodata: Nodata
    results: tuple[str, ...]  # any of "values", "indices" and "taps", in that order
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        if not self.results:
            raise ValueError("values, indices and taps are all False; ask for at least one")
        super().check(inputs)
        check_heights(self.pooling.footprint.heights if self.pooling.footprint else (), inputs[0].dtype)

    def result_dtypes(self) -> tuple[str | None, ...]:
        # Asking for the taps' dtype would pin a symbolic window, so it is done only when they are wanted.
        taps = tap_dtype(self.pooling.taps) if "taps" in self.results else None
        return tuple([{"values": None, "indices": "int64", "taps": taps}[name] for name in self.results])

    @property
    def _has_heights(self) -> bool:
        return bool(self.pooling.footprint and self.pooling.footprint.heights)

    def avoids_nodata(self, source: str) -> bool:
        """Is true only with heights, without which a result is an element that counts."""
        may_move = self._has_heights and "values" in self.results
        return may_move and self.may_hit_nodata(source, stays_between=False)

    @property
    def indices_result(self) -> int | None:
        return self.results.index("indices") if "indices" in self.results else None

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        stored, results = types[0], types[-len(self.results) :]
        compared = precision.compared_type(stored, isa)
        has_heights = bool(windows.footprint and windows.footprint.heights)
        if has_heights:
            compared = (
                precision.float_accumulator(stored, stored) if stored.is_float else signed(2 * stored.bits)
            )
        selector = self.selector(windows, stored, compared)
        marks_empty = self.results != ("values",) and bool(selector or windows.footprint)
        comparator = Comparator(stored, compared, self.largest)
        # A footprint's elements are lifted once and merged many times, which repays making keys of floats.
        wants_keys = (
            compared != stored
            if stored.is_half
            else stored.is_float and windows.footprint and isa.family == "x86"
        )
        if has_heights:
            comparator = RaisingComparator(stored, compared, self.largest)
        elif wants_keys and self.nodata is None:
            comparator = KeyComparator(stored, signed(stored.bits), self.largest)
        elif stored.is_half and isa.packs_half and not (selector or marks_empty):
            comparator = PairComparator(stored, compared, self.largest)
        elif selector and selector.nodata_is_nan and isa.family == "x86":
            if self.results == ("values",) and not (selector.least or selector.fill):
                masking = None if selector.mask is None else selector._replace(nodata=(), nodata_is_nan=False)
                return MinMax(NaNSkippingComparator(stored, compared, self.largest), masking, None)
            comparator = NoNaNComparator(stored, compared, self.largest)
        # Counts are as wide as what decides them: the values, or else only a mask.
        beside = BOOL if self.nodata is None else comparator.compared
        counter = precision.counter_type(windows.terms + 1 if selector and selector.least else 1, beside)
        if self.results == ("values",):
            return MinMax(comparator, selector, counter if selector and selector.marks(stored) else None)
        # A scan numbers the taps of two windows in a row.
        tap = precision.counter_type(2 * self.pooling.taps, comparator.compared)
        return ArgMinMax(
            comparator,
            selector,
            counter if selector and selector.least else None,
            tap,
            tuple(zip(self.results, results, strict=True)),
            marks_empty=marks_empty,
        )

    def for_training(self, *, any_extent: bool = False) -> Self:
        """Adds the winners' taps to the results, since they take the least memory.

        Their dtype depends on the window's size, so a symbolic window saves indices instead.
        """
        if "taps" in self.results:
            return self
        if any_extent and type(self.pooling.taps) is not int:
            return self.replace(results=("values", "indices"))
        return self.replace(results=(*self.results, "taps"))

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        return results[-1:]

    def linearized(self) -> Operation | None:
        if "taps" in self.results:
            return SelectAtArgmax(self.pooling, self.order, box_extremes=True)
        return Gather(self.pooling.axes, self.order) if "indices" in self.results else None

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        x, where = inputs[0], xp.namespace.where
        worst = INTEGER_RANGES.get(xp.dtype(x), (-math.inf, math.inf))[not self.largest]
        if (
            self.results == ("values",)
            and self.nodata is None
            and self.selection == EVERYTHING
            and not self._has_heights
        ):
            better = xp.namespace.maximum if self.largest else xp.namespace.minimum
            return xp.fold(lambda one, other: [better(*one, *other)], [x], [worst], self.pooling)

        def merge(one: Arrays, other: Arrays) -> Arrays:
            (held, at), (value, index) = one, other
            beats = (value > held if self.largest else value < held) | (value == held) & (index < at)
            beats = where(value != value, (held == held) | (index > at), beats)
            wins = (at < 0) | (index >= 0) & beats
            return where(wins, value, held), where(wins, index, at)

        def raised(one: Arrays, height: Array) -> Arrays:
            (value, index), dtype = one, xp.dtype(x)
            if dtype in INTEGER_RANGES:
                check_summable(dtype)
            total = xp.astype(value, "float64") + height
            return [xp.astype(total.clip(*INTEGER_RANGES.get(dtype, (None, None))), dtype), index]

        indices = where(all_kept(xp, self, inputs), numbered(xp, x, self.pooling.axes), -1)
        values, indices = xp.fold(
            merge, [x, indices], [worst, -1], self.pooling, raised if self._has_heights else None
        )
        if self.nodata is not None and self.avoids_nodata(xp.dtype(x)):
            values = off_nodata(xp, self.nodata, x, values, False)
        values = marked(xp, self, inputs, where(indices < 0, xp.scalar(worst, x), values))
        indices = marked(xp, self, inputs, indices, -1)
        results = {"values": values, "indices": indices}
        if "taps" in self.results:
            results["taps"] = xp.astype(
                taps_at(xp, self.pooling, x.shape, indices), tap_dtype(self.pooling.taps)
            )
        return [results[name] for name in self.results]
