"""The reference for `where`, `min_count` and `boundary`, and for modes and quantiles.

It pads with `numpy.pad`, and takes each window's elements as a plain list.
"""

import collections
import math
from fractions import Fraction

import numpy as np

import reference
from reference import Estimate, is_float

GEOMETRY = ("stride", "padding", "dilation", "ceil_mode", "layout", "axes")


def padded(x, where, window, boundary, geometry):
    """`x`, `where` and each element's index, with the boundaries written out; and the geometry left."""
    axes = reference.pooled_axes(x.ndim, geometry.get("layout"), geometry.get("axes"))
    boundaries = dict(
        zip(axes, boundary if isinstance(boundary, tuple) else [boundary] * len(axes), strict=True)
    )
    pairs = dict(zip(axes, reference.padding_pairs(x.shape, window, **geometry), strict=True))
    planes = reference.Planes(x.shape, axes)
    indices = planes.array(planes.zeros(np.int64) + np.arange(planes.size))
    arrays = [x, np.broadcast_to(where, x.shape), indices]
    for axis, mode in sorted(boundaries.items()):
        if mode != "skip":
            widths = [pairs[axis] if other == axis else (0, 0) for other in range(x.ndim)]
            pairs[axis] = (0, 0)
            arrays = [
                np.pad(array, widths, mode)
                if isinstance(mode, str)
                else np.pad(array, widths, constant_values=np.array(number, array.dtype))
                for array, number in zip(arrays, (mode, True, -1), strict=True)
            ]
    is_same = str(geometry.get("padding")).lower().startswith("same")
    return *arrays, geometry | {
        "padding": list(pairs.values()),
        "ceil_mode": geometry.get("ceil_mode") and not is_same,
    }


def pool(
    function, x, where=None, *, window, nodata=None, min_count=None, boundary="skip", fill=None, **options
):
    geometry = {name: options.pop(name) for name in GEOMETRY if name in options}
    x, kept, indices, geometry = padded(x, True if where is None else where, window, boundary, geometry)
    kept, windows = kept & reference.present(x, nodata), reference.fixed_windows(x.shape, window, **geometry)
    counts = reference.additive_pool(kept, windows, np.int64, mean=False)
    is_sum = function == "sum_pool" or "divisor" in options
    if function in ("avg_pool", "median_pool", "quantile_pool") and not (is_sum and min_count == 0):
        options["avoided"] = nodata
    if function in RANKING:
        result = RANKING[function](x, kept, windows, **options)
    else:
        result = getattr(reference, function)(x, window, kept=kept, **geometry, **options)
    values, *winners = result if isinstance(result, tuple) else [result]
    lacking = counts < (min_count or (min_count is None or not is_sum))
    lacking &= nodata is not None or where is not None or bool(min_count) or fill is not None
    mark = fill if fill is not None else np.array(nodata, x.dtype) if nodata is not None else math.nan
    if isinstance(values, Estimate):
        values = Estimate(
            np.where(lacking, float(mark), values.value), np.where(lacking, 0, values.error), values.dtype
        )
    elif nodata is not None or fill is not None or is_float(values.dtype):
        values[lacking] = mark
    if not winners:
        return values
    found = np.take_along_axis(windows.inputs.table(indices), windows.outputs.table(winners[0]), 1)
    return values, np.where(lacking | (winners[0] < 0), -1, windows.outputs.array(found))


def each_window(x, kept, windows, reduce, dtype):
    """`reduce` of the elements that count, as Python's numbers. NaN if one is, and 0 without any."""
    values, kept = (
        windows.inputs.table(x.astype(float) if is_float(x.dtype) else x),
        windows.inputs.table(kept),
    )
    y = windows.outputs.zeros(dtype)
    for output, positions, _ in windows:
        for plane, (taps, counted) in enumerate(zip(values[:, positions], kept[:, positions], strict=True)):
            if elements := taps[counted].tolist():
                y[plane, output] = math.nan if any(map(math.isnan, elements)) else reduce(elements)
    return windows.outputs.array(y)


def mode_pool(x, kept, windows, ties="smallest"):
    def mode(elements):
        votes = collections.Counter(elements)
        return max(sorted(votes) if ties == "smallest" else votes, key=votes.get)

    return each_window(x, kept, windows, mode, x.dtype)


def quantile_pool(x, kept, windows, q=0.5, method="linear", dtype=None, avoided=None):
    dtype = np.dtype(dtype or x.dtype)

    def neighbours(elements):
        ordered, position = sorted(elements), q * (len(elements) - 1)
        lower, upper = ordered[math.floor(position)], ordered[math.ceil(position)]
        return (upper if method == "higher" else lower), (lower if method == "lower" else upper), position % 1

    def quantile(elements):
        lower, upper, fraction = neighbours(elements)
        if math.isinf(lower) or math.isinf(upper):
            return lower + upper
        exact = Fraction(lower) + (Fraction(upper) - Fraction(lower)) * Fraction(fraction)
        lowest, highest = reference.limits(dtype)
        if is_float(dtype):
            return float(exact)
        nearest = min(max(round(exact), lowest), highest)
        return reference.beside_nodata(nearest, exact < nearest, dtype) if nearest == avoided else nearest

    def error(elements):
        lower, upper, _ = neighbours(elements)
        facts = reference.accumulator_for(x.dtype, dtype)
        return (lower != upper) * (max(abs(lower), abs(upper)) * 2.0**-51 + float(facts.smallest_subnormal))

    if not is_float(dtype):
        return each_window(x, kept, windows, quantile, dtype)
    value, bound = (each_window(x, kept, windows, each, np.float64) for each in (quantile, error))
    # A 64-bit integer is rounded on its way to a float.
    bound = bound + (x.itemsize == 8 and not is_float(x.dtype)) * abs(value) * 2.0**-52
    return reference.may_move(Estimate(value, bound, dtype), avoided, x.dtype)


RANKING = {"mode_pool": mode_pool, "median_pool": quantile_pool, "quantile_pool": quantile_pool}
