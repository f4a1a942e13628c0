"""poolkit.xarray beside xarray's own rolling and coarsen."""

import copy

import dask
import numpy as np
import pytest
import xarray as xr

import poolkit.xarray

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STATISTICS = ["mean", "sum", "max", "min", "std", "var", "median", "count"]
DTYPES = ["float32", "float32", "float64", "float64", "uint8", "int16", "int32", "uint64", "int64"]
DIMENSIONS = ["time", "y", "x"]


def pick(generator, choices):
    return choices[generator.integers(len(choices))]


def draw_variable(generator, sizes, dims):
    values = generator.uniform(0, 100, [sizes[name] for name in dims]).astype(pick(generator, DTYPES))
    if values.dtype.kind == "f":
        values[generator.random(values.shape) < pick(generator, [0, 0.05, 0.6])] = np.nan
    return xr.Variable(dims, values, {"units": "K"}, {"scale_factor": 0.5})


def draw_object(generator, sizes):
    dims = generator.permutation(DIMENSIONS).tolist()
    days = np.datetime64("2020-02-20", "ns") + np.arange(sizes["time"]) * np.timedelta64(1, "D")
    coordinates = {
        "time": ("time", days, {"axis": "T"}),
        "x": ("x", np.arange(sizes["x"]) * 3, {"units": "m"}),
        "area": (("y", "x"), generator.random((sizes["y"], sizes["x"])), {"units": "m2"}),
        "height": ((), 2.0, {"units": "m"}),
    }
    variables = {"cube": dims, "series": ["time"], "plane": ["y", "x"], "scalar": []}
    variables = {name: draw_variable(generator, sizes, each) for name, each in variables.items()}
    dataset = xr.Dataset(variables, coordinates, {"title": "drawn"})
    return dataset if generator.random() < 0.3 else dataset["cube"]


def draw_windows(generator):
    names = generator.permutation(DIMENSIONS)[: pick(generator, [1, 1, 2, 3])].tolist()
    return {name: int(generator.integers(1, [12, 6, 4][len(names) - 1])) for name in names}


def draw_keywords(generator, statistic):
    choices = {"keep_attrs": [None, True, False]}
    if statistic != "count":
        choices["skipna"] = [None, True, False]
    if statistic in ("std", "var"):
        choices["ddof"] = [0, 1]
    return {name: pick(generator, each) for name, each in choices.items() if generator.random() < 0.7}


def one_or_each(generator, windows, choices):
    return pick(generator, [pick(generator, choices), {name: pick(generator, choices) for name in windows}])


def variables_of(obj):
    return obj.variables if isinstance(obj, xr.Dataset) else {None: obj.variable, **obj.coords.variables}


def assert_same(result, expected):
    """Identical but for the rounding of data."""
    xr.testing.assert_identical(xr.zeros_like(result), xr.zeros_like(expected))
    for name, wanted in variables_of(expected).items():
        got = variables_of(result)[name]
        assert (got.dtype, got.encoding) == (wanted.dtype, wanted.encoding), name
        if got.dtype.kind == "f":
            tolerance = 50 * np.finfo(got.dtype).eps
            np.testing.assert_allclose(got, wanted, tolerance, 10 * tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def refuse_to_compute(*_, **__):
    raise AssertionError("Dask data must stay lazy")


def check(generator, obj, call, expected):
    if generator.random() < 0.7:
        assert_same(call(obj), expected)
        return
    chunks = {name: int(generator.integers(size // 3, size)) + 1 for name, size in obj.sizes.items()}
    # Dask would round the means of a chunked coordinate in its own way.
    chunked = obj.chunk(chunks).assign_coords(area=obj.area)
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
    with xr.set_options(use_bottleneck=False, use_numbagg=False):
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


SERIES = xr.DataArray([1.0, 4, np.nan, 2, 8, 5], {"time": np.arange(6)}, "time", "rain", {"units": "mm"})
DAYS = SERIES.copy(data=np.array([1, 4, "NaT", 2, 8, 5], "datetime64[D]").astype("datetime64[s]"))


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


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: poolkit.xarray.rolling(np.ones(3), time=2), TypeError, "obj"),
        (lambda: SERIES.poolkit.rolling(), ValueError, "windows"),
        (lambda: SERIES.poolkit.rolling(3), ValueError, "dim is 3"),
        (lambda: SERIES.poolkit.rolling(depth=2), KeyError, "depth"),
        (lambda: SERIES.poolkit.rolling(time=0), ValueError, "'time' has the value 0"),
        (lambda: SERIES.poolkit.rolling(time=2, min_periods=0), ValueError, "min_periods"),
        (lambda: SERIES.poolkit.rolling(time=2, center="yes"), TypeError, "center"),
        (lambda: SERIES.poolkit.rolling(time=2).mean(keepdims=True), TypeError, "keepdims"),
        (lambda: SERIES.poolkit.rolling(time=2).mean(skipna="no"), TypeError, "skipna"),
        (lambda: SERIES.poolkit.rolling(time=2).prod(), AttributeError, "prod"),
        (lambda: SERIES.poolkit.coarsen(depth=2), ValueError, "depth"),
        (lambda: SERIES.poolkit.coarsen(time=4), ValueError, "boundary.* 'time' of length 6"),
        (lambda: SERIES.poolkit.coarsen(time=2, boundary="wrap"), ValueError, "boundary is 'wrap'"),
        (lambda: SERIES.poolkit.coarsen(time=2, side="top"), ValueError, "side is 'top'"),
        (lambda: SERIES.poolkit.coarsen(time=2).sum(min_count=-1), ValueError, "min_count"),
    ],
)
def test_an_error_names_the_argument(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
