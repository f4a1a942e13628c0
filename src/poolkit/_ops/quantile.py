"""A quantile of each window, as `numpy.quantile` gives it, and the elements that it comes from."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import tap_dtype
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling
from poolkit._kernels.ranks import RankReducer, Ranks, RanksOfBools
from poolkit._kernels.reducer import Reducer
from poolkit._kernels.selection import rounded
from poolkit._lang import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    Condition,
    Integer,
    Isa,
    Parameter,
    Type,
    Value,
    absolute,
    as_type,
    bitcast,
    clamp,
    constant,
    convert,
    maximum,
    round_to_integer,
    select,
    small_as_type,
)
from poolkit._ops.base import operation
from poolkit._ops.checks import check_float, check_nodata, check_result_dtype
from poolkit._ops.jacobian import Algebra, Series, Term
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows

METHODS = ("linear", "lower", "higher")

# Up to these many taps a sorting network beats the other ways by enough to be worth compiling. A GPU would
# run out of registers, and windows that meet padding need several copies of the code.
_NETWORK_TAPS, _SMALL_NETWORK_TAPS = 81, 32

# A footprint's network shares no rows, and is compiled for that footprint alone. So it has fewer taps, within
# a box that can be written out.
_FOOTPRINT_TAPS, _FOOTPRINT_BOX = 49, 125

# A GPU's thread can take this many bytes of keys through a network that its neighbours share.
_SHARED_NETWORK_BYTES = 500


@operation("quantile")
class QuantilePool(Reduction):
    pooling: Pooling
    q: float
    method: str
    nodata: Nodata
    dtype: str
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if not 0 <= self.q <= 1:
            raise ValueError(f"q is {self.q!r}; use one number from 0 to 1")
        if self.method not in METHODS:
            raise ValueError(f"method is {self.method!r}; use one of {METHODS}")
        if self.dtype != inputs[0].dtype:
            check_result_dtype(inputs[0], self.dtype)
            check_nodata(self.nodata, self.dtype, "result")

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    def avoids_nodata(self, source: str) -> bool:
        is_element = self.method != "linear" and self.dtype == source
        return not is_element and self.may_hit_nodata(source, stays_between=True)

    def skips_cheaply(self, isa: Isa) -> bool:
        """Is false where a sorting network could serve, or where there is a boundary.

        A network for a known number of elements is several times as fast as one for any number, and a
        boundary's slabs need the kernel for a known number anyway.
        """
        return not self._fits(_NETWORK_TAPS) and not self.pooling.boundary

    def _fits(self, network_taps: int) -> bool:
        """Whether the window is small enough for a network of at most this many taps."""
        if not self.pooling.footprint:
            return self.pooling.taps <= network_taps
        return (
            self.pooling.present_taps <= min(network_taps, _FOOTPRINT_TAPS)
            and self.pooling.taps <= _FOOTPRINT_BOX
        )

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        quantile = self._quantile(isa, types, windows)
        if types[0] != BOOL:
            return quantile
        is_full = not (quantile.selector or windows.skips_padding)
        return RanksOfBools(quantile, Parameter(self.pooling.present_taps) if is_full else None)

    def _quantile(self, isa: Isa, types: Sequence[Type], windows: Windows) -> "Quantile":
        stored, result, taps = types[0], types[-1], self.pooling.present_taps
        key = FLOAT32 if stored.is_half else precision.compared_type(stored, isa)
        selector = self.selector(windows, stored, key, result)
        is_small = isa.is_gpu or windows.skips_padding
        has_network = self._fits(_SMALL_NETWORK_TAPS if is_small else _NETWORK_TAPS)
        is_shared = isa.is_gpu and self.pooling.taps * max(key.size, 4) <= _SHARED_NETWORK_BYTES
        is_full, position = not (selector or windows.skips_padding), self.q * (taps - 1)
        is_fixed = is_full and (has_network or is_shared)
        # A footprint does without this, so that one kernel serves it whatever its number of taps.
        is_one_element = is_full and position % 1 == 0 and not windows.footprint
        return Quantile(
            key=key,
            counter=precision.counter_type(self.pooling.taps + 1, key),
            selector=selector,
            network=has_network * (taps // 2 + 1 if self.q == 0.5 else taps),
            unrolled=self.pooling.taps if has_network else _SMALL_NETWORK_TAPS,
            shares_rows=has_network and not is_small,
            lanes_across_taps=False,
            result=result,
            method="lower" if is_one_element else self.method,
            q=None if self.q == 0.5 else Parameter(self.q, FLOAT64),
            known=(math.floor(position), position % 1 > 0) if is_fixed else None,
        )

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        wide = "float64" if "float64" in (xp.dtype(inputs[0]), self.dtype) else "float32"
        selection = self.selection._replace(fill=None)
        taps = QuantileTaps(self.pooling, self.q, self.method, self.nodata, wide, self.order, selection)
        return xp.apply(taps, inputs)[: 3 if self.method == "linear" else 1]

    def jacobian(self, xp: Algebra, x: TensorMeta, residuals: Sequence[Array]) -> Sequence[Term | Series]:
        pick = SelectAtArgmax(self.pooling, self.order)
        if self.method != "linear":
            return [Term(pick, x.dtype, positions=residuals)]
        lower, upper, fraction = residuals
        shares = ((lower, 1 - fraction), (upper, fraction))
        return [Term(pick, xp.dtype(fraction), outer=[share], positions=[taps]) for taps, share in shares]


@operation("quantile_taps")
class QuantileTaps(QuantilePool):
    """Gives the taps of the two elements around the quantile, and the upper one's weight."""

    returns_list: ClassVar[bool] = True

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_float(inputs[0])
        super().check(inputs)

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (*[tap_dtype(self.pooling.taps)] * 2, self.dtype)

    def avoids_nodata(self, source: str) -> bool:
        return False

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> "Quantile":
        fields: dict[str, Any] = vars(self._quantile(isa, types, windows)) | {"shares_rows": False}
        return Chosen(**fields, tap=types[-2], last_tap=Parameter(self.pooling.taps - 1))


@frozen
class Quantile(RankReducer):
    result: Type
    method: str
    q: Parameter | None  # None for the median
    # For a network on full windows: the lower rank, and whether the quantile lies past it.
    known: tuple[int, bool] | None

    @property
    def fixed_ranks(self) -> range | None:
        if not self.known:
            return None
        lower, is_past = self.known
        first = lower + (is_past and self.method == "higher")
        return range(first, first + 1 + (is_past and self.method == "linear"))

    def results(self, count: Value, has_nan: Condition, ranks: Ranks) -> Sequence[Value]:
        rank, fraction = self._rank(count)
        lower, upper = ranks.neighbours(
            rank, select(has_nan, 0, count) > 0, fraction is not None and fraction > 0
        )
        if fraction is None:
            result = self._converted(lower)
        else:
            result = self._between(lower, select(fraction > 0, upper, lower), fraction)
        result = select(
            count.equals(0), 0, select(has_nan, math.nan, result) if self.key.is_float else result
        )
        return [self.selector.marked(self.selector.lacks(count), result) if self.selector else result]

    def _rank(self, count: Value) -> tuple[Integer, Value | None]:
        """Returns the lower element's rank, and the next element's weight if it has one.

        For a median, the weight is an integer in which 1 stands for a half.
        """
        last = maximum(count - 1, 0)
        if self.q is None:
            rank, fraction = last >> 1, last & 1
        else:
            position = small_as_type(last, FLOAT64) * self.q.get()
            nearest = round_to_integer(position)
            floor = nearest - convert(small_as_type(nearest, FLOAT64) > position, INT64)
            rank, fraction = convert(floor, self.counter), position - small_as_type(floor, FLOAT64)
        if self.known:
            lower, is_past = self.known
            return lower + (
                is_past and self.method == "higher"
            ), fraction if is_past and self.method == "linear" else None
        if self.method == "higher":
            rank = rank + convert(fraction > 0, self.counter)
        return rank, fraction if self.method == "linear" else None

    def _between(self, lower: Value, upper: Value, fraction: Value) -> Value:
        if self.result.is_float:
            real = FLOAT32 if self.q is None and self.result != FLOAT64 and self.key == FLOAT32 else FLOAT64
            low, high = convert(lower, real), convert(upper, real)
            mixed = select(lower.equals(upper), low, _mixed(low, high, fraction if self.q else None))
            return rounded(self.selector, mixed, self.result)
        if self.q is None:
            odd = lower ^ upper
            floor = (lower & upper) + (odd >> 1)
            carry = odd & floor & 1
            return self._converted(floor + carry, carry.differs(0))
        # No float holds every 64-bit distance, so its halves are scaled apart. An even base keeps ties even.
        low, high = (convert(convert(each, INT64), UINT64) for each in (lower, upper))
        top, bottom = (
            convert(half, FLOAT64) * fraction for half in ((high - low) >> 32, (high - low) & 0xFFFF_FFFF)
        )
        whole = round_to_integer(top)
        exact = (top - convert(whole, FLOAT64)) * 2.0**32 + (bottom + convert(low & 1, FLOAT64))
        rest = round_to_integer(exact)
        nearest = convert(bitcast(low & -2, INT64) + (whole << 32) + rest, self.key)
        return self._converted(nearest, small_as_type(rest, FLOAT64) > exact)

    def _converted(self, key: Value, rounded_up: Condition = False) -> Value:
        """Converts a key to the result's type. An integer that does not fit saturates."""
        result, selector = self.result, self.selector
        if result.is_float:
            return rounded(selector, convert(key, FLOAT64) if selector and selector.beside else key, result)
        key = clamp(key, max(result.lowest, key.type.lowest), min(result.highest, key.type.highest))
        return selector.off_nodata(convert(key, result), rounded_up) if selector else convert(key, result)


def _mixed(low: Value, high: Value, fraction: Value | None) -> Value:
    """Interpolates between two floats. A `fraction` of None stands for a half.

    Stepping from the nearer end keeps the result monotonic. If the distance overflows, a weighted sum is
    used.
    """
    if fraction is None:
        return low * 0.5 + high * 0.5
    distance, remainder = high - low, 1 - fraction
    stepped = select(fraction < 0.5, low + distance * fraction, high - distance * remainder)
    return select(absolute(distance) < math.inf, stepped, low * remainder + high * fraction)


@frozen
class Chosen(Quantile):
    tap: Type
    last_tap: Parameter

    @property
    def fixed_ranks(self) -> None:
        return None

    def results(self, count: Value, has_nan: Condition, ranks: Ranks) -> Sequence[Value]:
        is_chosen = ~((self.selector.lacks(count) if self.selector else count.equals(0)) | has_nan)
        rank, fraction = self._rank(count)
        lower, upper = ranks.neighbours(rank, is_chosen, fraction is not None and fraction > 0)

        def tap_at(rank: Integer, key: Value, wanted: Value) -> Value:
            found = ranks.tap_at(rank, key, wanted, self.last_tap.get(self.counter))
            return select(wanted, convert(found, self.tap), -1)

        if fraction is None:
            return [tap_at(rank, lower, is_chosen), constant(self.tap, -1), constant(self.result, 0)]
        share = as_type(fraction, self.result) * (1 if self.q else 0.5)
        return [tap_at(rank, lower, is_chosen), tap_at(rank + 1, upper, is_chosen & (fraction > 0)), share]
