"""Sources that may not fit in memory are read in pieces, and give what their loaded copies do."""

import functools
import sys
import tracemalloc
import warnings

import dask
import dask.array as da
import h5py
import numpy as np
import pint
import pytest
import xarray
import zarr
from astropy import units

import poolkit as pk
import poolkit.tf
from comparison import as_tuple, assert_equal
from poolkit._backends import stored
from test_awkward_arrays import CALLS, call, clean_arrays, each_function


def in_zarr(values, folder, chunks=None):
    chunks = chunks or [-(-extent // 3) for extent in values.shape]
    return zarr.create_array(zarr.storage.MemoryStore(), data=values, chunks=tuple(chunks))


def in_hdf5(values, folder, chunks=None):
    file = h5py.File(folder / f"{len(list(folder.iterdir()))}.h5", "w")
    return file.create_dataset("values", data=values, dtype=values.dtype.newbyteorder(">"), chunks=chunks)


def in_swapped_map(values, folder, chunks=None):
    path = folder / f"{len(list(folder.iterdir()))}.bin"
    mapped = np.memmap(path, values.dtype.newbyteorder(">"), "w+", shape=values.shape, order="F")
    mapped[...] = values
    return np.asarray(mapped)


def in_xarray(values, folder, chunks=None):
    return xarray.DataArray(da.from_zarr(in_zarr(values, folder, chunks)))


SOURCES = [in_zarr, in_hdf5, in_swapped_map, in_xarray]
each_source = pytest.mark.parametrize("store", SOURCES)
quickest_source = pytest.mark.parametrize(
    "store", [pytest.param(each, marks=[pytest.mark.slow] * (each is not in_hdf5)) for each in SOURCES]
)
VALUES = np.random.default_rng(0).integers(0, 9, (24, 21, 4)).astype(np.float32)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(stored, "PIECE_BYTES", 2048)


def assert_same(results, expected):
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        assert type(result) is np.ndarray
        assert_equal(result.astype(result.dtype.newbyteorder("=")), wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*whole windows")
@each_function
def test_each_function(small_pieces, tmp_path, function):
    arrays, store = clean_arrays(function), SOURCES[list(CALLS).index(function) % len(SOURCES)]
    assert_same(call(function, [store(array, tmp_path) for array in arrays]), call(function, arrays))


@quickest_source
def test_out_indices_pyramids_and_drop_ins(small_pieces, tmp_path, store):
    x, options = store(VALUES, tmp_path), {"window": 3, "stride": 2, "padding": 1, "layout": "HWC"}
    expected = pk.max_pool(VALUES, **options, return_indices=True)
    out = tuple(map(np.zeros_like, expected))
    assert pk.max_pool(x, **options, return_indices=True, out=out)[1] is out[1]
    assert_same(out, expected)
    with pytest.raises(ValueError, match="out has shape"):
        pk.max_pool(x, **options, out=np.zeros(3, np.float32))
    with warnings.catch_warnings(action="ignore"):
        for reduce in ("avg", "max"):
            levels = {"reduce": reduce, "factors": [16, 2], "nodata": 0, "layout": "HWC"}
            assert_same(tuple(pk.pyramid(x, **levels)), tuple(pk.pyramid(VALUES, **levels)))
    attributes = ([1, 2, 2, 1], [1, 2, 2, 1], "SAME")
    pooled = poolkit.tf.MaxPool(store(VALUES[None], tmp_path), *attributes)
    assert_same(pooled, poolkit.tf.MaxPool(VALUES[None], *attributes))


@quickest_source
@pytest.mark.parametrize(
    "options", [{"where": VALUES[0, :, :1] > 2}, {"where": VALUES > 2}, {"boundary": "wrap"}]
)
def test_selections(small_pieces, tmp_path, store, options):
    geometry = {"window": 3, "stride": 2, "padding": 1, "layout": "HWC"}
    stored_options = (
        options | {"where": store(VALUES > 2, tmp_path)} if np.ndim(options.get("where")) == 3 else options
    )
    pooled = pk.sum_pool(store(VALUES, tmp_path), **geometry, **stored_options)
    assert_same(pooled, pk.sum_pool(VALUES, **geometry, **options))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_global_window_is_taken_in_stages(monkeypatch, dtype):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1 << 16)
    values = np.random.default_rng(0).integers(-99, 999, (2, 701, 300)).astype(dtype)
    for pool in (pk.adaptive_avg_pool, pk.adaptive_max_pool):
        assert_same(pool(in_zarr(values, None, (1, 20, 300)), 1, layout="CHW"), pool(values, 1, layout="CHW"))


def test_the_caller_s_scheduler_computes_a_wrapper(small_pieces):
    calls = []
    with dask.config.set(scheduler=lambda *graph, **_: calls.append(1) or dask.get(*graph)):
        assert_same(pk.max_pool(in_xarray(VALUES, None), (2, 2, 1)), pk.max_pool(VALUES, (2, 2, 1)))
    assert calls == [1]


def test_loading_much_at_once_is_warned_of(small_pieces):
    with pytest.warns(UserWarning, match="whole windows"):
        pk.mode_pool(in_zarr(np.zeros((90, 90), np.int16), None), (90, 90))


class Store:
    """Declares the dtype of `raw`, reads what `decode` makes of it, and notes the size of each read."""

    def __init__(self, raw, decode=np.copy):
        self.raw, self.decode, self.shape, self.dtype, self.ndim = raw, decode, raw.shape, raw.dtype, raw.ndim
        self.reads = []

    def __getitem__(self, region):
        self.reads.append(self.raw[region].size)
        return self.decode(self.raw[region])


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("small_pieces")


def test_a_store_needs_no_dask(small_pieces, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    monkeypatch.setitem(sys.modules, "dask.array", None)
    x, options = Store(VALUES), {"window": 3, "stride": 2, "padding": 1, "layout": "HWC", "boundary": "wrap"}
    assert_same(pk.sum_pool(x, **options), pk.sum_pool(VALUES, **options))
    assert max(x.reads) * 4 <= 2048


def test_a_scaled_store_is_pooled_as_it_reads(any_size):
    x = Store(VALUES.astype(">i2"), lambda raw: raw / 8)
    assert_same(pk.avg_pool(x, (2, 2, 1)), pk.avg_pool(VALUES.astype(float) / 8, (2, 2, 1)))
    assert_same(pk.space_to_depth(x, (2, 3), layout="HWC"), pk.space_to_depth(x[...], (2, 3), layout="HWC"))


@pytest.mark.parametrize("order", "<>")
def test_parts_that_the_dtype_cannot_hold_are_refused(small_pieces, order):
    x = Store(VALUES.astype(order + "i2"), lambda raw: raw / 8 if raw.size > 8 else raw)
    for pool in (lambda: pk.max_pool(x, (2, 2, 1)), pk.max_pool(da.from_array(x, 8), (2, 2, 1)).compute):
        with pytest.raises(TypeError, match=r"dtype (int16|>i2), but a part of it is read as float64"):
            pool()


def test_a_result_has_the_memory_order_of_the_reads(any_size):
    pooled = pk.max_pool(Store(np.asfortranarray(VALUES)), (2, 2, 1))
    assert pooled.flags.f_contiguous
    assert_same(pooled, pk.max_pool(VALUES, (2, 2, 1)))


def test_a_footprint_and_weights(small_pieces):
    """The footprint has no tap inside the array at its first corner."""
    corner, options = np.array([[True, False], [False, False]]), {"stride": 1, "padding": 1, "layout": "HWC"}
    for pool in (
        lambda x: pk.max_pool(x, corner, **options, return_indices=True),
        lambda x: pk.sum_pool(x, 2, **options, weights=([1, 2], [3, 4]), boundary="reflect"),
    ):
        assert_same(pool(Store(VALUES)), pool(VALUES))


@pytest.mark.parametrize("metre", [units.m, pint.get_application_registry().m], ids=["astropy", "Pint"])
@pytest.mark.filterwarnings("error")
def test_a_store_that_reads_quantities(any_size, metre):
    x = Store(VALUES, lambda raw: raw * metre)
    for pool, unit in ((pk.max_pool, metre), (pk.var_pool, metre**2)):
        result, expected = pool(x, (2, 2, 1)), pool(VALUES, (2, 2, 1)) * unit
        assert type(result) is type(expected)
        assert (result == expected).all()


def test_objects_are_refused_at_any_size(any_size):
    with pytest.raises(TypeError, match="references"):
        pk.max_pool(Store(VALUES.astype(object)), (2, 2, 1))


def test_an_error_of_the_store_reaches_the_caller(any_size):
    def decode(raw):
        if raw.size > 8:
            raise OSError("the disk is gone")
        return raw

    with pytest.raises(OSError, match="disk"):
        pk.max_pool(Store(VALUES, decode), (2, 2, 1))


def assert_same_masked(result, expected):
    assert type(result) is np.ma.MaskedArray
    assert result.fill_value == expected.fill_value
    assert_equal(np.ma.getmaskarray(result), np.ma.getmaskarray(expected))
    assert_equal(result.filled(), expected.filled())


HOLED = np.where(np.arange(24)[:, None, None] < 12, VALUES + 1, VALUES * (VALUES > 5)).astype(">i2")


def as_netcdf_reads(raw):
    """Only a part with a masked element has the file's fill value."""
    return np.ma.masked_equal(raw, 0) if (raw == 0).any() else np.ma.MaskedArray(raw)


def masked_only_if_need_be(raw):
    return np.ma.masked_equal(raw, 0) if (raw == 0).any() else raw


MASKED_POOLS = {
    "mean": lambda x, **more: pk.avg_pool(x, 2, layout="HWC", **more),
    "few": lambda x: pk.max_pool(x, 3, 2, 1, layout="HWC", nodata=3, min_count=5),
    "boundary": lambda x: pk.sum_pool(x, 3, 2, 1, layout="HWC", boundary=("wrap", 7), where=VALUES[0] != 4),
}


@pytest.mark.parametrize("decode", [as_netcdf_reads, masked_only_if_need_be])
@pytest.mark.parametrize("pool", MASKED_POOLS)
@pytest.mark.sampled(3)
def test_a_store_that_reads_masked_arrays(any_size, decode, pool):
    assert_same_masked(MASKED_POOLS[pool](Store(HOLED, decode)), MASKED_POOLS[pool](decode(HOLED)))


def test_a_masked_store_fills_a_masked_out(any_size):
    x, expected = Store(HOLED, as_netcdf_reads), MASKED_POOLS["mean"](as_netcdf_reads(HOLED))
    out = np.ma.MaskedArray(np.ones(expected.shape, "i2"), True, fill_value=0)
    assert MASKED_POOLS["mean"](x, out=out) is out
    assert_same_masked(out, expected)
    with pytest.raises(TypeError, match="out cannot take its mask"):
        MASKED_POOLS["mean"](x, out=out.data)


@pytest.mark.parametrize("decode", [as_netcdf_reads, masked_only_if_need_be])
def test_a_global_mean_counts_no_masked_element(monkeypatch, decode):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1 << 15)
    raw = np.repeat(np.int16([4, 0]), 90 * 100).reshape(180, 100)
    assert pk.avg_pool(Store(raw, decode), raw.shape).tolist() == [[4]]
    lazy = da.from_array(raw, 60).map_blocks(decode, dtype=raw.dtype)
    assert pk.avg_pool(lazy, raw.shape).compute().tolist() == [[4]]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.sampled(2)
def test_dask_chunks_with_masks(declared):
    masked, options = np.ma.masked_equal(HOLED, 0), {"window": 3, "stride": 2, "padding": 1, "layout": "HWC"}
    x = da.from_array(masked, (7, 8, 4))
    x = x if declared else x.map_blocks(lambda chunk: chunk, meta=HOLED[:0, :0, :0])
    for more in ({}, {"boundary": "reflect"}):
        values, indices = pk.max_pool(x, **options, **more, return_indices=True)
        expected = pk.max_pool(masked, **options, **more, return_indices=True)
        assert isinstance(values._meta, np.ma.MaskedArray) == declared
        assert_same_masked(values.compute(), expected[0])
        assert_same(indices.compute(), expected[1])


def test_a_wrapper_of_masked_chunks(any_size):
    masked = np.ma.masked_equal(HOLED, 0)
    wrapper = xarray.DataArray(da.zeros(HOLED.shape))
    wrapper.variable._data = da.from_array(masked, (7, 8, 4))
    assert_same_masked(MASKED_POOLS["mean"](wrapper), MASKED_POOLS["mean"](masked))


@pytest.mark.parametrize("decode", [as_netcdf_reads, masked_only_if_need_be])
def test_a_function_that_takes_no_mask_refuses_it(any_size, decode):
    raw = HOLED.astype("f4")
    for x in (Store(raw, decode), da.from_array(raw, 8).map_blocks(decode, dtype=raw.dtype)):
        with pytest.raises(TypeError, match="x is a masked"):
            np.asarray(pk.max_pool_grad_grad(x, x, (2, 2, 1)))


@pytest.mark.parametrize("number", [np.finfo(float).max, np.finfo(float).min, 1e-305, 1.0])
def test_a_mean_in_stages_does_not_overflow(monkeypatch, number):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1 << 17)
    values = np.full((301, 100), number)
    for x in (Store(values), da.from_array(values, (64, 64))):
        np.testing.assert_allclose(np.asarray(pk.adaptive_avg_pool(x, 1)), number, rtol=1e-13)


@pytest.mark.filterwarnings("error")
def test_a_sum_in_stages_neither_overflows_nor_underflows(monkeypatch):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1 << 17)
    values, huge = np.zeros((5, 300, 100)), 2.0**1020
    values[0, :100], values[0, 200:], values[0, 150, 0] = huge, -huge, huge
    values[1, 0, 0], values[2], values[3, 0, 0] = 5e-324, huge, np.nan
    expected = [huge, 5e-324, np.inf, np.nan, 0]
    for x in (Store(values), da.from_array(values, (5, 64, 64))):
        np.testing.assert_array_equal(np.asarray(pk.sum_pool(x, (300, 100), layout="CHW")).ravel(), expected)
    masked = np.ma.array(values, mask=np.indices(values.shape)[0] == 4)
    result = pk.sum_pool(da.from_array(masked, (5, 64, 64)), (300, 100), layout="CHW").compute().ravel()
    assert (result[0], result.mask.tolist()) == (huge, [False] * 4 + [True])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    ["max_unpool", "max_pool_grad", "max_pool_grad_grad", "avg_pool_grad", "adaptive_max_pool"]
    + [f"max_pool_{order}_from_indices" for order in ("grad", "grad_grad")],
)
@pytest.mark.sampled(2)
def test_gradients_and_unpooling_go_in_pieces(small_pieces, function):
    geometry = {"window": 3, "stride": 2, "padding": 1, "layout": "HWC"}
    x = np.tile(VALUES, (3, 1, 1))
    indices = pk.max_pool(x, **geometry, return_indices=True)[1]
    dy = np.random.default_rng(1).integers(1, 99, indices.shape).astype(np.float32)
    arrays, options = {
        "max_unpool": ([dy, indices], {"size": x.shape, "layout": "HWC"}),
        "max_pool_grad": ([x, dy], geometry),
        "max_pool_grad_grad": ([x, x[::-1]], geometry),
        "avg_pool_grad": ([dy], geometry | {"size": x.shape, "divisor": 2}),
        "adaptive_max_pool": ([x], {"size": (35, 8), "layout": "HWC", "return_indices": True}),
        "max_pool_grad_from_indices": ([dy, indices], {"size": x.shape, "layout": "HWC"}),
        "max_pool_grad_grad_from_indices": ([x, indices], {"layout": "HWC"}),
    }[function]
    pool, stores = functools.partial(getattr(pk, function), **options), [*map(Store, arrays)]
    assert_same(pool(*stores), pool(*arrays))
    assert all(max(each.reads) < each.raw.size / 3 for each in stores)
    (lazy,) = dask.compute(pool(*(da.from_array(each, (13 + n, 6, 3)) for n, each in enumerate(arrays))))
    assert_same(lazy, pool(*arrays))


def test_an_index_out_of_range_in_a_late_piece(small_pieces):
    indices = np.arange(900)
    indices[-1] = 900
    with pytest.raises(IndexError, match="holds 900, but the pooled axes have 900"):
        pk.max_unpool(Store(np.ones(900)), Store(indices), 900)


def test_explain_reads_only_a_corner(small_pieces):
    x = Store(VALUES)
    assert "MinMax" in pk.explain(pk.max_pool, x, (2, 2, 1))
    assert sum(x.reads) == 8


@pytest.mark.parametrize("declared", ["<f4", ">f4"])
def test_dask_chunks_in_either_byte_order(declared):
    def swap_some(chunk, block_id):
        return chunk.astype("<>"[sum(block_id) % 2] + "f4")

    x = da.from_array(VALUES, (7, 8, 4)).map_blocks(swap_some, meta=np.empty((0, 0, 0), declared))
    assert_same(pk.avg_pool(x, 3, 2, layout="HWC").compute(), pk.avg_pool(VALUES, 3, 2, layout="HWC"))
    moved = pk.depth_to_space(x, 2, layout="HWC")
    assert moved.dtype == moved.blocks[0, 1].compute().dtype == moved.blocks[0, 0].compute().dtype == declared
    assert_same(moved.compute(), pk.depth_to_space(VALUES, 2, layout="HWC"))


@pytest.mark.parametrize("size", [(5, 4), (12, 7), (1, 30)])
def test_adaptive_windows_across_chunks(size):
    results = pk.adaptive_max_pool(da.from_array(VALUES, (7, 8, 4)), size, layout="HWC", return_indices=True)
    assert_same(dask.compute(*results), pk.adaptive_max_pool(VALUES, size, layout="HWC", return_indices=True))


POOLS = {
    "tiles": lambda x: pk.avg_pool(x, (8, 8, 8)),
    "halos": lambda x: pk.max_pool(x, (9, 9, 9), (8, 8, 8), (1, 1, 1)),
    "columns": lambda x: pk.avg_pool(x, (64, 4, 4)),
    "adaptive": lambda x: pk.adaptive_avg_pool(x, (7, 9, 9)),
    "boundary": lambda x: pk.max_pool(x, (9, 9, 9), (8, 8, 8), (1, 1, 1), boundary="wrap"),
    "global": lambda x: pk.adaptive_avg_pool(x, (1, 1, 1)),
    "pyramid": lambda x: pk.pyramid(x, factors=[(8, 8, 8), (2, 2, 2)], reduce="avg", nodata=0)[-1],
}


@pytest.mark.slow
@each_source
def test_256_mib_take_less_than_100(tmp_path, store):
    x, peaks = store(np.ones((64, 1024, 1024), np.float32), tmp_path, (8, 256, 256)), {}
    for name, pool in POOLS.items():
        if store is in_xarray and name in ("halos", "boundary", "adaptive"):
            continue  # A wrapper's chunks wait for their neighbours, so these have no such bound.
        tracemalloc.start()
        try:
            assert (pool(x) == 1).all()
            peaks[name] = tracemalloc.get_traced_memory()[1] >> 20
        finally:
            tracemalloc.stop()
    assert max(peaks.values()) < 100, peaks
