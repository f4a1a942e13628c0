"""What each public function must return, one window at a time. Shares no code with poolkit.

The functions take poolkit's arguments, assumed valid, without `out`. A result that is the same on every
device comes back as an array. A floating-point sum, whose rounding depends on the order of its terms, comes
back as an `Estimate`.
"""

import collections
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
VECTOR_LAYOUT = "NCHW_VECT_C"

# Converting the divisor, taking its reciprocal and multiplying by that round once each.
DIVISION_ROUNDINGS = 3
# Scaling, a logarithm, a product and an exponential; the two functions to within three roundings each.
POWER_ROUNDINGS = 8


@dataclass(frozen=True)
class Estimate:
    """A true value, and how far from it a result may lie before it is rounded to `dtype`."""

    value: np.ndarray
    error: np.ndarray
    dtype: np.dtype

    @property
    def shape(self):
        return self.value.shape


def is_float(dtype):
    return np.dtype(dtype).kind == "f" or np.dtype(dtype) == BFLOAT16


def limits(dtype):
    """The least and the greatest value of a dtype."""
    if is_float(dtype):
        return -math.inf, math.inf
    if np.dtype(dtype).kind == "b":
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def widened(array):
    """Floats in a type whose own rounding is negligible; integers as Python's, which cannot overflow."""
    if not is_float(array.dtype):
        return (array.astype(np.uint8) if array.dtype.kind == "b" else array).astype(object)
    return array.astype(np.longdouble if array.dtype == np.float64 else np.float64)


def pooled_axes(rank, layout=None, axes=None):
    """The pooled axes, in the order that per-axis arguments follow."""
    if axes is not None:
        return [int(axis) % rank for axis in np.atleast_1d(axes)]
    if layout is None:
        return list(range(rank))
    if layout.upper() == VECTOR_LAYOUT:
        return [2, 3]
    return [axis for axis, letter in enumerate(layout.upper()) if letter not in "NC"]


def per_axis(value, count):
    return [int(entry) for entry in np.broadcast_to(value, count)]


def with_extents(shape, axes, size):
    """`shape` with `size` on the given axes, unless `size` is a whole shape already."""
    if np.size(size) > len(axes):
        return tuple(size)
    extents = dict(zip(axes, per_axis(size, len(axes)), strict=True))
    return tuple(extents.get(axis, extent) for axis, extent in enumerate(shape))


class Planes:
    """Moves between an array and a table with one row per plane, flattened in the array's own order."""

    def __init__(self, shape, axes):
        self.shape = tuple(shape)
        passed = [axis for axis in range(len(shape)) if axis not in axes]
        self.order = passed + sorted(axes)
        self.count = math.prod(shape[axis] for axis in passed)
        self.size = math.prod(shape[axis] for axis in axes)

    def table(self, array):
        return array.transpose(self.order).reshape(self.count, self.size)

    def array(self, table):
        return table.reshape([self.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    def zeros(self, dtype):
        return np.zeros((self.count, self.size), dtype)


def padding_pair(extent, window, stride, dilation, padding):
    if padding not in ("same", "same_upper", "same_lower"):
        return (0, 0) if padding == "valid" else padding
    total = max((-(-extent // stride) - 1) * stride + (window - 1) * dilation + 1 - extent, 0)
    before = total - total // 2 if padding == "same_lower" else total // 2
    return before, total - before


def axis_windows(extent, window, stride, dilation, padding, ceil_mode):
    """For each output along one axis: its real taps, and how many taps are real or declared padding."""
    before, after = padding_pair(extent, window, stride, dilation, padding)
    if padding in ("same", "same_upper", "same_lower"):
        outputs = -(-extent // stride)
    else:
        room = extent + before + after - ((window - 1) * dilation + 1)
        outputs = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (outputs - 1) * stride >= extent + before:
            outputs -= 1
    if extent < 1 or outputs < 1:
        raise ValueError("no window fits")
    windows = []
    for output in range(outputs):
        taps = output * stride - before + dilation * np.arange(window)
        windows.append((taps[(taps >= 0) & (taps < extent)], np.count_nonzero(taps < extent + after)))
    return windows


class Windows:
    """The windows of one pooling, in row-major order of the outputs. `along` has each pooled axis's own."""

    def __init__(self, shape, along):
        axes = sorted(along)
        self.along = along
        self.inputs = Planes(shape, axes)
        self.outputs = Planes(with_extents(shape, axes, [len(along[axis]) for axis in axes]), axes)

    def __iter__(self):
        """Yields an output's position, its real taps' positions, and its tap count with declared padding."""
        axes = sorted(self.along)
        for output, parts in enumerate(itertools.product(*(self.along[axis] for axis in axes))):
            positions, padded_count = np.zeros(1, np.int64), 1
            for axis, (taps, count) in zip(axes, parts, strict=True):
                positions = (positions[:, None] * self.inputs.shape[axis] + taps).ravel()
                padded_count *= int(count)
            yield output, positions, padded_count


def settings_by_axis(shape, window, stride=None, padding=0, *, dilation=1, layout=None, axes=None):
    axes = pooled_axes(len(shape), layout, axes)
    if isinstance(padding, str):
        paddings = [padding.lower()] * len(axes)
    else:
        entries = [padding] * len(axes) if np.isscalar(padding) else padding
        paddings = [tuple(per_axis(entry, 2)) for entry in entries]
    sizes = [per_axis(value, len(axes)) for value in (window, window if stride is None else stride, dilation)]
    return {axis: (shape[axis], *settings) for axis, *settings in zip(axes, *sizes, paddings, strict=True)}


def padding_pairs(shape, window, *, ceil_mode=False, **geometry):
    return [padding_pair(*settings) for settings in settings_by_axis(shape, window, **geometry).values()]


def fixed_windows(shape, window, *others, ceil_mode=False, **geometry):
    settings = settings_by_axis(shape, window, *others, **geometry)
    return Windows(shape, {axis: axis_windows(*settings[axis], ceil_mode) for axis in settings})


def adaptive_windows(shape, size, layout, axes):
    axes = pooled_axes(len(shape), layout, axes)
    counts = with_extents(shape, axes, size)

    def bins(extent, count):
        taps = [np.arange(i * extent // count, -(-(i + 1) * extent // count)) for i in range(count)]
        return [(window, window.size) for window in taps]

    return Windows(shape, {axis: bins(shape[axis], counts[axis]) for axis in axes})


def output_shape(shape, window, **geometry):
    return fixed_windows(shape, window, **geometry).outputs.shape


def present(x, nodata, kept=None):
    """Which elements take part. `kept` says so outright, in place of nodata."""
    if nodata is None:
        return np.ones(x.shape, bool) if kept is None else kept
    if math.isnan(nodata):
        return x == x
    return x != np.array(nodata, x.dtype)


def extreme_pool(x, windows, nodata, return_indices, kept=None, *, greatest):
    values = windows.inputs.table(x.astype(np.float64) if is_float(x.dtype) else x)
    takes_part = windows.inputs.table(present(x, nodata, kept))
    counted_nan = takes_part & (values != values)
    worst = limits(x.dtype)[0 if greatest else 1]
    fold = np.maximum if greatest else np.minimum
    indices = windows.outputs.zeros(np.int64) - 1
    for output, positions, _ in windows:
        if positions.size == 0:
            continue
        taps, counted, nan = values[:, positions], takes_part[:, positions], counted_nan[:, positions]
        best = fold.reduce(taps, axis=1, where=counted, initial=worst, keepdims=True)
        first_best = positions[(counted & (taps == best)).argmax(axis=1)]
        last_nan = positions[::-1][nan[:, ::-1].argmax(axis=1)]
        winner = np.where(nan.any(axis=1), last_nan, first_best)
        indices[:, output] = np.where(counted.any(axis=1), winner, -1)
    y = np.take_along_axis(windows.inputs.table(x), indices, axis=1)
    y[indices < 0] = worst if nodata is None else nodata
    y, indices = windows.outputs.array(y), windows.outputs.array(indices)
    return (y, indices) if return_indices else y


def max_pool(x, window, *, nodata=None, return_indices=False, kept=None, **geometry):
    return extreme_pool(
        x, fixed_windows(x.shape, window, **geometry), nodata, return_indices, kept, greatest=True
    )


def min_pool(x, window, *, nodata=None, return_indices=False, kept=None, **geometry):
    return extreme_pool(
        x, fixed_windows(x.shape, window, **geometry), nodata, return_indices, kept, greatest=False
    )


def adaptive_max_pool(x, size, *, layout=None, axes=None, return_indices=False):
    return extreme_pool(x, adaptive_windows(x.shape, size, layout, axes), None, return_indices, greatest=True)


def mode_pool(x, window, *, nodata=None, **geometry):
    windows = fixed_windows(x.shape, window, **geometry)
    values, takes_part = windows.inputs.table(x), windows.inputs.table(present(x, nodata))
    y = windows.outputs.zeros(x.dtype)
    for output, positions, _ in windows:
        for plane, (taps, counted) in enumerate(
            zip(values[:, positions], takes_part[:, positions], strict=True)
        ):
            votes = collections.Counter(taps[counted].tolist())
            y[plane, output] = max(sorted(votes), key=votes.get, default=nodata or 0)
    return windows.outputs.array(y)


def accumulator_for(*dtypes):
    return np.finfo(np.float64 if np.dtype(np.float64) in dtypes else np.float32)


def estimate(value, magnitude, terms, source, result, *, divided):
    """Bounds a sum of `terms` numbers, in any order, whose absolute values add up to `magnitude`.

    With unit roundoff u, k roundings in a row lose at most k*u / (1 - k*u) of the magnitude. The accumulator
    is float32, or float64 if the source or the result is. Additions are exact in the denormal range, but a
    quotient there can lose half of the least denormal.
    """
    accumulator = accumulator_for(source, result)
    roundings = np.maximum(terms - 1, 0) + (DIVISION_ROUNDINGS if divided else 0)
    # The second term is this module's own rounding, which matters only where long double is double.
    growth = roundings * (float(accumulator.eps) + float(np.finfo(value.dtype).eps)) / 2
    error = growth / (1 - growth) * magnitude
    if divided:
        error = error + terms * value.dtype.type(accumulator.smallest_subnormal) / 2
    return Estimate(value, error, np.dtype(result))


def round_half_to_even(numerator, denominator):
    numerator, denominator = np.where(denominator < 0, -numerator, numerator), abs(denominator)
    floor, twice_remainder = numerator // denominator, 2 * (numerator % denominator)
    upward = (twice_remainder > denominator) | ((twice_remainder == denominator) & (floor % 2 == 1))
    return np.where(upward, floor + 1, floor)


def beside_nodata(nodata, is_below, dtype):
    """The nearest other integer of the dtype, for a number that rounds to nodata."""
    lowest, highest = limits(dtype)
    return nodata - 1 if nodata == highest or (is_below and nodata > lowest) else nodata + 1


def may_move(estimate, nodata, source):
    """A float that could round to a finite nodata may become either of its neighbours."""
    if nodata is None or not math.isfinite(nodata):
        return estimate
    mark = float(np.array(np.array(nodata, source), estimate.dtype))
    facts = ml_dtypes.finfo(estimate.dtype)
    step = max(abs(mark) * float(facts.eps), float(facts.smallest_subnormal))
    is_near = abs(estimate.value - mark) <= estimate.error + step
    return Estimate(estimate.value, estimate.error + is_near * step, estimate.dtype)


@np.errstate(invalid="ignore")
def additive_pool(
    x, windows, dtype, nodata=None, count_include_pad=False, divisor=None, *, kept=None, avoided=None, mean
):
    """A mean never equals `nodata`, nor `avoided`, which stands for it where `kept` says what counts."""
    dtype = x.dtype if dtype is None else dtype
    avoided = (avoided if nodata is None else nodata) if mean and divisor != 1 else None
    takes_part = windows.inputs.table(present(x, nodata, kept))
    values = np.where(takes_part, widened(windows.inputs.table(x)), 0)
    totals, magnitudes = windows.outputs.zeros(values.dtype), windows.outputs.zeros(values.dtype)
    counts, paddings = windows.outputs.zeros(np.int64), windows.outputs.zeros(np.int64)
    for output, positions, padded_count in windows:
        taps = values[:, positions]
        totals[:, output] = taps.sum(axis=1)
        counts[:, output] = takes_part[:, positions].sum(axis=1)
        paddings[:, output] = padded_count - positions.size
        if is_float(x.dtype):
            magnitudes[:, output] = abs(taps).sum(axis=1)
    totals, magnitudes, counts, paddings = map(windows.outputs.array, (totals, magnitudes, counts, paddings))

    if not mean or divisor is not None:
        divisors = np.full(counts.shape, int(divisor) if mean else 1, object)
    else:
        divisors = np.maximum(counts + paddings if count_include_pad else counts, 1).astype(object)

    if not is_float(dtype):
        lowest, highest = limits(dtype)
        y = np.minimum(np.maximum(round_half_to_even(totals, divisors), lowest), highest).astype(dtype)
        for place in map(tuple, np.argwhere(y == avoided)):
            is_below = Fraction(int(totals[place]), divisors[place]) < avoided
            y[place] = beside_nodata(int(avoided), is_below, dtype)
        if nodata is not None:
            y[counts == 0] = nodata
        return y

    divisors = divisors.astype(np.int64).astype(np.longdouble)
    if is_float(x.dtype):
        value, magnitudes, terms = totals / divisors, magnitudes / abs(divisors), counts
    else:
        # The integer sum is exact, so only its conversion rounds, as one addition of two terms would.
        value = totals.astype(np.longdouble) / divisors
        magnitudes, terms = abs(value), 2
    if nodata is not None:
        value[counts == 0] = float(np.array(nodata, x.dtype))
    return may_move(
        estimate(value, magnitudes, terms, x.dtype, np.dtype(dtype), divided=mean), avoided, x.dtype
    )


def sum_pool(x, window, *, dtype=None, nodata=None, kept=None, **geometry):
    if dtype is None and not is_float(x.dtype) and x.dtype != np.uint64:
        dtype = np.int64
    return additive_pool(x, fixed_windows(x.shape, window, **geometry), dtype, nodata, kept=kept, mean=False)


def avg_pool(
    x,
    window,
    *,
    kept=None,
    avoided=None,
    dtype=None,
    nodata=None,
    count_include_pad=False,
    divisor=None,
    **geometry,
):
    windows = fixed_windows(x.shape, window, **geometry)
    return additive_pool(
        x, windows, dtype, nodata, count_include_pad, divisor, kept=kept, avoided=avoided, mean=True
    )


def adaptive_avg_pool(x, size, *, layout=None, axes=None, dtype=None):
    return additive_pool(x, adaptive_windows(x.shape, size, layout, axes), dtype, mean=True)


@np.errstate(all="ignore")
def var_pool(x, window, *, nodata=None, ddof=0, dtype=None, root=False, kept=None, **geometry):
    """The error allowed is a share of the variance itself, never of the mean's square."""
    windows = fixed_windows(x.shape, window, **geometry)
    dtype = np.dtype(dtype or (x.dtype if is_float(x.dtype) else np.float64))
    takes_part, values = windows.inputs.table(present(x, nodata, kept)), widened(windows.inputs.table(x))
    squares, counts = windows.outputs.zeros(np.longdouble), windows.outputs.zeros(np.int64)
    for output, positions, _ in windows:
        if positions.size:
            taps, counted = values[:, positions], takes_part[:, positions]
            first = np.take_along_axis(taps, counted.argmax(axis=1)[:, None], axis=1)
            taps = np.where(counted, taps - first, 0).astype(np.longdouble)
            counts[:, output] = counted.sum(axis=1)
            mean = taps.sum(axis=1) / counts[:, output]
            squares[:, output] = np.where(counted, (taps - mean[:, None]) ** 2, 0).sum(axis=1)
    squares, counts = windows.outputs.array(squares), windows.outputs.array(counts)
    value = np.where(counts > ddof, squares / (counts - ddof), np.nan)
    accumulator = accumulator_for(x.dtype, dtype)
    share = np.minimum((counts + 4.0) ** 2 * float(accumulator.eps), 3e-4)
    least = value.dtype.type(accumulator.smallest_subnormal)
    value, error = (
        (np.sqrt(value), share * np.sqrt(value) / 2 + least)
        if root
        else (value, share * value + 4 * counts * least)
    )
    if nodata is not None:
        value[counts == 0], error[counts == 0] = float(np.array(nodata, x.dtype)), 0
    return Estimate(value, error, dtype)


def std_pool(x, window, **options):
    return var_pool(x, window, root=True, **options)


def norm_estimate(value, terms, p, dtype):
    """Bounds a norm of `terms` elements: the root shrinks the sum's relative error by a factor of `p`.

    A power that goes through a logarithm errs in proportion to it, and the scaled sum is at most `terms`.
    """
    accumulator = accumulator_for(dtype)
    roundings = POWER_ROUNDINGS + (terms + POWER_ROUNDINGS * (1 + np.log(np.maximum(terms, 1)))) / p
    error = np.expm1(roundings * float(accumulator.eps) / 2) * value
    return Estimate(value, error + value.dtype.type(accumulator.smallest_subnormal) / 2, np.dtype(dtype))


@np.errstate(invalid="ignore", under="ignore", over="ignore")
def lp_pool(x, window, *, p=2, **geometry):
    windows = fixed_windows(x.shape, window, **geometry)
    magnitudes = abs(widened(windows.inputs.table(x)))
    norms, terms = windows.outputs.zeros(magnitudes.dtype), windows.outputs.zeros(np.int64)
    for output, positions, _ in windows:
        taps = magnitudes[:, positions]
        largest = taps.max(axis=1, initial=0)
        scalable = np.isfinite(largest) & (largest > 0) & (p != math.inf)
        # Only some planes have a use for it, and powers of long doubles are slow.
        powers = (taps[scalable] / largest[scalable, None]) ** p
        largest[scalable] *= powers.sum(axis=1) ** (1 / magnitudes.dtype.type(p))
        norms[:, output], terms[:, output] = largest, positions.size
    norms, terms = windows.outputs.array(norms), windows.outputs.array(terms)
    return (
        norms.astype(np.float64).astype(x.dtype) if p == math.inf else norm_estimate(norms, terms, p, x.dtype)
    )


def usable(indices, plane_size):
    """The indices as int64, with -1 for any that is out of range, which is how a GPU treats those."""
    return np.where((indices >= 0) & (indices < plane_size), indices.astype(np.int64), -1)


@np.errstate(invalid="ignore")
def max_pool_grad_from_indices(dy, indices, size, *, layout=None, axes=None):
    axes = pooled_axes(dy.ndim, layout, axes)
    outputs, inputs = Planes(dy.shape, axes), Planes(with_extents(dy.shape, axes, size), axes)
    gradients, targets = widened(outputs.table(dy)), usable(outputs.table(indices), inputs.size)
    totals, magnitudes = inputs.zeros(gradients.dtype), inputs.zeros(gradients.dtype)
    terms = inputs.zeros(np.int64)
    for output in range(outputs.size):
        (planes,) = np.nonzero(targets[:, output] >= 0)
        places, gradient = (planes, targets[planes, output]), gradients[planes, output]
        totals[places] += gradient
        magnitudes[places] += abs(gradient)
        terms[places] += 1
    return estimate(*map(inputs.array, (totals, magnitudes, terms)), dy.dtype, dy.dtype, divided=False)


def max_unpool(y, indices, size, *, layout=None, axes=None):
    axes = pooled_axes(y.ndim, layout, axes)
    outputs, inputs = Planes(y.shape, axes), Planes(with_extents(y.shape, axes, size), axes)
    values, targets = outputs.table(y), usable(outputs.table(indices), inputs.size)
    x = inputs.zeros(y.dtype)
    for output in range(outputs.size):
        (planes,) = np.nonzero(targets[:, output] >= 0)
        x[planes, targets[planes, output]] = values[planes, output]
    return inputs.array(x)


def max_pool_grad_grad_from_indices(ddx, indices, *, layout=None, axes=None):
    axes = pooled_axes(ddx.ndim, layout, axes)
    inputs, outputs = Planes(ddx.shape, axes), Planes(indices.shape, axes)
    sources = usable(outputs.table(indices), inputs.size)
    picked = np.take_along_axis(inputs.table(ddx), sources, axis=1)
    picked[sources < 0] = 0
    return outputs.array(picked)


def max_pool_grad(x, dy, window, *, layout=None, axes=None, **options):
    _, indices = max_pool(x, window, return_indices=True, layout=layout, axes=axes, **options)
    return max_pool_grad_from_indices(dy, indices, x.shape, axes=sorted(pooled_axes(x.ndim, layout, axes)))


def max_pool_grad_grad(x, ddx, window, *, layout=None, axes=None, **options):
    _, indices = max_pool(x, window, return_indices=True, layout=layout, axes=axes, **options)
    return max_pool_grad_grad_from_indices(ddx, indices, layout=layout, axes=axes)


@np.errstate(invalid="ignore")
def avg_pool_grad(dy, size, window, *, count_include_pad=False, divisor=None, **geometry):
    axes = pooled_axes(dy.ndim, geometry.get("layout"), geometry.get("axes"))
    windows = fixed_windows(with_extents(dy.shape, axes, size), window, **geometry)
    gradients = widened(windows.outputs.table(dy))
    totals, magnitudes = windows.inputs.zeros(gradients.dtype), windows.inputs.zeros(gradients.dtype)
    terms = windows.inputs.zeros(np.int64)
    for output, positions, padded_count in windows:
        if positions.size == 0:
            continue
        share = gradients[:, [output]] / (divisor or (padded_count if count_include_pad else positions.size))
        totals[:, positions] += share
        magnitudes[:, positions] += abs(share)
        terms[:, positions] += 1
    return estimate(*map(windows.inputs.array, (totals, magnitudes, terms)), dy.dtype, dy.dtype, divided=True)


def block_move(x, block, layout, order, *, to_space):
    layout = layout.upper()
    if layout == VECTOR_LAYOUT:
        batch, groups, height, width, _ = x.shape
        plain = x.transpose(0, 1, 4, 2, 3).reshape(batch, groups * 4, height, width)
        moved = block_move(plain, block, "NCHW", order, to_space=to_space)
        batch, channels, height, width = moved.shape
        return moved.reshape(batch, channels // 4, 4, height, width).transpose(0, 1, 3, 4, 2)

    axes, channel_axis = pooled_axes(x.ndim, layout), layout.index("C")
    blocks = per_axis(block, len(axes))
    volume = math.prod(blocks)
    shape = list(x.shape)
    for axis, size in zip(axes, blocks, strict=True):
        shape[axis] = shape[axis] * size if to_space else shape[axis] // size
    shape[channel_axis] = shape[channel_axis] // volume if to_space else shape[channel_axis] * volume
    y = np.empty(shape, x.dtype)
    channels = (y if to_space else x).shape[channel_axis]

    for cell, offsets in enumerate(itertools.product(*map(range, blocks))):
        in_space, in_depth = [slice(None)] * x.ndim, [slice(None)] * x.ndim
        for axis, offset, size in zip(axes, offsets, blocks, strict=True):
            in_space[axis] = slice(offset, None, size)
        channel = np.arange(channels)
        in_depth[channel_axis] = cell * channels + channel if order == "DCR" else channel * volume + cell
        target, source = (in_space, in_depth) if to_space else (in_depth, in_space)
        y[tuple(target)] = x[tuple(source)]
    return y


def depth_to_space(x, block, *, layout, order="DCR"):
    return block_move(x, block, layout, order, to_space=True)


def space_to_depth(x, block, *, layout, order="DCR"):
    return block_move(x, block, layout, order, to_space=False)
