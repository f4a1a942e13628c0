"""Footprints, weights and heights give NumPy's results on every other array library, traced or not."""

import dask.array as da
import jax
import numpy as np
import pytest
import torch
import zarr
from numpy.testing import assert_allclose

import poolkit as pk
import simulated_gpu

RING = np.array([[0, 1, 1, 0], [1, 0, 0, 1], [1, 1, 1, 0]], bool)
VECTORS = ([1.0, 2.0, 0.5], [0.25, 0.0, 3.0, 1.0])
CALLS = {
    "max": lambda x: pk.max_pool(x, RING, 1, "same"),
    "heights": lambda x: pk.min_pool(x, (2, 2), 1, 1, heights=[[0.5, -1], [2, 0]], boundary="wrap"),
    "mean": lambda x: pk.avg_pool(x, RING, (1, 2), 2, ceil_mode=True, count_include_pad=True),
    "weighted mean": lambda x: pk.avg_pool(x, (3, 4), 1, "same", weights=VECTORS),
    "masked mean": lambda x: pk.avg_pool(x, (3, 4), 1, 1, weights=VECTORS, where=x > 0.2, fill=0),
    "correlation": lambda x: pk.sum_pool(
        x, RING, 1, "same", weights=np.arange(-5, 7).reshape(3, 4), boundary="reflect"
    ),
    "deviation": lambda x: pk.std_pool(x, (3, 4), 2, 1, weights=VECTORS),
    "norm": lambda x: pk.lp_pool(x, RING, 1),
}
X = np.random.default_rng(0).random((12, 21), np.float32)


def with_gradient(call, x):
    """Gives a tensor's result, a dense upstream gradient, and the gradient under that."""
    x = torch.tensor(x, requires_grad=True)
    y = call(x)
    upstream = torch.from_numpy(np.random.default_rng(1).standard_normal(y.shape, np.float32))
    return y.detach().numpy(), upstream.numpy(), torch.autograd.grad(y, x, upstream)[0].numpy()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.sampled(4)
def test_jax(name, is_exported):
    expected, upstream, gradient = with_gradient(CALLS[name], X)

    def both(x):
        y, pull_back = jax.vjp(CALLS[name], x)
        return y, *pull_back(upstream)

    compiled = jax.export.export(jax.jit(both))(X).call if is_exported else jax.jit(both)
    for actual, wanted in zip(compiled(X), (expected, gradient), strict=True):
        assert_allclose(actual, wanted, rtol=2e-5, atol=2e-5)


def test_an_exported_extreme_moves_off_nodata():
    x = np.array([3, 9, 0, 0, 8, 9], np.uint8)
    erode = jax.jit(lambda x: pk.min_pool(x, 2, heights=[-4, 0], nodata=0))
    assert jax.export.export(erode)(x).call(x).tolist() == erode(x).tolist() == [1, 0, 4]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sampled(4)
def test_chunks_stores_and_cupy(name):
    expected = CALLS[name](X)
    assert_allclose(CALLS[name](da.from_array(X, (5, 8))).compute(), expected, rtol=1e-6, atol=1e-6)
    if name != "masked mean":
        assert_allclose(CALLS[name](zarr.array(X, chunks=(5, 8))), expected, rtol=1e-6, atol=1e-6)
    with simulated_gpu.installed() as cupy:
        assert_allclose(CALLS[name](cupy.asarray(X)).get(), expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sampled(4)
def test_torch_compile_and_export(name):
    class Module(torch.nn.Module):
        forward = staticmethod(CALLS[name])

    # The numbers in an array cannot be seen from a graph, but those in lists can.
    has_lists = name in ("heights", "weighted mean", "masked mean", "deviation")
    torch._dynamo.reset()
    compiled = torch.compile(CALLS[name], backend="aot_eager", fullgraph=has_lists)
    exported = torch.export.export(Module(), (torch.tensor(X),)).module()
    for traced in (compiled, exported):
        for actual, wanted in zip(with_gradient(traced, X), with_gradient(CALLS[name], X), strict=True):
            assert_allclose(actual, wanted, rtol=1e-6, atol=1e-6)


def test_second_derivatives():
    x = torch.tensor(X[:5, :6], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(CALLS["deviation"], x, fast_mode=True)


def test_constants_of_the_arrays_own_library():
    expected = pk.avg_pool(X, RING, 1, weights=VECTORS)
    for convert in (torch.tensor, jax.numpy.asarray):
        actual = pk.avg_pool(convert(X), convert(RING), 1, weights=tuple(map(convert, VECTORS)))
        assert_allclose(actual, expected, rtol=1e-6)
    with pytest.raises(TypeError, match="weights is traced"):
        jax.grad(lambda weights: pk.sum_pool(X, 2, weights=weights).sum())(np.ones((2, 2), np.float32))
