"""The property that `enable()` changes no value and no sharding of a JAX program, and makes none fail."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import poolkit.jax
from test_jax_enable import X, all_passes, assert_same, assert_unchanged, outcomes, pool, run_alone, served

REDUCERS = {
    "max": (-np.inf, lax.max),
    "min": (np.inf, lax.min),
    "sum": (0.0, lax.add),
    "clipped": (1.0, lax.max),
}
LAYOUTS = ("NHWC", "NCHW", "NWC", "NDHWC", "HWNC")
PLACEMENTS = ("one device", "automatic", "explicit", "mixed", "shard_map", "part of a shard_map")


def draw_pool(generator, reducer, layout):
    """A shape that splits evenly along every axis, and a pool for it that is large enough to be served."""
    pooled = [letter in "DHW" for letter in layout]
    shape = [{1: 240, 2: 24, 3: 12}[sum(pooled)] if is_pooled else 6 for is_pooled in pooled]
    sizes = [int(generator.integers(2, 5)) if is_pooled else 1 for is_pooled in pooled]
    strides = [int(generator.integers(1, 3)) if is_pooled else 1 for is_pooled in pooled]
    padding = "VALID" if generator.random() < 0.3 else "SAME"
    return shape, lambda x: lax.reduce_window(x, *REDUCERS[reducer], sizes, strides, padding)


def with_derivatives(function, x, dense):
    """The result, and its derivatives in both modes and to the second order, along dense directions."""
    y, backward = jax.vjp(function, x)
    dy = function(dense) % 5 + 1
    (dx,), transposed = jax.vjp(backward, dy)
    return y, dx, jax.jvp(function, (x,), (dense,))[1], *transposed((dense,))


def mesh_for(placement):
    count = len(jax.devices("cpu"))
    types = {"explicit": [AxisType.Explicit] * 2, "mixed": [AxisType.Explicit, AxisType.Auto]}
    axis_types = tuple(types.get(placement, [AxisType.Auto] * 2))
    return jax.make_mesh((2, count // 2), ("a", "b"), axis_types, devices=jax.devices("cpu"))


def placed(generator, function, arrays, free, placement):
    """A call of `function` on arrays that are sharded at random. Only XLA may split an axis not in `free`."""
    if placement == "one device":
        return partial(jax.jit(function), *arrays)
    mesh, rank = mesh_for(placement), arrays[0].ndim
    first, second = generator.permutation(range(rank) if placement == "automatic" else free)[:2]
    spec = Spec(*[{first: "a", second: "b"}.get(axis) for axis in range(rank)])
    if "shard_map" in placement:
        names = {"a", "b"} if placement == "shard_map" else {"a"}
        mapped = Spec(*[name if name in names else None for name in spec])
        function = jax.shard_map(function, mesh=mesh, in_specs=mapped, out_specs=mapped, axis_names=names)
    arrays, sets_mesh = jax.device_put(arrays, NamedSharding(mesh, spec)), generator.random() < 0.5

    def call():
        with jax.set_mesh(mesh if sets_mesh or placement in ("explicit", "mixed") else None):
            return jax.jit(function)(*arrays)

    return call


def check_unchanged(generator, reducer, placement):
    layout = LAYOUTS[generator.integers(len(LAYOUTS))]
    shape, function = draw_pool(generator, reducer, layout)
    free = [axis for axis, letter in enumerate(layout) if letter in "NC"]
    # JAX cannot transpose a reducer that starts from a value of the caller's.
    program = (
        (lambda x, dense: (function(x), function(dense)))
        if reducer == "clipped"
        else partial(with_derivatives, function)
    )
    if generator.random() < 0.4:
        program, shape, free = jax.vmap(program), [6, *shape], [0, *(axis + 1 for axis in free)]
    # Few values make ties, and whole ones make sums exact.
    x, dense = generator.integers(-3, 4, (2, *shape)).astype(np.float32)
    if generator.random() < 0.5:
        x.flat[generator.integers(x.size, size=30)] = [np.nan, np.inf, -np.inf] * 10
    call = placed(generator, program, (x, dense), free, placement)
    expected = call()
    with poolkit.jax.enable():
        results = call()
    # Where XLA splits a pooled axis, its own gradient of a max or min loses terms at the edges of the parts.
    assert_same(results, jax.jit(program)(x, dense) if placement == "automatic" else expected)
    for mine, theirs in zip(results, expected, strict=True):
        assert mine.sharding.is_equivalent_to(theirs.sharding, mine.ndim)
    wanted = "a shard_map over part of a mesh" if placement == "part of a shard_map" else "served"
    assert {outcome for _, outcome in outcomes()} == {wanted}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.sampled(8)
def test_every_primitive_layout_and_sharding(for_seeds, reducer, placement):
    for_seeds(1, partial(check_unchanged, reducer=reducer, placement=placement))


@pytest.mark.parametrize("placement", ["automatic", "explicit"])
def test_data_parallel_training_through_a_mean(placement):
    x = jax.device_put(X, NamedSharding(mesh_for(placement), Spec("a")))
    gradient = jax.jit(jax.grad(lambda x: (pool(x, "sum") ** 2).sum()))
    with jax.set_mesh(x.sharding.mesh):
        assert_unchanged(lambda: gradient(x), served("reduce_window_sum"))


def test_a_result_stays_sharded_along_a_pooled_axis():
    sharding = NamedSharding(mesh_for("automatic"), Spec(None, "a"))
    x, consumer = jax.device_put(X, sharding), jax.jit(jnp.negative, in_shardings=sharding)
    assert_unchanged(lambda: consumer(jax.jit(pool)(x)), served("reduce_window_max"))


def test_a_global_pool_of_a_split_axis():
    x = jax.device_put(X, NamedSharding(mesh_for("automatic"), Spec(None, "a")))
    total = partial(pool, name="sum", window_dimensions=(1, 32, 34, 1), padding="VALID")
    assert_unchanged(lambda: jax.jit(partial(with_derivatives, total))(x, x), served("reduce_window_sum"))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sums_in_16_bits_stall_as_jaxs_do(dtype):
    def total(x, name):
        return lax.reduce_window(x, *REDUCERS[name], (50, 50), (1, 1), "SAME")

    x = jnp.ones((52, 52), dtype).at[26, 26].set(2)
    call = jax.jit(lambda x: (total(x, "sum"), jax.grad(lambda x: total(x, "max").sum())(x)))
    declined = {(name, "a sum in 16 bits") for name in ("reduce_window_sum", "select_and_scatter_add")}
    assert_unchanged(lambda: call(x), declined)


@pytest.mark.parametrize(
    "setting",
    [
        partial(jax.numpy_rank_promotion, "raise"),
        partial(jax.numpy_dtype_promotion, "strict"),
        partial(jax.transfer_guard, "disallow"),
        jax.checking_leaks,
        jax.disable_jit,
        jax.enable_x64,
    ],
    ids=["ranks", "dtypes", "transfers", "leaks", "no_jit", "x64"],
)
@pytest.mark.sampled(8)
def test_jaxs_settings(setting):
    x = jnp.asarray(X).at[0, 3, 3].set(np.nan)

    def call():
        with setting():
            y, backward = jax.vjp(pool, x)
            return y, *backward(y), jax.jvp(pool, (x,), (x,))[1], pool(x, "sum", padding="SAME")

    names = "reduce_window_max", "reduce_window_sum", "select_and_scatter_add", "select_and_gather_add"
    assert_unchanged(call, served(*names))


@pytest.fixture
def cache_folder(tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield
    jax.config.update("jax_compilation_cache_dir", None)


@pytest.mark.parametrize(
    ("placement", "outcome"),
    [("explicit", "served"), ("automatic", "an automatic mesh and a compilation cache")],
)
def test_a_program_that_may_be_cached_holds_no_address(cache_folder, placement, outcome):
    mesh = mesh_for(placement)
    x = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=NamedSharding(mesh, Spec("a")))
    with poolkit.jax.enable(), jax.set_mesh(mesh):
        assert "CustomSPMDPartitioning" not in jax.jit(all_passes).lower(x).as_text()
    assert {each for _, each in outcomes()} == {outcome}


CACHED = """
from test_jax_unchanged import *
import warnings
warnings.simplefilter("error")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
poolkit.enable()
for placement in ("automatic", "explicit"):
    with jax.set_mesh(mesh_for(placement)):
        jax.jit(all_passes)(jax.device_put(X, Spec("a")))
assert "{wanted}" in events and "{unwanted}" not in events, events
"""


@pytest.mark.slow
def test_a_second_process_finds_sharded_programs_in_the_cache(tmp_path):
    for wanted, unwanted in (("cache_misses", "cache_hits"), ("cache_hits", "cache_misses")):
        run_alone(CACHED.format(wanted=wanted, unwanted=unwanted), JAX_COMPILATION_CACHE_DIR=str(tmp_path))


SIX_DEVICES = """
from test_jax_unchanged import *
jax.config.update("jax_num_cpu_devices", 6)
generator = np.random.default_rng(0)
for placement in PLACEMENTS[1:]:
    for reducer in ("max", "sum"):
        check_unchanged(generator, reducer, placement)
"""


@pytest.mark.slow
def test_meshes_of_two_axes():
    run_alone(SIX_DEVICES)


OLDER_PARTITIONER = """
from test_jax_unchanged import *
for placement in ("automatic", "explicit"):
    test_data_parallel_training_through_a_mean(placement)
"""


@pytest.mark.slow
def test_the_older_partitioner():
    run_alone(OLDER_PARTITIONER, JAX_USE_SHARDY_PARTITIONER="false")
