"""The reducer for each operation on windows."""

import math
from collections.abc import Mapping
from typing import Literal

from poolkit._kernels.reducers import Reducer
from poolkit._kernels.reducers.division import SMALL_DIVISOR
from poolkit._kernels.reducers.extremes import ArgExtreme, Extreme
from poolkit._kernels.reducers.modes import MostFrequent
from poolkit._kernels.reducers.norms import PlainNorm, ScaledNorm
from poolkit._kernels.reducers.picks import ElementAtTap, IndexAtTap, WinnersGradient
from poolkit._kernels.reducers.rankings import HalfRanking, NumberRanking, Ranking
from poolkit._kernels.reducers.totals import MeansGradient, Sum
from poolkit._lang import FLOAT64, Type, signed, unsigned
from poolkit._plan import cpu, indexed, passes, precision
from poolkit._plan.dimensions import MERGED_LANES, Pooled, make_job, windows_by_axis
from poolkit._plan.draft import Array, Draft, Parameters, position_type
from poolkit._problem import Extremum, Mode, Norm, Pick, SpreadPick, SpreadTotal, Total

Axes = Mapping[int, Pooled]

# A CPU sends each gradient to its winner for about the price of asking this many windows who won.
_SCATTERED_TAPS = 25


def plan(draft: Draft, operation: Extremum | Total | Norm | Mode | Pick | SpreadPick | SpreadTotal) -> None:
    spreads = isinstance(operation, (SpreadPick, SpreadTotal))
    axes = windows_by_axis(operation.pooling, draft.layouts[-1 if spreads else 0].shape)
    if isinstance(operation, Pick):
        return _pick(draft, axes)
    if isinstance(operation, SpreadPick):
        return _spread_pick(draft, axes)
    source, *results = map(draft.array, range(len(draft.layouts)))
    match operation:
        case Extremum():
            reducer, parameters = _extreme(draft, operation)
        case Total():
            reducer, parameters = _sum(operation, axes, source.type, results[0].type)
        case SpreadTotal():
            reducer, parameters = _means_gradient(operation, axes, source.type, results[0].type)
        case Norm():
            reducer, parameters = _norm(operation.power, axes, source.type)
        case Mode():
            label = precision.compared_type(source.type, draft.target.dialect)
            skipping, parameters = precision.encoded_nodata(operation.nodata, label)
            reducer = MostFrequent(source.type, label, precision.counter_type(_terms(axes), label), skipping)
    indexes = isinstance(operation, Extremum) and "indices" in operation.results
    return passes.run(
        draft, make_job(reducer, [source], results, axes, parameters, spreads=spreads, indexes=indexes)
    )


def _terms(axes: Axes) -> int:
    """The most real elements in a window."""
    return math.prod(min(pooled.window.size, pooled.extent) for pooled in axes.values())


def _chain(axes: Axes) -> int:
    """The most terms that are added one after another. Each axis has its own total, unless it is merged."""
    lengths = {pooled: min(pooled.window.size, pooled.extent) for pooled in axes.values()}
    rows = math.prod(length for pooled, length in lengths.items() if pooled.windows == 1)
    merged = rows * max((length for pooled, length in lengths.items() if pooled.windows > 1), default=1)
    return max(*lengths.values(), merged // MERGED_LANES if rows > 1 else 1)


def _overlap(axes: Axes) -> int:
    return math.prod(pooled.overlap for pooled in axes.values())


def _extreme(draft: Draft, operation: Extremum) -> tuple[Reducer, Parameters]:
    stored = draft.array(0).type
    compared = precision.compared_type(stored, draft.target.dialect)
    skipping, parameters = precision.encoded_nodata(operation.nodata, stored, compared)
    ranking = Ranking(stored, compared, operation.largest)
    if stored.is_half and compared != stored and skipping == "nothing":
        ranking = HalfRanking(stored, signed(16), operation.largest)
    elif skipping == "nan" and draft.target.dialect.family == "x86":
        ranking = NumberRanking(stored, compared, operation.largest)
    if operation.results == ("values",):
        return Extreme(ranking, skipping), parameters
    results = tuple((name, draft.array(number).type) for number, name in enumerate(operation.results, 1))
    # A scan numbers the taps of two windows in a row.
    tap = precision.counter_type(2 * operation.pooling.taps, ranking.compared)
    return ArgExtreme(ranking, skipping, tap, results), parameters


def _sum(operation: Total, axes: Axes, source: Type, result: Type) -> tuple[Reducer, Parameters]:
    divisor, taps = operation.divisor, operation.pooling.taps
    if (
        isinstance(divisor, str)
        and operation.nodata is None
        and not any(each.clipped for each in axes.values())
    ):
        divisor = taps
    if source.is_float:
        total, bits = precision.float_total(source, result, _chain(axes)), 0
    else:
        total, bits = precision.integer_total(source, _terms(axes))
    compiled, parameters = precision.compiled_divisor(divisor)
    skipping, nodata = precision.encoded_nodata(operation.nodata, source, total, result)
    counter = None if operation.nodata is None else precision.counter_type(taps, total)
    negated = isinstance(divisor, int) and divisor < 0
    small = (taps if isinstance(divisor, str) else abs(divisor)) < SMALL_DIVISOR
    return Sum(total, result, compiled, negated, skipping, counter, bits, small), parameters | nodata


def _means_gradient(
    operation: SpreadTotal, axes: Axes, source: Type, result: Type
) -> tuple[Reducer, Parameters]:
    divisor = operation.divisor
    counted: Literal["real", "padded"] | None = None
    if isinstance(divisor, str):
        counted = divisor if any(pooled.clipped for pooled in axes.values()) else None
        divisor = operation.pooling.taps
    compiled, parameters = precision.compiled_divisor(divisor)
    total = precision.float_total(source, result, max(pooled.overlap for pooled in axes.values()))
    return MeansGradient(total, result, compiled, divisor < 0, counted=counted), parameters


def _norm(power: float, axes: Axes, stored: Type) -> tuple[Reducer, Parameters]:
    if power in (1, math.inf):
        return PlainNorm(
            stored, precision.float_total(stored, stored, _chain(axes) if power == 1 else 1), power
        ), {}
    if power == 2 and stored != FLOAT64:
        return PlainNorm(stored, FLOAT64, power), {}
    return ScaledNorm(stored, FLOAT64, math.inf, power == 2), {"power": precision.float_bits(power, FLOAT64)}


def _pick(draft: Draft, axes: Axes) -> None:
    bits = unsigned(8 * draft.layouts[0].itemsize)
    source, taps, result = draft.array(0, bits), draft.array(1), draft.array(2, bits)
    located = {axis: pooled._replace(bytes=source.strides[axis]) for axis, pooled in axes.items()}
    anchor = indexed.anchored(source, [axis for axis, pooled in axes.items() if not pooled.trivial], result)
    passes.run(
        draft, make_job(ElementAtTap(taps.type, bits), [taps, anchor], [result], located, {}, folds=False)
    )


def _is_scatter_cheaper(draft: Draft, axes: Axes, result: Array) -> bool:
    """Asking is cheapest across channels and with masks, and sending along a row."""
    if next((axis in axes for axis in reversed(result.order) if result.shape[axis] > 1), False):
        return _terms(axes) >= _SCATTERED_TAPS and _overlap(axes) > 8
    return _overlap(axes) >= _SCATTERED_TAPS + draft.target.dialect.masks_arithmetic


def _spread_pick(draft: Draft, axes: Axes) -> None:
    gradient, taps, result = map(draft.array, range(3))
    if not draft.target.is_gpu and cpu.spread_flat(draft, axes, gradient, taps, result):
        return None
    if not draft.target.is_gpu and _is_scatter_cheaper(draft, axes, result):
        index = position_type(math.prod(pooled.extent for pooled in axes.values()))
        indices = draft.temporary(index, taps.shape, taps.order)
        passes.run(
            draft,
            make_job(IndexAtTap(taps.type, index), [taps], [indices], axes, {}, indexes=True, folds=False),
        )
        return indexed.scatter(
            draft, gradient, indices, result, sorted(axes), adds=True, window=axes[min(axes)].window
        )
    apart = all(not each.window.bins and each.window.span <= each.window.stride for each in axes.values())
    total = None if apart else precision.float_total(result.type, result.type, 1)
    job = make_job(WinnersGradient(result.type, total), [gradient, taps], [result], axes, {}, spreads=True)
    return passes.run(draft, job)
