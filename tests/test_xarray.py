"""poolkit.xarray beside xarray's own rolling and coarsen."""

import copy
import itertools
import pickle
import re

import dask
import numpy as np
import pytest
import xarray as xr

import poolkit.xarray
from xarray_cases import (
    DAYS,
    DIMENSIONS,
    ODD_CALLS,
    SERIES,
    STATISTICS,
    assert_same,
    draw_keywords,
    draw_object,
    draw_variable,
    draw_windows,
    one_or_each,
    pick,
    refuse_to_compute,
    variables_of,
)

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("plain_xarray")]


@pytest.fixture
def plain_xarray():
    with xr.set_options(use_bottleneck=False, use_numbagg=False):
        yield


def check(generator, obj, call, expected):
    if generator.random() < 0.7:
        assert_same(call(obj), expected)
        return
    chunks = {name: int(generator.integers(size // 3, size)) + 1 for name, size in obj.sizes.items()}
    # Dask would round the means of a chunked coordinate in its own way.
    chunked = obj.chunk(chunks)
    variables_of(chunked)["area"].load()
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = call(chunked)
    assert (lazy["cube"] if isinstance(lazy, xr.Dataset) else lazy).chunks
    assert_same(lazy.compute(scheduler="synchronous"), expected)


def check_rolling(generator, statistic):
    windows, keywords = draw_windows(generator), draw_keywords(generator, statistic)
    obj = draw_object(generator, {name: generator.integers(1, 24) for name in DIMENSIONS})
    taps = np.prod(list(windows.values()))
    options = {
        "min_periods": pick(generator, [None, 1, int(generator.integers(taps + 1)) + 1]),
        "center": one_or_each(generator, windows, [False, True]),
    }
    print(obj, windows, options, keywords)
    expected = getattr(obj.rolling(windows, **options), statistic)(**keywords)

    def call(each):
        return getattr(each.poolkit.rolling(**windows, **options), statistic)(**keywords)

    check(generator, obj, call, expected)


def by_xarray(coarsened, statistic, keep_attrs=None, **keywords):
    """Some releases of xarray refuse the keywords that the methods of coarsen document."""

    def reduce(values, axis):
        variable = xr.Variable(list("abcdef"[: values.ndim]), values)
        return getattr(variable, statistic)(axis=axis, **keywords).data

    return coarsened.reduce(reduce, keep_attrs) if keywords else getattr(coarsened, statistic)(keep_attrs)


def check_coarsen(generator, statistic):
    windows, keywords = draw_windows(generator), draw_keywords(generator, statistic)
    boundary = pick(generator, ["exact", "trim", "pad", "pad"])
    sizes = {name: windows.get(name, 3) * generator.integers(1, 7) for name in DIMENSIONS}
    if boundary != "exact":
        sizes = {name: size + generator.integers(4) for name, size in sizes.items()}
    if statistic == "sum":
        keywords["min_count"] = pick(generator, [None, 0, 1, 3])
    obj = draw_object(generator, sizes)
    options = {
        "boundary": boundary,
        "side": one_or_each(generator, windows, ["left", "right"]),
        "coord_func": pick(generator, ["mean", "max", np.min, {"time": "min", "area": "sum"}]),
    }
    print(obj, windows, options, keywords)

    def call(each):
        return getattr(poolkit.xarray.coarsen(each, windows, **options), statistic)(**keywords)

    expected = by_xarray(obj.coarsen(windows, **copy.deepcopy(options)), statistic, **keywords)
    check(generator, obj, call, expected)


@pytest.mark.parametrize("count", [1, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("compare", [check_rolling, check_coarsen])
@pytest.mark.sampled(2)
def test_random_calls(for_seeds, compare, statistic, count):
    for_seeds(count, lambda generator: compare(generator, statistic))


@pytest.mark.parametrize(
    ("obj", "statistics"),
    [
        (SERIES > 3, ["mean", "sum", "max", "count"]),
        (SERIES.astype(np.float16), ["mean"]),
        (SERIES.fillna(np.inf), ["mean", "std", "median"]),
        (SERIES * 1j, ["mean", "count"]),
        (SERIES.time.astype(float), ["mean"]),
        (DAYS, ["count"]),
        (DAYS - DAYS[0], ["sum"]),
    ],
)
@pytest.mark.parametrize("method", ["rolling", "coarsen"])
def test_unusual_data(method, obj, statistics):
    for statistic in statistics:
        result, expected = (
            getattr(getattr(each, method)(time=2), statistic)() for each in (obj.poolkit, obj)
        )
        assert_same(result, expected)


def test_a_dataset_with_bounds_in_time():
    dataset = xr.Dataset({"rain": SERIES, "start": DAYS, "station": "Kew"})
    assert_same(dataset.poolkit.coarsen(time=2).mean(), dataset.coarsen(time=2).mean())


def test_a_window_that_trims_everything():
    assert_same(SERIES.poolkit.coarsen(time=7, boundary="trim").max(), SERIES[:0].assign_coords(time=[]))


def test_big_endian_data_as_netcdf_files_hold_it():
    swapped = SERIES.astype(">f8")
    assert_same(swapped.poolkit.rolling(time=2).max(), SERIES.rolling(time=2).max())
    assert_same(swapped.chunk(3).poolkit.coarsen(time=2).mean().compute(), SERIES.coarsen(time=2).mean())


def test_the_global_option_drops_attributes_but_not_the_input_s():
    with xr.set_options(keep_attrs=False):
        assert SERIES.poolkit.rolling(time=2).mean().attrs == {}
    SERIES.poolkit.rolling(time=2).mean().attrs.clear()
    assert SERIES.attrs == {"units": "mm"}


def test_rolling_keeps_the_chunks():
    chunked = xr.DataArray(np.ones(50), dims="time").chunk(time=(10, 25, 15))
    assert chunked.poolkit.rolling(time=5, center=True).mean().chunks == chunked.chunks


def assert_same_outcome(call, obj):
    """`call` gives the same result or the same error on the accessor as on the object."""
    try:
        expected = call(obj)
    except Exception as error:
        with pytest.raises(type(error), match=re.escape(str(error))):
            call(obj.poolkit)
    else:
        assert_same(call(obj.poolkit), expected)


@pytest.mark.parametrize("call", ODD_CALLS)
def test_it_takes_and_refuses_what_xarray_does(call):
    assert_same_outcome(call, SERIES)
    assert_same_outcome(call, SERIES.to_dataset())


def test_only_labelled_arrays_are_taken():
    with pytest.raises(TypeError, match="obj is of type ndarray"):
        poolkit.xarray.rolling(np.ones(3), time=2)


def test_the_objects_stand_in_for_xarray_s():
    ours, theirs = SERIES.poolkit.rolling(time=2), SERIES.rolling(time=2)
    assert (len(ours), repr(ours), ours.window) == (len(theirs), repr(theirs), [2])
    assert {"construct", "quantile"} <= set(dir(ours))
    assert [window.size for _, window in ours] == [1, 2, 2, 2, 2, 2]
    assert_same(pickle.loads(pickle.dumps(ours)).max(), theirs.max())


def test_a_mapping_of_functions_is_not_changed():
    functions = {}
    SERIES.poolkit.coarsen(time=2, coord_func=functions).max()
    assert functions == {}


@pytest.mark.parametrize("method", ["rolling", "coarsen"])
@pytest.mark.parametrize("window", [1, 2])
def test_the_result_of_a_coordinate_is_an_ordinary_array(method, window):
    depth = xr.Dataset(coords={"z": [0.0, 10, 30, 70]}).z
    result, expected = (getattr(each, method)(z=window).mean() for each in (depth.poolkit, depth))
    result += 1
    assert_same(result, expected + 1)
    assert depth.values.tolist() == [0, 10, 30, 70]


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.sampled(2)
def test_empty_arrays(statistic, dtype):
    full = xr.DataArray(np.ones((4, 6), dtype), dims=("y", "time"))
    for method, empty in itertools.product(["rolling", "coarsen"], [{"y": slice(0)}, {"time": slice(0)}]):
        expected = getattr(getattr(full, method)(time=2), statistic)()[empty]
        for obj in (full[empty], full[empty].chunk()):
            assert_same(getattr(getattr(obj.poolkit, method)(time=2), statistic)().compute(), expected)


def test_a_unit_stays_with_the_data():
    import astropy.units

    obj = SERIES.copy(data=SERIES.values * astropy.units.mm)
    for call in (lambda each: each.coarsen(time=2).max(), lambda each: each.coarsen(time=2).var()):
        assert repr(call(obj.poolkit).data) == repr(call(obj).data)


def test_an_integer_sum_that_does_not_fit():
    with pytest.raises(OverflowError):
        xr.DataArray(np.full(4, 2**62), dims="time").poolkit.coarsen(time=4).sum()


@pytest.mark.parametrize("chunk", [1, 3, 10, 181, 721])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("boundary", ["trim", "pad"])
@pytest.mark.sampled(3)
def test_even_chunks_stay_even(chunk, side, boundary):
    """Zarr asks for that, and a Dataset needs the same chunks in all its variables."""
    values = np.arange(721.0)
    variables = {"real": ("y", values), "complex": ("y", values * 1j)}
    dataset = xr.Dataset(variables, {"latitude": ("y", values)}).chunk(y=chunk)
    assert dataset.poolkit.rolling(y=30).max().chunks == dataset.chunks
    first, *others = chunks = dataset.poolkit.coarsen(y=4, boundary=boundary, side=side).max().chunks["y"]
    assert set(others[:-1]) <= {first} and max(chunks) == first
    assert abs(first - chunk / 4) < 1


def test_a_coarsened_array_can_be_stored(tmp_path):
    obj = xr.DataArray(np.arange(721.0), dims="y", name="height")
    obj.chunk(y=181).poolkit.coarsen(y=4, boundary="trim").mean().to_zarr(tmp_path, consolidated=False)
    stored = xr.open_zarr(tmp_path, consolidated=False).height
    xr.testing.assert_identical(stored, obj.coarsen(y=4, boundary="trim").mean())


def test_chunks_of_whole_windows_shrink_by_the_window():
    chunked = xr.DataArray(np.ones(24), dims="time").chunk(time=(8, 4, 12))
    assert chunked.poolkit.coarsen(time=4).mean().chunks == ((2, 1, 3),)


def quantiles_by_numpy(obj, windows, rolls, options, q, keywords):
    """From xarray's `construct`, with a quantile over the windows' own dimensions."""
    inner = [f"{name} in window" for name in windows]
    if rolls:
        rolling = obj.rolling(windows, **options)
        quantiles = rolling.construct(dict(zip(windows, inner, strict=True))).quantile(q, inner, **keywords)
        return quantiles.where(rolling.count().notnull()).variable
    split = {name: (f"{name} of window", each) for name, each in zip(windows, inner, strict=True)}
    return obj.coarsen(windows, **options).construct(split).quantile(q, inner, **keywords).variable


@pytest.mark.parametrize("count", [1, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest"])
@pytest.mark.parametrize("kind", ["rolling", "coarsen"])
@pytest.mark.sampled(2)
def test_random_quantiles(for_seeds, kind, method, count):
    def compare(generator):
        windows, q = draw_windows(generator), pick(generator, [0.3, 1, [0.9, 0.25], np.array([0.5])])
        sizes = {name: generator.integers(12, 16) for name in DIMENSIONS}
        obj = xr.DataArray(draw_variable(generator, sizes, DIMENSIONS), name="cube")
        options = {"min_periods": pick(generator, [None, 1, 2]), "center": pick(generator, [False, True])}
        if kind == "coarsen":
            options = {
                "boundary": pick(generator, ["trim", "pad"]),
                "side": pick(generator, ["left", "right"]),
            }
        keywords = {"method": method, "skipna": pick(generator, [None, True, False])}
        print(obj, windows, options, q, keywords)
        source = obj.chunk(time=7) if method != "nearest" and generator.random() < 0.3 else obj
        result = getattr(source.poolkit, kind)(windows, **options).quantile(q, **keywords)
        assert result.dims == ("quantile",) * np.ndim(q) + obj.dims
        assert (result.name, result.attrs, bool(result.chunks)) == ("cube", obj.attrs, source is not obj)
        np.testing.assert_array_equal(result["quantile"], np.asarray(q, float), strict=True)
        expected = quantiles_by_numpy(obj, windows, kind == "rolling", options, q, keywords)
        np.testing.assert_allclose(result, expected, rtol=0 if method != "linear" else 1e-6)
        assert method != "linear" or result.dtype == np.float64

    for_seeds(count, compare)


def test_quantiles_of_a_dataset():
    dataset = xr.Dataset({"rain": SERIES, "start": DAYS.fillna(DAYS[0]), "station": "Kew"})
    result = dataset.poolkit.coarsen(time=3).quantile([0, 1], "lower", keep_attrs=False)
    assert result.rain.values.tolist() == [[1, 2], [4, 8]]
    assert result.start.values.astype("datetime64[D]").astype(int).tolist() == [[1, 2], [4, 8]]
    assert (result.station.dims, result.rain.attrs, result.time.values.tolist()) == ((), {}, [1, 4])


@pytest.mark.parametrize("q", [1.5, -0.1, np.nan, [], [[0.5]], "median", [0.5, 2]])
def test_a_bad_quantile(q):
    with pytest.raises(ValueError, match="q is"):
        SERIES.poolkit.rolling(time=2).quantile(q)


def test_a_bad_method():
    with pytest.raises(ValueError, match="cubic"):
        SERIES.poolkit.rolling(time=2).quantile(0.5, method="cubic")
