"""poolkit.ndimage beside scipy.ndimage."""

import inspect

import numpy as np
import pytest
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from comparison import assert_equal
from poolkit import ndimage

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
DTYPES = ["uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
RANKED = ("median_filter", "percentile_filter", "rank_filter")


def pick(generator, choices):
    return choices[generator.integers(len(choices))]


def draw_box(generator, name, shape):
    if name.endswith("1d"):
        size = int(generator.integers(1, pick(generator, [6, 40])))
        origin = int(generator.integers(size)) - size // 2
        axis = int(generator.integers(-len(shape), len(shape)))
        return {"size": size, "axis": axis, "origin": origin, "mode": pick(generator, MODES)}
    axes = generator.permutation(len(shape))[: generator.integers(len(shape)) + 1]
    options = {"axes": tuple((axes - len(shape) * generator.integers(2, size=len(axes))).tolist())}
    if generator.random() < 0.5:
        options, axes = {}, range(len(shape))
    sizes = generator.integers(1, [14, 7, 4][len(axes) - 1] + 1, len(axes))
    options |= pick(generator, [{"size": int(sizes.min())}, {"size": sizes.tolist()}])
    if name != "uniform_filter" and generator.random() < 0.2:
        options["footprint"] = np.ones(np.broadcast_to(options.pop("size"), len(axes)))
    origins = generator.integers(sizes.min(), size=len(axes)) - sizes.min() // 2
    options["origin"] = pick(generator, [0, int(origins[0]), tuple(origins.tolist())])
    modes = [pick(generator, [*MODES, "constant"]) for _ in axes]
    return options | {"mode": modes[0] if name in RANKED or generator.random() < 0.5 else modes}


def draw_call(generator, name):
    rank = generator.integers(1, 4)
    # SciPy's rank filters reflect wrongly where a box is several times as long as the array.
    shape = generator.integers(4 if name in RANKED else 1, [200, 45, 20][rank - 1], rank)
    x = generator.uniform(0, 120, shape).astype(pick(generator, DTYPES), pick(generator, "CF"))
    options = draw_box(generator, name, shape) | {"cval": pick(generator, [0, 7, 60.0, 0.1, 99.75])}
    if name == "percentile_filter":
        options["percentile"] = pick(generator, [0, 100, -100, 50, generator.uniform(-100, 100)])
    if name == "rank_filter":
        size = options["footprint"].size if "footprint" in options else np.prod(options["size"])
        options["rank"] = int(generator.integers(-size, size))
    return x, options


def check_against_scipy(generator, name):
    x, options = draw_call(generator, name)
    other = np.dtype(pick(generator, DTYPES))
    if name in RANKED and x.ndim == 1:
        other = x.dtype  # SciPy's own path for one axis converts cval first, and refuses some outputs.
    ours = x.copy("K")
    output = pick(
        generator, [None, None, other, other.name, np.empty(x.shape, other), np.empty_like(x), ours]
    )
    dtype = x.dtype if output is None else np.dtype(getattr(output, "dtype", output))
    context = f"{name}({x.dtype}{x.shape}, output={dtype}, **{options})"

    result = getattr(ndimage, name)(ours, output=output, **options)
    assert (result.shape, result.dtype) == (x.shape, dtype), context
    assert result is output or not isinstance(output, np.ndarray), context
    assert ours is output or (np.array_equal(ours, x) and not np.shares_memory(ours, result)), context
    if "uniform" not in name:
        np.testing.assert_array_equal(
            result, getattr(scipy.ndimage, name)(x, output=dtype, **options), context
        )
        return
    exact = getattr(scipy.ndimage, name)(x, output=np.float64, **options)
    tolerance = {"float32": 1e-4, "float64": 1e-11}.get(dtype.name, 0.5 + 1e-11)
    np.testing.assert_allclose(result, exact, 0, tolerance, err_msg=context)


@pytest.mark.parametrize("count", [1, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ndimage.__all__)
def test_random_calls(for_seeds, name, count):
    for_seeds(count, lambda generator: check_against_scipy(generator, name))


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_signature_is_scipy_s(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (ndimage, scipy.ndimage))
    assert [each.replace(annotation=each.empty) for each in ours.values()] == list(theirs.values())


IMAGE = np.random.default_rng(0).uniform(0, 200, (9, 21)).astype(np.float32)
BYTES = IMAGE.astype(np.uint8)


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


def test_a_footprint_overrules_size_with_a_warning():
    with pytest.warns(UserWarning, match="size") as caught:
        result = ndimage.maximum_filter(IMAGE, 5, np.ones((3, 3)))
    assert caught[0].filename == __file__
    assert_equal(result, scipy.ndimage.maximum_filter(IMAGE, 3))


def calls_in_any_library(x):
    return [
        ndimage.median_filter(x, 3),
        ndimage.maximum_filter(x, 3, output="float32"),
        ndimage.uniform_filter(x, 3, mode="constant", cval=0.25),
        ndimage.minimum_filter(x, 1),
    ]


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "dask.array"])
def test_other_array_libraries(library):
    x = pytest.importorskip(library).asarray(BYTES)
    x = x.rechunk((4, 8)) if library == "dask.array" else x
    for result, expected in zip(calls_in_any_library(x), calls_in_any_library(BYTES), strict=True):
        assert type(result) is type(x)
        assert getattr(result, "chunks", None) == getattr(x, "chunks", None)
        assert_equal(np.asarray(result), expected)


def test_a_tensor_is_filtered_in_place_and_has_a_gradient():
    import torch

    x = torch.tensor(IMAGE)
    assert ndimage.maximum_filter(x, 3, output=x) is x
    assert_equal(x.numpy(), scipy.ndimage.maximum_filter(IMAGE, 3))
    (gradient,) = torch.autograd.grad(ndimage.uniform_filter(x.requires_grad_()).sum(), x)
    np.testing.assert_allclose(gradient, 1, 1e-6)


@pytest.mark.backends("simulated_gpu", "cupy")
def test_a_cupy_array(backend):
    with getattr(backend, "installed", backend.target)():
        x, output = backend.cupy.asarray(BYTES), backend.cupy.empty(BYTES.shape, BYTES.dtype)
        assert ndimage.median_filter(x, 3, output=output) is output
    assert_equal(output.get(), scipy.ndimage.median_filter(BYTES, 3))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("median_filter", {"footprint": [[0, 1], [1, 1]]}, "footprint is not a full box"),
        ("maximum_filter", {"footprint": np.ones(3)}, "footprint has shape"),
        ("maximum_filter", {}, "size and footprint"),
        ("maximum_filter", {"size": (3, 3, 3)}, "size .* 3 entries"),
        ("maximum_filter", {"size": -3}, "size has the value -3"),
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
        ("uniform_filter", {"output": "pixels"}, "output is 'pixels'"),
        ("uniform_filter", {"input": BYTES > 0}, "bool.* give an output"),
        ("uniform_filter", {"input": IMAGE * 1j, "output": float}, "output has dtype float64"),
        ("maximum_filter", {"input": IMAGE * 1j, "size": 3}, "input has dtype complex64"),
        ("uniform_filter", {"input": np.ma.masked_less(BYTES, 9)}, "input is a masked array"),
        ("rank_filter", {"rank": 9, "size": 3}, "rank has the value 9"),
        ("percentile_filter", {"percentile": 101, "size": 3}, "percentile is 101"),
    ],
)
def test_an_error_names_the_argument(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(ndimage, name)(**{"input": BYTES, **options})
