"""Exported programs hold JAX's own operations alone, and give poolkit's results at any shape."""

import subprocess
import sys
import zlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import poolkit as pk
import poolkit.jax
import reference
from cases import BLOCK_MOVES
from comparison import assert_matches, assert_same_bits
from test_jax import DRAWS, STEM, distinct


def exported(function, *arrays, **options):
    program = jax.export.export(jax.jit(function), **options)(*arrays)
    assert "@poolkit" not in program.mlir_module()
    return program


def symbolic(shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), dtype)


@np.errstate(invalid="ignore")
def without_tiny_numbers(array):
    """XLA flushes subnormal numbers to zero."""
    if not reference.is_float(array.dtype):
        return array
    tiny = abs(array.astype(np.float64)) < (1e-290 if array.dtype == np.float64 else 1e-25)
    return np.where(tiny, np.zeros_like(array), array)


@pytest.mark.slow
@pytest.mark.parametrize("family", DRAWS)
def test_random_case(request, family):
    for example in range(max(1, round(request.config.getoption("examples")))):
        seed = [request.config.getoption("seed"), zlib.crc32(family.encode()), example]
        case = DRAWS[family](np.random.default_rng(seed))
        arrays = list(map(without_tiny_numbers, case.arrays()))
        with jax.enable_x64():
            try:
                program = exported(case.call, *arrays)
            except NotImplementedError as error:
                assert "cannot be exported" in str(error)
                continue
            results = jax.tree.map(np.asarray, program.call(*arrays))
        expected = case.expected(*arrays)
        (assert_same_bits if family in BLOCK_MOVES else assert_matches)(results, expected)


def unpooled(x):
    return pk.max_unpool(*pk.max_pool(x, **STEM, return_indices=True), x.shape, layout="NHWC")


ANY_SHAPE = {
    "max": partial(pk.max_pool, **STEM),
    "same": partial(pk.avg_pool, window=(3, 2), stride=(2, 3), padding="same", layout="NHWC"),
    "ceil": partial(pk.avg_pool, **STEM, ceil_mode=True, nodata=0.03125),
    "global": lambda x: (
        pk.max_pool(x, x.shape[1:3], layout="NHWC") + pk.avg_pool(x, x.shape[1:3], axes=(1, 2))
    ),
    "adaptive": lambda x: (
        pk.adaptive_avg_pool(x, 3, layout="NHWC") * pk.adaptive_max_pool(x, 3, layout="NHWC")
    ),
    "lp": partial(pk.lp_pool, **STEM, p=3),
    "std": partial(pk.std_pool, **STEM),
    "selected": lambda x: pk.avg_pool(x, **STEM, where=x[0] != 0.03125, boundary=("reflect", 2), min_count=2),
    "masked std": lambda x: pk.std_pool(x, **STEM, where=x != 0.03125, boundary=("edge", 2)),
    "global std": lambda x: pk.std_pool(x, x.shape[1:3], layout="NHWC"),
    "footprint": lambda x: pk.max_pool(x, [[0, 1], [1, 1]], 1, "same", layout="NHWC"),
    "weights": lambda x: pk.avg_pool(x, **STEM, weights=([1, 2, 1], [1, 3, 2])),
    "unpool": unpooled,
    "blocks": lambda x: pk.space_to_depth(pk.depth_to_space(x, 2, layout="NHWC"), (2, 1), layout="NHWC"),
    "pyramid": lambda x: pk.pyramid(x, reduce="avg", levels=2, layout="NHWC")[-1],
    "extents": lambda x: pk.avg_pool(x / x.shape[1], **STEM) * x.shape[2],
    "residual": lambda x: x + pk.min_pool(x, 3, 1, "same", layout="NHWC"),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("max", "same", "selected")))
        for name in ANY_SHAPE
    ],
)
def test_symbolic_shapes_with_gradients(name):
    function = ANY_SHAPE[name]
    loaded = jax.export.deserialize(exported(function, symbolic("b, h, w, 4")).serialize(vjp_order=1))

    def both_passes(function, x):
        y, backward = jax.vjp(function, x)
        return y, *backward(jnp.cos(y))

    x = distinct((2, 8, 7, 4))
    for pair in zip(
        *(jax.jit(partial(both_passes, each))(x) for each in (loaded.call, function)), strict=True
    ):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, strict=True)


def test_integer_sums_are_exact_and_saturate_without_x64():
    x = jnp.array([[2**31 - 1, 2**31 - 4, 1, 2]], np.int32)
    program = exported(lambda x: (pk.avg_pool(x, (1, 2)), pk.sum_pool(x, (1, 2))), symbolic("b, n", np.int32))
    assert [each.tolist() for each in program.call(x)] == [[[2**31 - 2, 2]], [[2**31 - 1, 3]]]


def test_what_has_no_equivalent_is_refused_by_name():
    with (
        jax.enable_x64(),
        pytest.raises(NotImplementedError, match="of int64 cannot be exported"),
    ):
        exported(partial(pk.sum_pool, window=2), np.zeros(4, np.int64))
    with pytest.raises(NotImplementedError, match="quantile cannot be exported"):
        exported(partial(pk.median_pool, window=2), np.zeros(4, np.float32))


def test_other_platforms_meshes_and_the_switch():
    pool, x = partial(pk.max_pool, **STEM), distinct((2, 32, 34, 16))
    sharding = NamedSharding(Mesh(jax.devices("cpu")[:1], ("devices",)), PartitionSpec("devices"))
    exported(pool, jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding))
    with poolkit.jax.enable():
        program = exported(pool, x, platforms=("cpu", "cuda", "tpu"))
    assert "custom_call" not in program.mlir_module()
    np.testing.assert_array_equal(program.call(x), pool(x))
    assert "@poolkit" in jax.jit(pool).lower(x).as_text()


@pytest.mark.slow
def test_a_program_runs_in_a_process_without_poolkit():
    saved = exported(partial(pk.max_pool, window=2), symbolic("n")).serialize()
    script = "import sys, jax; f = jax.export.deserialize(bytearray(sys.stdin.buffer.read())).call\n"
    script += "print(f(jax.numpy.arange(5.0)).tolist(), 'poolkit' in sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], input=saved, capture_output=True, check=True
    ).stdout
    assert printed.split() == [b"[1.0,", b"3.0]", b"False"]


def test_a_traced_power_is_refused():
    x = distinct((4,))
    for transform in (jax.grad, jax.jit, jax.jacfwd):
        with pytest.raises(TypeError, match="p is traced"):
            transform(lambda p: pk.lp_pool(x, 2, p=p).sum())(3.0)
