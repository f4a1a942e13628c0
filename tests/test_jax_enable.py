"""JAX's own `reduce_window` with poolkit switched on, beside the same with it off."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import poolkit as pk
import poolkit.jax

# This must come before JAX's first computation, which is why no test module computes on import.
jax.config.update("jax_num_cpu_devices", 2)

# Few values, so there are ties everywhere, and whole ones, so sums are exact.
X = np.random.default_rng(0).integers(-3, 4, (4, 32, 34, 16)).astype(np.float32)
STEM = {
    "window_dimensions": (1, 3, 3, 1),
    "window_strides": (1, 2, 2, 1),
    "padding": ((0, 0), (1, 1), (1, 2), (0, 0)),
}
REDUCERS = {"max": (-np.inf, lax.max), "min": (np.inf, lax.min), "sum": (0.0, lax.add)}
GRADIENTS = ("select_and_scatter_add", "select_and_gather_add")
COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute")


def pool(x, name="max", **changes):
    return lax.reduce_window(x, *REDUCERS[name], **STEM | changes)


def both_passes(x, name="max"):
    y, backward = jax.vjp(partial(pool, name=name), x)
    return y, *backward(numbered(y))


def all_passes(x, name="max"):
    return *both_passes(x, name), jax.jvp(partial(pool, name=name), (x,), (numbered(x),))[1]


def numbered(like):
    return jnp.ones_like(like) * (jnp.arange(np.prod(like.shape[1:])) % 13).reshape(like.shape[1:]).astype(
        like.dtype
    )


def outcomes():
    return {(name, outcome) for framework, name, outcome in pk.usage() if framework == "jax"}


def served(*names):
    return {(name, "served") for name in names}


def assert_same(actual, expected):
    for mine, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert mine.dtype == theirs.dtype
        np.testing.assert_array_equal(
            np.asarray(mine, np.float64), np.asarray(theirs, np.float64), strict=True
        )


def assert_unchanged(call, expected_outcomes):
    expected = call()
    with poolkit.jax.enable():
        results = call()
    assert_same(results, expected)
    assert outcomes() == expected_outcomes
    return results, expected


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.sampled(2)
def test_values_and_derivatives_with_ties_nan_and_infinities(name):
    holed, walled = X.copy(), X.copy()
    holed[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    walled[:, :8] = np.inf if name == "min" else -np.inf
    run = jax.jit(partial(all_passes, name=name))
    expected = served(f"reduce_window_{name}", *GRADIENTS * (name != "sum"))
    assert_unchanged(lambda: [run(x) for x in (X, holed, walled)], expected)


@pytest.mark.parametrize(
    ("sizes", "strides", "padding"),
    [
        ((1, 1, 7, 7), (1, 1, 1, 1), "SAME"),
        ((1, 17, 17, 1), (1, 9, 9, 1), "SAME"),
        ((1, 1, 2, 2), (1, 1, 2, 2), ((0, 0), (0, 0), (1, 0), (3, 5))),
        pytest.param((2, 1, 3, 1), (1, 1, 2, 1), "SAME", marks=pytest.mark.slow),
        pytest.param((1, 1, 3, 3), (1, 1, 2, 2), "SAME", marks=pytest.mark.slow),
        pytest.param((1, 1, 1, 5), (1, 1, 1, 1), "SAME", marks=pytest.mark.slow),
    ],
)
@pytest.mark.sampled(2)
def test_gradients_have_jaxs_winners_among_nan_and_padding(sizes, strides, padding):
    x = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
    x[:, :12, :20] = -np.inf

    @jax.jit
    def gradient(x):
        y, backward = jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding), x)
        return backward(numbered(y))

    assert_unchanged(lambda: gradient(x), served(GRADIENTS[0]))


def test_eagerly_under_vmap_and_in_a_scan():
    def call():
        stacked = np.stack([X, -X], axis=2)
        scanned = jax.jit(partial(lax.map, both_passes))(np.stack([X, -X]))
        return pool(X), jax.jit(jax.vmap(both_passes, 2))(stacked), scanned

    assert_unchanged(call, served("reduce_window_max", GRADIENTS[0]))


def test_second_order():
    def loss(x):
        return (jax.grad(lambda x: (pool(x) ** 3).sum())(x) * numbered(x)).sum()

    assert_unchanged(lambda: jax.jit(jax.grad(loss))(X), served("reduce_window_max", *GRADIENTS))


def test_geometries_and_dtypes():
    def call(x):
        everywhere = {"window_dimensions": (2, 2, 3, 4), "window_strides": (1, 3, 1, 2), "padding": "SAME"}
        past_the_window = {"padding": ((0, 0), (5, 0), (0, 7), (1, 0))}
        return [
            pool(x, **everywhere),
            pool(x, "sum", window_dilation=(1, 2, 3, 1)),
            pool(x, "min", **past_the_window),
            pool(x.astype("bfloat16")),
            lax.reduce_window(x.astype("int8"), np.int8(-128), lax.max, **STEM | past_the_window),
            lax.reduce_window(x > 2, False, lax.max, **STEM | past_the_window),
        ]

    assert_unchanged(lambda: jax.jit(call)(X), served(*(f"reduce_window_{name}" for name in REDUCERS)))


def test_a_sums_gradient_is_spread_directly_and_other_padding_is_kept():
    def gradient(x, **changes):
        y, backward = jax.vjp(partial(pool, name="sum", **changes), x)
        return backward(numbered(y))

    def padded(x, value, *edges):
        x = lax.pad(x, np.float32(value), [(0, 0, 0), *edges])
        return pool(x, "sum", window_strides=(1,) * 4, padding="VALID")

    @jax.jit
    def call(x):
        return [
            gradient(x, window_dilation=(1, 2, 1, 1), window_strides=(1, 5, 1, 1), padding="VALID"),
            gradient(x, padding=((0, 0), (4, 0), (0, 6), (0, 0))),
            padded(x, 1, (1, 1, 1), (2, 2, 0), (0, 0, 0)),
            padded(x, 0, (3, 1, 1), (2, 2, 0), (0, 0, 0)),
            padded(x, 0, (1, 9, 1), (2, 2, 0), (0, 0, 0)),
            padded(x, 0, (1, 1, 1), (2, 2, 0), (0, 1, 0)),
        ]

    assert_unchanged(lambda: call(X), served("reduce_window_sum"))
    with poolkit.jax.enable():
        assert "poolkit_spread" in jax.jit(gradient).lower(X).as_text()


def test_initial_values_of_the_callers():
    @jax.jit
    def call(x, initial):
        return [lax.reduce_window(x, initial, merge, **STEM) for merge in (lax.max, jnp.minimum)]

    assert_unchanged(lambda: [call(X, value) for value in (2.5, -2.5, np.nan)], served("reduce_window"))


@pytest.mark.parametrize(
    ("name", "reason", "function"),
    [
        ("reduce_window_max", "a small array", lambda x: pool(x[:1, :4, :4])),
        ("reduce_window_max", "base dilation", partial(pool, base_dilation=(1, 2, 1, 1))),
        ("reduce_window_max", "negative padding", partial(pool, padding=((0, 0), (-1, 0), (0, 0), (0, 0)))),
        (
            "reduce_window_sum",
            "dtype int8",
            lambda x: lax.reduce_window(x.astype("int8") * 40, np.int8(0), lax.add, **STEM),
        ),
        ("reduce_window_sum", "a cumulative reduction", partial(jnp.cumsum, axis=1)),
        (
            "reduce_window",
            "a reducer or an initial value of its own",
            lambda x: lax.reduce_window(x, 1.0, lax.add, **STEM),
        ),
    ],
)
@pytest.mark.sampled(2)
def test_what_goes_to_jax_has_a_reason(name, reason, function):
    assert_unchanged(lambda: jax.jit(function)(X), {(name, reason)})


def test_switching_reaches_a_function_that_has_run_and_nests():
    run = jax.jit(pool)

    def uses_poolkit():
        run(X)
        return "poolkit" in run.lower(X).as_text()

    assert not uses_poolkit()
    with poolkit.jax.enable():
        assert uses_poolkit()
        with poolkit.jax.enable():
            pass
        assert uses_poolkit()
    assert not uses_poolkit()
    poolkit.jax.disable()
    assert not uses_poolkit()


def test_exports_hold_standard_operators():
    abstract = NamedSharding(AbstractMesh((2,), ("devices",)), Spec("devices"))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 32, 34, 16"), X.dtype)
    with poolkit.jax.enable():
        jax.jit(pool)(X)
        exported = jax.export.export(jax.jit(pool))(symbolic)
        saved = exported.serialize(vjp_order=1)
        sharded = jax.export.export(jax.jit(pool))(jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=abstract))
    assert ("reduce_window_max", "exported") in outcomes()
    assert "custom_call @poolkit" not in exported.mlir_module() + sharded.mlir_module()
    loaded = jax.export.deserialize(saved)
    y, backward = jax.vjp(loaded.call, X)
    assert_same((y, *backward(numbered(y))), both_passes(X))


def mesh_of(axis_type):
    return jax.make_mesh((2,), ("devices",), (axis_type,), devices=jax.devices("cpu"))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_needs_no_communication(axis_type):
    sharding = NamedSharding(mesh_of(axis_type), Spec("devices"))
    holed = X.copy()
    holed[0, 5, 5] = np.nan
    x, expected = jax.device_put(holed, sharding), all_passes(holed)
    with poolkit.jax.enable(), jax.set_mesh(sharding.mesh):
        compiled = jax.jit(all_passes).lower(x).compile()
    assert outcomes() == served("reduce_window_max", *GRADIENTS)
    assert not [name for name in COLLECTIVES if name in compiled.as_text()]
    assert all(result.sharding.is_equivalent_to(sharding, 4) for result in compiled(x))
    assert_same(compiled(x), expected)


@pytest.mark.parametrize(
    ("axis_type", "outcome"), [(AxisType.Auto, "served"), (AxisType.Explicit, "a pooled axis is sharded")]
)
def test_a_sharded_pooled_axis(axis_type, outcome):
    x = jax.device_put(X, NamedSharding(mesh_of(axis_type), Spec(None, "devices")))
    assert_unchanged(lambda: jax.jit(pool)(x), {("reduce_window_max", outcome)})


def test_shard_map_and_two_meshes():
    other = jax.make_mesh((1, 2), ("one", "two"), (AxisType.Auto,) * 2, devices=jax.devices("cpu"))
    mapped = jax.shard_map(
        both_passes, mesh=mesh_of(AxisType.Auto), in_specs=Spec("devices"), out_specs=Spec("devices")
    )
    moved = jax.jit(pool, out_shardings=NamedSharding(other, Spec("two")))
    x = jax.device_put(X, NamedSharding(mesh_of(AxisType.Auto), Spec("devices")))
    assert_unchanged(lambda: (jax.jit(mapped)(X), moved(x)), served("reduce_window_max", GRADIENTS[0]))


def run_alone(program, **variables):
    paths = os.pathsep.join(map(str, [Path(pk.__file__).parents[1], Path(__file__).parent]))
    environment = os.environ | {"PYTHONPATH": paths} | variables
    finished = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode()


def test_a_missing_hook_changes_nothing(monkeypatch):
    monkeypatch.delattr("jax._src.interpreters.mlir._lowerings")
    monkeypatch.delitem(sys.modules, "poolkit.jax._rules", raising=False)
    monkeypatch.delattr("poolkit.jax._rules", raising=False)
    with pytest.raises(RuntimeError, match=r"lacks a hook.*_lowerings"):
        poolkit.jax.enable()
    monkeypatch.undo()
    assert "poolkit" not in jax.jit(pool).lower(X).as_text()


MANY_DEVICES = """
from test_jax_enable import *
jax.config.update("jax_num_cpu_devices", 6)
mesh = jax.make_mesh((3, 2), ("three", "two"), (AxisType.Auto,) * 2)
tall = np.concatenate([X, X[:, :4]], axis=1)
for spec in (Spec("two", "three"), Spec(None, "three", None, "two"), Spec("two"), Spec()):
    x = jax.device_put(tall, NamedSharding(mesh, spec))
    assert_unchanged(lambda: jax.jit(both_passes)(x), served("reduce_window_max", GRADIENTS[0]))
partly = jax.shard_map(pool, mesh=mesh, in_specs=Spec("two"), out_specs=Spec("two"), axis_names={"two"})
assert_unchanged(lambda: jax.jit(partly)(x), {("reduce_window_max", "a shard_map over part of a mesh")})
assert_unchanged(lambda: jax.pmap(both_passes)(np.stack([X] * 6)), served("reduce_window_max", GRADIENTS[0]))
"""

KERAS = """
from test_jax_enable import *
import keras

def fit():
    convolution = keras.layers.Conv2D(16, 1, kernel_initializer=keras.initializers.GlorotUniform(0))
    pools = [keras.layers.MaxPooling2D(3, 1, "same"), keras.layers.AveragePooling2D(2)]
    model = keras.Sequential([convolution, *pools])
    model.compile("sgd", "mse")
    model.fit(X, X[:, ::2, ::2], shuffle=False, verbose=0)
    return model.get_weights()

expected = fit()
with poolkit.jax.enable():
    for mine, theirs in zip(fit(), expected):
        np.testing.assert_allclose(mine, theirs, atol=1e-6)
assert outcomes() == served("reduce_window_max", "reduce_window_sum", GRADIENTS[0]), outcomes()
"""


@pytest.mark.slow
def test_a_mesh_of_two_axes():
    run_alone(MANY_DEVICES)


@pytest.mark.slow
def test_keras_fit_learns_the_same_weights():
    run_alone(KERAS, KERAS_BACKEND="jax")
