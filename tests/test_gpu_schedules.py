"""Cases aimed at the tiles of a GPU's threads, at its teams and passes, and at its packed comparisons."""

import numpy as np
import pytest

import poolkit as pk
import simulated_gpu
from cases import Case, Input, check
from poolkit._runtime import override, overriding

pytestmark = pytest.mark.backends("simulated_gpu", "torch_cuda", "cupy")

# Height, width and channels; then window, stride and padding.
TILES = {
    "runs of aligned chunks": ((11, 24, 1), 5, 1, 2),
    "a last run that is shifted inward": ((5, 22, 1), (1, 9), 1, (0, 4)),
    "chunks that straddle pixels": ((3, 16, 3), 3, 2, 1),
    "windows wholly past the row": ((2, 8, 1), (1, 3), 2, (0, (3, 9))),
    "an odd width with an even half": ((9, 15, 1), 3, 2, 0),
    "an odd number of channels": ((6, 11, 17), (3, 5), 1, (1, 2)),
    "an axis at a time": ((12, 11, 4), (9, 10), 1, 4),
}
TEAMS = {
    "within a warp": ((37, 7, 7), "CHW"),
    "vectors of taps, across warps": ((3, 40, 48), "CHW"),
    "pixels of three channels": ((24, 40, 3), "HWC"),
    "across channels": ((17, 19, 24), "HWC"),
    "across odd channels": ((13, 29, 37), "HWC"),
}


def without_staging():
    """Leaves small arrays to the schedules that serve large aligned ones, and windows that fit no tile."""
    return overriding(override()._replace(left_out=("StagedFold", "StagedGradient")))


def kernels_of(function, shape, **options):
    with simulated_gpu.installed() as cupy:
        return pk.explain(function, cupy.empty(shape, "float16"), **options)


@pytest.mark.parametrize("name", TILES)
@pytest.mark.sampled(2)
def test_tiles(backend, name):
    shape, window, stride, padding = TILES[name]
    options = {"window": window, "stride": stride, "padding": padding, "layout": "HWC"}
    x, dy = Input(shape, "float16", "ties"), Input(pk.output_shape(shape, **options), "float16")
    with without_staging():
        check(backend, Case("max_pool_grad", [x, dy], options))
        check(backend, Case("avg_pool_grad", [dy], {**options, "size": shape}))


@pytest.mark.parametrize("name", TEAMS)
def test_teams(backend, name):
    shape, layout = TEAMS[name]
    window = shape[1:] if layout == "CHW" else shape[:2]
    options = {"window": window, "layout": layout}
    assert "TeamPerWindow of" in kernels_of(pk.max_pool, shape, **options)
    check(backend, Case("max_pool", [Input(shape, "float16", "ties")], {**options, "return_indices": True}))
    check(backend, Case("avg_pool", [Input(shape, "int64")], options))


@pytest.mark.parametrize(("shape", "window"), [((16, 7, 7), 7), ((8, 2, 27), (1, 9)), ((9, 5, 7), (9, 5))])
def test_a_gradient_that_is_constant_within_windows(backend, shape, window):
    options = {"window": window, "axes": (0, 1) if window == shape[:2] else (1, 2)}
    dy = Input(pk.output_shape(shape, **options), "float16")
    check(backend, Case("avg_pool_grad", [dy], {**options, "size": shape}))


def test_sums_of_128_bits_between_passes(backend):
    options = {"window": 9, "stride": 1, "padding": 4, "layout": "HWC"}
    with without_staging():
        check(backend, Case("avg_pool", [Input((12, 3, 3), "int64")], options))


def test_a_gradient_asked_along_each_of_three_axes(backend):
    x = Input((6, 7, 8, 2), "float32", "ties")
    options = {"window": (5, 4, 5), "stride": 1, "padding": "same", "layout": "DHWC"}
    with without_staging():
        check(backend, Case("max_pool_grad", [x, Input(x.shape, "float32")], options))


@pytest.mark.parametrize(("function", "dtype"), [("max_pool", "float16"), ("min_pool", "bfloat16")])
def test_pairs_of_halves_are_ordered_as_single_ones(backend, function, dtype):
    special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 6e-8, -6e-8, 65280]).astype(dtype)
    x = np.stack(np.meshgrid(special, special)).reshape(2, -1)
    first, second = x.astype(np.float32)
    later = (second > first if function == "max_pool" else second < first) | np.isnan(second)
    values, indices = backend.call(function, x, 2, axes=0, return_indices=True)
    np.testing.assert_array_equal(indices[0], later)
    np.testing.assert_array_equal(values[0].astype(np.float32), np.where(later, second, first))
