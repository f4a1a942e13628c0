"""Accuracy, rounding and repeatability, on arrays long enough for every vector width."""

import numpy as np
import pytest

import reference
from comparison import assert_equal, assert_matches, assert_same_bits

distinct_schedules = pytest.mark.backends("native", "simulated_gpu", "torch_cuda", "cupy")


def every_value(backend, dtype):
    """All 65,536 values of a 16-bit float, neighbours side by side."""
    if not backend.supports(dtype):
        pytest.skip(f"{backend.name} has no {dtype}")
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(invalid="ignore")
def test_every_half_float_widens_exactly(backend, dtype):
    x = every_value(backend, dtype)
    assert_equal(backend.call("sum_pool", x, 1, dtype="float32"), x.astype(np.float32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(invalid="ignore", over="ignore")
def test_float32_narrows_to_the_nearest_even(backend, dtype):
    wide = every_value(backend, dtype).astype(np.float32)
    midpoints = wide[:-1] / 2 + wide[1:] / 2
    # Half-way from the largest float16 to the next power of two, and a NaN whose set bits would be cut off.
    edges = np.array([0x477FF000, 0x7F800001, 0x7F7FFFFF, 0x7FFFFFFF], np.uint32).view(np.float32)
    centres = np.concatenate([wide, midpoints, edges])
    x = np.concatenate([centres, np.nextafter(centres, -np.inf), np.nextafter(centres, np.inf)])
    assert_equal(backend.call("sum_pool", x, 1, dtype=dtype), x.astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(invalid="ignore")
def test_every_half_float_is_ordered(backend, dtype):
    ordered = every_value(backend, dtype)
    x = np.concatenate([ordered, np.random.default_rng(0).permutation(ordered)])
    wide = x.astype(np.float32)
    assert_equal(backend.call("max_pool", x, 2, 1), np.maximum(wide[:-1], wide[1:]).astype(dtype))


@pytest.mark.parametrize(("dtype", "taps"), [("uint8", 6), ("int8", 9), ("uint16", 4), ("int16", 10)])
@pytest.mark.sampled(2)
def test_every_integer_total_rounds_half_to_even(backend, dtype, taps):
    lowest, highest = reference.limits(dtype)
    totals = np.arange(lowest * taps, highest * taps + 1)
    x = ((totals[:, None] + np.arange(taps)) // taps).astype(dtype).ravel()
    assert_equal(backend.call("avg_pool", x, taps), np.rint(totals / taps).astype(dtype))


@distinct_schedules
@pytest.mark.parametrize(
    ("dtype", "taps"),
    [("uint8", 258), ("int8", 257), ("uint16", 65538), ("int16", 65537), ("uint8", 2**24 + 2**17)],
)
@pytest.mark.sampled(2)
def test_accumulators_hold_a_window_of_limits(backend, dtype, taps):
    """Each window is just too long for an accumulator of 16 or 32 bits."""
    limit = max(reference.limits(dtype), key=abs)
    x = np.full(taps, limit, dtype)
    assert_equal(backend.call("sum_pool", x, taps), np.array([limit * taps]))
    assert_equal(backend.call("avg_pool", x, taps), x[:1])


@distinct_schedules
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2**24,), (0,)), ((4096, 4096), (0, 1)), ((2**24, 2), (0,))],
    ids=["row", "plane", "column"],
)
@pytest.mark.sampled(2)
def test_mean_of_many_float32_does_not_drift(backend, shape, axes):
    x = np.random.default_rng(0).random(shape, np.float32) / 8 + 1
    mean = backend.call("avg_pool", x, [shape[axis] for axis in axes], axes=axes)
    assert abs(mean - x.mean(axes, np.float64, keepdims=True)).max() <= 1e-6


@distinct_schedules
@pytest.mark.parametrize("taps", [2**16 - 1, 2**16, 2**16 + 1])
def test_winner_is_found_past_sixteen_bits_of_taps(backend, taps):
    x = np.arange(taps, dtype=np.float32)
    assert_matches(backend.call("max_pool", x, taps, return_indices=True), (x[-1:], np.array([taps - 1])))
    assert_equal(backend.call("max_pool_grad", x, x[1:2], taps), (x == taps - 1).astype(np.float32))


@distinct_schedules
@pytest.mark.parametrize("window", [3, 15])
@pytest.mark.parametrize("function", ["avg_pool", "avg_pool_grad"])
@pytest.mark.sampled(2)
def test_one_huge_value_leaves_other_windows_alone(backend, function, window):
    calm = np.random.default_rng(0).random((40, 70), np.float32)
    options = {"window": window, "stride": 1, "padding": "same"}
    if function == "avg_pool_grad":
        options["size"] = calm.shape
    reach = tuple(slice(centre - window // 2, centre + window // 2 + 1) for centre in (9, 11))
    expected = backend.call(function, calm, **options)
    for intruder in (1e30, np.inf, np.nan):
        disturbed = calm.copy()
        disturbed[9, 11] = intruder
        result = backend.call(function, disturbed, **options)
        assert not (result[reach] < 1e20).any()
        result[reach] = expected[reach]
        assert_same_bits(result, expected)


@distinct_schedules
@pytest.mark.slow_if_simulated
def test_float_sums_repeat_bit_for_bit(backend):
    generator = np.random.default_rng(0)
    x, dy = generator.standard_normal((2, 4, 8, 48, 48), np.float32)
    piled = generator.integers(0, 5, x.shape)
    for call in (
        ("avg_pool", x, 48),
        ("max_pool_grad", x, dy, 5, 1, 2),
        ("avg_pool_grad", dy, x.shape, 5, 1, 2),
        ("max_pool_grad_from_indices", dy, piled, x.shape),
    ):
        first = backend.call(*call, layout="NCHW")
        for _ in range(3):
            assert_same_bits(backend.call(*call, layout="NCHW"), first)
