"""Cases aimed at the tiles that a GPU's blocks stage in shared memory."""

import re

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
import poolkit.ndimage
import simulated_gpu
from cases import Case, Input, Memory, check
from poolkit._runtime import override, overriding

pytestmark = pytest.mark.backends("simulated_gpu", "torch_cuda", "cupy")

# The shape and its layout; then window, stride, padding and dilation.
TILES = {
    "whole small planes, two to a thread": ((9, 7, 7), "CHW", 5, 1, 2, 1),
    "tiles that overlap at both ends": ((1, 67, 131), "CHW", (6, 5), 1, ((1, 4), 2), 1),
    "a copy in and out of one long row": ((2, 1301), "CW", 15, 1, 7, 1),
    "a loop over a long window": ((1, 700), "CW", 201, 1, ((90, 110),), 1),
    "vectors of channels": ((13, 37, 24), "HWC", (3, 11), 1, (0, 5), 1),
    "an odd number of channels": ((6, 9, 71), "HWC", 4, 1, 2, 1),
    "three channels": ((35, 41, 3), "HWC", 7, 1, 3, 1),
    "a volume, whose second pass is in place": ((9, 14, 35, 1), "DHWC", (3, 4, 5), 1, "same", 1),
    "planes that count in an index": ((1, 9, 10, 13), "CDHW", (1, 3, 4), 1, (0, 1, 2), 1),
    "a volume of channels": ((6, 7, 9, 16), "DHWC", 3, 1, 1, 1),
    "strides that leave a short last group": ((5, 20, 19), "CHW", 5, 3, 2, 1),
    "windows that do not overlap": ((3, 13, 13), "CHW", 4, 4, 0, 1),
    "many windows over an element, at a stride": ((2, 9, 150), "CHW", (2, 25), (1, 2), (0, 12), 1),
    "dilation": ((2, 21, 40), "CHW", (4, 5), (1, 2), (4, 3), (3, 2)),
    "windows wholly in the padding": ((2, 5, 33), "CHW", 4, 1, (6, (0, 7)), 1),
}
MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": 3}


def options_of(name):
    shape, layout, *geometry = TILES[name]
    return shape, dict(zip(("window", "stride", "padding", "dilation"), geometry, strict=True), layout=layout)


def kernels_of(function, shape, dtype, *arguments, **options):
    """The names of the kernels that a call launches, but for those that write a table."""
    with simulated_gpu.installed() as cupy:
        plan = pk.explain(function, cupy.empty(shape, dtype), *arguments, **options)
    return re.findall(r"^  (?!WriteTable)(\w+)", plan, re.MULTILINE)


def disk(radius, rank=2):
    return np.square(np.indices([2 * radius + 1] * rank) - radius).sum(0) <= radius**2


@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.sampled(6)
def test_extremes_and_means_forward_and_backward(backend, name, dtype):
    shape, options = options_of(name)
    assert kernels_of(pk.max_pool, shape, dtype, **options) == ["StagedFold"]
    x, dy = Input(shape, dtype, "ties"), Input(pk.output_shape(shape, **options), dtype)
    check(backend, Case("max_pool", [x], {**options, "return_indices": True}))
    check(backend, Case("max_pool_grad", [x, dy], options))
    check(backend, Case("avg_pool", [Input(shape, dtype)], options))
    check(backend, Case("avg_pool_grad", [dy], {**options, "size": shape}))


@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize(
    ("function", "dtype"), [("min_pool", "uint8"), ("avg_pool", "int64"), ("var_pool", "float32")]
)
@pytest.mark.sampled(8)
def test_masks_and_boundaries_in_another_memory_order(backend, name, function, dtype):
    shape, options = options_of(name)
    rank = len(options["layout"]) - 1
    boundary = (5, "wrap", "reflect", "skip", 2, "symmetric", "edge")[len(name) % 5 :][:rank]
    inputs = [
        Input(shape, dtype, memory=Memory(tuple(reversed(range(len(shape)))))),
        Input(shape[-1:], "bool"),
    ]
    check(backend, Case(function, inputs, {**options, "boundary": boundary, "nodata": 1}))


@pytest.mark.parametrize("boundary", ["reflect", "symmetric", "wrap", 255])
@pytest.mark.sampled(2)
def test_a_window_that_goes_round_its_axis_many_times(backend, boundary):
    """Its sum needs more bits than that of the whole axis would."""
    x = np.array([[255, 254, 253]], np.uint8)
    padded = np.pad(
        x, ((0, 0), (300, 300)), **({"mode": boundary} if boundary != 255 else {"constant_values": 255})
    )
    expected = np.lib.stride_tricks.sliding_window_view(padded, 601, 1).sum(-1)
    assert_array_equal(backend.call("sum_pool", x, 601, 1, 300, axes=1, boundary=boundary), expected)


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_an_outlier_disturbs_only_its_own_windows(backend, outlier):
    x = np.ones((40, 70), np.float32)
    x[17, 33] = outlier
    holds_it = np.zeros(x.shape, bool)
    holds_it[13:22, 29:38] = True
    assert_array_equal(backend.call("avg_pool", x, 9, 1, "same") != 1, holds_it)
    assert_array_equal(backend.call("var_pool", x, 9, 1, "same") != 0, holds_it)


def test_windows_without_a_winner_between_two_that_share_one(backend):
    """A sum that starts again at each new winner must go on across them."""
    x = np.zeros((1, 90), np.float32)
    x[0, [30, 40, 51]] = 1, 9, 2
    dy = np.random.default_rng(0).integers(1, 99, x.shape).astype(np.float32)
    options = {"window": (1, 21), "stride": 1, "padding": "same", "nodata": 0}
    assert_array_equal(backend.call("max_pool_grad", x, dy, **options), pk.max_pool_grad(x, dy, **options))


def test_a_wide_gradient_of_many_channels_takes_a_launch_for_each_axis(backend):
    x, options = (
        Input((33, 34, 16), "float32", "ties"),
        {"window": 31, "stride": 1, "padding": 15, "layout": "HWC"},
    )
    with overriding(override()._replace(forced="WinnersByAxis")):
        arrays = Case("max_pool_grad", [x, Input(x.shape, "float32")], options).arrays()
        assert_allclose(
            backend.call("max_pool_grad", *arrays, **options),
            pk.max_pool_grad(*arrays, **options),
            1e-4,
            1e-3,
        )


@pytest.mark.parametrize("mode", MODES)
def test_a_filter_is_one_launch(backend, mode):
    for name in ("uniform_filter", "maximum_filter"):
        function = getattr(poolkit.ndimage, name)
        assert kernels_of(function, (4096, 4096), "float32", 15, mode=mode) == ["StagedFold"]
    x = np.random.default_rng(0).integers(0, 99, (37, 70)).astype(np.int16)
    expected = scipy.ndimage.minimum_filter(x, (5, 7), mode=mode, cval=3)
    assert_array_equal(backend.call("min_pool", x, (5, 7), 1, "same", boundary=MODES[mode]), expected)


@pytest.mark.parametrize("boundary", MODES.values())
@pytest.mark.parametrize(("window", "dilation"), [(3, 1), ((2, 4), (3, 2)), (5, 1), ((3, 17), (2, 1))])
@pytest.mark.parametrize(("dtype", "ties"), [("uint8", "first"), ("float32", "smallest")])
@pytest.mark.sampled(6)
def test_a_mode_with_a_boundary_is_one_launch(backend, boundary, window, dilation, dtype, ties):
    options = {"window": window, "stride": 1, "padding": "same", "dilation": dilation, "ties": ties}
    assert len(kernels_of(pk.mode_pool, (4096, 4096), dtype, **options, boundary=boundary)) == 1
    inputs = [Input((7, 6, 3), dtype, "ties"), Input((7, 6, 1), "bool")]
    options["layout"] = "HWC"
    check(backend, Case("mode_pool", inputs[:1], {**options, "boundary": boundary}))
    check(backend, Case("mode_pool", inputs, {**options, "boundary": (boundary, "skip"), "nodata": 1}))


@pytest.mark.parametrize("function", ["max_pool", "min_pool"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16", "uint16"])
@pytest.mark.sampled(3)
def test_a_packed_winner_keeps_its_bits_and_its_tap(backend, function, dtype):
    """Zeros of either sign tie, the last NaN wins, and the worst value ties with the padding."""
    shape, options = (45, 50), {"window": 11, "stride": 1, "padding": 5, "return_indices": True}
    generator, sign = np.random.default_rng(0), 0x8000 * (function == "max_pool")
    infinity = 0x7F80 if dtype == "bfloat16" else 0x7C00
    bits = generator.choice([0, 0x8000, sign | 1, sign | infinity], shape).astype(np.uint16)
    bits[:14, :14] = {"int16": sign or 0x7FFF, "uint16": 0 if sign else 0xFFFF}.get(dtype, sign | infinity)
    bits[30, [20, 23, 40]] = 0x7FC1, 0xFFC2, 0x7FC3
    x = bits.view(dtype)
    values, indices = backend.call(function, x, **options)
    assert_array_equal(indices, getattr(pk, function)(x, **options)[1])
    assert_array_equal(values.view(np.uint16), bits.ravel()[indices])


@pytest.mark.backends("simulated_gpu")
def test_a_mean_that_counts_its_taps_is_one_launch(backend):
    image, weights = ((2048, 2048), "float32"), (np.hanning(11) + 1,) * 2
    assert kernels_of(pk.avg_pool, *image, disk(15), 1, "same") == ["StagedChords"]
    assert kernels_of(pk.avg_pool, *image, 11, 1, "same", weights=weights) == ["StagedWeights"]


@pytest.mark.backends("simulated_gpu")
def test_images_of_many_sizes_share_a_few_kernels(backend):
    sizes = np.random.default_rng(0).integers(300, 1500, (24, 2)).tolist()
    with simulated_gpu.installed() as cupy, simulated_gpu.recording() as launches:
        for size in sizes:
            pk.max_pool(cupy.empty(size, "float32"), 9, 1, "same")
    assert len({each.program for each in launches}) <= 6


@pytest.mark.parametrize(("shape", "radius"), [((40, 70), 6), ((30, 35), 40), ((9, 10, 21), 3), ((300,), 40)])
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
@pytest.mark.sampled(4)
def test_ragged_disks_and_balls(backend, shape, radius, dtype):
    generator = np.random.default_rng(0)
    x = (generator.random(shape) ** 9 * 250).astype("uint8").astype(dtype)
    footprint = disk(radius, len(shape))
    footprint.flat[generator.integers(footprint.size, size=4)] = False
    given, axes = (footprint, 1, "same"), tuple(range(len(shape)))
    assert kernels_of(pk.max_pool, shape, dtype, *given, axes=axes) == ["StagedChords"]
    for actual, expected in zip(
        backend.call("max_pool", x, *given, axes=axes, return_indices=True),
        pk.max_pool(x, *given, axes=axes, return_indices=True),
        strict=True,
    ):
        assert_array_equal(actual, expected)
    sums = backend.call("sum_pool", x, *given, axes=axes, boundary="wrap", dtype="float64")
    assert_array_equal(sums, pk.sum_pool(x, *given, axes=axes, boundary="wrap", dtype="float64"))
    minima = backend.call("min_pool", x, *given, axes=axes, boundary=7)
    assert_array_equal(minima, scipy.ndimage.minimum_filter(x, footprint=footprint, mode="constant", cval=7))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_winners_of_a_footprint_in_vectors_of_halves(backend, dtype):
    x, given = Input((8, 11, 12), dtype, "ties"), {"stride": 2, "padding": 1, "layout": "HWC"}
    (x,) = Case("max_pool", [x], {}).arrays()
    actual = backend.call("max_pool", x, ~np.eye(3, dtype=bool), **given, return_indices=True)
    assert_array_equal(actual[1], pk.max_pool(x, ~np.eye(3, dtype=bool), **given, return_indices=True)[1])


@pytest.mark.parametrize("lengths", [(5, 9), (1, 31), (41, 3)])
def test_weights_by_axis(backend, lengths):
    generator = np.random.default_rng(0)
    x, weights = generator.random((50, 67), np.float32), [generator.random(each) for each in lengths]
    weights[1][1] = 0
    x[20, 30] = np.nan
    options = {"weights": tuple(weights), "boundary": "symmetric"}
    assert kernels_of(pk.sum_pool, x.shape, "float32", lengths, 1, "same", **options) == ["StagedWeights"]
    # SciPy too leaves out the taps of weight 0.
    expected = scipy.ndimage.correlate(x.astype(float), np.outer(*weights))
    assert_allclose(backend.call("sum_pool", x, lengths, 1, "same", **options), expected, rtol=1e-5)


@pytest.mark.backends("simulated_gpu")
def test_other_taps_and_weights_take_the_same_kernels(backend):
    generator = np.random.default_rng(0)
    with simulated_gpu.installed() as cupy, simulated_gpu.recording() as launches:
        x = cupy.empty((200, 300), "float32")
        for footprint in (disk(7), np.tri(15, dtype=bool), generator.random((15, 15)) < 0.9):
            pk.max_pool(x, footprint, 1, "same", boundary="edge")
            pk.avg_pool(x, 15, 1, "same", weights=tuple(generator.random((2, 15))), boundary="edge")
    # One for the footprints, one for the weights, and one that writes their tables.
    assert len({each.program for each in launches}) == 3
