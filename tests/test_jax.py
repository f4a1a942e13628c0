"""JAX arrays: results, transformations and derivatives."""

import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import poolkit as pk
import reference
from cases import BLOCK_MOVES
from comparison import as_tuple, assert_matches, assert_same_bits
from strategies import UNWINDOWED, WINDOWED, block_case

DRAWS = {
    **{name: lambda generator, draw=draw: draw(generator, "small") for name, draw in WINDOWED.items()},
    **{
        name: lambda generator, name=name, draw=draw: draw(generator, name)
        for name, draw in UNWINDOWED.items()
    },
    **{name: partial(block_case, function=name, block=2) for name in BLOCK_MOVES},
}
STEM = {"window": 3, "stride": 2, "padding": 1, "layout": "NHWC"}
INDICES = np.array([[4, 1, 4, -1, 0], [2, 2, 2, 5, 3]], np.int32)


@pytest.fixture(autouse=True)
def is_on_gpu(device):
    """JAX falls back to the CPU when its CUDA plugin is missing or broken, which must not count as a pass."""
    found = jax.default_backend() == "gpu"
    assert found or device == "cpu", "--gpu was given, but JAX finds no GPU"
    return found


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def distinct(shape, dtype=np.float32, seed=0):
    """No two elements are close, so a small step changes no winner."""
    count = np.prod(shape)
    return jnp.asarray(
        (np.random.default_rng(seed).permutation(count).reshape(shape) - count / 2 + 0.25) / 8, dtype
    )


@pytest.mark.parametrize("family", DRAWS)
@pytest.mark.sampled(2)
def test_random_case_under_jit(x64, request, family):
    for example in range(max(1, round(request.config.getoption("examples")))):
        seed = [request.config.getoption("seed"), zlib.crc32(family.encode()), example]
        case = DRAWS[family](np.random.default_rng(seed))
        arrays = case.arrays()
        results = jax.jit(case.call)(*arrays)
        assert all(isinstance(result, jax.Array) for result in as_tuple(results))
        expected = case.expected(*arrays)
        (assert_same_bits if family in BLOCK_MOVES else assert_matches)(
            jax.tree.map(np.asarray, results), expected
        )


@pytest.mark.parametrize(
    ("pool", "start", "fold"),
    [(pk.max_pool, -np.inf, lax.max), (pk.min_pool, np.inf, lax.min), (pk.sum_pool, 0.0, lax.add)],
)
def test_values_and_gradients_match_reduce_window(pool, start, fold):
    x, dy = distinct((2, 9, 10, 3)), distinct((2, 5, 5, 3))
    y, backward = jax.vjp(partial(pool, **STEM), x)
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    peer_y, peer_backward = jax.vjp(
        lambda x: lax.reduce_window(x, start, fold, (1, 3, 3, 1), (1, 2, 2, 1), padding), x
    )
    np.testing.assert_array_equal(y, peer_y)
    np.testing.assert_array_equal(backward(dy), peer_backward(dy))


def test_gradient_of_a_dilated_max():
    options = {"window": 3, "stride": 1, "padding": 2, "dilation": 2, "layout": "NCHW"}
    x, dy = distinct((2, 2, 7, 8)).round(), distinct((2, 2, 7, 8), seed=1)
    dx = jax.jit(jax.grad(lambda x: (pk.max_pool(x, **options) * dy).sum()))(x)
    assert_matches(np.asarray(dx), reference.max_pool_grad(np.asarray(x), np.asarray(dy), **options))


DIFFERENTIABLE = {
    "max": lambda x: pk.max_pool(x, 3, 2, 1, axes=1, return_indices=True)[0],
    "avg": lambda x: pk.avg_pool(x, 3, 2, 1, axes=1),
    "avg_nodata": lambda x: pk.avg_pool(x.at[0, :3].set(np.nan), 3, 2, 1, axes=1, nodata=np.nan)[:, 1:],
    "sum_nodata": lambda x: pk.sum_pool(x.at[0, :3].set(-9), 3, 2, 1, axes=1, nodata=-9),
    "avg_padded": lambda x: pk.avg_pool(
        x.at[:, 1].set(0), 2, 3, [(1, 3)], axes=1, ceil_mode=True, nodata=0, count_include_pad=True
    ),
    "adaptive_max": lambda x: pk.adaptive_max_pool(x, 3, axes=1),
    "adaptive_avg": lambda x: pk.adaptive_avg_pool(x, 3, axes=1),
    "std": lambda x: pk.std_pool(x, 3, 2, 1, axes=1, ddof=1),
    "median_selected": lambda x: pk.median_pool(
        x, 3, 1, 1, axes=1, where=jnp.arange(x.shape[1]) != 1, boundary="edge"
    ),
    "avg_selected": lambda x: pk.avg_pool(
        x, 3, 1, 1, where=jnp.arange(x.shape[1]) != 1, boundary=("wrap", 2)
    ),
    "l1": lambda x: pk.lp_pool(x, 3, 2, 1, axes=1, p=1),
    "l2": lambda x: pk.lp_pool(x, 2, axes=1),
    "l3_overlapping": lambda x: pk.lp_pool(x, 2, 1, p=3),
    "l_infinity": lambda x: pk.lp_pool(x, 3, 2, 1, axes=1, p=np.inf),
    "unpool": lambda x: pk.max_unpool(x, jnp.asarray(INDICES), 6, axes=1),
    "from_indices": lambda x: pk.max_pool_grad_from_indices(x, jnp.asarray(INDICES), 6, axes=1),
    "max_gradient": lambda x: pk.max_pool_grad(x, x[:, :3], 3, 2, 1, axes=1),
    "depth_to_space": lambda x: pk.depth_to_space(x, 2, layout="CL"),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.sampled(4)
def test_both_modes_to_second_order(x64, name):
    x, direction, step = distinct((2, 5), np.float64), distinct((2, 5), np.float64, seed=1), 1e-5

    def loss(x):
        return jnp.sin(DIFFERENTIABLE[name](x)).sum()

    @jax.jit
    def derivatives(x):
        forward, backward = jax.jvp(loss, (x,), (direction,)), jax.grad(loss)
        gradient, forward_over_backward = jax.jvp(backward, (x,), (direction,))
        backward_over_backward = jax.grad(lambda x: jnp.vdot(backward(x), direction))(x)
        return forward, gradient, [forward_over_backward, backward_over_backward]

    (_, slope), gradient, curvatures = jax.device_get(derivatives(x))
    ((above, _), gradient_above, _), ((below, _), gradient_below, _) = (
        jax.device_get(derivatives(x + sign * step * direction)) for sign in (1, -1)
    )
    # A central difference is off by about step**2, and by 1e-16 / step from rounding.
    np.testing.assert_allclose([slope, np.vdot(gradient, direction)], (above - below) / (2 * step), atol=1e-8)
    for curvature in curvatures:
        np.testing.assert_allclose(curvature, (gradient_above - gradient_below) / (2 * step), atol=1e-8)


def test_norm_gradient_stays_in_range_and_is_zero_on_zeros(is_on_gpu):
    x = jnp.array([0, 0, 3e-30, -4e-30, 0, 3e30, 4e30], jnp.float32)
    dx = jax.jit(jax.grad(lambda x: pk.lp_pool(x, 2, 1).sum()))(x)
    # The slope x / y is XLA's own division. On a GPU that is div.full, which PTX lets be 2 ulp off.
    np.testing.assert_allclose(dx, [0, 0, 1.6, -1.8, 0, 1.6, 0.8], rtol=2**-22 + is_on_gpu * 2 * 2**-23)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_gradients_keep_their_dtype(dtype):
    x = jnp.array([0, 2, 0, 0], dtype)
    dx = jax.jit(jax.grad(lambda x: (pk.avg_pool(x, 2, nodata=0) + pk.lp_pool(x, 2)).sum()))(x)
    assert (dx.dtype, dx.tolist()) == (dtype, [0, 2, 0, 0])


def test_training_saves_one_byte_per_output():
    y, backward = jax.vjp(partial(pk.max_pool, **STEM), distinct((2, 9, 10, 3)))
    assert sum(saved.nbytes for saved in jax.tree.leaves(backward)) == y.size


def test_vmap_over_any_axis_and_any_argument():
    x = distinct((2, 9, 10, 3))
    mapped = jax.vmap(lambda image: pk.max_pool(image, 3, 2, 1, layout="NHW"), in_axes=3, out_axes=3)
    np.testing.assert_array_equal(mapped(x), pk.max_pool(x, **STEM))
    y, unpool = distinct((5,)), partial(pk.max_unpool, size=6)
    expected = reference.max_unpool(np.stack([y, y]), INDICES, 6, axes=1)
    np.testing.assert_array_equal(jax.vmap(unpool, (None, 0))(y, INDICES), expected)


def test_hessian():
    hessian = jax.jit(jax.hessian(lambda x: (pk.max_pool(x, 2) ** 2).sum()))(jnp.array([1.0, 2.0, 4.0, 3.0]))
    np.testing.assert_array_equal(hessian, np.diag([0, 2, 2, 0]))


def test_integers_are_32_bits_wide_by_default():
    x = jnp.array([2**31 - 1, 2**31 - 1, 3, 4])
    assert jax.jit(partial(pk.sum_pool, window=2))(x).tolist() == [2**31 - 1, 7]
    with pytest.raises(OverflowError, match="int32"):
        pk.sum_pool(jax.device_put(x, jax.devices("cpu")[0]), 2)
    indices = pk.max_pool(x, 2, return_indices=True)[1]
    assert (indices.dtype, indices.tolist()) == (jnp.int32, [0, 3])
    assert pk.sum_pool(x.astype(jnp.uint32), 2, nodata=2**32 - 1).tolist() == [2**32 - 2, 7]
    huge = jax.ShapeDtypeStruct((2**16, 2**15 + 1), jnp.uint8)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.eval_shape(lambda x: pk.max_pool(x, 2, return_indices=True), huge)


def test_a_bad_index_is_an_error_unless_traced_or_on_a_gpu(is_on_gpu):
    y, indices, unpool = jnp.array([1.0, 2.0]), jnp.array([1, 7]), partial(pk.max_unpool, size=3)
    if is_on_gpu:
        assert unpool(y, indices).tolist() == [0, 1, 0]
    else:
        with pytest.raises(IndexError, match="holds 7"):
            unpool(y, indices)
    assert jax.jit(unpool)(y, indices).tolist() == [0, 1, 0]


def test_refusals():
    x = jnp.zeros(4)
    with pytest.raises(TypeError, match="cannot be written in place"):
        pk.max_pool(x, 2, out=x[:2])
    with pytest.raises(TypeError, match="cannot be written in place"):
        pk.max_pool_grad(x, x[:2], 2, out=x)
    with pytest.raises(TypeError, match="NumPy array"):
        pk.max_pool_grad(x, np.zeros(2, np.float32), 2)
    with pytest.raises(TypeError, match="int4"):
        pk.depth_to_space(jnp.zeros((2, 2), jnp.int4), 2, layout="CL")


def test_empty_batch_and_disabled_jit():
    assert pk.max_pool(jnp.zeros((0, 9, 10, 3)), **STEM).shape == (0, 5, 5, 3)
    with jax.disable_jit():
        assert pk.max_pool(jnp.array([1.0, 2.0, 4.0, 3.0]), 2).tolist() == [2, 4]


def test_program_is_one_custom_call_without_callback_or_copy():
    text = jax.jit(partial(pk.max_pool, **STEM)).lower(distinct((2, 9, 10, 3))).compile().as_text()
    assert text.count('custom_call_target="poolkit_extremum_') == text.count("custom_call_target") == 1
    assert " copy(" not in text


def test_calls_that_share_xla_threads_agree_with_numpy(is_on_gpu):
    if is_on_gpu:
        pytest.skip("a GPU uses no threads of XLA's, and may round its sums otherwise")
    x = np.random.default_rng(0).standard_normal((4, 96, 96, 32), np.float32)
    pool = partial(pk.avg_pool, **STEM)
    # Independent calls run side by side, so some helpers start only after their call has returned.
    several, source = jax.jit(lambda x: [pool(x * scale) for scale in (1, 2, 4, 8)]), jnp.asarray(x)
    expected = pool(x)
    for results in [several(source) for _ in range(10)]:
        for scale, result in zip((1, 2, 4, 8), results, strict=True):
            np.testing.assert_array_equal(result, expected * scale)


def test_importing_poolkit_imports_neither_jax_nor_dask():
    program = "import sys, poolkit; sys.exit('jax' in sys.modules or 'dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(pk.__file__).parents[1])


@pytest.mark.parametrize("make", [np.float32, jnp.asarray])
def test_a_tangent_and_a_cotangent_may_be_numpy_arrays(make):
    def pool(x):
        return pk.sum_pool(x, 3, 1, 1, boundary="edge")

    x, direction = make([1.0, 2, 4]), np.float32([1, 10, 100])
    assert jax.jvp(pool, (x,), (direction,))[1].tolist() == [12, 111, 210]
    assert jax.vjp(pool, x)[1](direction)[0].tolist() == [12, 111, 210]
