"""Sums of thousands of terms, in gradients and pyramids, against float64."""

import dask.array
import jax
import numpy as np
import pytest
import torch

import poolkit as pk
from comparison import assert_equal

on_a_cpu = pytest.mark.backends("native", "vector128")

# What a float32 sum of 256 equal terms, the longest of a forward pass, may lose.
TOLERANCE = 4e-6
TENTH = float(np.float32(0.1))


@on_a_cpu
@pytest.mark.parametrize(
    ("shape", "window", "layout"),
    [((301, 310), 151, "HW"), ((2, 99, 99), 61, "CHW"), ((99, 99, 19), 61, "HWC"), ((9001,), 4001, "L")],
)
@pytest.mark.sampled(4)
def test_one_peak_wins_thousands_of_windows(backend, shape, window, layout):
    centre = tuple(slice(None) if letter == "C" else n // 2 for letter, n in zip(layout, shape, strict=True))
    x, dy = np.zeros(shape, np.float32), np.full(shape, 0.1, np.float32)
    x[centre] = 1
    geometry = {"window": window, "stride": 1, "padding": "same", "layout": layout}
    _, indices = backend.call("max_pool", x, **geometry, return_indices=True)
    exact = pk.max_pool_grad(x.astype(np.float64), dy.astype(np.float64), **geometry)
    np.testing.assert_allclose(exact[centre], TENTH * window ** len(layout.replace("C", "")), rtol=1e-11)
    for dx in (
        backend.call("max_pool_grad", x, dy, **geometry),
        backend.call("max_pool_grad_from_indices", dy, indices, size=shape, layout=layout),
    ):
        np.testing.assert_allclose(dx, exact, rtol=TOLERANCE)


@pytest.mark.backends("native", "vector128", "simulated_gpu", "torch_cuda", "cupy")
@pytest.mark.parametrize("layout", ["CL", "LC"])
def test_repeated_indices_need_not_be_neighbours(backend, layout):
    dy, indices = np.full((2, 3000), 0.1, np.float32), np.arange(6000).reshape(2, 3000) % 2
    if layout == "LC":
        dy, indices = dy.T.copy(), indices.T.copy()
    dx = backend.call("max_pool_grad_from_indices", dy, indices, size=2, layout=layout)
    np.testing.assert_allclose(dx, 1500 * TENTH, rtol=TOLERANCE)


@on_a_cpu
@pytest.mark.parametrize(("dtype", "first", "term"), [("float32", 2**25, 1), ("float16", 512, 2**-15)])
def test_small_terms_after_a_large_one_are_not_lost(backend, dtype, first, term):
    dy = np.full((3, 2**15 + 1), term, dtype)
    dy[:, 0] = first
    out = np.empty((3, 4), dtype)[:, ::2]
    backend.call("max_pool_grad_from_indices", dy, np.ones(dy.shape, np.int8), size=2, axes=1, out=out)
    assert_equal(out, np.array([[0, first + 2**15 * term]] * 3, dtype))


@pytest.mark.backends("native")
def test_a_position_may_lie_in_far_more_windows_than_most(backend):
    geometry = {"window": 1500, "stride": 4, "dilation": 4}
    x = np.zeros(4 * 3000, np.float32)
    x[4 * 1499] = 1
    dy = np.full(pk.output_shape(x.shape, **geometry), 0.1, np.float32)
    spread = backend.call("avg_pool_grad", dy, size=x.size, **geometry, divisor=1)
    for dx in (spread, backend.call("max_pool_grad", x, dy, **geometry)):
        np.testing.assert_allclose(dx[4 * 1499], 1500 * TENTH, rtol=TOLERANCE)


@pytest.mark.parametrize(
    ("pool", "share"),
    [
        (lambda x: pk.adaptive_max_pool(x, 9000), 9000),
        (lambda x: pk.adaptive_avg_pool(x, 9000), 9000),
        (lambda x: pk.lp_pool(x, 2000, 1, 1999, p=8), 2000),
        (lambda x: pk.lp_pool(x, 2000, 1, 1999, p=np.inf), 2000),
        (lambda x: pk.max_pool_grad_grad_from_indices(x, torch.zeros(9000, dtype=torch.int64)), 9000),
    ],
)
@pytest.mark.sampled(2)
def test_autograd(pool, share):
    x = torch.ones(1, requires_grad=True)
    y = pool(x)
    y.backward(torch.full_like(y, 0.1))
    np.testing.assert_allclose(x.grad, share * TENTH, rtol=TOLERANCE)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, jax.numpy.asarray, dask.array.from_array])
@pytest.mark.parametrize(("extent", "nodata"), [(64, None), (61, 0)])
def test_a_pyramid_s_means_are_finite_where_a_pool_s_are(wrap, extent, nodata):
    x = np.full((extent, 1024), 1e37, np.float32)
    levels = pk.pyramid(wrap(x), factors=[2, 2, (1, 256), (64, 1)], reduce="avg", nodata=nodata)
    for level in levels:
        np.testing.assert_allclose(np.asarray(level), 1e37, rtol=TOLERANCE)
