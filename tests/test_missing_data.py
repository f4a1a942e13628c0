"""Missing data never passes for data, nor data for missing."""

import math

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from test_pyramid import LIBRARIES

X, KEEP = np.array([5, 7, 9, 9], np.int32), np.array([False, False, True, True])
WITHOUT_IDENTITY = [pk.avg_pool, pk.median_pool, pk.mode_pool]


def exported(function, *arrays):
    return np.asarray(jax.export.export(jax.jit(function))(*arrays).call(*arrays))


@pytest.mark.parametrize("pool", WITHOUT_IDENTITY)
def test_an_integer_result_needs_a_mark_for_an_empty_window(pool):
    with pytest.raises(ValueError, match="give fill or nodata"):
        pool(X, 2, where=KEEP)
    assert pool(X, 2, where=KEEP, fill=9).tolist() == [9, 9]
    assert pool(X, 2, where=KEEP, fill=-1, nodata=-2).tolist() == [-1, 9]
    assert pool(np.ma.array(X), 2, where=KEEP).tolist() == [None, 9]


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (pk.max_pool, 3),
        (pk.min_pool, 1),
        (pk.sum_pool, 4),
        (pk.avg_pool, 2),
        (pk.std_pool, 1),
        (pk.median_pool, 2),
    ],
)
@pytest.mark.sampled(2)
def test_fill_comes_before_nodata_and_nan(pool, expected):
    x = np.array([1, 3, math.nan, math.nan, 8, math.nan], np.float32)
    assert pool(x, 2, nodata=math.nan, fill=-7)[:2].tolist() == [expected, -7]
    assert pool(x, 2, nodata=math.nan, min_count=2, fill=-7).tolist() == [expected, -7, -7]
    assert pool(x[:2], 2, 2, [(2, 0)], fill=-7).tolist() == [-7, expected]


def test_fill_is_of_the_result_s_dtype():
    x = X.astype(np.uint8)
    assert pk.sum_pool(x, 2, where=KEEP, fill=-1).tolist() == [-1, 18]
    assert pk.sum_pool(x, 2, where=KEEP, fill=-1, min_count=0).tolist() == [0, 18]
    assert pk.mode_pool(x > 8, 2, where=~KEEP, fill=True).tolist() == [False, True]
    for fill in (-1, 0.5, math.nan):
        with pytest.raises(ValueError, match=f"fill is {fill}, which the result's dtype uint8"):
            pk.max_pool(x, 2, fill=fill)


def test_fill_in_stored_programs():
    class Pooled(torch.nn.Module):
        def forward(self, x, keep):
            return pk.mode_pool(x, 2, where=keep, ties="first", fill=2**64 - 1)

    arrays = torch.from_numpy(X.astype(np.uint64)), torch.from_numpy(KEEP)
    assert torch.export.export(Pooled(), arrays).module()(*arrays).tolist() == [2**64 - 1, 9]
    assert exported(lambda x, keep: pk.avg_pool(x, 2, where=keep, fill=-1), X, KEEP).tolist() == [-1, 9]


@pytest.mark.parametrize("pool", [pk.max_pool, pk.avg_pool, pk.std_pool, pk.median_pool])
@pytest.mark.sampled(2)
def test_a_filled_window_sends_no_gradient(pool):
    x, keep = torch.tensor([1.0, 2, 4, 8, 3, 5], dtype=torch.float64), torch.tensor([0, 0, 1, 1, 1, 0]) > 0
    assert torch.autograd.gradcheck(lambda a: pool(a, 2, where=keep, min_count=2, fill=7), x.requires_grad_())


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda", "cupy")
@pytest.mark.parametrize(
    ("function", "x", "options", "expected"),
    [
        ("avg_pool", np.int16([-1, 1, 0, -2, -1, 2, -1, -1, 3, 0, 0, 0]), {}, [1, -1, 1, 0]),
        ("avg_pool", np.int64([-1, 1, 0, -2, -1, 2]), {}, [1, -1]),
        ("avg_pool", np.uint8([1, 0, 0]), {"divisor": 3}, [1]),
        ("avg_pool", np.int16([900, 900, 900]), {"dtype": "uint8", "nodata": 255}, [254]),
        ("avg_pool", np.int16([1, 3, 2]), {"dtype": "float32", "nodata": 2}, [2 + 2**-22]),
        ("avg_pool", np.float32([-1, 1, 0]), {}, [2**-149]),
        ("avg_pool", np.float16([1024, 1026, 1026, 1024, 1024, 1026]), {"nodata": 1025}, [1026, 1024]),
        ("avg_pool", np.array([1, 3, 2], ml_dtypes.bfloat16), {"nodata": 2}, [2 + 2**-6]),
        ("median_pool", np.int8([-1, 1, 0, -2, 1, 0, -1, 2, 0]), {}, [1, -1, 1]),
        ("median_pool", np.float64([1, 3, 2]), {"nodata": 2}, [2 + 2**-51]),
        ("quantile_pool", np.int32([-1, 1, 0]), {"q": 0.4}, [-1]),
        ("median_pool", np.float64([2 - 1e-9] * 3), {"nodata": 2, "dtype": "float32"}, [2 - 2**-23]),
        ("sum_pool", np.int16([-1, 1, 0]), {}, [0]),
    ],
)
@pytest.mark.sampled(2)
def test_a_real_result_moves_to_the_nearest_value_beside_nodata(backend, function, x, options, expected):
    assert backend.call(function, x, 3, **{"nodata": 0} | options).tolist() == expected


def test_so_does_an_exported_mean():
    x = np.int16([-1, 1, 0, -2, -1, 2, 0, 0, 0])
    assert exported(lambda a: pk.avg_pool(a, 3, nodata=0), x).tolist() == [1, -1, 0]
    assert exported(lambda a: pk.avg_pool(a, 2, nodata=0), np.float32([-1, 1])).tolist() == [2**-149]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("dtype", "nodata"), [("int16", 0), ("float32", 0), ("float16", 4), ("float64", 4)])
@pytest.mark.sampled(4)
def test_no_real_element_of_a_pyramid_equals_nodata(library, dtype, nodata):
    x = np.tile(np.array([nodata - 1, nodata + 1], dtype), 400)
    x[256:512], x[512] = nodata, nodata - 2
    with jax.enable_x64():
        levels = pk.pyramid(LIBRARIES[library](x), factors=[2, 128, 2], reduce="avg", nodata=nodata)
    for level, window in zip(levels, [2, 256, 512], strict=True):
        direct = pk.avg_pool(x, window, ceil_mode=True, nodata=nodata)
        assert_array_equal(np.asarray(level) == nodata, direct == nodata)
        assert_array_equal(np.asarray(level)[0], direct[0])


def test_a_mean_beside_nodata_keeps_its_gradient():
    x = torch.tensor([-1.0, 1.0] * 200, requires_grad=True)
    pk.pyramid(x, factors=[256, 2], reduce="avg", nodata=0)[-1].sum().backward()
    assert_allclose(x.grad, 1 / 400, rtol=1e-6)


def test_labels_keep_their_area_in_a_pyramid():
    mask = np.random.default_rng(0).integers(0, 2, (256, 256), "u1")
    assert_allclose([level.mean() for level in pk.pyramid(mask, reduce="mode", levels=3)], 0.5, atol=0.05)
    assert pk.pyramid(np.uint8([1, 0]), reduce="mode", ties="smallest")[0].tolist() == [0]


@pytest.mark.parametrize("dtype", ["<i2", ">i2", ">f4"])
def test_a_masked_array_keeps_a_fill_value_that_its_result_holds(dtype):
    x = np.ma.array(np.array([10, 20, 0, 0], dtype), mask=[0, 0, 1, 1], fill_value=-9999)
    assert pk.median_pool(x, 2).filled().tolist() == [15, -9999]
    assert pk.sum_pool(x, 2).filled().tolist() == [30, -9999]
    assert pk.var_pool(x, 2).filled().tolist() == [25, -9999]


def test_any_other_fill_value_gives_way_to_numpy_s_default():
    x = np.ma.array(np.int16([10, 20]))
    assert pk.sum_pool(x, 2).fill_value == 999999
    x.fill_value = -9999
    assert pk.avg_pool(x, 2, dtype="uint32").fill_value == 999999


def test_a_variance_of_too_few_elements_is_masked():
    x = np.ma.array([1.0, 2, 3, 5], mask=[0, 1, 0, 0])
    assert pk.var_pool(x, 2, ddof=1).tolist() == [None, 2]
    assert pk.var_pool(x, 2, ddof=0.5).mask.tolist() == [False, False]
    assert pk.std_pool(x, 2, ddof=1e30).mask.all()


def test_a_pyramid_of_a_masked_array():
    x = np.ma.masked_equal(np.int16([-9, -9, 2, -9, 4, 6, 8, 10]), -9)
    expected = {"avg": [2, 7], "sum": [2, 28], "min": [2, 4]}
    for reduce, second in expected.items():
        levels = pk.pyramid(x, reduce=reduce, levels=2)
        assert (levels[0].filled()[0], levels[1].tolist()) == (-9, second)
