"""Dask arrays: the same results for every chunking, from graphs that move and read no more than they must."""

import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import poolkit as pk
import reference
from comparison import as_tuple, assert_matches
from poolkit._runtime import thread_pool

EXAMPLE = Path(__file__).parent.parent / "examples" / "zarr_pyramid.py"
IMAGE = np.random.default_rng(0).integers(0, 6, (2, 12, 18)).astype(np.uint8)
CHUNKINGS = {
    "whole": -1,
    "uneven": ((1, 1), (5, 7), (1, 9, 0, 3, 5)),
    "smaller_than_the_window": (2, 2, 1),
}


def assert_matches_reference(function, x, chunks, **options):
    lazy = getattr(pk, function)(da.from_array(x, chunks), **options)
    (computed,) = dask.compute(lazy, scheduler="sync")
    for promised, result in zip(as_tuple(lazy), as_tuple(computed), strict=True):
        assert (promised.shape, promised.dtype) == (result.shape, result.dtype)
    assert_matches(computed, getattr(reference, function)(x, **options))


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        ("max_pool", "uint8", {"window": 3, "stride": 2, "padding": 1, "return_indices": True, "nodata": 5}),
        ("min_pool", "float32", {"window": 2, "stride": (1, 4), "dilation": (1, 3)}),
        ("avg_pool", "uint8", {"window": 3, "stride": 2, "ceil_mode": True, "count_include_pad": True}),
        ("sum_pool", "uint8", {"window": (1, 5), "padding": "same"}),
        ("var_pool", "uint8", {"window": (3, 4), "stride": 1, "padding": 1}),
        ("lp_pool", "float32", {"window": (2, 3)}),
        ("mode_pool", "uint64", {"window": (5, 2), "ceil_mode": True}),
        ("space_to_depth", "uint8", {"block": (2, 3)}),
        ("depth_to_space", "uint8", {"block": (1, 2), "order": "CRD"}),
    ],
)
@pytest.mark.sampled(4)
def test_result_does_not_depend_on_the_chunking(function, dtype, options, chunking):
    assert_matches_reference(function, IMAGE.astype(dtype), CHUNKINGS[chunking], layout="CHW", **options)


def test_random_windows_and_chunks_along_one_axis(request):
    """Padding may exceed the window, so that some windows hold no element and belong to no chunk."""
    generator = np.random.default_rng(request.config.getoption("seed"))
    for example in range(round(16 * request.config.getoption("examples"))):
        window, stride, dilation = generator.integers(1, [5, 6, 3]).tolist()
        x = generator.integers(0, 99, generator.integers(7, 20), np.int32)
        edges = np.sort(generator.integers(0, x.size + 1, generator.integers(1, 9)))
        chunks = (tuple(np.diff([0, *edges, x.size]).tolist()),)
        options = {"window": window, "stride": stride, "dilation": dilation, "ceil_mode": example % 4 < 2}
        options["padding"] = [tuple(generator.integers(0, 8, 2).tolist())]
        if example % 2:
            assert_matches_reference("max_pool", x, chunks, return_indices=True, **options)
        else:
            assert_matches_reference("avg_pool", x, chunks, count_include_pad=True, **options)


def random_chunks(generator, array):
    edges = [np.sort(generator.integers(0, extent + 1, generator.integers(1, 6))) for extent in array.shape]
    chunks = [tuple(np.diff([0, *along, n]).tolist()) for along, n in zip(edges, array.shape, strict=True)]
    return da.from_array(array, tuple(chunks))


def test_random_gradients_boundaries_and_adaptive_windows(for_seeds):
    def check(generator):
        window, stride, dilation = generator.integers(1, [5, 6, 3]).tolist()
        x = generator.integers(0, 9, generator.integers(7, 20)).astype(float)
        options = {"window": window, "stride": stride, "dilation": dilation}
        options |= {"padding": [tuple(generator.integers(0, 9, 2).tolist())], "ceil_mode": x[0] > 4}
        dy = generator.integers(1, 99, pk.output_shape(x.shape, **options)) * 12.0
        boundary = ["reflect", "symmetric", "edge", "wrap", 5.0][generator.integers(5)]
        calls = [
            (pk.max_pool_grad, [x, dy], options),
            (pk.max_pool_grad_grad, [x, np.arange(x.size) + 1.0], options),
            (pk.avg_pool_grad, [dy], options | {"size": x.size, "count_include_pad": x[1] > 4}),
            (pk.max_pool, [x], options | {"boundary": boundary, "return_indices": True}),
            (pk.adaptive_max_pool, [x], {"size": int(generator.integers(1, 30)), "return_indices": True}),
            (pk.adaptive_avg_pool, [x], {"size": int(generator.integers(1, 30))}),
        ]
        function, arrays, options = calls[generator.integers(len(calls))]
        lazy = function(*(random_chunks(generator, each) for each in arrays), **options)
        (computed,) = dask.compute(lazy, scheduler="sync")
        for result, wanted in zip(as_tuple(computed), as_tuple(function(*arrays, **options)), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-14, strict=True, err_msg=str(options))

    for_seeds(12, check)


def test_packed_channels_empty_batches_and_adaptive_windows():
    packed = np.arange(2 * 4 * 6 * 4, dtype=np.int8).reshape(1, 2, 4, 6, 4)
    assert_matches_reference("space_to_depth", packed, (1, 1, 3, 3, 2), block=2, layout="NCHW_VECT_C")
    assert_matches_reference("max_pool", IMAGE[:0], 5, window=2, layout="NHW")
    assert_matches_reference("adaptive_avg_pool", IMAGE, (1, -1, -1), size=(5, 4), layout="NHW")


@pytest.mark.parametrize(("window", "stride", "padding", "halo"), [(2, 2, 0, 0), (3, 2, 1, 1), (3, 1, 1, 2)])
def test_neighbours_send_only_the_halo(window, stride, padding, halo):
    halos = []

    def record(key, result, *_):
        if "halo" in key[0]:
            halos.append(result)

    lazy = pk.max_pool(da.from_array(IMAGE, (-1, -1, 6)), window, stride, padding, axes=2)
    with Callback(posttask=record):
        lazy.compute(scheduler="sync", optimize_graph=False)
    assert lazy.chunks[2] == (6 // stride,) * 3
    assert [(part.shape, part.base) for part in halos] == [((2, 12, 1), None)] * (2 * halo)


class CountingStore:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim
        self.reads = np.zeros(array.shape, int)

    def __getitem__(self, region):
        self.reads[region] += 1
        return self.array[region]


@pytest.mark.parametrize(("extent", "nodata"), [(32, None), (27, None), (27, 65535)])
def test_pyramid_is_lazy_and_reads_its_source_once(extent, nodata):
    store = CountingStore(np.ones((extent, extent), np.uint16))
    levels = pk.pyramid(da.from_array(store, 8), reduce="avg", nodata=nodata)
    assert not store.reads.any()
    dask.compute(*levels, scheduler="sync")
    assert (store.reads == 1).all()


def test_chunks_thinner_than_the_window_make_linear_work():
    def references(window):
        graph = pk.max_pool(thin, window, 1, "same").__dask_graph__()
        return sum(map(len, graph.get_all_dependencies().values()))

    x = np.random.default_rng(0).permutation(300)
    thin = da.from_array(x, 1)
    assert max(references(20), references(100)) < 6 * len(x)
    assert pk.max_pool(thin, 3, 1, "same").chunks == thin.chunks
    assert pk.max_pool(thin, 101, 1, "same").chunks == ((50,) * 6,)
    assert_matches_reference("max_pool", x, 1, window=70, stride=3, padding=9, return_indices=True)


def test_indices_beyond_32_bits():
    x = da.ones((8, 2**33), dtype=np.uint8, chunks=(4, (2**33 - 6, 6)))
    indices = pk.max_pool(x, 2, return_indices=True)[1].blocks[1, 1].compute(scheduler="sync")
    assert indices.tolist() == [[(row + 1) * 2**33 - left for left in (6, 4, 2)] for row in (4, 6)]


def test_tasks_keep_to_their_own_thread(monkeypatch):
    offers = []
    monkeypatch.setattr(thread_pool._pool, "offer", lambda *offer: offers.append(offer))
    monkeypatch.setattr(thread_pool, "limit", lambda: 4)
    x = np.ones((4096, 2048), np.uint8)
    pk.max_pool(da.from_array(x, -1), 2).compute()
    assert not offers
    pk.max_pool(x, 2)
    assert offers


def test_what_is_not_offered_says_so_and_loads_nothing():
    store = CountingStore(np.ones((4, 4)))
    x = da.from_array(store, 2)
    for call, error, message in [
        (lambda: pk.max_pool(x, 2, out=x[:2, :2]), TypeError, "in place"),
        (lambda: pk.max_pool(x[x > 0], 2), ValueError, "compute_chunk_sizes"),
        (lambda: pk.max_pool(x, 2, where=da.ma.masked_equal(x, 0) > 0), TypeError, "masked"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not store.reads.any()


@pytest.mark.slow
def test_cluster_of_two_worker_processes():
    x = da.from_array(IMAGE, (1, 5, 7))
    options = {"window": 3, "stride": 2, "padding": 1, "layout": "NHW", "return_indices": True}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        pooled, levels = dask.compute(
            pk.max_pool(x, **options), pk.pyramid(x, reduce="avg", levels=2, layout="NHW")
        )
    assert_matches(pooled, reference.max_pool(IMAGE, **options))
    for level, window in zip(levels, (2, 4), strict=True):
        assert_matches(level, reference.avg_pool(IMAGE, window, ceil_mode=True, layout="NHW"))


@pytest.mark.slow
def test_zarr_example(tmp_path):
    volume = np.random.default_rng(0).integers(0, 2**16, (16, 24, 21), np.uint16)
    zarr.create_array(tmp_path / "source", data=volume, chunks=(8, 8, 8))
    command = [sys.executable, EXAMPLE, tmp_path / "source", tmp_path / "levels", "--levels=3", "--workers=1"]
    assert "100%" in subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for number in (1, 2, 3):
        level = zarr.open_array(tmp_path / "levels" / str(number), mode="r")[:]
        assert_matches(level, reference.avg_pool(volume, 2**number, ceil_mode=True, layout="ZYX"))
