"""Computes a pyramid of means from running sums, since a mean of rounded means would drift.

Where all windows of a level hold equally many elements, a kernel divides the sums by that number. Ragged
edges and nodata call for a count per window, and the array library's own arithmetic divides by those.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._api.arrays import Argument
from poolkit._arrays import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._frozen import frozen
from poolkit._geometry import Shape, is_unbounded, product, rounds_up, tiling
from poolkit._ops.jacobian import count_taps
from poolkit._ops.sum_pool import Divisor, SumPool
from poolkit._ops.windowed import Nodata

# Below this many taps, writing sums and reading them back costs more than reading their source again.
_TAPS_WORTH_SUMMING = 16

# A library's integer division is some hundred times slower than a kernel, so it is kept for small levels.
_TAPS_WORTH_COUNTING = 256

_LARGEST_FLOAT32 = float(2**128 - 2**104)


@frozen
class _UnmaskedSum(SumPool):
    """Refuses a chunk that turns out to be masked, since the divisors of the levels know of no mask."""

    @property
    def takes_mask(self) -> bool:
        return False


class _Sums(NamedTuple):
    """Sums over windows of the source and, with nodata, how many elements each one holds.

    No dtype holds every sum of float64, so those are kept divided by the number of taps in `window`.
    """

    window: Shape
    totals: Array
    counts: Array | None = None


class _Level(NamedTuple):
    number: int
    array: Array
    total: SumPool


def mean_levels(
    source: Argument, axes: tuple[int, ...], steps: Sequence[Shape], nodata: Nodata
) -> list[Array]:
    if source.dtype == "float32" and nodata is not None and _LARGEST_FLOAT32 < abs(nodata) < math.inf:
        # The customary -3.4028235e38 rounds to a float32, but PyTorch's `where` refuses it as an overflow.
        nodata = _LARGEST_FLOAT32 if nodata > 0 else -_LARGEST_FLOAT32
    means = _Means(source, axes, nodata)
    window = (1,) * len(axes)
    for number, step in enumerate(steps):
        window = tuple([size * step[rank] for rank, size in enumerate(window)])
        means.add_level(window, is_last=number == len(steps) - 1)
    return means.finish()


class _Means:
    """Builds the means of one array over windows that are each a multiple of the one before.

    A level is put off until its array is read for something else, or until the end, so that both can share
    one pass over that array.
    """

    def __init__(self, source: Argument, axes: tuple[int, ...], nodata: Nodata) -> None:
        self.source, self.axes, self.nodata = source, axes, nodata
        self.order = source.order
        self.extents = [source.shape[axis] for axis in axes]
        self.namespace = source.backend.namespace
        self.widest_integer = source.backend.available_dtype("int64")
        self.is_scaled = source.dtype == "float64"
        self.single = (1,) * len(axes)
        self.sums = _Sums(self.single, source.array)
        self.levels: list[Array] = []
        self.waiting: list[_Level] = []

    def add_level(self, window: Shape, *, is_last: bool) -> None:
        array, total = self._level(window, is_last=is_last)
        self.waiting.append(_Level(len(self.levels), array, total))
        self.levels.append(None)

    def finish(self) -> list[Array]:
        while self.waiting:
            self._read(self.waiting[0].array)
        return self.levels

    def _level(self, window: Shape, *, is_last: bool) -> tuple[Array, SumPool]:
        if any(map(is_unbounded, self.extents)):
            return self.source.array, self._operation(window, self.source.dtype, "real", self.nodata)
        taps = product([min(size, self.extents[rank]) for rank, size in enumerate(window)])
        ragged = [
            size < self.extents[rank] and self.extents[rank] % size > 0 for rank, size in enumerate(window)
        ]
        is_even = self.nodata is None and not any(ragged) and (taps == product(window) or not self.is_scaled)
        is_first = self.sums.totals is self.source.array
        dtype = self._sum_dtype(taps, narrow=is_even)
        worthwhile = _TAPS_WORTH_SUMMING if is_even else _TAPS_WORTH_COUNTING
        if dtype is None or (is_first and is_last) or (taps < worthwhile and (is_first or not is_even)):
            return self.source.array, self._operation(window, self.source.dtype, "real", self.nodata)
        if not is_even:
            self._advance(window, dtype)
            # This rounds the means to the source's dtype, and keeps them off nodata as it does so.
            return self._quotients(), self._operation(self.single, self.source.dtype, "real", self.nodata)
        if not is_last and product(self._step_to(window)) >= _TAPS_WORTH_SUMMING:
            self._advance(window, dtype)
        step = self._step_to(window)
        return self.sums.totals, self._operation(
            step, self.source.dtype, product(step) if self.is_scaled else taps
        )

    def _sum_dtype(self, taps: int, *, narrow: bool) -> str | None:
        """Returns a dtype that holds any sum of this many elements, or None if the library has none."""
        if self.source.dtype in FLOAT_BITS:
            # With the source's own range, a sum would overflow where the mean fits.
            wider = "float32" if self.source.dtype == "float16" else "float64"
            is_countable = taps <= INTEGER_RANGES[self.widest_integer][1]
            return wider if is_countable and self.source.backend.available_dtype(wider) == wider else None
        lowest, highest = INTEGER_RANGES[self.source.dtype]
        sign = "int" if lowest < 0 else "uint"
        # Only the widest is sure to have arithmetic: PyTorch's unsigned integers have next to none.
        for dtype in [f"{sign}16", f"{sign}32"] * narrow + [self.widest_integer]:
            if INTEGER_RANGES[dtype][0] <= lowest * taps and highest * taps <= INTEGER_RANGES[dtype][1]:
                return dtype
        return None

    def _step_to(self, window: Shape) -> Shape:
        return tuple([size // self.sums.window[rank] for rank, size in enumerate(window)])

    def _advance(self, window: Shape, dtype: str) -> None:
        step = self._step_to(window)
        _, totals, counts = self.sums
        if self.nodata is None:
            totals = self._total(totals, step, dtype)
        elif counts is None:
            present = self.source.backend.map(self._is_data, totals, "bool")
            counts = self._total(present, step, self.widest_integer)
            totals = self.namespace.where(counts > 0, self._total(totals, step, dtype, self.nodata), 0)
        else:
            totals, counts = self._total(totals, step, dtype), self._total(counts, step, self.widest_integer)
        self.sums = _Sums(window, totals, counts)

    def _is_data(self, x: Array) -> Array:
        return x == x if self.nodata != self.nodata else x != self.nodata

    def _quotients(self) -> Array:
        _, totals, counts = self.sums
        divisors = self._ragged_counts() if counts is None else counts + (counts == 0)
        divide = self._float_quotients if self.source.dtype in FLOAT_BITS else self._integer_quotients
        means = divide(totals, divisors)
        return means if counts is None else self.namespace.where(counts > 0, means, self.nodata)

    def _integer_quotients(self, totals: Array, divisors: Array) -> Array:
        floors = totals // divisors
        means = floors + rounds_up(floors, totals - floors * divisors, divisors)
        if self.nodata is None:
            return means
        return self.namespace.where(means != self.nodata, means, 2 * floors + 1 - means)

    def _float_quotients(self, totals: Array, divisors: Array) -> Array:
        backend, where, wide = self.source.backend, self.namespace.where, self.source.backend.dtype(totals)
        if self.is_scaled:
            means = totals / (backend.astype(divisors, wide) / product(self.sums.window))
            # Rounding twice may carry a mean of the largest numbers past them.
            means = where(abs(totals) < math.inf, means.clip(-sys.float_info.max, sys.float_info.max), means)
        else:
            means = totals / divisors
        if self.nodata is None or not abs(self.nodata) < math.inf:
            return means
        # An addition keeps the gradient. The step is no denormal, which XLA would take for 0.
        lost_bits, least = (0, 2.0**-1022) if wide == "float64" else (53 - 24, 2.0**-126)
        return where(means == self.nodata, means + max(math.ulp(self.nodata) * 2**lost_bits, least), means)

    def _ragged_counts(self) -> Array:
        window, totals, _ = self.sums
        ones = self.namespace.ones_like(totals, dtype=getattr(self.namespace, self.widest_integer))
        return count_taps(
            self.source.backend, tiling(self.axes, window), self.source.shape, totals, unit=ones
        )

    def _operation(self, window: Shape, dtype: str, divisor: Divisor = 1, nodata: Nodata = None) -> SumPool:
        return _UnmaskedSum(tiling(self.axes, window), divisor, nodata, dtype, self.order)

    def _total(self, array: Array, window: Shape, dtype: str, nodata: Nodata = None) -> Array:
        divisor = product(window) if self.is_scaled and dtype in FLOAT_BITS else 1
        return self._read(array, self._operation(window, dtype, divisor, nodata))[-1]

    def _read(self, array: Array, *totals: SumPool) -> Sequence[Array]:
        """Computes these totals of an array, together with the levels that were waiting for it."""
        due = [level for level in self.waiting if level.array is array]
        self.waiting = [level for level in self.waiting if level.array is not array]
        results = self.source.backend.apply_together([*[level.total for level in due], *totals], array)
        for rank, level in enumerate(due):
            self.levels[level.number] = results[rank]
        return results
