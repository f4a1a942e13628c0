"""Array contents of several kinds, each aimed at one way for a kernel to go wrong."""

import math

import ml_dtypes
import numpy as np

from reference import is_float, limits

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")


def sprinkle(generator, array, specials):
    """Overwrites from one element to nearly all, so that windows of any size are hit and are missed."""
    density = 0.95 * max(array.size, 1) ** -generator.random()
    chosen = generator.random(array.shape) < density
    array[chosen] = generator.choice(np.array(specials, array.dtype), np.count_nonzero(chosen))
    return array


def integers_between(generator, shape, dtype, lowest, highest):
    least, greatest = limits(dtype)
    return generator.integers(max(lowest, least), min(highest, greatest), shape, dtype, endpoint=True)


def plain(generator, shape, dtype):
    if is_float(dtype):
        return generator.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return sprinkle(generator, np.zeros(shape, bool), [True]) ^ (generator.random() < 0.5)
    return integers_between(generator, shape, dtype, *limits(dtype))


def ties(generator, shape, dtype):
    if is_float(dtype):
        choices = [[-1, -0.0, 0.0], [-0.0, 0.0, 1], [-2, -1, 0, 1, 2], [3]][generator.integers(4)]
        return generator.choice(choices, shape).astype(dtype)
    return integers_between(generator, shape, dtype, -2, 3)


def labels(generator, shape, dtype):
    """A few ids, some of which differ only in their lowest or their highest bit."""
    ids = plain(generator, (generator.integers(1, 4),), dtype)
    if dtype.kind != "b":
        highest_bit = dtype.type(1) << dtype.type(8 * dtype.itemsize - 1)
        ids = np.concatenate([ids, ids[:1] ^ dtype.type(1), ids[-1:] ^ highest_bit])
    return generator.choice(ids, shape)


def one_signed(generator, shape, dtype):
    """Values that lose to a zero mistaken for padding."""
    magnitudes = generator.integers(1, 120, shape)
    return (magnitudes * (generator.choice([-1, 1]) if limits(dtype)[0] < 0 else 1)).astype(dtype)


def ramp(generator, shape, dtype):
    """Sorted values, which put each winner at the first or the last tap."""
    rising = np.sort(plain(generator, (math.prod(shape),), dtype))
    return rising[:: generator.choice([-1, 1])].reshape(shape)


def not_finite(generator, shape, dtype):
    choices = [[np.nan], [np.nan, -np.nan], [-np.inf], [np.inf], [np.inf, -np.inf, np.nan]]
    return sprinkle(generator, plain(generator, shape, dtype), choices[generator.integers(len(choices))])


def masked(generator, shape, dtype):
    """Mostly one limit of the dtype, the value that a lazy kernel starts from or pads with."""
    background = np.full(shape, limits(dtype)[generator.integers(2)], dtype)
    return sprinkle(generator, background, [0, 1])


def denormal(generator, shape, dtype):
    facts = ml_dtypes.finfo(dtype)
    multiples = generator.integers(-(2 << facts.nmant), 2 << facts.nmant, shape)
    return (multiples * float(facts.smallest_subnormal)).astype(dtype)


def uneven(generator, shape, dtype):
    """A few values that dwarf the rest, yet whose sums fit the accumulator."""
    huge = 6e4 if dtype == np.float16 else 1e30
    return sprinkle(generator, plain(generator, shape, dtype), [huge, -huge])


def far_from_one(generator, shape, dtype):
    """Values whose squares overflow or underflow, though their norms fit."""
    facts = ml_dtypes.finfo(dtype)
    scale = float(generator.choice([facts.max, facts.smallest_normal])) ** 0.8
    return (generator.standard_normal(shape) * scale).astype(dtype)


def offset(generator, shape, dtype):
    """Small differences about a large mean, which a mean of squares would lose."""
    level = 1 / float(ml_dtypes.finfo(dtype).eps) / 64 if is_float(dtype) else int(limits(dtype)[1]) - 8
    return np.array(level, dtype) + generator.integers(0, 8, shape).astype(dtype)


def extreme(generator, shape, dtype):
    """The finite limits. Not for sums of floats, where overflow would depend on the order of the terms."""
    if is_float(dtype):
        largest = float(ml_dtypes.finfo(dtype).max)
        return sprinkle(generator, plain(generator, shape, dtype), [largest, -largest, np.inf, -np.inf])
    lowest, highest = limits(dtype)
    choices = [lowest, lowest + 1, highest // 2, highest // 2 + 1, highest - 1, highest]
    return generator.choice(np.array(choices, dtype), shape)


def any_bits(generator, shape, dtype):
    """Every bit pattern, signalling NaNs included."""
    if dtype.kind == "b":
        return generator.random(shape) < 0.5
    return np.frombuffer(generator.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def with_nodata(generator, array, nodata):
    """Scatters `nodata`, and clears a box with it so that some wide windows have nothing left."""
    array = sprinkle(generator, array.copy(), [nodata])
    corners = [sorted(generator.integers(-extent // 2, extent * 3 // 2 + 1, 2)) for extent in array.shape]
    array[tuple(slice(max(start, 0), max(stop, 1)) for start, stop in corners)] = nodata
    return array


def indices_below(generator, shape, dtype, plane_size):
    """Valid indices: scattered, in order as a pooling's nearly are, or piled on a few elements."""
    indices = integers_between(generator, shape, dtype, 0, plane_size - 1)
    pattern = generator.choice(["scattered", "ordered", "piled"])
    if pattern == "ordered":
        indices = np.sort(indices, axis=None).reshape(shape)
    if pattern == "piled":
        indices = generator.choice(indices.ravel()[:3], shape)
    return sprinkle(generator, indices, [-1]) if dtype.kind == "i" and generator.random() < 0.5 else indices


KINDS = {
    kind.__name__: kind
    for kind in (
        *(plain, ties, labels, one_signed, ramp, not_finite, masked),
        *(denormal, uneven, far_from_one, offset, extreme, any_bits),
    )
}


def kinds_for(dtype, *, summed):
    """The names of the kinds that suit a dtype, the most telling ones twice."""
    if dtype == "bool":
        return ["plain", "plain", "ramp", "masked"]
    common = ["plain", "plain", "ties", "ties", "one_signed", "ramp", "masked"]
    if not is_float(dtype):
        return [*common, "extreme", "extreme"]
    if summed:
        return ["plain", "plain", "plain", "ties", "one_signed", "not_finite", "denormal", "uneven"]
    return [*common, "not_finite", "not_finite", "denormal", "extreme"]
