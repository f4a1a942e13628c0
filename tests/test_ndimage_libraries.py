"""poolkit.ndimage on PyTorch, JAX, Dask and CuPy arrays."""

import numpy as np
import pytest
import scipy.ndimage

import poolkit as pk
from comparison import assert_equal
from ndimage_calls import NAMES, draw_input, draw_options
from poolkit import ndimage

LIBRARIES = ["torch", "jax.numpy", "dask.array"]
IMAGE = np.random.default_rng(0).uniform(0, 200, (9, 21)).astype(np.float32)
BYTES = IMAGE.astype(np.uint8)


def in_library(library, x):
    array = pytest.importorskip(library).asarray(x)
    return array.rechunk(7) if library == "dask.array" else array


def check_beside_numpy(library, name, x, options, context=""):
    given = in_library(library, x)
    own = {key: in_library(library, each) if key == "mask" else each for key, each in options.items()}
    result, expected = getattr(ndimage, name)(given, **own), getattr(ndimage, name)(x, **options)
    assert type(result) is type(given), context
    assert library != "torch" or result.is_contiguous(), context
    tolerance = 2e-6 * max(1, abs(expected).max()) if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(np.asarray(result), expected, 0, tolerance, err_msg=context, strict=True)


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.sampled(26)
def test_random_calls(for_seeds, library, name, count):
    def check(generator):
        x = draw_input(generator, name)
        x = x.astype(x.dtype.name.replace("64", "32")) if library == "jax.numpy" else x
        options = draw_options(generator, name, x)
        check_beside_numpy(library, name, x, options, f"{name}({x.dtype}{x.shape}, **{options})")

    for_seeds(count, check)


@pytest.mark.parametrize("library", LIBRARIES)
def test_conversions(library):
    check_beside_numpy(library, "maximum_filter", BYTES.T, {"size": 3, "output": "float32"})
    check_beside_numpy(library, "uniform_filter", BYTES, {"mode": "constant", "cval": 0.25})
    check_beside_numpy(library, "minimum_filter", BYTES, {"size": 1})
    check_beside_numpy(library, "uniform_filter", IMAGE + 1j * IMAGE[::-1], {"size": (1, 3)})


@pytest.mark.parametrize("is_declared", [True, False])
def test_masked_dask_chunks_are_refused(is_declared):
    da = pytest.importorskip("dask.array")
    x = da.from_array(np.ma.masked_equal([1.0, 5, 999, 8], 999), 2)
    x = x if is_declared else x.map_blocks(lambda chunk: chunk, meta=np.zeros(0))
    with pytest.raises(TypeError, match="input is a masked array"):
        ndimage.correlate(x, [1, 1, 1]).compute()
    with pytest.raises(TypeError, match="mask is a masked array"):
        ndimage.binary_erosion(da.ones(4), mask=x).compute()
    for weighed in (lambda: ndimage.correlate(np.ones(4), x), lambda: pk.sum_pool(np.ones(4), 4, weights=x)):
        with pytest.raises(TypeError, match="weights is a masked array"):
            weighed()


def test_dask_keeps_its_chunks():
    x = in_library("dask.array", BYTES)
    assert ndimage.white_tophat(x, 3).chunks == x.chunks


@pytest.mark.parametrize("is_compiled", [False, True])
def test_jax_loses_no_digit_of_a_32_bit_integer(is_compiled):
    import jax

    x = np.arange(9, dtype=np.int32) + 2**27 + 5
    calls = [
        lambda a: ndimage.uniform_filter(a, 3, mode="constant", cval=0.5),
        lambda a: ndimage.uniform_filter(a.astype("float32"), 3, output="int32"),
        lambda a: ndimage.uniform_filter(a.reshape(3, 3), 5),
        lambda a: ndimage.maximum_filter(a, 3, mode="constant", cval=2**31 + 1, output="uint32"),
    ]
    for call in calls:
        assert_equal(np.asarray((jax.jit(call) if is_compiled else call)(jax.numpy.asarray(x))), call(x))


def test_a_tensor_is_filtered_in_place_and_has_a_gradient():
    import torch

    x = torch.tensor(IMAGE)
    assert ndimage.maximum_filter(x, 3, output=x) is x
    assert_equal(x.numpy(), scipy.ndimage.maximum_filter(IMAGE, 3))
    (gradient,) = torch.autograd.grad(ndimage.uniform_filter(x.requires_grad_()).sum(), x)
    np.testing.assert_allclose(gradient, 1, 1e-6)


RING = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]], bool)
DIFFERENTIABLE = {
    "median_filter": {"footprint": RING},
    "white_tophat": {"footprint": RING, "structure": RING / 7, "mode": "wrap"},
    "morphological_gradient": {"size": (2, 3), "mode": "constant", "cval": 0.5},
    "convolve": {"weights": [[1, -2], [0.5, 3]], "mode": "mirror"},
    "correlate1d": {"weights": [1, 2j]},
    "gaussian_filter": {"sigma": 0.6, "order": (0, 1)},
    "gaussian_filter1d": {"sigma": 0.6},
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.sampled(7)
def test_gradients(name):
    import jax
    import torch

    def call(a):
        return getattr(ndimage, name)(a, **DIFFERENTIABLE[name])

    values, upstream = np.random.default_rng(0).random((2, 5, 6), np.float32)
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, x)
    (expected,) = torch.autograd.grad((call(x).real * torch.tensor(upstream)).sum(), x)
    gradient = jax.jit(jax.grad(lambda a: (call(a).real * upstream).sum()))(values)
    np.testing.assert_allclose(gradient, expected.float(), 0, 1e-5, strict=True)


def test_constants_of_the_input_s_library_get_no_gradient():
    import torch

    x, weights = torch.tensor(IMAGE), torch.tensor([1.0, 2.0, 4.0])
    np.testing.assert_allclose(ndimage.convolve1d(x, weights), ndimage.convolve1d(IMAGE, [1, 2, 4]), 1e-6)
    with pytest.raises(TypeError, match="weights requires a gradient"):
        ndimage.convolve1d(x, weights.requires_grad_())


@pytest.mark.parametrize("library", [*LIBRARIES, "jax.jit"])
def test_iterations_until_nothing_changes(library):
    def call(x, mask):
        return ndimage.binary_dilation(x, iterations=0, mask=mask)

    arrays = BYTES > 195, BYTES > 70
    call = pytest.importorskip("jax").jit(call) if library == "jax.jit" else call
    result = call(*[in_library(library.replace("jit", "numpy"), each) for each in arrays])
    assert_equal(np.asarray(result), scipy.ndimage.binary_propagation(arrays[0], mask=arrays[1]))


SIZED_BY_SHAPE = {
    "percentile": lambda nd, a: nd.percentile_filter(a, 40, a.shape[0] // 4),
    "percentile 100": lambda nd, a: nd.percentile_filter(a, 100, a.shape[0] // 4),
    "rank": lambda nd, a: nd.rank_filter(a, -1, a.shape[0] // 4),
    "traced rank": lambda nd, a: nd.rank_filter(a, a.shape[0] // 8, 5),
    "median": lambda nd, a: nd.median_filter(a, a.shape[0] // 4),
    "maximum": lambda nd, a: nd.maximum_filter(a, a.shape[0] // 4),
    "minimum 1d": lambda nd, a: nd.minimum_filter1d(a, a.shape[0] // 4),
    "mean": lambda nd, a: nd.uniform_filter(a, a.shape[0] // 4),
    "origin": lambda nd, a: nd.maximum_filter(a, 7, origin=a.shape[0] // 8),
    "beyond the example": lambda nd, a: nd.maximum_filter(a, 13, mode="wrap"),
}


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:.*deprecated")
@pytest.mark.parametrize("example", [4, 12])
@pytest.mark.parametrize("name", SIZED_BY_SHAPE)
def test_a_traced_size_follows_the_shape(name, example):
    import torch

    call, x = SIZED_BY_SHAPE[name], IMAGE.ravel()[:28]
    traced = torch.jit.trace(lambda a: call(ndimage, a), torch.rand(example), check_trace=False)
    np.testing.assert_allclose(traced(torch.from_numpy(x)), call(scipy.ndimage, x), 1e-6)


@pytest.mark.slow
def test_boxes_and_gaussians_compile_into_one_graph():
    import torch

    def call(a):
        a = ndimage.gaussian_filter(ndimage.grey_opening(a, 3), 1.5)
        return ndimage.uniform_filter(ndimage.percentile_filter(a, 30, 3), 3)

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    np.testing.assert_allclose(compiled(torch.tensor(IMAGE)), call(IMAGE), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_any_window_works_under_torch_compile(name):
    import torch

    def call(a):
        return getattr(ndimage, name)(a, **DIFFERENTIABLE[name])

    torch.compiler.reset()
    compiled = torch.compile(call, backend="aot_eager")
    np.testing.assert_allclose(compiled(torch.tensor(IMAGE)), call(IMAGE), 0, 1e-4)


@pytest.mark.backends("simulated_gpu", "cupy")
def test_a_cupy_array(backend):
    with getattr(backend, "installed", backend.target)():
        x, output = backend.cupy.asarray(BYTES), backend.cupy.empty(BYTES.shape, BYTES.dtype)
        assert ndimage.median_filter(x, 3, output=output) is output
        tophat = ndimage.white_tophat(x, footprint=RING).get()
        opened = ndimage.binary_opening(backend.cupy.asarray(BYTES > 40), RING).get()
        smooth = ndimage.gaussian_filter(backend.cupy.asarray(IMAGE), 0.5).get()
    assert_equal(tophat, scipy.ndimage.white_tophat(BYTES, footprint=RING))
    assert_equal(opened, scipy.ndimage.binary_opening(BYTES > 40, RING))
    np.testing.assert_allclose(smooth, scipy.ndimage.gaussian_filter(IMAGE, 0.5), 1e-6)
    assert_equal(output.get(), scipy.ndimage.median_filter(BYTES, 3))


def test_jax_differentiates_at_a_float64_numpy_array():
    jax = pytest.importorskip("jax")
    x, direction = np.array([2.0, 9, 3, 4]), np.array([1.0, 10, 100, 1000])
    peaks, tangent = jax.jvp(lambda x: ndimage.white_tophat(x, 3), (x,), (direction,))
    assert (peaks.tolist(), tangent.tolist()) == ([0, 6, 0, 1], [0, -90, 0, 900])
