"""Footprints, weights and heights: values against SciPy and a gathering reference, gradients, and errors."""

import functools

import numpy as np
import pytest
import scipy.ndimage
import torch
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
import reference_windows
from memory import Memory, placed
from poolkit._runtime.cpu import CpuTarget
from tensor_targets import running_tensors_on

FUNCTIONS = {
    "max_pool": "heights",
    "min_pool": "heights",
    "sum_pool": "weights",
    "avg_pool": "weights",
    "var_pool": "weights",
    "std_pool": "weights",
    "lp_pool": None,
    "median_pool": None,
    "mode_pool": None,
}


def disk(radius, rank=2):
    return (np.indices([2 * radius + 1] * rank) - radius).__pow__(2).sum(0) <= radius**2


def draw_call(generator, function, *, is_small):
    """Gives a tensor with its channels last, in any memory order; a window; and the other arguments."""
    pick = lambda *choices: choices[generator.integers(len(choices))]  # noqa: E731
    rank = pick(1, 2, 2, 2, 3)
    longest = (5, 4, 3)[rank - 1] if is_small or function == "mode_pool" else (20, 9, 4)[rank - 1]
    sizes = tuple(generator.integers(1, longest + 1, rank).tolist())
    window = generator.random(sizes) < pick(0.3, 0.8, 0.95)
    window.flat[generator.integers(window.size)] = True
    options = {
        "stride": pick(1, 1, 1, 2, tuple(generator.integers(1, 7, rank).tolist())),
        "dilation": pick(1, 1, 1, 2),
    }
    options |= {"padding": pick("same", "same", 0, 2, [(0, 3)] * rank), "ceil_mode": pick(False, False, True)}
    extents = [(size - 1) * options["dilation"] + int(generator.integers(1, 8)) for size in sizes]
    extents[-1] += pick(0, 9, 70) * (not is_small)
    shape = (*extents, pick(1, 1, 1, 2, 3, 6, 20))
    if function != "lp_pool":
        options["boundary"] = pick("skip", "skip", "skip", "reflect", "symmetric", "edge", "wrap", 2)
        options |= pick({}, {}, {"where": torch.from_numpy(generator.random(shape) < 0.7)})
        options |= pick({}, {}, {}, {"min_count": 2})
    if function == "avg_pool":
        options["count_include_pad"] = pick(False, False, True)
    if FUNCTIONS[function] == "heights" and pick(True, False):
        options["heights"] = generator.integers(-9, 9, sizes) * 2.0**-14
    if FUNCTIONS[function] == "weights" and pick(True, True, False):
        lowest = -4 if function == "sum_pool" else 0
        vectors = [generator.integers(lowest, 9, size) / 7 for size in sizes]
        for vector, place in zip(vectors, np.argwhere(window)[0], strict=True):
            vector[place] = 1.5
        options["weights"] = pick(
            tuple(vectors), tuple(vectors), functools.reduce(np.multiply.outer, vectors) ** 3
        )
        window = pick(window, sizes, sizes)
    values = generator.permutation(np.prod(shape)).reshape(shape) / 64 - 5.2
    values = generator.integers(0, 4, shape) if function == "mode_pool" else values
    order = pick(range(rank + 1), range(rank + 1), generator.permutation(rank + 1))
    x = torch.empty_permuted(shape, tuple(order), dtype=pick(torch.float32, torch.float64))
    return x.copy_(torch.from_numpy(values)), window, options | {"axes": tuple(range(rank))}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.backends("native", "baseline", "vector512", "simulated_gpu", "torch_cuda")
@pytest.mark.sampled(4)
def test_random_calls_forward_and_backward(backend, for_seeds, function):
    def check(generator):
        x, window, options = draw_call(generator, function, is_small=backend.follows_gpu_rules)
        print(function, x.shape, x.stride(), x.dtype, window, options, flush=True)
        x.requires_grad_(function != "mode_pool")
        exact = x.detach().double().requires_grad_()
        expected = reference_windows.pool(function, exact, window, **options)
        upstream = torch.from_numpy(generator.standard_normal(expected.shape))
        with running_tensors_on(backend) as device:
            moved = {
                name: each.to(device) if torch.is_tensor(each) else each for name, each in options.items()
            }
            pairs = [(getattr(pk, function)(x.detach().to(device), window, **moved), expected.detach())]
            if x.requires_grad:
                y = getattr(pk, function)(x.to(device), window, **moved)
                pairs += [(y.detach(), expected.detach())]
                pairs += zip(
                    torch.autograd.grad(y, x, upstream.to(y)),
                    torch.autograd.grad(expected, exact, upstream),
                    strict=True,
                )
        for actual, wanted in pairs:
            scale = max(float(wanted.nan_to_num(0, 0, 0).abs().max()), 1)
            assert_allclose(actual.cpu(), wanted, rtol=0, atol=64 * torch.finfo(x.dtype).eps * scale)

    for_seeds(4, check)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "int64", "bool"])
@pytest.mark.parametrize(("shape", "radius"), [((150, 1300), 9), ((40, 45, 70), 3)])
@pytest.mark.backends("native", "vector128", "vector512")
@pytest.mark.sampled(6)
def test_disks_and_balls_in_many_tiles(backend, dtype, shape, radius):
    x = (np.random.default_rng(0).random(shape) ** 40 * 100).astype("uint8").astype(dtype)
    footprint, exact = disk(radius, len(shape)), x.astype(float)
    for guard in ("before", "after"):
        given = (placed(x, Memory(), guard), footprint, 1, "same")
        maxima = backend.call("max_pool", *given, boundary="symmetric")
        assert_array_equal(maxima, scipy.ndimage.maximum_filter(exact, footprint=footprint))
        sums = backend.call("sum_pool", *given, dtype="float64")
        assert_array_equal(sums, scipy.ndimage.correlate(exact, footprint, mode="constant"))


def test_a_large_mean_counts_only_its_real_taps():
    x, footprint = np.random.default_rng(0).random((400, 500), np.float32), disk(4)
    for options, weights in (
        ({}, footprint),
        ({"weights": (np.hanning(9),) * 2}, footprint * np.outer(*[np.hanning(9)] * 2)),
    ):
        sums, counts = (
            scipy.ndimage.correlate(each, weights, float, "constant") for each in (x, np.ones_like(x))
        )
        assert_allclose(pk.avg_pool(x, footprint, 1, "same", **options), sums / counts, rtol=2e-6)


def test_indices_keep_their_rules_in_any_memory_order(backend):
    x, footprint = np.random.default_rng(0).integers(0, 3, (9, 21)).astype("float32"), disk(2)
    footprint[2, 2] = False
    table = reference_windows.tap_table(x.shape, (5, 5), 1, "same").numpy()
    taps = np.where((table >= 0) & footprint.ravel(), x.ravel()[table], -1)
    expected = np.take_along_axis(table, taps.argmax(-1)[..., None], -1)[..., 0]
    for array in (x, np.asfortranarray(x)):
        assert_array_equal(
            backend.call("max_pool", array, footprint, 1, "same", return_indices=True)[1], expected
        )


def test_a_window_of_padding_alone():
    x, ends = np.array([5.0]), [True, False, True]
    assert [each.tolist() for each in pk.max_pool(x, ends, 1, 1, return_indices=True)] == [[-np.inf], [-1]]
    assert [pool(x, ends, 1, 1).item() for pool in (pk.avg_pool, pk.median_pool, pk.mode_pool)] == [0, 0, 0]
    assert pk.avg_pool(x, ends, 1, 1, fill=7).item() == 7


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "uint64", "int64"])
def test_heights_saturate(dtype):
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, heights = np.array([highest - 2, highest - 1, lowest + 1, lowest + 2] * 9, dtype), [1000, -1000, 3]
    raised = np.lib.stride_tricks.sliding_window_view(x.astype(object), 3) + heights
    raised = np.clip(raised, lowest, highest)
    for pool, best in ((pk.max_pool, "max"), (pk.min_pool, "min")):
        values, indices = pool(x, 3, 1, heights=heights, return_indices=True)
        assert values.tolist() == pool(x, 3, 1, heights=heights).tolist() == getattr(raised, best)(1).tolist()
        assert_array_equal(indices - np.arange(len(indices)), getattr(raised, f"arg{best}")(1))


@pytest.mark.parametrize(
    ("dtype", "nodata", "moved"),
    [("uint8", 0, 1), ("int64", -1, 0), ("float32", -1, -1 + 2**-24), ("float16", -1, -1 + 2**-11)],
)
@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
def test_heights_do_not_make_data_pass_for_nodata(backend, dtype, nodata, moved):
    x = np.array([3, 9, nodata, nodata, 8, 9] * 12, dtype)
    with running_tensors_on(backend) as device:
        options = {"heights": [-4, 0], "nodata": nodata}
        values = pk.min_pool(torch.from_numpy(x).to(device), 2, **options)
        paired, indices = pk.min_pool(torch.from_numpy(x).to(device), 2, return_indices=True, **options)
        assert values.tolist() == paired.tolist() == [moved, nodata, 4] * 12
        assert indices[:3].tolist() == [0, -1, 4]


def test_weights_of_integers():
    x = np.array([0, 1, 0, 3, 3, 0], np.uint8)
    assert pk.avg_pool(x, 3, 1, weights=[1, 2, 1]).tolist() == [0, 1, 2, 2]
    sums = pk.sum_pool(x, 3, 1, weights=[-1, 0, 0.5])
    assert (sums.dtype, sums.tolist()) == (np.float64, [0, 0.5, 1.5, -3])
    assert pk.avg_pool(np.full(3, 2**64 - 1, np.uint64), 3, weights=[1, 2, 1]).item() == 2**64 - 1
    assert pk.var_pool(np.array([2**62, 2**62 + 2]), 2, weights=[1, 1]).item() == 1


def test_a_tap_of_weight_zero_is_not_read():
    x = np.ones((20, 40), np.float32)
    x[10] = x[:, 20] = np.nan
    for weights in (([1, 0, 1], [2, 0, 2]), [[1, 0, 1], [0, 0, 0], [1, 0, 1]]):
        assert pk.avg_pool(x, 3, 1, "same", weights=weights)[10, 20] == 1
        assert pk.var_pool(x, 3, 1, "same", weights=weights)[10, 20] == 0


def test_weights_lose_no_digits():
    largest = np.full(40, np.finfo(np.float32).max)
    assert_allclose(pk.avg_pool(largest, 7, 1, "same", weights=np.hanning(7) * 1e30), largest, rtol=1e-6)
    ramp = 1e6 + np.arange(40, dtype=np.float32)
    assert_allclose(pk.sum_pool(ramp, 3, 1, weights=[-0.3, 0, 0.3]), 0.6, rtol=1e-6)
    x, weights = 1e9 + np.array([1e4, 0, 1, 2]), np.array([1e-12, 1, 2, 1])
    spread = np.average((x - 1e9 - np.average(x - 1e9, weights=weights)) ** 2, weights=weights)
    assert_allclose(pk.var_pool(x, 4, weights=weights), spread, rtol=1e-11)


def test_gradients_for_callers_without_autograd():
    x = torch.rand(9, 30, dtype=torch.float64, requires_grad=True)
    geometry, dy = (disk(2), (1, 2), "same"), torch.randn(9, 15, dtype=torch.float64)
    for pool, gradient in (
        (pk.max_pool, pk.max_pool_grad(x.detach(), dy, *geometry)),
        (pk.avg_pool, pk.avg_pool_grad(dy, x.shape, *geometry)),
    ):
        assert_allclose(gradient, torch.autograd.grad(pool(x, *geometry), x, dy)[0])


def test_a_footprint_follows_the_order_of_axes():
    generator = np.random.default_rng(0)
    x, weights = generator.random((8, 9)), generator.random((2, 3))
    assert_array_equal(pk.sum_pool(x, weights > 0.3, 1), pk.sum_pool(x, weights.T > 0.3, 1, axes=(1, 0)))
    assert_array_equal(
        pk.sum_pool(x, (2, 3), weights=weights), pk.sum_pool(x, (3, 2), weights=weights.T, axes=(1, 0))
    )


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, torch.tensor, lambda each: each.astype(">f4"), np.asfortranarray]
)
def test_footprints_as_users_pass_them(convert):
    x, footprint = np.random.default_rng(0).random((12, 13)), np.tri(3, 4, dtype=np.uint8)
    assert_array_equal(pk.min_pool(x, convert(footprint), 1), pk.min_pool(x, footprint > 0, 1))


def test_a_full_box_takes_the_kernels_of_a_box():
    x = np.ones((64, 64), np.float32)
    assert pk.explain(pk.max_pool, x, np.ones((5, 3), bool), 1) == pk.explain(pk.max_pool, x, (5, 3), 1)


def test_other_numbers_compile_nothing_and_change_the_result(monkeypatch):
    x, footprint, weights = np.random.default_rng(0).random((60, 200), np.float32), disk(6), np.hanning(13)

    def check():
        assert_array_equal(
            pk.max_pool(x, footprint, 1), scipy.ndimage.maximum_filter(x, footprint=footprint)[6:-6, 6:-6]
        )
        expected = scipy.ndimage.correlate(x, np.outer(weights, weights) / weights.sum() ** 2)[6:-6, 6:-6]
        assert_allclose(pk.avg_pool(x, 13, 1, weights=(weights, weights)), expected, rtol=1e-5)

    check()
    monkeypatch.delattr(CpuTarget, "build")
    footprint[::3, 1::2] ^= True
    weights **= 3
    check()


@pytest.mark.parametrize(
    ("function", "window", "options", "error", "message"),
    [
        ("max_pool", np.ones((3, 3, 3), bool), {}, ValueError, "footprint of shape .3, 3, 3. for 2 pooled"),
        ("max_pool", np.zeros((3, 3), bool), {}, ValueError, "footprint .* no true element"),
        ("max_pool", np.zeros((0, 3), bool), {}, ValueError, "footprint .* no true element"),
        ("max_pool", [[1, 2], [0, 1]], {}, ValueError, "other than 0 and 1"),
        ("max_pool", [[1, 1], [1]], {}, ValueError, "window has rows"),
        ("max_pool", np.broadcast_to(True, (10**5, 10**5)), {}, ValueError, "1048576 elements or fewer"),
        ("max_pool", np.ma.masked_equal([[1, 0]], 0), {}, TypeError, "window"),
        ("max_pool", 2, {"heights": [[0, np.inf], [0, 0]]}, ValueError, "heights holds NaN"),
        ("max_pool", 2, {"heights": [0, 1]}, ValueError, "heights is an array of shape"),
        ("avg_pool", 2, {"weights": [[1, np.nan], [1, 1]]}, ValueError, "weights holds NaN"),
        ("avg_pool", 2, {"weights": ([1, -1], [1, 1])}, ValueError, "negative weight"),
        ("avg_pool", 2, {"weights": ([0, 0], [1, 1])}, ValueError, "weights holds only 0"),
        ("avg_pool", 2, {"weights": ([1, 1],)}, ValueError, "1 vectors for 2"),
        ("avg_pool", 2, {"weights": ([1, 1], [1, 1, 1])}, ValueError, "weights has a vector"),
        ("sum_pool", 2, {"weights": np.ones((3, 3))}, ValueError, "weights has shape"),
        ("sum_pool", 2, {"weights": np.ones((2, 2)) * 1j}, TypeError, "real numbers"),
        ("sum_pool", 2, {"weights": "hann"}, TypeError, "real numbers"),
        ("sum_pool", 2, {"weights": torch.ones(2, 2, requires_grad=True)}, TypeError, "requires a gradient"),
        ("var_pool", 2, {"weights": np.ones((2, 2)), "ddof": 1}, ValueError, "ddof"),
    ],
)
def test_bad_input_is_named(function, window, options, error, message):
    with pytest.raises(error, match=message):
        getattr(pk, function)(np.ones((6, 6)), window, **options)


def test_a_height_that_a_float_would_round_is_refused():
    assert pk.max_pool(np.zeros(2, np.int64), 2, heights=[2**53 - 1, 0]).tolist() == [2**53 - 1]
    with pytest.raises(ValueError, match="integers below"):
        pk.max_pool(np.zeros(2, np.int64), 2, heights=[2**53 + 1, 0])
