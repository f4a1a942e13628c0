"""JAX arrays that are spread over two host devices."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import poolkit as pk
from test_jax_unchanged import PLACEMENTS, placed

# This must come before JAX's first computation, which is why no test module computes on import.
jax.config.update("jax_num_cpu_devices", 2)

X = np.random.default_rng(0).standard_normal((4, 8, 10, 6), np.float32)
STEM = {"window": 3, "stride": 2, "padding": 1, "layout": "NHWC"}
COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute")


def mesh_of(axis_type):
    return jax.make_mesh((2,), ("devices",), (axis_type,), devices=jax.devices("cpu"))


def both_passes(x):
    y, backward = jax.vjp(partial(pk.max_pool, **STEM), x)
    return y, *backward(y)


def assert_both_passes(results):
    y = pk.max_pool(X, **STEM)
    np.testing.assert_array_equal(results[0], y)
    np.testing.assert_array_equal(results[1], pk.max_pool_grad(X, y, **STEM))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "spec", [Spec("devices"), Spec(None, None, None, "devices")], ids=["batch", "channels"]
)
def test_axes_that_pass_through_stay_sharded(axis_type, spec):
    sharding = NamedSharding(mesh_of(axis_type), spec)
    x = jax.device_put(X, sharding)
    compiled = jax.jit(both_passes).lower(x).compile()
    assert not [name for name in COLLECTIVES if name in compiled.as_text()]
    for results in (compiled(x), both_passes(x)):
        assert all(result.sharding.is_equivalent_to(sharding, 4) for result in results)
        assert_both_passes(results)


def test_a_sharded_pooled_axis_is_gathered():
    x = jax.device_put(X, NamedSharding(mesh_of(AxisType.Auto), Spec(None, "devices")))
    assert_both_passes(jax.jit(both_passes)(x))


def test_an_explicitly_sharded_pooled_axis_is_refused():
    x = jax.device_put(X, NamedSharding(mesh_of(AxisType.Explicit), Spec(None, "devices")))
    with pytest.raises(ValueError, match="reshard"):
        pk.max_pool(x, **STEM)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "function",
    [
        partial(pk.space_to_depth, block=2, layout="NHWC"),
        partial(pk.lp_pool, **STEM),
        partial(pk.avg_pool, **STEM, nodata=0, count_include_pad=True),
        lambda x: pk.avg_pool(x, **STEM, where=jax.numpy.asarray(X[0] > -2), boundary="edge"),
        jax.vmap(lambda image: pk.max_unpool(*pk.max_pool(image, 2, axes=0, return_indices=True), 8, axes=0)),
    ],
    ids=["move", "norm", "nodata", "selected", "vmap_unpool"],
)
@pytest.mark.sampled(4)
def test_other_gradients_stay_sharded(axis_type, function):
    sharding = NamedSharding(mesh_of(axis_type), Spec("devices"))
    gradient = jax.jit(jax.grad(lambda x: (function(x) ** 2).sum()))
    with jax.set_mesh(sharding.mesh):
        dx = gradient(jax.device_put(X, sharding))
    assert dx.sharding.is_equivalent_to(sharding, 4)
    np.testing.assert_array_equal(dx, gradient(X))


FUNCTIONS = {
    "max": partial(pk.max_pool, **STEM),
    "mean": partial(pk.avg_pool, **STEM),
    "reflected_sum": partial(pk.sum_pool, **STEM, boundary="reflect"),
    "masked_min": lambda x: pk.min_pool(x, **STEM, where=jax.numpy.asarray(X[:1, ..., :1] > -1), min_count=1),
    "norm": partial(pk.lp_pool, **STEM),
    "deviation": partial(pk.std_pool, **STEM),
    "median": partial(pk.median_pool, **STEM),
    "adaptive_max": partial(pk.adaptive_max_pool, size=3, layout="NHWC"),
    "adaptive_mean": partial(pk.adaptive_avg_pool, size=3, layout="NHWC"),
    "unpool": lambda x: pk.max_unpool(*pk.max_pool(x, **STEM, return_indices=True), (8, 10), layout="NHWC"),
    "mean_grad": partial(pk.avg_pool_grad, size=(16, 20), **STEM),
    "max_grad_grad": lambda x: pk.max_pool_grad_grad(x, x, **STEM),
}


@pytest.mark.parametrize("placement", PLACEMENTS[1:])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sampled(15)
def test_every_gradient_on_every_mesh(for_seeds, name, placement):
    def passes(x):
        y, backward = jax.vjp(FUNCTIONS[name], x)
        return y, *backward(y)

    def check(generator):
        results = placed(generator, passes, (X,), [0, 3], placement)()
        for mine, expected in zip(results, jax.jit(passes)(X), strict=True):
            np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-5)

    for_seeds(1, check)


@pytest.mark.parametrize("placement", ["one device", "automatic", "explicit"])
def test_64_bits_that_are_on_only_around_the_call(for_seeds, placement):
    def rounded_mean(x):
        with jax.enable_x64():
            means = pk.avg_pool(x, **STEM, dtype="float64")
            return pk.max_pool(means, **STEM).astype("float32")

    def check(generator):
        result = placed(generator, rounded_mean, (X,), [0, 3], placement)()
        np.testing.assert_array_equal(result, rounded_mean(X))

    for_seeds(1, check)


def test_shard_map():
    mapped = jax.shard_map(
        both_passes, mesh=mesh_of(AxisType.Auto), in_specs=Spec("devices"), out_specs=Spec("devices")
    )
    assert_both_passes(jax.jit(mapped)(X))


def test_shard_map_sums_the_gradient_of_a_shared_input():
    unpool = jax.shard_map(
        partial(pk.max_unpool, size=3),
        mesh=mesh_of(AxisType.Auto),
        in_specs=(Spec(), Spec("devices")),
        out_specs=Spec("devices"),
    )
    loss = jax.jit(lambda y: unpool(y, np.array([0, 2, 1, -1])) @ np.arange(1.0, 7.0))
    assert jax.grad(loss)(np.ones(2, np.float32)).tolist() == [1 + 5, 3]
