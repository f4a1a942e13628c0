"""poolkit and the reference beside `torch.nn.functional`, an oracle that neither had a hand in.

The layers are of realistic size, so they also span more tiles and thread blocks than the random cases do.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional

import reference
from comparison import assert_equal, assert_matches
from memory import Memory, placed

# Shape, window, stride, padding, dilation and ceil_mode.
LAYERS = {
    "resnet_stem": ((2, 16, 112, 112), 3, 2, 1, 1, False),
    "vgg": ((2, 32, 56, 56), 2, 2, 0, 1, False),
    "inception_odd": ((2, 24, 71, 71), 3, 2, 0, 1, False),
    "inception_branch": ((2, 40, 35, 35), 3, 1, 1, 1, False),
    "googlenet_ceil": ((2, 19, 28, 28), 3, 2, 0, 1, True),
    "pyramid_pooling": ((1, 32, 20, 20), 13, 1, 6, 1, False),
    "photograph": ((1, 3, 301, 403), 2, 2, 0, 1, True),
    "global": ((4, 300, 7, 7), 7, 7, 0, 1, False),
    "dilated": ((2, 5, 33, 47), 3, 2, 1, 2, True),
    "audio": ((2, 6, 4001), 4, 4, 2, 1, False),
    "volume": ((1, 8, 12, 30, 34), 3, 2, 1, 1, False),
}
SMALL_LAYERS = {
    f"{rank}d-{window}-{stride}-{padding}-{dilation}-{ceil_mode}": (
        (2, 3, *(9, 7, 8)[:rank]),
        *(window, stride, padding, dilation, ceil_mode),
    )
    for rank in (1, 2, 3)
    for window, stride, padding, dilation in [
        (2, 2, 0, 1),
        (2, 3, 1, 1),
        (3, 2, 1, 2),
        (4, 1, 2, 1),
        (5, 3, 1, 1),
    ]
    for ceil_mode in (False, True)
}

ADAPTIVE_LAYERS = {
    "global": ((4, 300, 7, 7), 1),
    "classifier": ((2, 24, 45, 61), (7, 7)),
    "enlarging": ((2, 3, 5, 19), (8, 40)),
    "audio": ((2, 6, 4001), 100),
    "volume": ((1, 8, 12, 30, 34), (4, 7, 1)),
}

each_order = pytest.mark.parametrize("channels_last", [False, True], ids=["channels_first", "channels_last"])
distinct_schedules = pytest.mark.backends("native", "simulated_gpu", "torch_cuda", "cupy")


def whole_numbers(generator, shape, channels_last):
    """Few distinct values, so that ties are common and sums are exact in any order."""
    order = (0, *range(2, len(shape)), 1) if channels_last else ()
    return placed(generator.integers(-20, 21, shape).astype(np.float32), Memory(order))


def tensor(array):
    return torch.tensor(array.astype(np.float64), requires_grad=True)


def single(result):
    return result.detach().numpy().astype(np.float32)


def compare_max(call, layer, channels_last):
    shape, window, stride, padding, dilation, ceil_mode = layer
    axes = tuple(range(2, len(shape)))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
    generator = np.random.default_rng(0)
    x, ddx = (whole_numbers(generator, shape, channels_last) for _ in range(2))
    x[generator.random(shape) < 0.1 / window ** len(axes)] = np.nan

    source, pool = tensor(x), getattr(functional, f"max_pool{len(axes)}d")
    y, winners = pool(source, window, return_indices=True, **geometry)
    dy = whole_numbers(generator, tuple(y.shape), channels_last)
    upstream = tensor(dy)
    (dx,) = torch.autograd.grad(y, source, upstream, create_graph=True)
    (ddy,) = torch.autograd.grad(dx, upstream, tensor(ddx))
    winners, geometry = winners.numpy(), geometry | {"window": window, "axes": axes}

    assert_equal(call("max_pool", x, **geometry), single(y))
    assert_matches(call("max_pool", x, return_indices=True, **geometry), (single(y), winners))
    assert_equal(call("max_pool_grad", x, dy, **geometry), single(dx))
    assert_equal(call("max_pool_grad_from_indices", dy, winners, shape, axes=axes), single(dx))
    assert_equal(call("max_pool_grad_grad", x, ddx, **geometry), single(ddy))
    assert_equal(call("max_pool_grad_grad_from_indices", ddx, winners, axes=axes), single(ddy))


def compare_mean(call, layer, channels_last, count_include_pad):
    shape, window, stride, padding, _, ceil_mode = layer
    axes = tuple(range(2, len(shape)))
    options = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    options["count_include_pad"] = count_include_pad
    generator = np.random.default_rng(0)
    # Without negative terms, each result is also the sum of magnitudes that bounds its error.
    x = abs(whole_numbers(generator, shape, channels_last))

    source = tensor(x)
    y = getattr(functional, f"avg_pool{len(axes)}d")(source, window, **options)
    dy = abs(whole_numbers(generator, tuple(y.shape), channels_last))
    (dx,) = torch.autograd.grad(y, source, tensor(dy))

    def bounded(result):
        value = result.detach().numpy()
        return reference.estimate(value, value, window ** len(axes), x.dtype, x.dtype, divided=True)

    assert_matches(call("avg_pool", x, window, axes=axes, **options), bounded(y))
    assert_matches(call("avg_pool_grad", dy, shape, window, axes=axes, **options), bounded(dx))


def compare_adaptive(call, shape, size, channels_last):
    axes = tuple(range(2, len(shape)))
    generator = np.random.default_rng(0)
    x = abs(whole_numbers(generator, shape, channels_last))
    x[generator.random(shape) < 0.002] = np.nan

    y, winners = getattr(functional, f"adaptive_max_pool{len(axes)}d")(tensor(x), size, return_indices=True)
    assert_equal(call("adaptive_max_pool", x, size, axes=axes), single(y))
    assert_matches(
        call("adaptive_max_pool", x, size, axes=axes, return_indices=True), (single(y), winners.numpy())
    )

    mean = getattr(functional, f"adaptive_avg_pool{len(axes)}d")(tensor(x), size).detach().numpy()
    # Sums of whole numbers are exact, so only the division rounds.
    expected = reference.estimate(mean, mean, 1, x.dtype, x.dtype, divided=True)
    assert_matches(call("adaptive_avg_pool", x, size, axes=axes), expected)


def compare_norm(call, layer, channels_last, p):
    shape, window, stride, *_ = layer
    axes = tuple(range(2, len(shape)))
    x = whole_numbers(np.random.default_rng(0), shape, channels_last)
    # PyTorch takes no absolute value, and has no padding.
    y = getattr(functional, f"lp_pool{len(axes)}d")(tensor(abs(x)), p, window, stride).detach().numpy()
    expected = reference.norm_estimate(y, window ** len(axes), p, x.dtype)
    assert_matches(call("lp_pool", x, window, stride=stride, axes=axes, p=p), expected)


def compare_mode(call, window, channels_last):
    x = whole_numbers(np.random.default_rng(0), (2, 5, 12 * window, 23 * window), channels_last) // 8
    blocks = torch.tensor(x).unfold(2, window, window).unfold(3, window, window).flatten(4)
    expected = blocks.mode().values.numpy().astype(np.int32)
    assert_equal(call("mode_pool", x.astype(np.int32), window, layout="NCHW"), expected)


def compare_unpool(call, layer, channels_last):
    shape, window, stride, padding, _, _ = layer
    axes = tuple(range(2, len(shape)))
    x = tensor(whole_numbers(np.random.default_rng(0), shape, channels_last))
    y, winners = getattr(functional, f"max_pool{len(axes)}d")(x, window, stride, padding, return_indices=True)
    expected = getattr(functional, f"max_unpool{len(axes)}d")(y, winners, window, stride, padding, shape[2:])
    assert_equal(call("max_unpool", single(y), winners.numpy(), shape, axes=axes), single(expected))


def compare_shuffle(call, block, channels_last):
    deep = whole_numbers(np.random.default_rng(0), (2, 3 * block * block, 45, 67), channels_last)
    wide = single(functional.pixel_shuffle(tensor(deep), block))
    moved = call("depth_to_space", deep, block, layout="NCHW", order="CRD")
    assert_equal(moved, wide)
    assert_equal(call("space_to_depth", moved, block, layout="NCHW", order="CRD"), deep)


def call_reference(function, *arguments, **options):
    result = getattr(reference, function)(*arguments, **options)
    return result.value.astype(result.dtype) if isinstance(result, reference.Estimate) else result


@distinct_schedules
@each_order
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.sampled(6)
def test_max_and_its_gradients(backend, name, channels_last):
    compare_max(backend.call, LAYERS[name], channels_last)


@distinct_schedules
@each_order
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.sampled(4)
def test_mean_and_its_gradient(backend, name, channels_last):
    compare_mean(backend.call, LAYERS[name], channels_last, count_include_pad=channels_last)


@distinct_schedules
@each_order
@pytest.mark.parametrize("name", ADAPTIVE_LAYERS)
@pytest.mark.sampled(2)
def test_adaptive(backend, name, channels_last):
    compare_adaptive(backend.call, *ADAPTIVE_LAYERS[name], channels_last)


@distinct_schedules
@each_order
@pytest.mark.parametrize(("name", "p"), [("resnet_stem", 2), ("audio", 1), ("volume", 3)])
def test_norm(backend, name, p, channels_last):
    compare_norm(backend.call, LAYERS[name], channels_last, p)


@distinct_schedules
@each_order
@pytest.mark.parametrize("window", [2, 5])
def test_mode(backend, window, channels_last):
    compare_mode(backend.call, window, channels_last)


@distinct_schedules
@each_order
@pytest.mark.parametrize("name", ["vgg", "volume"])
def test_unpool(backend, name, channels_last):
    compare_unpool(backend.call, LAYERS[name], channels_last)


@distinct_schedules
@each_order
@pytest.mark.parametrize("block", [2, 3])
def test_pixel_shuffle(backend, block, channels_last):
    compare_shuffle(backend.call, block, channels_last)


@pytest.mark.parametrize("name", SMALL_LAYERS)
@pytest.mark.sampled(2)
def test_reference_pools_as_torch_does(name):
    compare_max(call_reference, SMALL_LAYERS[name], channels_last=False)
    for count_include_pad in (False, True):
        compare_mean(call_reference, SMALL_LAYERS[name], False, count_include_pad)
    for p in (0.5, 1, 2, 3):
        compare_norm(call_reference, SMALL_LAYERS[name], False, p)
    compare_unpool(call_reference, SMALL_LAYERS[name], channels_last=False)


@pytest.mark.parametrize("name", ADAPTIVE_LAYERS)
def test_reference_adapts_as_torch_does(name):
    compare_adaptive(call_reference, *ADAPTIVE_LAYERS[name], channels_last=False)


@pytest.mark.parametrize("window", [2, 3])
def test_reference_finds_the_mode_as_torch_does(window):
    compare_mode(call_reference, window, channels_last=False)


def test_reference_shuffles_as_torch_does():
    compare_shuffle(call_reference, 3, channels_last=False)
