"""A mean, sum, variance or deviation of finite numbers is right wherever its dtype can hold it."""

import functools
import sys
from unittest import mock

import dask.array as da
import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
import reference
import reference_selection
from comparison import assert_matches, assert_same_bits
from poolkit._runtime.cpu import Mender
from tensor_targets import running_tensors_on
from test_every_schedule import GEOMETRIES, forcing, schedules_of
from test_missing_data import exported

BOXES = [each for each in GEOMETRIES if isinstance(each[1], tuple) and "weights" not in each[2]]
DTYPES = [np.float32, np.float64, ml_dtypes.bfloat16, np.float16]
on_each_device = pytest.mark.backends(
    "native", "baseline", "vector512", "simulated_gpu", "torch_cuda", "cupy"
)


def at_all_scales(shape, dtype):
    """Runs of numbers near the dtype's largest, near 1, near its least normal, and between those."""
    if np.finfo(np.longdouble).maxexp == 1024 and dtype == np.float64:
        pytest.skip("the reference needs a long double with a wider range, which Windows and macOS lack")
    facts, generator = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    largest, least = float(facts.max), float(facts.smallest_normal)
    scales = np.array([largest, 1, least, least**0.6, largest**0.5, largest])
    along_row = scales[np.arange(shape[-2]) * len(scales) // shape[-2], None]
    return (generator.uniform(-0.6, 1, shape) * along_row).astype(dtype)


@on_each_device
@pytest.mark.parametrize("geometry", BOXES, ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", ["avg_pool", "sum_pool", "var_pool", "std_pool"])
@pytest.mark.sampled(80)
def test_numbers_at_all_scales(backend, function, dtype, geometry):
    shape, window, options = geometry
    x, options = at_all_scales(shape, dtype), {**options, "axes": tuple(range(len(shape) - 1))}
    if not backend.supports(np.dtype(dtype).name):
        pytest.skip("the library lacks the dtype")
    options |= {"where": np.random.default_rng(1).random(shape) < 0.8} if shape[-1] == 3 else {}
    expected = reference_selection.pool(function, x, window=window, **options)
    assert_matches(backend.call(function, x, window, **options), expected)


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.sampled(2)
def test_the_ends_of_the_range(backend, dtype):
    lowest, least = np.finfo(dtype).min, np.finfo(dtype).smallest_subnormal
    x = np.array(
        [[lowest] * 4, [lowest, lowest, -lowest, -lowest], [least, 5 * least] * 2, [1, 1, 1, np.inf]], dtype
    )
    assert backend.call("avg_pool", x, 4, axes=1).ravel().tolist() == [lowest, 0, 3 * least, np.inf]
    assert_array_equal(backend.call("std_pool", x, 4, axes=1).ravel(), [0, -lowest, 2 * least, np.nan])
    assert_array_equal(backend.call("var_pool", x, 4, axes=1).ravel(), [0, np.inf, 0, np.nan])


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize(
    ("function", "window", "weights"),
    [
        ("sum_pool", 3, ([1, 2, 1], [-3, 0, 3])),
        ("avg_pool", 3, ([1, 2, 1], [1, 2, 1])),
        ("std_pool", 3, ([1, 2, 1], [1, 2, 1])),
        ("std_pool", 5, np.arange(25.0).reshape(5, 5)),
        ("avg_pool", ~np.eye(3, dtype=bool), None),
        ("std_pool", ~np.eye(3, dtype=bool), None),
    ],
)
@pytest.mark.sampled(12)
def test_footprints_and_weights(backend, function, window, weights, dtype):
    facts, x = np.finfo(dtype), np.random.default_rng(0).uniform(0.85, 1, (6, 20)).astype(dtype)
    pool = functools.partial(backend.call, function, window=window, stride=1, weights=weights)
    for exponent in (facts.maxexp - 1, facts.minexp + 12):
        assert_allclose(
            np.ldexp(pool(np.ldexp(x, exponent)), -exponent), pool(x), rtol=0, atol=32 * facts.eps
        )


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("by", ["holes", "padding"])
def test_a_mean_s_gradient_where_only_tiny_weights_are_left(library, by):
    x, dy = np.float32([1, 5, 2]), np.float32([7])
    if by == "holes":
        options = {"weights": [1, 1e-60, 3e-60], "nodata": 1}
    else:
        options = {"weights": [1, 0, 1e-60, 3e-60], "padding": [(1, 0)]}
    pool = functools.partial(pk.avg_pool, window=len(options["weights"]), **options)
    if library == "jax":
        (gradient,) = jax.vjp(pool, x)[1](dy)
    else:
        leaf = torch.tensor(x, requires_grad=True)
        (gradient,) = torch.autograd.grad(pool(leaf), leaf, torch.tensor(dy))
    assert_allclose(gradient, [0, 1.75, 5.25], rtol=1e-6)


def test_a_mean_of_tiny_elements_with_tiny_weights():
    x = np.float32([1, 5, 2, 8]) * np.float32(1e-37)
    means = pk.avg_pool(x, 3, 1, weights=[1, 1e-9, 1e-9], where=x > x[0])
    assert_allclose(means, [3.5e-37, 5e-37], rtol=1e-6)


@on_each_device
@pytest.mark.parametrize("window", [5, 11])
@pytest.mark.sampled(4)
def test_overlapping_means_of_the_lowest_number(backend, window):
    x = np.full((14, 20), np.finfo(np.float32).min)
    assert_allclose(backend.call("avg_pool", x, window, 1, "same"), x, rtol=1e-6)
    shares = pk.avg_pool_grad(np.ones(x.shape), x.shape, window, 1, "same")
    assert_allclose(
        backend.call("avg_pool_grad", x / 4, x.shape, window, 1, "same"), shares * x / 4, rtol=1e-6
    )


@pytest.mark.parametrize("pool", [pk.avg_pool, pk.std_pool])
def test_huge_values_disturb_no_other_window_on_any_number_of_threads(pool):
    x = np.random.default_rng(0).standard_normal((1200, 1000), np.float32)
    before, threads = pool(x, 3, 1), pk.get_num_threads()
    x[-1, -2:] = 3e38
    try:
        for count in (1, 4):
            pk.set_num_threads(count)
            after = pool(x, 3, 1, out=np.empty_like(before))
            assert_allclose(after[-1, -2:], pool(x[-3:, -4:].astype(float), 3, 1)[0], rtol=1e-6)
            after[-1, -2:] = before[-1, -2:]
            assert_same_bits(after, before)
    finally:
        pk.set_num_threads(threads)


@pytest.mark.backends("native", "vector512")
@pytest.mark.parametrize("geometry", BOXES, ids=str)
@pytest.mark.parametrize("function", ["avg_pool", "std_pool"])
@pytest.mark.sampled(40)
@pytest.mark.xfail(
    sys.platform == "win32",
    reason="a vector's unused lanes can hold an old nodata there, and overflow; that costs only time",
    raises=AssertionError,
)
def test_no_schedule_takes_nan_infinity_or_nodata_for_an_overflow(backend, function, geometry):
    shape, window, options = geometry
    x, lowest = np.random.default_rng(0).standard_normal(shape, np.float32), np.finfo(np.float32).min
    x.flat[::7], x.flat[::11] = np.nan, np.inf
    options = {**options, "axes": tuple(range(len(shape) - 1))}
    with backend.target(), mock.patch.object(Mender, "__call__") as mend:
        for schedule in schedules_of(backend):
            with forcing(schedule):
                getattr(pk, function)(x, window, **options)
                getattr(pk, function)(np.where(x > 1, lowest, x), window, nodata=lowest, **options)
            assert not mend.called, schedule.name


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("library", ["torch", "jax", "exported", "dask"])
@pytest.mark.parametrize("function", ["avg_pool", "var_pool", "std_pool"])
@pytest.mark.sampled(4)
def test_every_library(library, function, dtype):
    x = at_all_scales((4, 36, 1), dtype)
    # XLA's own arithmetic takes denormals for 0.
    x[:, 12:18] *= 2**30 if library == "exported" else 1
    pool = functools.partial(getattr(pk, function), window=3, stride=1, axes=(0, 1))
    convert = {"torch": torch.from_numpy, "jax": jax.numpy.asarray, "dask": lambda a: da.from_array(a, 7)}
    with jax.enable_x64(dtype == np.float64):
        result = exported(pool, x) if library == "exported" else np.asarray(pool(convert[library](x)))
    expected = getattr(reference, function)(x, 3, stride=1, axes=(0, 1))
    assert_matches(result, expected)


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize(("extents", "nodata"), [((64, 32), None), ((37, 41), None), ((37, 41), 0)])
@pytest.mark.sampled(2)
def test_pyramids_and_adaptive_means(dtype, extents, nodata):
    x = np.full(extents, np.finfo(dtype).min)
    for level in (*pk.pyramid(x, reduce="avg", nodata=nodata), pk.adaptive_avg_pool(x, (5, 3))):
        assert_allclose(level, x[0, 0], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("function", ["avg_pool", "std_pool"])
@pytest.mark.sampled(3)
def test_a_gradient_scales_with_its_arguments(backend, function, dtype):
    """A mean's is proportional to the upstream gradient, and a deviation's is the same at any scale of x."""
    generator, largest = (
        torch.Generator().manual_seed(0),
        torch.finfo(dtype).max / 2 * (1 + torch.finfo(dtype).eps),
    )
    x, upstream = ((torch.rand(9, 11, generator=generator) + 0.75).to(dtype) for _ in range(2))

    def gradient(x, upstream):
        with running_tensors_on(backend) as device:
            x = x.to(device).requires_grad_()
            y = getattr(pk, function)(x, 3, 1, "same")
            return torch.autograd.grad(y, x, upstream.to(device))[0].cpu()

    tolerance = {"rtol": 0, "atol": 16 * torch.finfo(dtype).eps}
    scale = 2.0 ** round(np.log2(largest))
    if function == "avg_pool":
        torch.testing.assert_close(gradient(x, upstream * scale) / scale, gradient(x, upstream), **tolerance)
    for each in (scale, 2.0**8 / scale):
        torch.testing.assert_close(gradient(x * each, upstream), gradient(x, upstream), **tolerance)


def test_a_gradient_where_a_deviation_is_a_denormal():
    x = torch.tensor([1, 2, 4, 2.0**-1050, 2.0**-1049, 2.0**-1048], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(pk.std_pool(x, 3).sum(), x)
    assert_allclose(gradient[3:], gradient[:3], rtol=1e-6)


LEVELS = np.float32([0, 1, 2.5, 1e6, 1e6 + 0.25, 1e6 + 0.0625, 1e6, 3e38, -2e38, 1e-30, 3e-30, 2e-30, 5e-30])
UPSTREAM = np.random.default_rng(0).uniform(1, 2, len(LEVELS)).astype(np.float32)


def weighed_deviations(x):
    return (pk.std_pool(x, 3, 1, "same", boundary="reflect") * UPSTREAM).sum()


def plain_deviations(x):
    windows = torch.nn.functional.pad(x[None], (1, 1), "reflect")[0].unfold(0, 3, 1)
    return (windows.std(1, correction=0) * torch.from_numpy(UPSTREAM)).sum()


@pytest.mark.parametrize(
    "gradient",
    [
        lambda f: jax.jit(jax.grad(f)),
        lambda f: jax.jit(jax.jacfwd(f)),
        lambda f: jax.grad(jax.jit(jax.checkpoint(f))),
        lambda f: lambda x: jax.jit(jax.vmap(jax.grad(f)))(x[None])[0],
        lambda f: functools.partial(exported, jax.grad(f)),
    ],
    ids=["reverse", "forward", "compiled", "batched", "exported"],
)
@pytest.mark.sampled(5)
def test_jax_s_float32_gradient_of_a_deviation_at_any_level(gradient):
    expected = torch.func.grad(plain_deviations)(torch.from_numpy(LEVELS).double())
    found = gradient(weighed_deviations)(jax.numpy.asarray(LEVELS))
    assert found.dtype == np.float32
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.sampled(2)
def test_and_its_second_derivative(outer):
    expected = torch.func.hessian(plain_deviations)(torch.from_numpy(LEVELS).double())
    found = jax.jit(outer(jax.grad(weighed_deviations)))(LEVELS)
    assert_allclose(found[:7, :7], expected[:7, :7], atol=1e-5)
