"""Sources that may not fit in memory are read in pieces, and give what their loaded copies do."""

import sys
import tracemalloc
import warnings

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray
import zarr

import poolkit as pk
import poolkit.tf
from comparison import as_tuple, assert_equal
from poolkit._backends import stored
from poolkit._backends.dask import reading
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
    for module in (stored, reading):
        monkeypatch.setattr(module, "PIECE_BYTES", 2048)


def assert_same(results, expected):
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        assert type(result) is np.ndarray
        assert_equal(result.astype(result.dtype.newbyteorder("=")), wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(loaded whole|whole windows)")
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
    for module in (stored, reading):
        monkeypatch.setattr(module, "PIECE_BYTES", 1 << 16)
    values = np.random.default_rng(0).integers(-99, 999, (2, 701, 300)).astype(dtype)
    for pool in (pk.adaptive_avg_pool, pk.adaptive_max_pool):
        assert_same(pool(in_zarr(values, None, (1, 20, 300)), 1, layout="CHW"), pool(values, 1, layout="CHW"))


def test_the_caller_s_scheduler_computes_a_wrapper(small_pieces):
    calls = []
    with dask.config.set(scheduler=lambda *graph, **_: calls.append(1) or dask.get(*graph)):
        assert_same(pk.max_pool(in_xarray(VALUES, None), (2, 2, 1)), pk.max_pool(VALUES, (2, 2, 1)))
    assert calls == [1]


def test_loading_much_at_once_is_warned_of(small_pieces, monkeypatch):
    x = in_zarr(np.tile(VALUES, (2, 1, 1)), None)
    with pytest.warns(UserWarning, match="whole windows"):
        pk.mode_pool(in_zarr(np.zeros((90, 90), np.int16), None), (90, 90))
    with pytest.warns(UserWarning, match="x is loaded whole, since gradients"):
        pk.max_pool_grad(x, np.ones((24, 21, 4), np.float32), (2, 1, 1))
    monkeypatch.setitem(sys.modules, "dask", None)
    with pytest.warns(UserWarning, match=r"x is loaded whole.*install Dask"):
        assert_same(pk.max_pool(x, (48, 1, 1)), VALUES.max(0, keepdims=True))


def test_a_mask_that_only_reading_shows_is_refused(small_pieces):
    class Variable:
        shape, dtype, chunks = VALUES.shape, VALUES.dtype, None

        def __getitem__(self, region):
            return np.ma.masked_equal(VALUES[region], 0) if VALUES[region].size else VALUES[region]

    with pytest.raises(TypeError, match="mask"):
        pk.max_pool(Variable(), (2, 2, 1))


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
    "global": lambda x: pk.adaptive_avg_pool(x, (1, 1, 1)),
    "pyramid": lambda x: pk.pyramid(x, factors=[(8, 8, 8), (2, 2, 2)], reduce="avg", nodata=0)[-1],
}


@pytest.mark.slow
@each_source
def test_256_mib_take_less_than_100(tmp_path, store):
    x, peaks = store(np.ones((64, 1024, 1024), np.float32), tmp_path, (8, 256, 256)), {}
    for name, pool in POOLS.items():
        if store is in_xarray and name in ("halos", "adaptive"):
            continue  # A wrapper's chunks wait for their neighbours, so these have no such bound.
        tracemalloc.start()
        try:
            assert (pool(x) == 1).all()
            peaks[name] = tracemalloc.get_traced_memory()[1] >> 20
        finally:
            tracemalloc.stop()
    assert max(peaks.values()) < 100, peaks
