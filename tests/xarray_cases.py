"""Objects and calls for the tests of the accessor and of the switch, and how results are compared."""

import numpy as np
import xarray as xr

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
    assert (list(variables_of(result)), list(result.dims)) == (
        list(variables_of(expected)),
        list(expected.dims),
    )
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


SERIES = xr.DataArray([1.0, 4, np.nan, 2, 8, 5], {"time": np.arange(6)}, "time", "rain", {"units": "mm"})
DAYS = SERIES.copy(data=np.array([1, 4, "NaT", 2, 8, 5], "datetime64[D]").astype("datetime64[s]"))


ODD_CALLS = [
    lambda each: each.rolling(time=2, center=None).mean(),
    lambda each: each.rolling(time=3, center="yes").max(keep_attrs="no"),
    lambda each: each.rolling(time=3, center={"time": 1, "depth": 0}).max(),
    lambda each: each.rolling({"time": np.uint8(3)}, np.int64(2)).max(),
    lambda each: each.rolling(time=3, min_periods=1.5).max(),
    lambda each: each.rolling(time=2, min_periods=5).max(),
    lambda each: each.rolling(time=50, min_periods=2, center=True).max(),
    lambda each: each.rolling(time=50).max(),
    lambda each: each.rolling(time=50, min_periods=1).var(skipna=0),
    lambda each: each.rolling(time=2).sum(dtype="float32"),
    lambda each: each.rolling(time=2).sum(min_count=3),
    lambda each: each.rolling(time=2).var(ddof=2, skipna=False),
    lambda each: each.rolling(time=2).var(ddof=-1),
    lambda each: each.rolling(time=2).prod(),
    lambda each: each.rolling(time=2).argmax(),
    lambda each: each.rolling(time=2).reduce(np.ptp),
    lambda each: each.rolling(time=2).construct("window", stride=2),
    lambda each: each.coarsen(time=4, boundary={"time": "pad"}, side="top").max(),
    lambda each: each.coarsen(time=2, side={}).max(),
    lambda each: each.coarsen({}).max(),
    lambda each: each.coarsen(time=2).prod(),
    lambda each: each.coarsen(time=2).any(),
    lambda each: each.coarsen(time=2).construct(time=("day", "half")),
    lambda each: each.rolling().mean(),
    lambda each: each.rolling(3),
    lambda each: each.rolling(depth=2),
    lambda each: each.rolling(time=0),
    lambda each: each.rolling(time=2.0).mean(),
    lambda each: each.rolling(time=2, min_periods=0),
    lambda each: each.rolling(time=2).max(ddof=1),
    lambda each: each.rolling(time=2).count(skipna=True),
    lambda each: each.rolling(time=2).cumsum(),
    lambda each: each.coarsen(depth=2),
    lambda each: each.coarsen(time=0).mean(),
    lambda each: each.coarsen(time=4).mean(),
    lambda each: each.coarsen(time=2, boundary="wrap").mean(),
    lambda each: each.coarsen(time=4, boundary="trim", side={}).mean(),
]
