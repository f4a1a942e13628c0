"""Arguments far beyond the array get an error that names them or, where it is small, the right result.

Either way the work must follow the size of the arrays: a test here that walked its windows would never end.
"""

import numpy as np
import pytest

import poolkit
import reference
from comparison import as_tuple, assert_equal, assert_matches
from poolkit._runtime import Override, overriding

pytestmark = pytest.mark.backends("native", "simulated_gpu", "torch", "torch_cuda", "cupy")
on_the_cpu = pytest.mark.backends("native", "torch")

X = np.float32([[3, 9, 4, 8], [1, 2, 7, 6]])
INDICES = np.zeros(X.shape, np.int64)
VAST = 2**40


@pytest.mark.parametrize("huge", [2**62, 2**64, 10**400], ids=["2^62", "2^64", "10^400"])
@pytest.mark.parametrize("name", ["window", "stride", "padding", "dilation"])
def test_geometry_past_64_bit_arithmetic(backend, name, huge):
    with pytest.raises(ValueError, match=name):
        backend.call("max_pool", X, **{"window": 2, name: huge})


@pytest.mark.parametrize(
    ("named", "options"),
    [
        ("window", {"window": VAST, "padding": "same"}),
        ("dilation", {"window": (1, VAST), "dilation": (1, VAST), "padding": "same"}),
        ("padding", {"window": 1, "padding": VAST}),
    ],
)
def test_products_past_64_bit_arithmetic(backend, named, options):
    with pytest.raises(ValueError, match=named):
        backend.call("avg_pool", X, **options)


def enlarging_calls(extent):
    return [
        ("adaptive_avg_pool", X, extent),
        ("adaptive_max_pool", X, extent),
        ("max_unpool", X, INDICES, extent),
        ("max_pool_grad_from_indices", X, INDICES, extent),
        ("avg_pool_grad", X, (2 * extent, 4 * extent), extent),
    ]


@pytest.mark.parametrize("extent", [VAST, 2**62])
def test_size_past_64_bit_arithmetic(backend, extent):
    for call in enlarging_calls(extent):
        with pytest.raises(ValueError, match="size"):
            backend.call(*call)


@on_the_cpu
def test_result_larger_than_memory(backend):
    for call in [*enlarging_calls(2**24), ("max_pool", X, 1, 1, 2**24)]:
        with pytest.raises(ValueError, match="memory"):
            backend.call(*call)


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_broadcast_input_with_a_result_larger_than_memory(backend, dtype):
    with pytest.raises(ValueError, match="memory"):
        poolkit.max_pool(np.broadcast_to(np.ones(1, dtype), (2**25, 2**25)), 2)


@pytest.mark.parametrize("function", ["depth_to_space", "space_to_depth"])
@pytest.mark.parametrize("block", [VAST, 2**62])
def test_block(backend, function, block):
    with pytest.raises(ValueError, match="block"):
        backend.call(function, X[None], block, layout="CHW")


@pytest.mark.parametrize("window", [10**6, VAST])
def test_a_vast_window_over_a_small_array(backend, window):
    def call(function, *arrays, **options):
        return backend.call(function, *arrays, window=window, stride=4, padding="same", axes=1, **options)

    dy = np.float32([[4], [8]])
    assert_matches(call("max_pool", X, return_indices=True), (np.float32([[9], [7]]), np.array([[1], [2]])))
    assert_equal(call("avg_pool", X), np.float32([[6], [4]]))
    assert_equal(call("lp_pool", X, p=1), np.float32([[24], [16]]))
    assert_equal(call("mode_pool", X.astype(np.uint8)), np.uint8([[3], [1]]))
    assert_equal(call("max_pool_grad", X, dy), np.float32([[0, 4, 0, 0], [0, 0, 8, 0]]))
    assert_equal(call("max_pool_grad_grad", X, X), np.float32([[9], [7]]))
    assert_equal(call("avg_pool_grad", dy, size=4), np.float32([[1] * 4, [2] * 4]))


def test_a_vast_sliding_window(backend):
    options = {"window": VAST, "stride": 1, "padding": "same", "axes": 1}
    assert_equal(backend.call("max_pool", X, **options), np.float32([[9] * 4, [7] * 4]))
    assert_equal(backend.call("sum_pool", X, **options), np.float32([[24] * 4, [16] * 4]))


@pytest.mark.parametrize("step", [VAST, 2**59])
def test_vast_steps_between_few_taps(backend, step):
    strided = {"window": 2, "stride": step, "padding": step, "axes": 1}
    assert_equal(backend.call("sum_pool", X, **strided), np.float32([[0, 12, 0], [0, 3, 0]]))
    dx = backend.call("max_pool_grad", X, X[:, :3], **strided)
    assert_equal(dx, np.float32([[0, 9, 0, 0], [0, 2, 0, 0]]))
    dilated = {"window": 2, "stride": 1, "dilation": step, "padding": "same", "axes": 0}
    assert_equal(backend.call("sum_pool", X, **dilated), 0 * X)
    assert_equal(backend.call("max_pool", X, **dilated | {"padding": [(step, 0)]}), X)


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("named", "function", "first", "options"),
    [
        ("levels", "pyramid", X, {"reduce": "max", "levels": VAST}),
        ("levels", "pyramid", X, {"reduce": "avg", "levels": 10**6}),
        ("factors", "pyramid", X, {"reduce": "max", "factors": range(1, 2**70)}),
        ("factors", "pyramid", X, {"reduce": "max", "factors": np.broadcast_to(2, VAST)}),
        ("axes", "max_pool", X, {"window": 2, "axes": range(VAST)}),
        ("window", "max_pool", X, {"window": range(VAST)}),
        ("shape", "output_shape", range(VAST), {"window": 2}),
    ],
)
def test_counts(backend, named, function, first, options):
    with pytest.raises(ValueError, match=named):
        backend.call(function, first, **options)


@pytest.mark.backends("native")
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("adaptive_avg_pool", {"size": (1, 3000)}),
        ("adaptive_max_pool", {"size": (1, 3000)}),
        ("adaptive_max_pool", {"size": (1, 3000), "return_indices": True}),
        ("sum_pool", {"window": (1000, 3000), "stride": (1, 1), "padding": (0, 2999)}),
        ("avg_pool_grad", {"size": (1, 3000), "window": (1000, 2999), "stride": (1, 1), "padding": (999, 0)}),
    ],
)
@pytest.mark.sampled(2)
def test_scratch_stays_small_where_one_axis_grows_and_another_shrinks(backend, function, options, flipped):
    x = np.random.default_rng(0).integers(0, 4, (1000, 2)).astype(np.float32)
    x, options = (x.T, options | {"axes": (1, 0)}) if flipped else (x, options)
    plans = []
    with overriding(Override(dry_run=lambda plan, _: plans.append(plan))):
        results = as_tuple(getattr(poolkit, function)(x, **options))
    assert sum(plans[0].scratch) <= 2 * sum(array.nbytes for array in (x, *results))
    assert_matches(backend.call(function, x, **options), getattr(reference, function)(x, **options))
