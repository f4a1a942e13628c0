"""poolkit.ndimage beside scipy.ndimage, on NumPy arrays."""

import array
import inspect
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from comparison import assert_equal
from ndimage_calls import (
    CORRELATIONS,
    DTYPES,
    GAUSSIANS,
    GREY,
    MEANS,
    MODES,
    NAMES,
    RANKS,
    draw_input,
    draw_options,
    pick,
)
from poolkit import ndimage


def check_against_scipy(generator, name):
    x = draw_input(generator, name)
    options, other = draw_options(generator, name, x), np.dtype(pick(generator, DTYPES))
    if name in RANKS and x.ndim == 1:
        # SciPy's own path for one axis overlooks a footprint's holes, and refuses some outputs.
        x, options = x[:, None], options | {"axes": 0}
    if "tophat" in name or "gradient" in name:
        other = np.result_type(x, other)  # So does NumPy's subtraction.
    ours = x.copy("K")
    output = pick(
        generator, [None, None, other, other.name, np.empty(x.shape, other), np.empty_like(x), ours]
    )
    is_array = isinstance(output, np.ndarray)
    context = f"{name}({x.dtype}{x.shape}, output={getattr(output, 'dtype', output)}, **{options})"

    result = getattr(ndimage, name)(ours, output=output, **options)
    expected = getattr(scipy.ndimage, name)(x, output=output.copy() if is_array else output, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), context
    assert result is output if is_array else result.flags.c_contiguous, context
    assert ours is output or (np.array_equal(ours, x) and not np.shares_memory(ours, result)), context
    tolerance = {"float32": 1e-4, "float64": 1e-11}.get(result.dtype.name, 0)
    if name in MEANS:
        expected = getattr(scipy.ndimage, name)(x, output=np.float64, **options)
        np.testing.assert_allclose(result, expected, 0, tolerance or 0.5 + 1e-11, err_msg=context)
    elif name in GAUSSIANS and not tolerance:
        check_whole_gaussian(name, x, result, options, context)
    elif name in (*CORRELATIONS, *GAUSSIANS) and tolerance:
        np.testing.assert_allclose(
            result, expected, 0, tolerance * max(1, abs(expected).max() / 100), err_msg=context
        )
    elif "structure" in options and name in GREY and x.dtype == "float32":
        # SciPy adds the first tap's height in float64, and the others in float32.
        np.testing.assert_allclose(result, expected, 0, 1e-4 if tolerance else 1, err_msg=context)
    else:
        np.testing.assert_array_equal(result, expected, context)


def check_whole_gaussian(name, x, result, options, context):
    """Each pass drops its fraction. SciPy's own rounding can leave a whole number just short of itself."""
    axes = [options["axis"]] if name.endswith("1d") else options.get("axes", range(x.ndim))
    for number, axis in enumerate(axes):
        own = {key: each[number] if isinstance(each, list) else each for key, each in options.items()}
        own = {key: each for key, each in own.items() if key != "axes"} | {"axis": axis, "output": float}
        if x.max() > 2**40:
            return  # A negative derivative has wrapped around, and floats no longer hold its digits.
        x = np.trunc(scipy.ndimage.gaussian_filter1d(x, **own).round(9)).astype(np.int64).astype(result.dtype)
    np.testing.assert_array_equal(result, x, context)


@pytest.mark.parametrize("count", [1, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(3)
def test_random_calls(for_seeds, name, count):
    for_seeds(count, lambda generator: check_against_scipy(generator, name))


def test_the_public_names():
    assert sorted(ndimage.__all__) == sorted([*NAMES, "enable", "disable"])


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_is_scipy_s(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (ndimage, scipy.ndimage))
    assert [each.replace(annotation=each.empty) for each in ours.values()] == list(theirs.values())


IMAGE = np.random.default_rng(0).uniform(0, 200, (9, 21)).astype(np.float32)
BYTES = IMAGE.astype(np.uint8)
CROSS = scipy.ndimage.generate_binary_structure(2, 1)


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("maximum_filter", BYTES, {"size": 3, "mode": "constant", "cval": -np.inf}),
        ("minimum_filter", BYTES, {"size": 3, "mode": "constant", "cval": 1000}),
        ("minimum_filter", BYTES, {"size": 3, "mode": "constant", "cval": -1.5, "output": np.int16}),
        ("maximum_filter", IMAGE, {"size": 3, "mode": "constant", "cval": 1e300}),
        ("maximum_filter", BYTES > 180, {"size": 3}),
        ("maximum_filter", BYTES, {"size": 3, "cval": np.nan}),
        ("maximum_filter", BYTES, {"size": (0, 3.5), "origin": 1}),
        ("maximum_filter", BYTES, {"size": (-1, 3)}),
        ("minimum_filter", BYTES, {"footprint": CROSS, "mode": "constant", "cval": 2.5, "output": float}),
        ("grey_erosion", BYTES // 2 + 9, {"structure": [[0.5, 1.7, -2.5]]}),
        ("grey_dilation", IMAGE.round(), {"structure": [[-np.inf, 1, 2]]}),
        ("white_tophat", BYTES > 50, {"footprint": CROSS}),
        ("correlate1d", BYTES, {"weights": [1, 0, -1]}),
        ("correlate", BYTES, {"weights": np.zeros((3, 3))}),
        ("correlate", np.float32(3), {"weights": 2}),
        ("gaussian_filter", BYTES, {"sigma": 0}),
        ("white_tophat", BYTES.view(np.matrix), {"size": 1}),
        ("gaussian_filter", IMAGE[:0], {"sigma": 1}),
        ("binary_erosion", BYTES > 50, {"structure": np.zeros((3, 3))}),
        ("binary_dilation", BYTES > 190, {"iterations": -1, "mask": BYTES > 60}),
        ("binary_closing", BYTES[:0], {"iterations": 0}),
        ("maximum_filter", BYTES, {"size": {3: 0, 1: 0}.keys(), "axes": {0, 1}}),
        ("median_filter", BYTES, {"size": 3, "mode": "constant", "cval": 2.5, "output": float}),
        ("minimum_filter", BYTES, {"size": 3, "mode": "constant", "cval": 2.5, "output": float}),
        ("maximum_filter", IMAGE / 200, {"size": 3, "output": bool}),
        ("maximum_filter", BYTES.astype(">u2"), {"size": 3}),
        ("maximum_filter", BYTES.tolist(), {"size": 1}),
        ("median_filter", BYTES > 100, {"size": 3}),
        ("median_filter", BYTES, {"size": (3, 2), "axes": (1, 0), "origin": (1, -1)}),
        ("median_filter", BYTES[:0], {"size": 3}),
        ("uniform_filter", BYTES, {"axes": ()}),
        ("uniform_filter", np.float32(3), {}),
    ],
)
def test_unusual_calls(name, x, options):
    assert_equal(getattr(ndimage, name)(x, **options), getattr(scipy.ndimage, name)(x, **options))


def test_a_complex_mean():
    x, options = IMAGE + 1j * IMAGE[::-1], {"mode": "constant", "cval": 2 - 3j}
    expected = scipy.ndimage.uniform_filter(x, **options)
    np.testing.assert_allclose(ndimage.uniform_filter(x, **options), expected, 1e-6, strict=True)


@pytest.mark.parametrize("name", ["correlate", "convolve"])
@pytest.mark.parametrize(("x", "cval"), [(IMAGE, 2), (IMAGE + 1j * IMAGE[::-1], 2 - 3j)])
def test_complex_weights(name, x, cval):
    options = {"weights": [[1, 2j], [0.5 - 1j, 0]], "mode": "constant", "cval": cval}
    expected = getattr(scipy.ndimage, name)(x, **options)
    np.testing.assert_allclose(getattr(ndimage, name)(x, **options), expected, 0, 1e-4, strict=True)


def test_a_derivative_on_a_large_offset():
    x = IMAGE / 100 + np.float32(1e5)
    expected = scipy.ndimage.gaussian_filter(x, 1.5, order=(0, 1))
    np.testing.assert_allclose(ndimage.gaussian_filter(x, 1.5, order=(0, 1)), expected, 0, 1e-7)


def test_smoothing_keeps_a_flat_integer_image():
    x = np.arange(256, dtype=np.uint8).repeat(9).reshape(256, 9)
    assert_equal(ndimage.gaussian_filter1d(x, 1.3), x)


def test_smoothing_keeps_the_mean_of_float32():
    x = np.random.default_rng(0).uniform(1, 2, (200, 200)).astype(np.float32)
    assert ndimage.gaussian_filter(x, 1).mean(dtype=float) == pytest.approx(x.mean(dtype=float), rel=1e-8)


def test_a_gaussian_far_wider_than_the_array():
    expected = scipy.ndimage.gaussian_filter(IMAGE, 500)
    np.testing.assert_allclose(ndimage.gaussian_filter(IMAGE, 500), expected, 1e-5)


def test_the_parts_of_a_complex_mean_stay_apart():
    x = np.array([1, complex(2, np.inf), 3, 4, 5], np.complex64)
    result = ndimage.uniform_filter(x, 3, mode="nearest")
    np.testing.assert_allclose(result.real, [4 / 3, 2, 3, 4, 14 / 3], 1e-6)
    assert result.imag.tolist() == [np.inf, np.inf, np.inf, 0, 0]


def test_a_real_output_for_a_complex_result_is_promoted_with_a_warning():
    with pytest.warns(UserWarning, match="promoting specified output dtype to complex"):
        assert ndimage.uniform_filter(IMAGE * 1j, output=float).dtype == np.complex128


@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize("name", ["maximum_filter", "uniform_filter"])
@pytest.mark.sampled(3)
def test_a_size_far_beyond_the_array(name, mode):
    x, options = BYTES[:5, :8].astype(int), {"mode": mode, "cval": 190}
    calls = [
        {"size": 10**5},
        {"size": (30_000, 11), "origin": (-14_999, 4)},
        {"size": (7, 40), "origin": (3, -19)},
    ]
    for call in calls:
        exact = getattr(scipy.ndimage, name)(x, output=float, **call, **options)
        tracemalloc.start()
        result = getattr(ndimage, name)(x, **call, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 64 << 20
        np.testing.assert_allclose(result, exact, 0, 0.5 + 1e-9)


def test_an_integer_mean_is_rounded_once_and_half_to_even():
    sums = sliding_window_view(np.pad(BYTES, ((1, 0), (1, 0)), "symmetric"), (2, 2)).sum((2, 3))
    assert_equal(ndimage.uniform_filter(BYTES, 2), np.round(sums / 4).astype(np.uint8))


@pytest.mark.parametrize("name", ["maximum_filter", "minimum_filter", "uniform_filter", "median_filter"])
def test_nan_reaches_exactly_the_boxes_that_hold_it(name):
    x = IMAGE.copy()
    x[0, 3] = x[5, 8] = np.nan
    assert_equal(np.isnan(getattr(ndimage, name)(x, 3)), scipy.ndimage.maximum_filter(np.isnan(x), 3))


def test_an_output_that_overlaps_the_input():
    memory = IMAGE.copy()
    ndimage.maximum_filter(memory[:-1], 3, output=memory[1:])
    assert_equal(memory[1:], scipy.ndimage.maximum_filter(IMAGE[:-1], 3))


class OnlyAnArrayMethod:
    def __init__(self, values, *, copies=False):
        self.values, self.copies = np.array(values), copies

    def __array__(self, dtype=None, copy=None):
        return self.values.copy() if self.copies else self.values


def array_like(kind, values, folder):
    if kind in ("xarray", "lazy xarray"):
        result = pytest.importorskip("xarray").DataArray(values)
        return result.chunk(2) if kind == "lazy xarray" else result
    makers = {
        "pandas": lambda: pytest.importorskip("pandas").Series(values),
        "zarr": lambda: pytest.importorskip("zarr").array(np.array(values)),
        "h5py": lambda: pytest.importorskip("h5py").File(folder / "x", "w").create_dataset("x", data=values),
        "memoryview": lambda: memoryview(np.array(values)),
        "array": lambda: array.array("d", values),
        "__array__": lambda: OnlyAnArrayMethod(values),
    }
    return makers[kind]()


@pytest.mark.parametrize(
    "kind", ["xarray", "lazy xarray", "pandas", "zarr", "h5py", "memoryview", "array", "__array__"]
)
def test_an_output_that_is_an_array_like_is_written(kind, tmp_path):
    x = array_like(kind, [2.0, 3, 90, 4, 5], tmp_path)
    returned = ndimage.median_filter(x, 3, output=x)
    assert np.asarray(x).tolist() == np.asarray(returned).tolist() == [2, 3, 4, 5, 5]


def test_a_labelled_output_takes_an_input_without_a_unit():
    output = pytest.importorskip("xarray").DataArray(np.zeros(5), attrs={"units": "K"})
    ndimage.median_filter([2.0, 3, 90, 4, 5], 3, output=output)
    assert output.values.tolist() == [2, 3, 4, 5, 5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["astropy.units", "pint"])
def test_a_quantity_keeps_its_unit(library):
    units = pytest.importorskip(library)
    x = units.Quantity(np.array([2.0, 3, 90, 4, 5]), "km")
    assert (ndimage.median_filter(x, 3) == units.Quantity([2, 3, 4, 5, 5], "km")).all()
    assert ndimage.median_filter(x, 3, output=x) is x
    assert (x == units.Quantity([2, 3, 4, 5, 5], "km")).all()


def test_a_repeated_call_reads_its_footprint_afresh_and_keeps_no_input():
    footprint, x = CROSS.copy(), BYTES.copy()
    for name in ("maximum_filter", "white_tophat"):
        for table in (footprint, footprint, CROSS):
            expected = getattr(scipy.ndimage, name)(x, footprint=table)
            assert_equal(getattr(ndimage, name)(x, footprint=table), expected)
            footprint[0, 0] ^= True
        footprint[...] = CROSS
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_a_footprint_overrules_size_with_a_warning():
    for _ in range(2):
        with pytest.warns(UserWarning, match="size") as caught:
            result = ndimage.maximum_filter(IMAGE, 5, np.ones((3, 3)))
    assert caught[0].filename == __file__
    assert_equal(result, scipy.ndimage.maximum_filter(IMAGE, 3))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("median_filter", {"footprint": CROSS, "mode": ["wrap", "reflect"]}, "mode is a sequence"),
        ("median_filter", {"footprint": np.ones((0, 3))}, "footprint has shape"),
        ("correlate", {"weights": [1, 2]}, "weights has shape"),
        ("correlate", {"weights": [[1, np.nan]]}, "weights holds"),
        ("convolve1d", {"weights": [1, 2], "origin": 1}, "origin has the value 1"),
        ("convolve1d", {"weights": [1j], "mode": "constant", "cval": 1j}, "cval is 1j"),
        ("gaussian_filter", {"sigma": np.nan}, "sigma is nan"),
        ("gaussian_filter", {"sigma": 1, "order": -1}, "order has the value -1"),
        ("gaussian_filter1d", {"sigma": 1, "radius": 1.5}, "radius has the value 1.5"),
        ("grey_erosion", {}, "size, footprint and structure"),
        ("grey_erosion", {"structure": [[1, np.nan]]}, "structure holds NaN"),
        ("grey_erosion", {"structure": np.ones((5, 5)), "footprint": CROSS}, "structure has shape"),
        ("binary_erosion", {"iterations": 1.5}, "iterations has the value 1.5"),
        ("binary_erosion", {"mask": CROSS}, "mask has shape"),
        ("maximum_filter", {"footprint": np.ones(3)}, "footprint has shape"),
        ("maximum_filter", {}, "size and footprint"),
        ("maximum_filter", {"size": (3, 3, 3)}, "size .* 3 entries"),
        ("maximum_filter", {"size": np.nan}, "size has the value nan"),
        ("median_filter", {"size": 2.5}, "size has the value 2.5"),
        ("uniform_filter1d", {"size": 0}, "size has the value 0"),
        ("uniform_filter1d", {"size": 3, "axis": 2}, "axis has the value 2"),
        ("uniform_filter", {"axes": (0, -2)}, "axes"),
        ("uniform_filter", {"size": 4, "origin": 2}, "origin has the value 2"),
        ("uniform_filter", {"mode": "symmetric"}, "mode is 'symmetric'"),
        ("uniform_filter", {"mode": "constant", "cval": np.inf}, "cval is inf"),
        ("median_filter", {"size": 3, "mode": "constant", "cval": np.nan}, "cval is nan"),
        ("uniform_filter", {"output": np.empty(3)}, "output has shape"),
        ("uniform_filter", {"output": np.broadcast_to(0, BYTES.shape)}, "output is read-only"),
        ("uniform_filter", {"output": OnlyAnArrayMethod(BYTES, copies=True)}, "output .* only copies"),
        ("maximum_filter", {"footprint": np.zeros((3, 3))}, "footprint has no true element"),
        ("uniform_filter", {"output": "pixels"}, "output is 'pixels'"),
        ("uniform_filter", {"input": BYTES > 0}, "bool.* give an output"),
        ("uniform_filter", {"input": IMAGE * 1j, "output": "float64"}, "output has dtype float64"),
        ("maximum_filter", {"input": IMAGE * 1j, "size": 3}, "input has dtype complex64"),
        ("uniform_filter", {"input": np.ma.masked_less(BYTES, 9)}, "input is a masked array"),
        ("rank_filter", {"rank": 9, "size": 3}, "rank has the value 9"),
        ("percentile_filter", {"percentile": 101, "size": 3}, "percentile is 101"),
    ],
)
def test_an_error_names_the_argument_and_has_scipy_s_class(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message) as ours:
        getattr(ndimage, name)(**{"input": BYTES, **options})
    try:
        getattr(scipy.ndimage, name)(**{"input": BYTES, **options})
    except Exception as theirs:
        assert isinstance(ours.value, type(theirs))
