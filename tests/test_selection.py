"""`where`, `min_count`, `boundary` and masked arrays: what the random cases do not reach."""

import math
import tracemalloc

import dask.array as da
import numpy as np
import pytest

import poolkit as pk
from cases import check
from geometries import pick
from poolkit._backends import call_cache
from poolkit._schedules import border
from strategies import WINDOWED

NAN = math.nan


@pytest.fixture
def small_boxes(monkeypatch):
    """What large arrays get, on small ones: an interior, and slabs that are cut up."""
    for name, value in {"_CPU_BOX": (64, 6), "_GPU_BOX": (64, 3), "_LEAST_INTERIOR": 1e-9}.items():
        monkeypatch.setattr(border, name, value)
    monkeypatch.setattr(border, "NEARBY", ())
    call_cache._calls.clear()
    yield
    call_cache._calls.clear()


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda", "cupy")
@pytest.mark.usefixtures("small_boxes")
@pytest.mark.parametrize("family", ["selected_extreme", "selected_sum", "selected_rank"])
@pytest.mark.sampled(2)
def test_an_interior_and_its_slabs(for_cases, family):
    def draw(generator):
        while True:
            case = WINDOWED[family](generator, pick(generator, ["small", "small", "irregular"]))
            if case.options.get("padding") and (case.options["boundary"] != "skip" or "rank" in family):
                return case

    for_cases(draw, 2, check)


@pytest.mark.parametrize("function", [pk.max_pool, pk.avg_pool, pk.median_pool])
def test_no_copy_of_a_large_input(function):
    x = np.random.default_rng(0).random((2000, 1500), np.float32)
    out, where = np.empty_like(x), x[0] > 0.1
    options = {"boundary": "reflect", "where": where, "out": out}
    function(x, 3, 1, 1, **options)
    tracemalloc.start()
    function(x, 3, 1, 1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20
    expected = function(np.pad(x, 1, "reflect"), 3, 1, where=np.pad(where, 1, "reflect"))
    np.testing.assert_allclose(out, expected, rtol=1e-6)


def test_what_a_window_without_a_result_gives():
    x, where = np.array([1, 2, 3, 4, 5, 6], np.int16), np.array([1, 1, 0, 1, 0, 0], bool)
    assert pk.max_pool(x, 2, where=where).tolist() == [2, 4, -32768]
    assert pk.sum_pool(x, 2, where=where).tolist() == [3, 4, 0]
    values, indices = pk.min_pool(x, 2, where=where, min_count=2, nodata=-1, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([1, -1, -1], [0, -1, -1])
    np.testing.assert_array_equal(pk.sum_pool(x / 1, 2, where=where), [3, 4, NAN])
    np.testing.assert_array_equal(pk.sum_pool(x / 1, 2, where=where, min_count=0, nodata=NAN), [3, 4, 0])


def test_indices_name_the_element_that_was_read():
    x = np.array([5, 9, 1, 7])
    for boundary, expected in {"wrap": [1, 1, 1], "edge": [0, 1, 3], 8: [-1, 1, -1]}.items():
        assert pk.max_pool(x, 3, 4, [(3, 4)], boundary=boundary, return_indices=True)[1].tolist() == expected


def test_a_masked_array_gives_a_masked_array():
    x = np.ma.array([1, 2, 3, 4, 5, 6], np.uint8, mask=[0, 0, 1, 0, 1, 1], fill_value=77)
    assert pk.max_pool(x, 2).tolist() == [2, 4, None]
    assert pk.max_pool(x, 2).fill_value == 77
    assert pk.sum_pool(x, 2, min_count=2).tolist() == [3, None, None]
    assert pk.sum_pool(x, 2, min_count=0).tolist() == [3, 4, 0]
    assert pk.median_pool(x, 2, where=np.arange(6) != 3, nodata=2).tolist() == [1, None, None]
    assert pk.var_pool(np.ma.array([1.0, 3.0]), 2).tolist() == [1]
    assert pk.avg_pool(x, 2, 2, 2, boundary=9).tolist() == [9, 2, 4, None, 9]
    assert pk.mode_pool(x.astype(">i4"), 2).tolist() == [1, 4, None]
    out = (np.ma.zeros(3, np.uint8), np.zeros(3, np.int64))
    assert pk.min_pool(x, 2, return_indices=True, out=out)[0] is out[0]
    assert [each.tolist() for each in out] == [[1, 4, None], [0, 3, -1]]
    assert x.tolist() == [1, 2, None, 4, None, None]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("max_pool", {"boundary": ("wrap", 0.5), "return_indices": True, "min_count": 4}),
        ("min_pool", {"return_indices": True, "min_count": 6}),
        ("avg_pool", {"boundary": ("skip", "reflect"), "stride": 2, "ceil_mode": True}),
        ("median_pool", {"boundary": "symmetric", "padding": [(1, 1), (30, 2)]}),
    ],
)
@pytest.mark.sampled(2)
def test_dask_agrees_with_numpy(function, options):
    x = np.random.default_rng(0).random((13, 17))
    where, options = x[:1] > 0.2, {"window": 3, "stride": 1, "padding": 1} | options
    lazy = getattr(pk, function)(da.from_array(x, (5, 6)), where=da.from_array(where, 4), **options)
    np.testing.assert_allclose(
        np.array(da.compute(lazy)[0]), getattr(pk, function)(x, where=where, **options)
    )


def test_a_boundary_keeps_dasks_chunks():
    x = da.ones((40, 40), chunks=10)
    assert pk.max_pool(x, 5, 1, "same", boundary="wrap").chunks == x.chunks


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"where": np.ones(4)}, TypeError, "where has dtype float64"),
        ({"where": np.ones(3, bool)}, ValueError, r"where has shape \(3,\)"),
        ({"where": np.ones((1, 4, 4), bool)}, ValueError, "where has shape"),
        ({"where": da.ones(4, dtype=bool)}, TypeError, "where is a Dask array"),
        ({"where": np.ma.ones(4, bool)}, TypeError, "where is a masked array"),
        ({"min_count": 2}, ValueError, "min_count is 2, but a result of dtype uint8"),
        ({"min_count": -1}, ValueError, "min_count"),
        ({"min_count": 1.5}, TypeError, "min_count"),
        ({"boundary": "mirror"}, ValueError, "boundary is 'mirror'"),
        ({"boundary": -1}, ValueError, "boundary is -1"),
        ({"boundary": None}, TypeError, "boundary is None"),
        ({"boundary": ("edge",) * 3}, ValueError, "boundary"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        pk.max_pool(np.ones((4, 4), np.uint8), 2, **options)


def test_a_masked_result_needs_a_masked_out():
    with pytest.raises(TypeError, match="out cannot take its mask"):
        pk.max_pool(np.ma.ones(4), 2, out=np.empty(2))


def test_time_passes_through_an_images_axes():
    assert pk.output_shape((3, 2, 4, 6, 8), 2, layout="TCZYX") == (3, 2, 2, 3, 4)
    for layout in ("THW", "TCL", "NTC"):
        with pytest.raises(ValueError, match="layout"):
            pk.output_shape((4, 4, 4), 2, layout=layout)
