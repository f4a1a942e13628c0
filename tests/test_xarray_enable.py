"""xarray's own rolling and coarsen, with poolkit switched on and off."""

import re

import dask.array
import numpy as np
import pytest
import xarray as xr

import poolkit as pk
import poolkit.xarray
from poolkit._switch import payoff
from poolkit.xarray import _rolling, _serving
from xarray_cases import (
    DAYS,
    DIMENSIONS,
    DTYPES,
    ODD_CALLS,
    SERIES,
    STATISTICS,
    assert_same,
    draw_keywords,
    draw_object,
    draw_windows,
    one_or_each,
    pick,
    refuse_to_compute,
    variables_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(payoff, "always", True)
    with xr.set_options(use_bottleneck=False, use_numbagg=False):
        yield
    poolkit.xarray.disable()


def outcomes_of_unchanged(call):
    """Checks that the result, with its chunks, or the error is the same with the switch on as off."""
    try:
        expected = call()
    except Exception as error:
        with poolkit.xarray.enable(), pytest.raises(type(error), match=re.escape(str(error))):
            call()
    else:
        with poolkit.xarray.enable(), dask.config.set(scheduler=refuse_to_compute):
            result = call()
        chunks = [[each.chunks for each in variables_of(obj).values()] for obj in (result, expected)]
        assert chunks[0] == chunks[1]
        assert_same(*(obj.compute(scheduler="synchronous") for obj in (result, expected)))
    return {outcome for _, _, outcome in pk.usage()}


@pytest.mark.parametrize("count", [1, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("kind", ["rolling", "coarsen"])
@pytest.mark.sampled(3)
def test_random_calls(for_seeds, kind, statistic, count):
    def compare(generator):
        windows = draw_windows(generator)
        obj = draw_object(generator, {name: generator.integers(12, 24) for name in DIMENSIONS})
        if generator.random() < 0.3:
            obj = obj.chunk({name: int(generator.integers(6, 24)) for name in windows})
        keywords = draw_keywords(generator, statistic)
        if kind == "rolling":
            center = one_or_each(generator, windows, [False, True])
            options = {"min_periods": pick(generator, [None, 1, 3]), "center": center}
        else:
            side = one_or_each(generator, windows, ["left", "right"])
            options = {"boundary": pick(generator, ["trim", "pad"]), "side": side}
            keywords = keywords if generator.random() < 0.3 else {}
        print(obj, windows, options, keywords)
        outcomes = outcomes_of_unchanged(
            lambda: getattr(getattr(obj, kind)(windows, **options), statistic)(**keywords)
        )
        allowed = {"served", "the sum may wrap around"} | (
            {"keywords"} if kind == "coarsen" and keywords else set()
        )
        if options.get("boundary") == "pad" and _serving._coarsen_always_pads():
            allowed |= {f"dtype {name}" for name in DTYPES if "int" in name}
        assert outcomes and outcomes <= allowed

    for_seeds(count, compare)


@pytest.mark.parametrize("call", ODD_CALLS)
@pytest.mark.sampled(2)
def test_odd_calls_and_errors_stay_xarray_s(call):
    for obj in (SERIES, SERIES.to_dataset()):
        assert not any("raised" in each for each in outcomes_of_unchanged(lambda obj=obj: call(obj)))


HUGE, WET = xr.DataArray(np.full(6, 2**62), dims="time"), SERIES > 3


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (lambda: SERIES.cumulative("time").max(), "served"),
        (lambda: SERIES.astype(">f8").rolling(time=2).max(), "served"),
        (lambda: SERIES.astype(">f8").coarsen(time=2).max(), "served"),
        (lambda: SERIES.fillna(np.inf).rolling(time=2).mean(), "served"),
        (lambda: SERIES.time.rolling(time=2).max(), "served"),
        (lambda: WET.rolling(time=2).sum(), "served"),
        (lambda: WET.coarsen(time=2).max(), "served"),
        (lambda: WET.rolling(time=2).max(), "dtype bool"),
        (lambda: WET.coarsen(time=4, boundary="pad").max(), "dtype bool"),
        (lambda: SERIES.astype("float16").rolling(time=2).mean(), "dtype float16"),
        (lambda: DAYS.coarsen(time=2).max(), f"dtype {DAYS.dtype}"),
        (lambda: (HUGE // 8).coarsen(time=3).sum(), "served"),
        (lambda: HUGE.coarsen(time=3).sum(), "the sum may wrap around"),
        (lambda: HUGE.chunk().rolling(time=3).mean(), "the sum may wrap around"),
        (lambda: SERIES[:0].rolling(time=3).mean(), "small array"),
        (lambda: SERIES.coarsen(time=7, boundary="trim").mean(), "small array"),
        (lambda: SERIES.rolling(time=2).sum(dtype="float32"), "keywords"),
        (lambda: SERIES.coarsen(time=2).std(ddof=1), "keywords"),
        (lambda: SERIES.time.coarsen(time=2).mean(), "unusual arguments"),
    ],
)
def test_the_outcome(call, outcome):
    assert outcomes_of_unchanged(call) == {outcome}


def test_skipna_of_coarsen_reaches_the_coordinates_where_xarray_takes_it():
    outcomes = outcomes_of_unchanged(lambda: SERIES.coarsen(time=4, boundary="pad").max(skipna=False))
    assert outcomes == {"served" if _serving._coarsen_takes_skipna() else "keywords"}


def test_data_with_a_unit_is_left_to_xarray():
    import pint

    obj = SERIES.copy(data=pint.Quantity(SERIES.values, "mm"))
    with poolkit.xarray.enable():
        assert str(obj.coarsen(time=3).max().data.units) == "millimeter"
    assert pk.usage() == {("xarray", "coarsen.max", "special kind of array"): 1}


def test_each_variable_of_a_dataset_counts_once():
    dataset = xr.Dataset({"rain": SERIES, "snow": SERIES * 2, "wind": SERIES * 1j, "station": "Kew"})
    outcomes_of_unchanged(lambda: dataset.rolling(time=2).mean())
    operator = ("xarray", "rolling.mean")
    assert pk.usage() == {(*operator, "served"): 2, (*operator, "dtype complex128"): 1}


def test_bottleneck_keeps_the_calls_that_xarray_gives_it():
    pytest.importorskip("bottleneck")
    with xr.set_options(use_bottleneck=True):
        assert outcomes_of_unchanged(lambda: SERIES.rolling(time=2).std(ddof=1)) == {"bottleneck is on"}
        assert outcomes_of_unchanged(lambda: SERIES.coarsen(time=2).max()) == {"served"}


def test_xarray_takes_over_if_poolkit_fails(monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(_rolling, "pool", fail)
    assert outcomes_of_unchanged(lambda: SERIES.rolling(time=2).max()) == {"poolkit raised MemoryError"}


def test_only_calls_that_repay_their_compilation_are_served(monkeypatch):
    monkeypatch.setattr(payoff, "always", False)
    monkeypatch.setattr(payoff, "_saved", {True: {}, False: {}})
    small, large = (xr.DataArray(dask.array.ones(size), dims="time") for size in (2**22, 2**26))
    with poolkit.xarray.enable():
        SERIES.coarsen(time=2).max()
        large.rolling(time=3).max()
        for _ in range(8):
            small.rolling(time=3).max()
    assert pk.usage() == {
        ("xarray", "coarsen.max", payoff.SMALL): 1,
        ("xarray", "rolling.max", payoff.NOT_YET): 4,
        ("xarray", "rolling.max", "served"): 5,
    }


def methods():
    objects = [make(time=2) for obj in (SERIES, SERIES.to_dataset()) for make in (obj.rolling, obj.coarsen)]
    return [dict(vars(kind)) for each in objects for kind in type(each).__mro__]


def test_switching_twice_and_back():
    before = methods()
    poolkit.xarray.enable()
    with poolkit.xarray.enable():
        kept = SERIES.rolling(time=2).max
    kept()
    poolkit.xarray.disable()
    poolkit.xarray.disable()
    kept()
    assert pk.usage() == {("xarray", "rolling.max", "served"): 1}
    assert methods() == before


def test_a_missing_hook_changes_nothing(monkeypatch):
    before = methods()
    with monkeypatch.context() as patch:
        patch.delattr(xr.Variable, "coarsen")
        with pytest.raises(RuntimeError, match=r"xarray .* lacks a hook .*coarsen.*nothing was changed"):
            poolkit.xarray.enable()
    assert methods() == before
