"""Pyramids against direct pools of the source, on every array library."""

import contextlib
from functools import partial

import dask.array
import jax
import numpy as np
import pytest
import torch

import poolkit as pk
import reference
from comparison import assert_matches

POOLS = {"avg": reference.avg_pool, "max": reference.max_pool, "min": reference.min_pool}
LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.from_numpy,
    "jax": jax.numpy.asarray,
    "dask": lambda x: dask.array.from_array(x, chunks=13),
}


def noise(shape, dtype):
    generator = np.random.default_rng(0)
    if reference.is_float(np.dtype(dtype)):
        return generator.standard_normal(shape).astype(dtype)
    return generator.integers(*reference.limits(np.dtype(dtype)), shape, dtype, endpoint=True)


def with_holes(x, nodata):
    x = np.where(np.random.default_rng(1).random(x.shape) < 0.3, x.dtype.type(nodata), x)
    x[:16, :16] = nodata
    return x


def assert_levels_are_direct_pools(x, levels, windows, reduce, **options):
    assert len(levels) == len(windows)
    for level, window in zip(levels, windows, strict=True):
        assert_matches(np.asarray(level), POOLS[reduce](x, window, ceil_mode=True, **options))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("shape", "dtype", "nodata"),
    [
        ((32, 32), "uint8", None),
        ((21, 27), "uint16", None),
        ((21, 27), "int16", -1),
        ((21, 27), "uint16", 65535),
        ((21, 27), "float32", None),
        ((21, 27), "float32", -3.4028235e38),
        ((21, 27), "float16", np.nan),
    ],
)
@pytest.mark.sampled(6)
def test_means_do_not_drift(library, shape, dtype, nodata):
    x = noise(shape, dtype) if nodata is None else with_holes(noise(shape, dtype), nodata)
    source = LIBRARIES[library](x)
    build = partial(pk.pyramid, reduce="avg", nodata=nodata)
    levels = jax.jit(build)(source) if library == "jax" else build(source)
    assert {type(level) for level in levels} == {type(source)}
    assert_levels_are_direct_pools(x, levels, [2, 4, 8, 16, 32], "avg", nodata=nodata)


@pytest.mark.backends("native", "baseline", "simulated_gpu", "torch_cuda", "cupy")
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "factors", "nodata"),
    [
        ((1024, 1536), "uint16", "HW", [2, 2, 2, 2], None),
        ((1001, 777, 3), "uint8", "HWC", [2, 2, 2, 2, 2], None),
        ((97, 101, 103), "int16", "ZYX", [(1, 2, 2), 2, 2], -1),
        ((3_000_001,), "int32", "L", [3, 2, 5], None),
        # These sums are summed again, and the windows of 64-bit integers are taken in pieces.
        ((1024, 1024), "uint8", "HW", [2, 2, 2, 4, 2], None),
        ((1 << 18,), "int64", "L", [2, 1 << 15, 4], None),
    ],
)
@pytest.mark.sampled(2)
def test_levels_that_share_a_pass_equal_separate_pools(backend, shape, dtype, layout, factors, nodata):
    x = (noise(shape, dtype) if nodata is None else noise(shape, dtype) % 3 - 1)[::-1]
    levels = backend.call("pyramid", x, factors=factors, reduce="avg", layout=layout, nodata=nodata)
    window = np.ones(len(layout.removesuffix("C")), int)
    for level, factor in zip(levels, factors, strict=True):
        window = window * factor
        direct = pk.avg_pool(x, window.tolist(), ceil_mode=True, layout=layout, nodata=nodata)
        np.testing.assert_array_equal(level, direct, strict=True)


@pytest.mark.parametrize("extent", [64, 61])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_sums_of_the_limits_do_not_overflow(dtype, extent):
    x = np.empty((2, extent, extent), dtype)
    x[0], x[1] = reference.limits(x.dtype)
    levels = pk.pyramid(x, factors=[16, 2, 2], reduce="avg", layout="NHW")
    assert_levels_are_direct_pools(x, levels, [16, 32, 64], "avg", layout="NHW")


def test_ties_of_ragged_levels_round_to_even():
    x = np.repeat(np.arange(-4, 5, dtype=np.int16), 128)[64:-1]
    levels = pk.pyramid(x, factors=[256, 2], reduce="avg")
    assert_levels_are_direct_pools(x, levels, [256, 512], "avg")
    x = np.repeat(np.array([0, 1, 1, 2, -1, 0, -2, -1, 7], np.int16), 128)
    assert pk.pyramid(x, factors=[256, 2], reduce="avg")[0].tolist() == [0, 2, 0, -2, 7]


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_extremes(reduce, nodata):
    x = with_holes(noise((21, 27), "int16"), 0)
    levels = pk.pyramid(x, reduce=reduce, levels=3, nodata=nodata)
    assert_levels_are_direct_pools(x, levels, [2, 4, 8], reduce, nodata=nodata)


@pytest.mark.parametrize("library", LIBRARIES)
def test_modes_go_level_by_level(library):
    expected = noise((9, 14, 15), "uint64") % 3 + np.uint64(2**63)
    with jax.enable_x64() if library == "jax" else contextlib.nullcontext():
        levels = pk.pyramid(
            LIBRARIES[library](expected), reduce="mode", ties="smallest", levels=2, layout="ZYX"
        )
    for level in levels:
        expected = reference.mode_pool(expected, 2, ceil_mode=True, layout="ZYX")
        assert_matches(np.asarray(level), expected)


def test_factors_follow_the_order_of_axes_and_channels_stay_last():
    x = noise((6, 20, 3), "uint8")
    levels = pk.pyramid(x.transpose(2, 0, 1), factors=[(2, 1), (3, 2)], reduce="avg", axes=(2, 1))
    assert all(level.strides[0] == 1 for level in levels)
    assert_levels_are_direct_pools(x.transpose(2, 0, 1), levels, [(2, 1), (6, 2)], "avg", axes=(2, 1))


@pytest.mark.parametrize(
    ("shape", "window", "shapes"),
    [
        ((5, 2), 2, [(3, 1), (2, 1), (1, 1)]),
        ((4, 9, 3), (2, 3, 1), [(2, 3, 3), (1, 1, 3)]),
        ((1, 1), 2, []),
        ((4, 4), 1, []),
    ],
)
def test_levels_go_on_until_the_reduced_axes_have_length_one(shape, window, shapes):
    assert [level.shape for level in pk.pyramid(dask.array.zeros(shape), window, reduce="max")] == shapes


def test_levels_past_the_top_repeat_it():
    levels = pk.pyramid(np.array([1, 2, 6], np.uint8), reduce="avg", levels=70)
    assert [level.tolist() for level in levels[1:]] == [[3]] * 69


def test_gradient_of_a_ragged_level_with_nodata():
    x = with_holes(noise((21, 27), "float32"), np.nan)
    tensor = torch.from_numpy(x).requires_grad_()
    pk.pyramid(tensor, reduce="avg", nodata=np.nan)[-1].sum().backward()
    from_jax = jax.jit(jax.grad(lambda x: pk.pyramid(x, reduce="avg", nodata=np.nan)[-1].sum()))(x)
    for gradient in (tensor.grad.numpy(), from_jax):
        np.testing.assert_allclose(gradient, (x == x) / np.count_nonzero(x == x), rtol=2**-23)


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        ("uint8", {"reduce": "mid"}, ValueError, "reduce is 'mid'"),
        ("uint8", {"reduce": np.mean}, TypeError, "reduce is"),
        ("float32", {"reduce": "max", "ties": "last"}, ValueError, "ties"),
        ("bool", {"reduce": "avg"}, TypeError, "bool"),
        ("uint8", {"reduce": "max", "levels": -1}, ValueError, "levels"),
        ("uint8", {"reduce": "max", "window": 0}, ValueError, "window"),
        ("uint8", {"reduce": "max", "factors": 2}, TypeError, "one window per level"),
        ("uint8", {"reduce": "max", "factors": [2, (2, 2, 2)]}, ValueError, "factors"),
        ("uint8", {"reduce": "max", "factors": [2], "levels": 1}, ValueError, "replaces"),
        ("uint8", {"reduce": "max", "factors": [2], "window": 3}, ValueError, "replaces"),
        ("uint8", {"reduce": "avg", "nodata": 256}, ValueError, "nodata"),
    ],
)
def test_bad_arguments(dtype, options, error, message):
    with pytest.raises(error, match=message):
        pk.pyramid(np.zeros((4, 4), dtype), **options)


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", None), ("int16", 4), ("float16", None)])
def test_each_level_of_sums_is_one_pool_of_the_source(dtype, nodata):
    x = (np.random.default_rng(0).random((21, 35)) * 3).astype(dtype)
    for number, level in enumerate(pk.pyramid(x, reduce="sum", levels=3, nodata=nodata), 1):
        np.testing.assert_array_equal(
            level, pk.sum_pool(x, 2**number, ceil_mode=True, nodata=nodata), strict=True
        )


def test_medians_go_level_by_level_and_mean_spells_avg():
    x = np.array([1, 9, 2, 8, 7, 6, 0, 0, 5, 4])
    assert [level.tolist() for level in pk.pyramid(x, 3, reduce="median")] == [[2, 7, 0, 4], [2, 4], [3]]
    assert pk.pyramid(x, reduce="mean", levels=1)[0].tolist() == [5, 5, 6, 0, 4]
