"""Arrays that carry more than their values: quantities keep their unit, and nothing is dropped in silence."""

import collections
import warnings

import astropy.nddata
import astropy.table
import dask.array as da
import numpy as np
import pandas as pd
import pint
import pytest
import torch
import xarray
from astropy import units
from astropy.utils.masked import Masked

import poolkit as pk
import poolkit.ndimage
import poolkit.onnx
import poolkit.tf
import poolkit.torch
from comparison import as_tuple, assert_matches
from test_awkward_arrays import behind_array_method, call, clean_arrays, each_function

X = np.array([1.0, 999, 3, 5])
HIDDEN = X > 9
PINT = pint.UnitRegistry()
METRE = PINT.m


def undeclared(chunk):
    """A Dask array that claims to have plain chunks."""
    return da.zeros(X.shape).map_blocks(lambda _: chunk, meta=np.empty(0))


MASKED = {
    "astropy": lambda: Masked(X, HIDDEN),
    "astropy quantity": lambda: Masked(X * units.m, HIDDEN),
    "NDData": lambda: astropy.nddata.NDData(X, mask=HIDDEN),
    "CCDData": lambda: astropy.nddata.CCDData(X, mask=HIDDEN, unit="adu"),
    "pandas array": lambda: pd.array([1, None, 3, 5], "Int64"),
    "pandas series": lambda: pd.Series([1, None, 3, 5], dtype="Float32"),
    "pandas frame": lambda: pd.DataFrame({"a": X, "b": pd.array([1, None, 3, 5])}),
    "torch": lambda: torch.masked.masked_tensor(torch.tensor(X), torch.tensor(~HIDDEN)),
    "in xarray": lambda: xarray.DataArray(Masked(X, HIDDEN)),
    "in Dask": lambda: da.from_array(Masked(X, HIDDEN), asarray=False, name=False),
    "in Dask, undeclared": lambda: undeclared(Masked(X, HIDDEN)),
    "behind __array__": lambda: behind_array_method(Masked(X, HIDDEN)),
    "in a list": lambda: [[Masked(X, HIDDEN)]],
    "in a deque": lambda: collections.deque([np.ma.array(X, mask=HIDDEN)]),
    "behind __array__ in a list": lambda: [behind_array_method(np.ma.array(X, mask=HIDDEN))],
}

WITH_UNIT = {
    "column": lambda: astropy.table.Column(X, unit="m"),
    "CCDData": lambda: astropy.nddata.CCDData(X, unit="m"),
    "in xarray": lambda: xarray.DataArray(X * METRE),
    "xarray's attribute": lambda: xarray.DataArray(X, attrs={"units": "m"}),
    "in Dask": lambda: da.from_array(X * units.m, asarray=False, name=False),
    "in Dask, undeclared": lambda: undeclared(X * units.m),
    "in a list": lambda: [X * units.m],
}

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype|stripped)")


@pytest.mark.parametrize("kind", MASKED)
def test_a_mask_of_any_library_is_refused(kind):
    x = MASKED[kind]()
    with pytest.raises(TypeError, match=r"x is a masked.*nodata"):
        np.asarray(pk.avg_pool(x, 2, axes=-1))


@each_function
@pytest.mark.sampled(2)
def test_each_array_of_each_function(function):
    arrays = clean_arrays(function)
    expected = call(function, arrays)
    for place, array in enumerate(arrays):
        with pytest.raises(TypeError, match="mask"):
            call(function, [*arrays[:place], Masked(array), *arrays[place + 1 :]])
    for _ in range(2):
        quantities = [
            units.Quantity(each, "Jy", dtype=None) if each.dtype == arrays[0].dtype else each
            for each in arrays
        ]
        with warnings.catch_warnings(action="error"):
            values, *indices = as_tuple(call(function, quantities))
        assert values.unit == units.Jy ** (2 if "var_pool" in str(function) else 1)
        assert_matches((values.value, *indices), as_tuple(expected))


@pytest.mark.parametrize("one", [1 * units.km, 1 * PINT.km], ids=["astropy", "Pint"])
def test_a_quantity_gives_a_quantity(one):
    x = np.array([1.0, 3, 5, 9]) * one
    for result, expected in [
        (pk.avg_pool(x, 2), [2, 7] * one),
        (pk.sum_pool(x, 2, where=X < 9), [1, 14] * one),
        (pk.var_pool(x, 2), [1, 4] * one**2),
        (pk.std_pool(x, 2), [1, 2] * one),
        (pk.pyramid(x, reduce="avg")[1], [4.5] * one),
    ]:
        assert (type(result), str(result)) == (type(x), str(np.ones(1) * expected))
    out = (np.zeros(2) * one, np.zeros(2, np.int64))
    assert pk.max_pool(x, 2, return_indices=True, out=out)[0] is out[0]
    assert (out[0] == [3, 9] * one).all()
    with pytest.raises(ValueError, match="out has the unit"):
        pk.var_pool(x, 2, out=out[0])


def test_a_quantity_keeps_its_dtype_mask_and_library():
    result = pk.max_pool(units.Quantity(X.astype(">i2"), "m", dtype=None, copy=False), 2)
    assert (result.dtype, result.unit, result.value.tolist()) == (np.int16, units.m, [999, 5])
    assert pk.avg_pool(PINT.Quantity(np.ma.array(X, mask=HIDDEN), "m"), 2).magnitude.tolist() == [1, 4]
    assert isinstance(pk.avg_pool(PINT.Quantity(da.from_array(X), "m"), 2).magnitude, da.Array)


def test_units_with_an_offset_or_a_logarithm():
    celsius, magnitudes = PINT.Quantity(X, "degC"), X * units.ABmag
    assert [pool(celsius, 2).units for pool in (pk.avg_pool, pk.std_pool, pk.var_pool)] == [
        PINT.degC,
        PINT.delta_degC,
        PINT.delta_degC**2,
    ]
    assert [pool(magnitudes, 2).unit for pool in (pk.avg_pool, pk.var_pool)] == [units.ABmag, units.mag**2]
    for x in (celsius, magnitudes):
        with pytest.raises(TypeError, match="unit"):
            pk.sum_pool(x, 2)


def test_a_filter_s_differences_have_no_offset():
    nd, celsius = poolkit.ndimage, PINT.Quantity(X, "degC")
    assert nd.gaussian_filter(celsius, 1).units == nd.grey_opening(celsius, 3).units == PINT.degC
    assert nd.gaussian_filter(celsius, 1, 1).units == PINT.delta_degC
    assert nd.gaussian_filter1d(celsius, 1, order=1).units == PINT.delta_degC
    for filter in (nd.white_tophat, nd.black_tophat, nd.morphological_gradient):
        assert filter(X * units.ABmag, 3).unit == units.mag
        result = filter(celsius, 3)
        assert (result.units, result.magnitude.tolist()) == (PINT.delta_degC, filter(X, 3).tolist())
        assert filter(celsius, 3, output=result) is result
        with pytest.raises(ValueError, match="output has the unit"):
            filter(celsius, 3, output=celsius.copy())
    for filter in (nd.correlate, nd.convolve, nd.correlate1d, nd.convolve1d):
        assert filter(X * units.m, [1, 1]).unit == units.m
        with pytest.raises(TypeError, match="unit"):
            filter(celsius, [1, 1])


@pytest.mark.parametrize("unit", [units.cm, PINT.cm, units.percent], ids=str)
def test_weights_or_heights_with_a_unit_are_refused(unit):
    x, table = X * units.m, np.ones(2) * unit
    for name, pool in [
        ("heights", lambda: pk.max_pool(x, 2, heights=table)),
        ("weights", lambda: pk.sum_pool(x, 2, weights=(table,))),
        ("weights", lambda: pk.sum_pool(x, 2, weights=list(table))),
        ("structure", lambda: poolkit.ndimage.grey_dilation(x, structure=table)),
        ("weights", lambda: poolkit.ndimage.correlate(x, table)),
    ]:
        with pytest.raises(TypeError, match=f"{name} has the unit"):
            pool()


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: poolkit.tf.MaxPool(x, [1, 1, 2, 1], [1] * 4, "VALID"),
        lambda x: poolkit.ndimage.maximum_filter(x, 2),
        lambda x: poolkit.tf.SpaceToDepth(x, 2),
        lambda x: poolkit.onnx.GlobalAveragePool._run(None, x),
    ],
)
def test_drop_ins(pool):
    x = X.reshape(1, 2, 2, 1)
    with pytest.raises(TypeError, match="mask"):
        pool(Masked(x))
    with pytest.warns(UserWarning, match="unit"):
        pool(xarray.DataArray(x, attrs={"units": "m"}))


def test_a_masked_tensor_in_pytorch_s_drop_in():
    x = torch.masked.masked_tensor(torch.tensor(X[None]), torch.tensor(~HIDDEN[None]))
    with pytest.raises(TypeError, match="mask"):
        poolkit.torch.avg_pool1d(x, 2)


def test_a_masked_out_or_number_is_refused():
    with pytest.raises(TypeError, match="out is a masked"):
        pk.max_pool(X, 2, out=Masked(np.zeros(2)))
    with pytest.raises(TypeError, match="nodata is a masked"):
        pk.max_pool(X, 2, nodata=np.ma.masked)


@pytest.mark.parametrize(
    "x",
    [
        pd.Series(X, ["mask", "unit", "units", "data"]),
        pd.array(X, "Int64"),
        pd.DataFrame({"mask": X, "unit": X}).T,
        xarray.DataArray(X, {"mask": ("t", HIDDEN), "unit": ("t", X)}, "t"),
        astropy.nddata.NDDataArray(X),
        astropy.table.Column(X),
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_only_resembles_them_passes(x):
    with warnings.catch_warnings(action="error"):
        assert pk.max_pool(x, 2, axes=-1).ravel()[:2].tolist() == [999, 5]


@pytest.mark.parametrize("kind", WITH_UNIT)
def test_a_lost_unit_is_warned_of(kind):
    pk.sum_pool(astropy.table.Column(X), 2, axes=-1)
    x = WITH_UNIT[kind]()
    with pytest.warns(UserWarning, match="x has the unit m"):
        assert np.asarray(pk.sum_pool(x, 2, axes=-1)).ravel().tolist() == [1000, 8]


@pytest.mark.filterwarnings("ignore:.*the unit")
def test_out_takes_only_values_of_its_own_unit():
    out = np.zeros(2) * units.Jy
    assert pk.sum_pool(X * units.Jy, 2, out=out) is out
    for pool, x in ((pk.max_pool, X * units.mJy), (pk.max_pool, X), (pk.var_pool, X * units.Jy)):
        with pytest.raises(ValueError, match="out has the unit Jy"):
            pool(x, 2, out=out)
    with pytest.raises(ValueError, match="output has the unit Jy"):
        poolkit.ndimage.maximum_filter(X[:2] * units.mJy, 2, output=out)
    assert out.value.tolist() == [1000, 8]
    pk.sum_pool(X, 2, out=astropy.table.Column(np.zeros(2)))
    with pytest.raises(ValueError, match="unit"):
        pk.sum_pool(X, 2, out=astropy.table.Column(np.zeros(2), unit="m"))


def test_rows_in_different_units_are_refused():
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="units"):
        pk.sum_pool([X * units.m, X * units.km], 2)
