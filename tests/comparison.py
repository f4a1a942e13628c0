"""What it means for a result to agree with the reference."""

import ml_dtypes
import numpy as np

from reference import Estimate, is_float


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def bits(array):
    """The bytes of each element, along a new last axis."""
    return np.frombuffer(array.tobytes(), np.uint8).reshape(*array.shape, array.itemsize)


def assert_same_kind(actual, expected):
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"


def assert_everywhere(agrees, **columns):
    wrong = np.argwhere(~agrees)
    lines = [
        f"  at {place}: " + ", ".join(f"{name} {array[place]!s}" for name, array in columns.items())
        for place in map(tuple, wrong[:5].tolist())
    ]
    if lines:
        last = tuple(wrong[-1].tolist())
        heading = f"{len(wrong)} of {agrees.size} elements are wrong in {agrees.shape}, the last at {last}"
        raise AssertionError("\n".join([heading, *lines]))


def assert_same_bits(actual, expected):
    assert_same_kind(actual, expected)
    assert_everywhere((bits(actual) == bits(expected)).all(axis=-1), got=actual, expected=expected)


@np.errstate(invalid="ignore")
def assert_equal(actual, expected):
    """Exact equality, where any NaN equals any NaN and -0 equals +0."""
    if not is_float(expected.dtype):
        # By bits, because a bool stored as 255 would compare equal to True.
        assert_same_bits(actual, expected)
        return
    assert_same_kind(actual, expected)
    agrees = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    assert_everywhere(agrees, got=actual, expected=expected)


def half_ulp(magnitude, dtype):
    facts = ml_dtypes.finfo(dtype)
    _, exponent = np.frexp(np.maximum(magnitude, float(facts.smallest_normal)))
    return np.ldexp(np.ones_like(magnitude), exponent - facts.nmant - 2)


@np.errstate(invalid="ignore", over="ignore")
def assert_within(actual, estimate):
    """The result is some number within the estimate's error, rounded once to the result's dtype."""
    assert_same_kind(actual, estimate)
    got, value = actual.astype(np.float64), estimate.value
    reach = abs(value) + estimate.error
    tolerance = estimate.error + half_ulp(reach, estimate.dtype)
    largest = value.dtype.type(float(ml_dtypes.finfo(estimate.dtype).max))
    # Where huge terms cancel, the error can reach past the dtype's range on either side.
    farthest = np.sign(got) * value + estimate.error
    overflowed = np.isinf(got) & (farthest >= largest + half_ulp(largest, estimate.dtype))
    close = np.isfinite(value) & ((abs(got - value) <= tolerance) | overflowed)
    agrees = close | (got == value) | (np.isnan(got) & np.isnan(value))
    assert_everywhere(agrees, got=got, expected=value, tolerance=tolerance)


def assert_matches(actual, expected):
    """Compares a result, or a pair of them, with what a function of `reference` returned."""
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    # Indices first: a wrong winner says more than the wrong value that follows from it.
    for got, wanted in zip(as_tuple(actual)[::-1], as_tuple(expected)[::-1], strict=True):
        (assert_within if isinstance(wanted, Estimate) else assert_equal)(got, wanted)


def assert_memory_order(result, source):
    """The result is dense, and nests its axes as the source does wherever both have a say."""
    if result.size == 0:
        return
    nesting = np.argsort(result.strides)[::-1]
    assert result.transpose(nesting).flags.c_contiguous, f"strides {result.strides} are not dense"
    telling = [
        axis for axis in nesting if min(result.shape[axis], source.shape[axis]) > 1 and source.strides[axis]
    ]
    distances = [abs(source.strides[axis]) for axis in telling]
    assert distances == sorted(distances, reverse=True), (
        f"strides {result.strides} do not follow the input's, {source.strides}"
    )
