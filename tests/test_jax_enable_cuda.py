"""JAX's own `reduce_window` on a GPU, with poolkit switched on.

Most tests only lower for CUDA, with the simulated GPU's driver. Those that take `device` run on a real GPU
under `--gpu`.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import poolkit as pk
import poolkit.jax
import simulated_gpu
from poolkit._backends.jax import handlers
from test_jax_enable import GRADIENTS, REDUCERS, assert_unchanged, mesh_of, numbered, outcomes, served

LARGE, SMALL = (8, 128, 128, 16), (1, 32, 32, 4)


def pool(x, name="max", window=5, stride=1, padding="SAME"):
    return lax.reduce_window(x, *REDUCERS[name], (1, window, window, 1), (1, stride, stride, 1), padding)


def both_passes(x, **options):
    y, backward = jax.vjp(partial(pool, **options), x)
    return y, *backward(numbered(y))


def all_passes(x, **options):
    return *both_passes(x, **options), jax.jvp(partial(pool, **options), (x,), (numbered(x),))[1]


@pytest.fixture
def registered(monkeypatch):
    """The platform of each handler that is registered, by its name."""
    platforms = {}
    with simulated_gpu.installed() as cupy:
        monkeypatch.setattr(handlers, "_registered", {})
        monkeypatch.setattr(handlers, "_cuda_devices", lambda: [cupy.Device().id])
        monkeypatch.setattr(handlers, "launch_kernel_address", lambda: 0x1000)
        monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda name, _, on: platforms.update({name: on}))
        yield platforms


def lowered(function, shape=LARGE, dtype="float32", sharding=None):
    traced = jax.jit(function).trace(jax.ShapeDtypeStruct(shape, dtype, sharding=sharding))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def handlers_in(text):
    return set(re.findall(r"@(poolkit_\w+)", text))


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.sampled(3)
def test_overlapping_windows_are_served_by_default(registered, name):
    with pk.enable():
        text = lowered(partial(all_passes, name=name, window=3))
    assert outcomes() == served(f"reduce_window_{name}", *GRADIENTS * (name != "sum"))
    assert handlers_in(text)
    assert registered == dict.fromkeys(handlers_in(text), "CUDA")
    assert "select_and_scatter" not in text


@pytest.mark.parametrize("name", ["max", "sum"])
@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        (LARGE, {"window": 3, "stride": 2}, "little overlap for a GPU"),
        (LARGE, {"window": 5, "stride": 2}, "little overlap for a GPU"),
        (LARGE, {"window": 128, "padding": "VALID"}, "little overlap for a GPU"),
        (SMALL, {}, "small for a GPU"),
    ],
)
def test_the_others_stay_as_they_were_with_a_reason(registered, name, shape, options, reason):
    function = partial(both_passes, name=name, **options)
    expected = lowered(function, shape)
    with poolkit.jax.enable():
        text = lowered(function, shape)
    assert text == expected
    assert {outcome for _, outcome in outcomes()} == {reason}


@pytest.mark.parametrize("enable", [pk.enable, poolkit.jax.enable])
def test_gpus_can_be_left_alone(registered, enable):
    with enable():
        with enable(cuda=False):
            assert not handlers_in(lowered(pool))
            assert not outcomes()
        assert handlers_in(lowered(pool))
    assert not handlers_in(lowered(pool))
    with pytest.raises(TypeError, match="cuda"):
        enable(cuda="no")


def test_jaxs_kernel_runs_where_poolkit_cannot_launch(registered, monkeypatch):
    def missing(device):
        raise ImportError("no module named cuda")

    monkeypatch.setattr("poolkit._runtime.for_device", missing)
    with poolkit.jax.enable():
        assert not handlers_in(lowered(pool))
    assert outcomes() == {("reduce_window_max", "no CUDA driver or bindings")}


@pytest.mark.parametrize(
    ("flags", "outcome"),
    [
        ("--xla_gpu_deterministic_ops=true", "served"),
        ("--xla_gpu_autotune_level=0 --xla_gpu_exclude_nondeterministic_ops", "served"),
        ("--xla_gpu_deterministic_ops=false", "little overlap for a GPU"),
    ],
)
def test_deterministic_mode_gets_every_gradient_of_a_max(registered, monkeypatch, flags, outcome):
    monkeypatch.setenv("XLA_FLAGS", flags)
    with poolkit.jax.enable():
        text = lowered(partial(both_passes, window=3, stride=2), SMALL)
    assert outcomes() == {("reduce_window_max", "little overlap for a GPU"), (GRADIENTS[0], outcome)}
    assert ("select_and_scatter" in text) == (outcome != "served")


@pytest.mark.parametrize(
    ("axis_type", "outcome"), [(AxisType.Explicit, "served"), (AxisType.Auto, "an automatic mesh of GPUs")]
)
def test_several_gpus(registered, axis_type, outcome):
    with poolkit.jax.enable():
        text = lowered(pool, sharding=NamedSharding(mesh_of(axis_type), Spec("devices")))
    assert outcomes() == {("reduce_window_max", outcome)}
    assert bool(handlers_in(text)) == (outcome == "served")


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (7, 2), (11, 1)])
@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.sampled(9)
def test_reduce_window_is_unchanged_on_the_device(device, name, window, stride):
    """Few values make ties, and whole ones make sums exact."""
    generator = np.random.default_rng(0)
    x = generator.integers(-3, 4, LARGE if device == "cuda" else SMALL).astype(np.float32)
    holed = np.where(generator.random(x.shape) < 0.01, np.nan, x)
    run = jax.jit(partial(all_passes, name=name, window=window, stride=stride))
    expected = served(f"reduce_window_{name}", *GRADIENTS * (name != "sum"))
    with jax.default_device(jax.devices(device)[0]):
        assert_unchanged(lambda: [run(jnp.asarray(each)) for each in (x, holed)], expected)


def test_reduce_window_repeats_its_gradient_in_deterministic_mode(device, monkeypatch):
    """XLA has read its flags by now, so only poolkit sees this one."""
    with jax.default_device(jax.devices(device)[0]):
        x = jnp.asarray(np.random.default_rng(0).standard_normal((2, 32, 32, 8), np.float32))
        gradient = jax.jit(jax.grad(lambda x: (pool(x, window=3, stride=2) ** 3).sum()))
        expected = gradient(x)
        monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_exclude_nondeterministic_ops=true")
        with poolkit.jax.enable():
            first, second = gradient(x), gradient(x)
    assert served(GRADIENTS[0]) <= outcomes()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, expected, rtol=1e-6)
