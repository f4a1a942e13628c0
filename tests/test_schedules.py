"""Cases aimed at the schedules that only large or unusual arrays reach, and so random cases seldom do."""

import math
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolkit
from cases import Case, Input, check
from memory import Memory, placed, poisoned
from poolkit import output_shape
from poolkit._arrays import LARGE_RESULT_BYTES
from poolkit._backends import backend_of, call_cache
from poolkit._kernels import buffers
from poolkit._ops.indexed import GatherLast
from poolkit._plan import builder
from poolkit._runtime import Override, overriding
from poolkit._runtime.cpu import host_module
from poolkit._schedules.cpu import channels_in_buffer, long_scan, scan_along_row, splitting
from poolkit._schedules.scatter import in_bands
from targets import with_vectors_of

distinct_schedules = pytest.mark.backends("native", "vector128", "simulated_gpu", "torch_cuda", "cupy")

# Height, width and channels; then window, stride, padding and dilation.
GEOMETRIES = {
    "both scans": ((40, 75, 1), (13, 15), 1, ((6, 6), (9, 2)), 1),
    "both scans of three channels": ((30, 41, 3), (7, 14), 1, ((0, 8), (15, 0)), 1),
    "block scans across channels": ((21, 19, 40), (9, 8), 1, ((4, 4), (0, 0)), 1),
    "a dilated scan in several runs": ((1, 5000, 1), (1, 21), 1, (0, 20), (1, 2)),
    "a row in segments": ((2, 40001, 1), (2, 3), 2, (0, 1), 1),
    "channels in segments": ((3, 3, 9001), 2, 1, 0, 1),
    "rows merged before they are picked apart": ((9, 131, 3), (4, 4), 4, 1, 1),
    "passes of strided windows": ((37, 70, 2), (12, 16), (3, 4), 5, 1),
    "long taps in a buffer": ((9, 11, 150), (9, 11), None, 0, 1),
    "one widely dilated window": ((129, 129, 17), 3, 1, 0, 64),
    "one window in pieces": ((300, 251, 1), (300, 251), None, 0, 1),
}


@pytest.fixture(autouse=True)
def _fresh_plans():
    """These tests move the planner's thresholds, which the call cache knows nothing of."""
    call_cache._calls.clear()
    yield
    call_cache._calls.clear()


@pytest.fixture
def uncached(monkeypatch):
    """What arrays too large for the cache get, on small ones."""
    monkeypatch.setattr(channels_in_buffer, "_CACHED_BYTES", 0)


def options_of(name):
    shape, window, stride, padding, dilation = GEOMETRIES[name]
    return shape, {
        "window": window,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "layout": "HWC",
    }


@distinct_schedules
@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.usefixtures("uncached")
@pytest.mark.sampled(3)
def test_extremes(backend, name):
    shape, options = options_of(name)
    check(backend, Case("max_pool", [Input(shape, "float32", "masked")], {**options, "return_indices": True}))
    check(backend, Case("min_pool", [Input(shape, "float16", "not_finite")], options))


@distinct_schedules
@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.usefixtures("uncached")
@pytest.mark.sampled(3)
def test_means(backend, name):
    shape, options = options_of(name)
    check(backend, Case("avg_pool", [Input(shape, "uint8")], {**options, "nodata": 7}))
    gradient = Input(output_shape(shape, **options), "float32")
    check(backend, Case("avg_pool_grad", [gradient], {**options, "size": shape}))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 40, 70), {"window": (9, 13), "stride": (2, 1), "padding": ((8, 3), (4, 4)), "nodata": 7}),
        ((2, 41, 70), {"window": (7, 15), "stride": 1, "padding": (3, 7), "boundary": "reflect"}),
        ((1, 50, 40), {"window": (7, 9), "stride": 1, "padding": (0, 4), "dilation": (2, 1)}),
    ],
)
@pytest.mark.backends("native")
@pytest.mark.sampled(1)
def test_passes_in_bands(backend, monkeypatch, shape, options):
    monkeypatch.setattr(splitting, "_BAND_BYTES", 1)
    case = Case("var_pool", [Input(shape, "float32")], {**options, "layout": "CHW"})
    with overriding(Override(forced="PassPerAxis")):
        assert explained(backend, case).count(" lanes, ") > 5
        check(backend, case)


def explained(backend, case):
    with backend.target():
        return poolkit.explain(case.call, *case.arrays())


def check_on(schedules, backend, case):
    """Also checks that the case launches these schedules, and no other."""
    assert re.findall(r"^  (\w+)", explained(backend, case), re.MULTILINE) == schedules.split()
    check(backend, case)


def computing(computed, shape, geometry):
    options = dict(zip(("window", "stride", "padding", "dilation"), geometry, strict=True), layout="HWC")
    function, x, more = {
        "max": ("max_pool", Input(shape, "float32", "not_finite"), {}),
        "indices": ("min_pool", Input(shape, "float32", "ties"), {"return_indices": True}),
        "mean": ("avg_pool", Input(shape, "uint8"), {}),
        "nodata": ("avg_pool", Input(shape, "float64"), {"nodata": math.nan}),
        "variance": ("var_pool", Input(shape, "uint8"), {"dtype": "float32"}),
        "spread": ("std_pool", Input(shape, "float32"), {}),
        "masked_max": ("max_pool", Input(shape, "float32"), {"min_count": None}),
        "masked_mean": ("avg_pool", Input(shape, "float32"), {"min_count": None}),
        "masked_bytes": ("avg_pool", Input(shape, "uint8"), {"fill": 7, "min_count": None}),
        "gradient": ("avg_pool_grad", Input(output_shape(shape, **options), "float32"), {"size": shape}),
    }[computed]
    masks = [Input(shape, "bool")] if computed.startswith("masked") else []
    return Case(function, [x, *masks], options | more)


# The schedules; height, width and channels; window, stride, padding and dilation; and what is computed.
SCANS = [
    ("ScanAlongRow", (20, 190, 1), (13, 15), 1, ((6, 6), (9, 2)), 1, "max gradient"),
    ("ScanAlongRow", (9, 170, 3), (4, 13), 1, ((5, 2), (9, 2)), (2, 1), "max gradient"),
    ("RunningSums", (12, 170, 3), (7, 13), 1, ((9, 6), (9, 20)), 1, "mean"),
    ("RunningSums", (50, 70, 1), (11, 9), (2, 1), ((0, 6), (9, 2)), (3, 1), "mean variance"),
    ("ScanAlongRow", (23, 41, 3), (11, 15), (1, 2), ((0, 8), (15, 0)), 1, "max gradient"),
    ("ScanAlongRow", (1, 2000, 1), (1, 67), (1, 5), ((0, 0), (70, 9)), 1, "indices gradient"),
    ("AlongRow ScanAlongRow", (2, 900, 1), (1, 60), (1, 4), ((0, 0), (67, 9)), 1, "indices mean"),
    ("ScanAlongRow", (2, 300, 3), (1, 13), (1, 4), ((0, 0), (7, 7)), (1, 3), "indices"),
    ("ScanAlongRow", (2, 300, 3), (1, 15), (1, 4), ((0, 0), (7, 7)), 1, "gradient"),
    ("LongScan", (1, 700, 1), (1, 601), 1, ((0, 0), (100, 620)), 1, "indices nodata gradient"),
    ("LongScan", (1, 900, 3), (1, 577), (1, 2), ((0, 0), (0, 11)), 1, "mean"),
    ("LongScan", (1, 1100, 1), (1, 513), (1, 7), ((0, 0), (9, 0)), 1, "max gradient"),
    ("AcrossChannels", (11, 300, 1), (1, 101), 1, ((0, 0), (120, 7)), 1, "nodata spread"),
    ("AcrossChannels " * 3, (2, 2700, 1), (1, 141), (1, 2), ((0, 0), (70, 31)), 1, "nodata spread"),
    ("ScanAlongRow", (19, 150, 1), (5, 7), 1, ((2, 3), (9, 2)), 1, "max nodata spread"),
    ("ScanAlongRow", (37, 90, 1), (27, 29), 1, ((6, 6), (9, 2)), 1, "nodata spread"),
    ("AcrossChannels", (90, 1, 37), (20, 1), (3, 1), ((25, 4), (0, 0)), 1, "indices gradient"),
    ("AcrossChannels", (120, 1, 37), (9, 1), (2, 1), ((5, 4), (0, 0)), (6, 1), "indices"),
    ("AcrossChannels", (700, 1, 33), (300, 1), 1, ((99, 0), (0, 0)), 1, "indices"),
]


@pytest.mark.backends("vector256")
@pytest.mark.parametrize(
    ("schedules", "shape", "geometry", "computed"),
    [
        (schedules, shape, rest, each)
        for schedules, shape, *rest, computed in SCANS
        for each in computed.split()
    ],
)
@pytest.mark.sampled(3)
def test_scans(monkeypatch, backend, schedules, shape, geometry, computed):
    monkeypatch.setattr(long_scan, "_RUN_BYTES", 1 << 10)
    monkeypatch.setattr(scan_along_row, "_ROUND_VECTORS", 1)
    check_on(schedules, backend, computing(computed, shape, geometry))


# Height, width and channels; window, stride, padding and dilation; and what is computed.
CARRIES = [
    ((9, 150, 1), 3, 1, 1, 1, "max nodata"),
    ((40, 131, 1), (7, 13), 1, ((3, 3), (9, 2)), 1, "spread max"),
    ((5, 140, 1), (2, 17), 1, ((0, 1), (0, 16)), 1, "masked_mean max"),
    ((6, 160, 1), (3, 4), 1, ((4, 0), (20, 19)), (2, 5), "masked_max masked_mean"),
    ((8, 301, 1), (3, 7), 2, ((1, 1), (0, 8)), 1, "masked_max spread"),
    ((5, 147, 3), (3, 6), 1, ((1, 1), (2, 3)), 1, "max masked_mean"),
    ((1, 40001, 1), (1, 11), 1, ((0, 0), (10, 0)), 1, "masked_mean spread"),
    ((7, 540, 1), 5, 1, 2, 1, "mean masked_bytes"),
]


@pytest.mark.backends("vector512")
@pytest.mark.parametrize(
    ("shape", "geometry", "computed"),
    [(shape, rest, each) for shape, *rest, computed in CARRIES for each in computed.split()],
)
@pytest.mark.sampled(2)
def test_parts_are_carried_along_a_row(backend, shape, geometry, computed):
    check_on("CarryAlongRow", backend, computing(computed, shape, geometry))


@pytest.mark.backends("vector512")
@pytest.mark.parametrize("function", ["avg_pool", "var_pool"])
@pytest.mark.sampled(1)
def test_a_carried_window_rounds_alike_wherever_it_lies(backend, function):
    """Threads share the vectors and tiles that are shifted inward, so timing would else decide the bits."""
    x = np.random.default_rng(0).normal(size=(62, 171)).astype(np.float32)
    whole, moved = (backend.call(function, each, 7, 1, 3, axes=(0, 1))[3:-3, 3:-3] for each in (x, x[3:, 5:]))
    np.testing.assert_array_equal(moved, whole[3:, 5:])


@pytest.mark.backends("vector256")
@pytest.mark.parametrize("boundary", ["reflect", "symmetric", "edge"])
@pytest.mark.parametrize(
    ("schedules", "function", "dtype", "shape", "window", "stride"),
    [
        ("AlongRow", "median_pool", "uint8", (9, 300, 1), 3, 1),
        ("AlongRow", "avg_pool", "float32", (12, 5, 1), 5, 2),
        ("AcrossChannels", "var_pool", "float32", (7, 9, 19), 3, 1),
        ("ScanAlongRow", "max_pool", "float16", (20, 70, 3), (9, 13), 1),
        ("RunningSums", "avg_pool", "uint8", (20, 70, 1), 11, 1),
        ("AcrossChannels " * 3, "var_pool", "float64", (1, 1400, 1), (1, 71), 1),
    ],
)
@pytest.mark.sampled(3)
def test_boundaries_are_read_in_place(backend, schedules, function, dtype, shape, window, stride, boundary):
    padding = tuple(np.broadcast_to(window, 2) // 2)
    options = {"window": window, "stride": stride, "padding": padding, "boundary": boundary, "layout": "HWC"}
    check_on(schedules, backend, Case(function, [Input(shape, dtype)], options))


@pytest.mark.backends("vector256")
@pytest.mark.parametrize(("function", "dtype"), [("max_pool", "float32"), ("avg_pool", "float16")])
@pytest.mark.sampled(2)
def test_a_volume_is_folded_into_lines(backend, function, dtype):
    options = {"window": 3, "stride": 1, "padding": 1, "axes": (0, 1, 2)}
    check_on("ScanAlongRow", backend, Case(function, [Input((4, 7, 70), dtype, "not_finite")], options))


@pytest.mark.backends("vector256")
@pytest.mark.parametrize("shape", [(19, 21, 1), (90, 37, 1), (15, 17, 9), (70, 61, 8)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("function", ["avg_pool", "avg_pool_grad", "max_pool_grad"])
@pytest.mark.sampled(6)
def test_tiles_that_meet_no_padding_have_code_of_their_own(backend, function, stride, shape):
    options = {"window": (3, 4), "stride": stride, "padding": ((1, 2), (2, 0)), "layout": "HWC"}
    x, dy = Input(shape, "float32", "not_finite"), Input(output_shape(shape, **options), "float32")
    arrays = {"avg_pool": [x], "avg_pool_grad": [dy], "max_pool_grad": [x, dy]}[function]
    check(backend, Case(function, arrays, options | ({"size": shape} if arrays == [dy] else {})))


@pytest.mark.slow
@pytest.mark.backends("vector256")
def test_a_window_of_more_runs_than_a_scan_has_marks(monkeypatch, backend):
    monkeypatch.setattr(buffers, "BUFFER_BYTES", 2 << 10)
    monkeypatch.setattr(long_scan, "_RUN_BYTES", 64)
    monkeypatch.setattr(scan_along_row, "_MOST_TAPS", 0)
    options = {"window": 150, "stride": 1, "padding": 40, "axes": 0, "return_indices": True}
    check_on("LongScan", backend, Case("max_pool", [Input((600,), "float32", "ties")], options))
    check_on("AcrossChannels", backend, Case("max_pool", [Input((600, 16), "float32", "ties")], options))


@pytest.mark.backends("native")
@pytest.mark.parametrize("divisor", [1, 7, 82, 255, 510, 1018])
@pytest.mark.parametrize(("dtype", "terms"), [("uint8", 255), ("uint16", 4), ("int16", 7), ("uint16", 70)])
@pytest.mark.sampled(2)
def test_totals_are_divided_to_even_by_reciprocals(backend, dtype, terms, divisor):
    """Every total that the terms can have, up to a quarter of a million of them."""
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    totals = np.arange(lowest * terms, min(highest * terms, lowest * terms + 2**18) + 1)
    x = ((totals + np.arange(terms)[:, None]) // terms).astype(dtype)
    expected = np.clip(np.round(totals / divisor), lowest, highest)
    np.testing.assert_array_equal(backend.call("avg_pool", x, terms, axes=0, divisor=divisor)[0], expected)


@pytest.mark.backends("vector256", "vector512")
@pytest.mark.parametrize(
    ("dtype", "terms"),
    [
        ("uint8", 15),
        ("uint8", 16),
        ("uint8", 31),
        ("uint8", 32),
        ("int16", 127),
        ("uint16", 64),
        ("int32", 9),
    ],
)
@pytest.mark.sampled(3)
def test_each_window_is_divided_by_its_own_count(backend, dtype, terms):
    """Every count, with totals from both ends of its range: all of them for uint8."""
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    counts, steps = np.divmod(np.arange(terms * 2**12), 2**12)
    counts = np.tile(counts + 1, 2)
    totals = (counts.reshape(2, -1) * [[lowest], [highest]] + steps * [[1], [-1]]).ravel()
    totals, taps = totals.clip(lowest * counts, highest * counts), np.arange(terms)[:, None]
    x = ((totals + taps) // counts).astype(dtype)
    means = backend.call("avg_pool", x, terms, axes=0, where=taps < counts, fill=0)[0]
    np.testing.assert_array_equal(means, np.round(totals / counts))


@pytest.mark.backends("vector256")
def test_a_gradient_that_many_share_is_divided_once(backend):
    options = {"size": (21, 14), "window": 7, "layout": "HWC"}
    case = Case("avg_pool_grad", [Input((3, 2, 19), "float16")], options)
    check_on("AcrossChannels AcrossChannels", backend, case)


@pytest.mark.parametrize("bits", [256, 512])
def test_awkward_kernels_are_short(bits):
    """Each of these took seconds to compile with all its taps written out."""
    x, target = np.empty((2, 40, 41, 42, 3), np.float16), with_vectors_of(bits)
    for function, arrays, window, options in (
        (poolkit.max_pool_grad, (x, x[:, ::3, ::3, ::3].copy()), 4, {"stride": 3}),
        (poolkit.max_pool, (x[..., :1].copy(),), 4, {"return_indices": True}),
        (poolkit.var_pool, (x.astype(np.float32),), 4, {"dilation": 3}),
    ):
        plans = []
        with overriding(Override(target, lambda plan, _: plans.append(plan))):  # noqa: B023
            function(*arrays, window, padding="same", layout="NDHWC", **options)
        for step in (step for plan in plans for step in plan.steps):
            assert host_module(target.trace(step.kernel), target.machine).count("\n") < 1500


@pytest.mark.backends("vector256")
@pytest.mark.parametrize(
    ("schedule", "channels", "steps", "gaps", "window", "stride"),
    [
        ("AlongRow", 1, (1, 3, 1), (), 2, 2),
        ("ScanAlongRow", 1, (1, -4, 1), (), 3, 1),
        ("AlongRow", 3, (1, 1, -1), (), 2, 2),
        ("AlongRow", 3, (), (0, 0, 1), 2, 1),
        ("AcrossTaps", 1, (1, 2, 1), (), (2, 70), None),
        ("AcrossChannels", 37, (1, 1, -2), (), 2, 2),
    ],
)
def test_sources_are_read_with_their_gaps(backend, schedule, channels, steps, gaps, window, stride):
    x = Input((9, 141, channels), "uint8", memory=Memory(steps=steps, gaps=gaps))
    case = Case("max_pool", [x], {"window": window, "stride": stride, "padding": "same", "layout": "HWC"})
    assert " 8 lanes" not in explained(backend, case)
    check_on(schedule, backend, case)


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [0.01, 0.5, 2.7, 3, 11, 300.1, 1e4])
@pytest.mark.sampled(2)
def test_norms_of_any_power_and_magnitude(backend, dtype, p):
    """Unless the power is extreme, windows share their sums."""
    for kind in ("plain", "far_from_one", "extreme", "denormal", "not_finite"):
        case = Case("lp_pool", [Input((2, 200), dtype, kind)], {"window": 13, "stride": 1, "axes": 1, "p": p})
        check(backend, case)
    assert ("ScanAlongRow of" in explained(backend, case)) == (0.1 < p < 500)


@pytest.mark.backends("native", "baseline", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("function", ["max_pool", "min_pool"])
def test_every_half_is_ordered_against_its_neighbours(backend, function, dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    others = np.concatenate([np.roll(bits, 1), np.roll(bits, -1), bits, bits ^ 0x8000, bits[::-1]])
    pairs = np.stack([np.tile(bits, 5), others], axis=1).view(dtype)
    first, second = pairs.astype(np.float32).T
    with np.errstate(invalid="ignore"):
        later = (second > first if function == "max_pool" else second < first) | np.isnan(second)
    values, indices = backend.call(function, pairs, 2, axes=1, return_indices=True)
    np.testing.assert_array_equal(indices[:, 0], later)
    for result in (values, backend.call(function, pairs, 2, axes=1)):
        np.testing.assert_array_equal(result[:, 0].astype(np.float32), np.where(later, second, first))


@pytest.mark.backends("native", "baseline", "vector256", "vector512")
@pytest.mark.parametrize("shape", [(22, 45, 1), (11, 14, 20)])
@pytest.mark.parametrize("window", [3, 5, 13])
@pytest.mark.sampled(5)
def test_a_lone_nan_is_noticed_wherever_it_lies(backend, shape, window):
    """Overlapping windows are first merged as if there were none. Each image has it in another place."""
    count = math.prod(shape[:2])
    x = np.random.default_rng(0).standard_normal((count, count, shape[2]), np.float32)
    x[range(count), range(count), np.arange(count) % shape[2]] = np.nan
    x = x.reshape(count, *shape)
    options = {"window": window, "stride": 1, "padding": window // 2, "layout": "NHWC"}
    padded = np.pad(x, [(0, 0), *[(window // 2,) * 2] * 2, (0, 0)], constant_values=-np.inf)
    expected = sliding_window_view(padded, (window, window), (1, 2)).max((-2, -1))
    values, indices = backend.call("max_pool", x, **options, return_indices=True)
    at_indices = np.take_along_axis(x.reshape(count, count, -1), indices.reshape(count, count, -1), 1)
    for result in (backend.call("max_pool", x, **options), values, at_indices.reshape(x.shape)):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.backends("native", "vector128")
@pytest.mark.parametrize("depth", [1, 3, 17])
@pytest.mark.parametrize(
    ("window", "stride", "padding", "dilation"),
    [(7, 1, 3, 1), (13, 2, (0, 5), 1), (6, 1, (11, 2), 2), (19, 3, (25, 30), 1)],
)
@pytest.mark.sampled(3)
def test_gradients_scattered_in_bands(monkeypatch, backend, depth, window, stride, padding, dilation):
    monkeypatch.setattr(in_bands, "_BAND_BYTES", 1)
    monkeypatch.setattr(in_bands, "_BAND_WINDOWS", 1)
    shape = (71, 23, depth)
    options = {
        "window": window,
        "stride": stride,
        "padding": [padding] * 2,
        "dilation": dilation,
        "layout": "HWC",
    }
    inputs = [Input(shape, "float32"), Input(output_shape(shape, **options), "float32")]
    check(backend, Case("max_pool_grad", inputs, options))


@pytest.mark.backends("native", "baseline", "vector256")
@pytest.mark.parametrize(
    ("shape", "dtype", "kind", "options"),
    [
        ((13, 20, 19), "float32", "ties", {"window": 5, "padding": 2, "layout": "CHW"}),
        ((9, 11, 37), "float32", "not_finite", {"window": 5, "padding": [(4, 0), (1, 3)], "layout": "HWC"}),
        ((11, 3, 2), "bfloat16", "ties", {"window": 3, "padding": 1, "layout": "CHW"}),
        ((17, 19, 3), "float16", "masked", {"window": (14, 4), "padding": "same", "layout": "HWC"}),
        ((3, 9, 4), "float64", "ties", {"window": 4, "padding": "same", "dilation": 3, "layout": "CHW"}),
        ((2, 7, 9, 20), "float32", "ties", {"window": 3, "padding": 1, "layout": "CDHW"}),
        ((5, 4, 5, 6), "float32", "ties", {"window": 7, "padding": 3, "axes": (0, 2, 3)}),
    ],
)
@pytest.mark.parametrize("order", ["C", "reversed"])
@pytest.mark.sampled(5)
def test_gradients_spread_over_flat_arrays(backend, shape, dtype, kind, options, order):
    memory = Memory(tuple(range(len(shape)))[:: 1 if order == "C" else -1])
    inputs = [Input(shape, dtype, kind, memory), Input(shape, dtype, memory=memory)]
    check(backend, Case("max_pool_grad", inputs, {**options, "stride": 1}))


@pytest.mark.backends("native", "baseline", "vector256")
@pytest.mark.parametrize("shape", [(4, 7, 7), (11, 3, 4), (2, 9, 10, 10)])
def test_small_planes_pooled_together(backend, shape):
    options = {"window": shape[-2:], "axes": (-2, -1)}
    check(backend, Case("avg_pool", [Input(shape, "bfloat16")], options))
    check(backend, Case("avg_pool", [Input(shape, "uint8")], {**options, "nodata": 7}))
    check(
        backend,
        Case("max_pool", [Input(shape, "float32", "not_finite")], {**options, "return_indices": True}),
    )


@pytest.mark.backends("vector256")
@pytest.mark.parametrize("channels", [1, 3])
def test_short_rows_of_windows_are_folded_by_columns(backend, channels):
    x, options = Input((35, 34, channels), "float32", "ties"), {"size": 3, "layout": "HWC"}
    check_on("AcrossTaps", backend, Case("adaptive_max_pool", [x], options | {"return_indices": True}))
    check_on("AcrossTaps", backend, Case("adaptive_avg_pool", [x], options))


@pytest.mark.backends("native", "simulated_gpu")
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_only_the_last_of_repeated_indices_reads_its_element(monkeypatch, backend, order):
    generator = np.random.default_rng(0)
    x, indices = generator.random((21, 50), np.float32), generator.integers(-1, 50, (21, 30))
    indices[:17] = generator.permutation(50)[:30]
    is_last = ~np.triu(indices[:, :, None] == indices[:, None, :], 1).any(-1)
    inputs = [placed(each, Memory(order)) for each in (x, indices)]

    def gather_last(*arrays):
        return backend_of(arrays[0]).apply(GatherLast((1,), order), arrays)[0]

    monkeypatch.setattr(poolkit, "gather_last", gather_last, raising=False)
    values = backend.call("gather_last", *inputs)
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1) * (is_last & (indices >= 0)))


@pytest.fixture
def wide_positions(monkeypatch):
    """What arrays past 2**29 elements get, on small ones."""
    monkeypatch.setattr(builder, "_MOST_NARROW_POSITIONS", 0)


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
@pytest.mark.usefixtures("wide_positions")
def test_positions_of_64_bits(backend):
    x, options = Input((3, 43, 47), "float32"), {"window": 3, "stride": 2, "padding": 1, "layout": "CHW"}
    pooled, indices = Input((3, 22, 24), "float32"), Input((3, 22, 24), "int64", plane_size=43 * 47)
    for case in (
        Case("max_pool", [x], {**options, "return_indices": True}),
        Case("max_pool_grad", [x, pooled], options),
        Case("max_pool_grad", [x, x], {**options, "window": 13, "stride": 1, "padding": 6}),
        Case("avg_pool", [x], {"window": (43, 47), "layout": "CHW"}),
        Case("adaptive_max_pool", [x], {"size": 5, "layout": "CHW", "return_indices": True}),
        Case("max_pool_grad_from_indices", [pooled, indices], {"size": (43, 47), "layout": "CHW"}),
        Case("space_to_depth", [pooled], {"block": 2, "layout": "CHW"}),
    ):
        check(backend, case)


@pytest.mark.backends("native", "baseline", "vector256")
@pytest.mark.parametrize(
    ("function", "shape", "options"),
    [
        ("avg_pool_grad", (1400, 28, 28), {"size": 56, "window": 2, "layout": "CHW"}),
        (
            "avg_pool_grad",
            (350, 56, 56),
            {"size": 112, "window": 3, "stride": 2, "padding": 1, "layout": "CHW"},
        ),
        ("avg_pool_grad", (1100, 1, 1), {"size": 64, "window": 64, "layout": "CHW"}),
        ("avg_pool_grad", (4200, 1008), {"size": 1032, "window": 4, "stride": 1, "dilation": 8, "axes": 1}),
        ("max_pool_grad", (10500, 20, 20), {"window": 5, "stride": 1, "padding": 2, "layout": "CHW"}),
        ("max_pool", (260, 260, 64), {"window": 3, "stride": 1, "padding": 1, "layout": "HWC"}),
        ("avg_pool", (17, 256, 1024), {"window": 3, "stride": 1, "padding": 1, "layout": "CHW"}),
        ("max_pool", (3, 700, 2048), {"window": 5, "stride": 1, "padding": 2, "layout": "CHW"}),
        ("avg_pool", (700, 2048, 3), {"window": 15, "stride": 1, "padding": 7, "layout": "HWC"}),
        ("max_pool", (40, 512, 512), {"window": 2, "layout": "CHW"}),
        ("avg_pool", (515, 515, 32), {"window": 3, "stride": 2, "layout": "HWC"}),
        ("depth_to_space", (12, 600, 608), {"block": 2, "layout": "CHW"}),
    ],
)
@pytest.mark.sampled(2)
def test_a_large_result_is_the_same_at_any_alignment(backend, function, shape, options):
    """One that starts at a cache line is written past the caches, by other code."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    inputs = (x, x) if function == "max_pool_grad" else (x,)
    aligned = backend.call(function, *inputs, **options)
    assert aligned.nbytes >= LARGE_RESULT_BYTES
    assert aligned.ctypes.data % 64 == 0
    shifted = poisoned(aligned.shape, x.dtype, Memory(offset=4))
    np.testing.assert_array_equal(aligned, backend.call(function, *inputs, **options, out=shifted))
