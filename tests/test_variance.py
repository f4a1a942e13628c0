"""A variance never cancels, and neither does its gradient."""

import jax
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import poolkit as pk
import reference_windows
from tensor_targets import running_tensors_on


def noisy(*shape):
    return (1e4 + np.random.default_rng(0).standard_normal(shape)).astype(np.float32)


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("window", [(3, 3), (1, 40), (24, 31), (1, 140), (1, 300)])
@pytest.mark.sampled(2)
def test_noise_on_a_large_mean_beside_a_flat_region_and_an_outlier(backend, window):
    x = noisy(26, 620)
    x[:, :305], x[0, 0] = 12345.678, 3e7
    expected = sliding_window_view(x.astype(np.float64), window).var((-2, -1))
    np.testing.assert_allclose(backend.call("var_pool", x, window, 1), expected, rtol=1e-4)
    assert not expected[1:, 1].any()


@pytest.mark.parametrize("shape", [(600, 1), (600, 16), (600, 200)])
@pytest.mark.parametrize("stride", [1, 50, 256])
@pytest.mark.sampled(3)
def test_an_outlier_among_equals_is_no_lasting_pivot(shape, stride):
    """Equal terms round alike, so their errors add up. Each column has the outlier in another place."""
    x = np.full(shape, 0.1, np.float32)
    x[(256 - np.arange(shape[1])) % 600, range(shape[1])] = 1234.567
    expected = sliding_window_view(x.astype(np.float64), 256, 0)[::stride].var(-1)
    np.testing.assert_allclose(pk.var_pool(x, 256, stride, axes=0), expected, rtol=1e-4)


@pytest.mark.backends("native", "baseline", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("level", [12345.678, -(2.0**100), 1e-30])
def test_a_long_window_resolves_one_last_place(backend, level):
    x = np.full(9000, level, np.float32)
    x[4000::700], x[-1] = np.nextafter(x[0], np.float32(0)), 0
    deviations = x.astype(np.float64) - x[0]
    expected = sliding_window_view(deviations, 3000)[::50].var(-1)
    result = backend.call("var_pool", x, 3000, 50, dtype="float64")
    np.testing.assert_allclose(result, expected, rtol=1e-11)
    assert not expected[0]


@pytest.mark.backends("native", "baseline", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize(("dtype", "window"), [("uint16", 3000), ("int16", 70_000), ("uint8", 16)])
@pytest.mark.sampled(2)
def test_a_window_of_extreme_integers_resolves_one_step(backend, dtype, window):
    level = max(np.iinfo(dtype).min, np.iinfo(dtype).max, key=abs)
    x = np.full(4 * window, level, dtype)
    x[window + 5], x[2 * window :: 2], x[-1] = level - np.sign(level), level - np.sign(level), 0
    expected = (x.astype(np.float64) - level).reshape(4, -1).var(-1)
    for result, tolerance in (("float64", 1e-14), ("float32", 1e-7)):
        np.testing.assert_allclose(
            backend.call("var_pool", x, window, dtype=result), expected, rtol=tolerance
        )


def test_integers_that_no_float_holds():
    assert pk.var_pool(np.array([0, 2, 1, 7]) + 2**62, 2).tolist() == [1, 9]
    assert pk.std_pool(np.array([0, 2**64 - 1], np.uint64), 2) == 2.0**63


def test_too_few_elements_give_nan_and_none_give_nodata():
    x = np.array([1, 3, 5, -1, -1, -1], np.int16)
    np.testing.assert_array_equal(pk.var_pool(x, 2, nodata=-1, ddof=1), [2, np.nan, -1])
    np.testing.assert_array_equal(pk.var_pool(np.array([np.inf, 1, np.nan]), 1), [np.nan, 0, np.nan])


def torch_gradient(function, x):
    x = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0].numpy()


def jax_gradient(function, x):
    return jax.grad(lambda x: function(x).sum())(x)


@pytest.mark.parametrize("gradient", [torch_gradient, jax_gradient])
def test_gradients_on_a_large_mean(gradient):
    x = noisy(40)
    x[:9] = 1e4
    found = gradient(lambda x: pk.std_pool(x, 5, 1), x)
    expected = torch_gradient(lambda x: x.unfold(0, 5, 1)[5:].std(1, correction=0), x.astype(np.float64))
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert not found[:5].any()


@pytest.mark.parametrize("gradient", [torch_gradient, jax_gradient])
@pytest.mark.parametrize("boundary", [0, 1e300])
def test_a_number_in_the_padding_costs_other_windows_no_digits(gradient, boundary):
    noise = np.random.default_rng(0).integers(-99, 99, 40) / 64
    with jax.enable_x64():
        found = gradient(lambda x: pk.std_pool(x, 5, 1, 2, boundary=boundary), noise + 2.0**40)
    # Neither a shift nor a scale changes the gradient of a deviation.
    inner = torch_gradient(lambda x: x.unfold(0, 5, 1).std(1, correction=0), noise)
    scale = max(boundary / 2.0**40, 1)
    edges = torch_gradient(
        lambda x: (
            torch.nn.functional.pad(x, (2, 2), value=boundary / scale)
            .unfold(0, 5, 1)[[0, 1, -2, -1]]
            .std(1, correction=0)
        ),
        (noise + 2.0**40) / scale,
    )
    np.testing.assert_allclose(found, inner + edges, rtol=0, atol=1e-14)


@pytest.mark.parametrize("function", ["var_pool", "std_pool"])
@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 3), {}),
        ((15, 17), {}),
        ((2, 3), {"stride": 2, "boundary": "reflect", "ceil_mode": True}),
        (np.tri(3, dtype=bool), {"where": torch.arange(37) % 5 > 0, "boundary": 1}),
        ((3, 2), {"weights": (np.array([1e-6, 1 / 7, 3]), np.array([1 / 3, 1e-3]))}),
    ],
)
@pytest.mark.backends("native", "vector512", "simulated_gpu", "torch_cuda")
@pytest.mark.sampled(8)
def test_changes_of_level_cost_a_float64_gradient_no_digits(backend, function, window, options):
    generator, options = np.random.default_rng(0), {"stride": 1, "padding": "same", "axes": (0, 1)} | options
    levels = np.repeat([0, 2.0**40], [17, 20])[:, None]
    x = torch.tensor(generator.standard_normal((16, 37, 1)) + levels, requires_grad=True)
    if "where" in options:
        options["where"] = options["where"][:, None].expand(x.shape)
    expected = reference_windows.pool(function, x, window, **options)
    # The windows across the step would hide the others' errors behind a variance's large gradients.
    upstream = torch.randn(expected.shape, dtype=x.dtype) / (
        1 + expected.detach() ** 0.5 * (function == "var_pool")
    )
    upstream = upstream.nan_to_num(0)
    with running_tensors_on(backend) as device:
        moved = {name: each.to(device) if torch.is_tensor(each) else each for name, each in options.items()}
        y = getattr(pk, function)(x.to(device), window, **moved)
        (found,) = torch.autograd.grad(y, x, upstream.to(device))
    np.testing.assert_allclose(found, torch.autograd.grad(expected, x, upstream)[0], rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ddof": -1}, ValueError),
        ({"ddof": np.nan}, ValueError),
        ({"ddof": "1"}, TypeError),
        ({"dtype": int}, TypeError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error, match=next(iter(options))):
        pk.var_pool(np.arange(4), 2, **options)
