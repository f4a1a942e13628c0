"""Medians, quantiles and modes: each way of finding them, and the gradient of a quantile."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
from numpy.lib.stride_tricks import sliding_window_view

import poolkit as pk
import reference_windows
from cases import Case, Input, check
from poolkit._runtime import Override, override, overriding
from poolkit._runtime.cpu import CpuTarget
from targets import with_vectors_of
from tensor_targets import running_tensors_on


@pytest.mark.parametrize(
    ("shape", "dtype", "window"),
    [
        ((520, 530), "float32", 3),
        ((520, 530), "uint16", 5),
        ((66, 67, 68), "int16", 3),
        ((90, 70), "float32", 13),
        ((370, 380), "uint8", 11),
        ((130, 140), "int16", 21),
        ((60, 150), "bool", 15),
    ],
)
@pytest.mark.sampled(2)
def test_a_median_filter_is_scipys(shape, dtype, window):
    x = np.random.default_rng(0).standard_normal(shape) * 100 + 1000
    x = x > 1000 if dtype == "bool" else x.astype(dtype if "float" in dtype else int).astype(dtype)
    found = pk.median_pool(x, window, 1, "same", axes=range(x.ndim), boundary="symmetric")
    np.testing.assert_array_equal(found, scipy.ndimage.median_filter(x, window))


@pytest.mark.backends("native", "baseline")
@pytest.mark.parametrize(
    ("schedule", "x", "options"),
    [
        (
            "SlidingRanks",
            Input((70, 75), "float64", "ties"),
            {"window": (9, 11), "stride": (2, 1), "padding": 10},
        ),
        ("SlidingRanks", Input((4500, 2), "float64", "uneven"), {"window": 90, "stride": 3, "axes": 0}),
        ("HistogramRanks", Input((9, 8, 9), "float16", "not_finite"), {"window": (5, 5, 5), "stride": 1}),
        ("SlidingRanks", Input((30, 40, 3), "int16"), {"window": 10, "layout": "HWC"}),
        ("AcrossTaps", Input((30, 100), "float32", "not_finite"), {"window": (7, 45), "ceil_mode": True}),
        ("AcrossChannels", Input((200, 40), "int16"), {"window": 90, "axes": 0}),
    ],
)
@pytest.mark.sampled(2)
def test_large_windows(backend, schedule, x, options):
    assert f"{schedule} of" in pk.explain(pk.median_pool, np.zeros(x.shape, x.dtype), **options)
    check(backend, Case("median_pool", [x], options))
    check(backend, Case("quantile_pool", [x, Input(x.shape, "bool")], options | {"q": 0.75, "nodata": 7}))


def draw_tiled_call(generator, schedule):
    """Gives a function, a tensor of several tiles with its channels last, a window and more arguments."""
    pick = lambda *choices: choices[generator.integers(len(choices))]  # noqa: E731
    is_full = schedule == "SharedNetwork"
    is_mode = schedule == "HistogramModes" or (schedule == "SortedTile" and pick(True, False, False))
    rank = pick(1, 2, 2, 2, 3)
    sizes = generator.integers(
        2, ((40, 8, 5) if is_full or is_mode else (150, 19, 6))[rank - 1], rank
    ).tolist()
    window = generator.random(sizes) < pick(0.2, 0.9, 1, 1)
    window.flat[generator.integers(window.size)] = True
    dilation = pick(1, 1, 1, 2, 3)
    options = {"stride": pick(1, 1, 1, tuple(generator.integers(1, 4, rank).tolist())), "dilation": dilation}
    options |= {"axes": tuple(range(rank)), "padding": pick("same", "same", 0, [(1, 7)] * rank)}
    options["boundary"] = pick("reflect", "symmetric", "edge", "wrap", 2, *["skip"] * (0 if is_full else 5))
    room = ((5000, 75, 15) if schedule in CPU_TILED else (1500, 40, 9))[rank - 1]
    shape = (*[(size - 1) * dilation + int(generator.integers(1, room)) for size in sizes], pick(1, 1, 2))
    dtype = pick("uint8", "int8", "int16", "int64", "float16", "float32", "float32", "float64")
    if is_full and "64" in dtype and window.sum() > 60:
        dtype = "float32"
    values = generator.integers(0, pick(3, 256, 2000), shape) - 100.0 * (dtype != "uint8")
    if pick(True, False):  # A slope moves the wanted rank through the tile's whole order.
        values = np.sort(values, pick(*range(rank))) // 2 + generator.integers(0, 3, shape)
    if "float" in dtype:
        values[generator.random(shape) < pick(0, 0, 0.3 / window.size)] = np.nan
    x = torch.from_numpy(values.astype(dtype if "float" in dtype else int).astype(dtype))
    x = x.permute(*range(rank, -1, -1)).contiguous().permute(*range(rank, -1, -1)) if pick(0, 0, 1) else x
    if not is_full and (not is_mode or "float" in dtype) and pick(True, False, False):
        options |= {
            "where": torch.from_numpy(generator.random(shape) < pick(0.05, 0.8)),
            "min_count": pick(1, 3),
        }
    if is_mode:
        return "mode_pool", x, window, options | {"ties": pick("smallest", "first")}
    options |= {"q": pick(0.5, 0.5, 0.0, 0.25, 1.0), "method": pick("linear", "linear", "lower", "higher")}
    return "quantile_pool", x, window, options


CPU_TILED = ("SlidingRanks", "HistogramRanks", "HistogramModes")


def check_tiled(backend, schedule, seed):
    """Equal elements abound, so the gradient shows whether they rank in row-major order."""
    function, x, window, options = draw_tiled_call(np.random.default_rng(seed), schedule)
    print(function, x.shape, x.stride(), x.dtype, window.shape, window.sum(), options)
    is_trained = function == "quantile_pool" and x.dtype in (torch.float32, torch.float64)
    leaves = [x.double().nan_to_num().requires_grad_(is_trained), x.requires_grad_(is_trained)]
    geometry = {name: options[name] for name in options.keys() - {"q", "method", "ties", "min_count"}}
    geometry["boundary"] = 0 if geometry["boundary"] == 2 else geometry["boundary"]
    has_nan = reference_windows.pool("sum_pool", x.isnan(), window, **geometry) > 0
    is_empty = (
        reference_windows.pool(
            "sum_pool", torch.ones_like(x), window, **geometry | {"boundary": options["boundary"]}
        )
        == 0
    )
    expected = reference_windows.pool(function, leaves[0], window, **options)
    expected = torch.where(has_nan, np.nan, torch.where(is_empty, 0, expected))
    with running_tensors_on(backend) as device, overriding(override()._replace(forced=schedule)):
        moved = {name: each.to(device) if torch.is_tensor(each) else each for name, each in options.items()}
        moved |= {} if function == "mode_pool" or is_trained else {"dtype": torch.float64}
        found = getattr(pk, function)(x.to(device), window, **moved).cpu().double()
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
        if is_trained:
            upstream = torch.from_numpy(np.random.default_rng(0).integers(-64, 64, found.shape) / 32)
            wanted, gradient = (
                torch.autograd.grad(y, leaf, upstream)[0].double()
                for y, leaf in zip((expected, found), leaves, strict=True)
            )
            torch.testing.assert_close(gradient, wanted, rtol=0, atol=0)


@pytest.mark.backends("native", "baseline", "vector512")
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("schedule", CPU_TILED)
@pytest.mark.sampled(9)
def test_random_windows_in_a_cpus_tiles(backend, schedule, seed):
    check_tiled(backend, schedule, seed)


@pytest.mark.backends("simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("schedule", ["SharedNetwork", "SortedTile"])
@pytest.mark.sampled(4)
def test_random_windows_in_a_gpus_tiles(backend, schedule, seed):
    check_tiled(backend, schedule, seed)


def disk(radius):
    return np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius


@pytest.mark.parametrize(
    ("shape", "dtype", "radius"),
    [
        ((70, 90), "float32", 2),
        ((130, 1150), "uint8", 5),
        ((60, 70), "uint8", 12),
        ((100, 110), "uint16", 15),
    ],
)
@pytest.mark.sampled(2)
def test_a_percentile_of_a_disk_is_scipys(shape, dtype, radius):
    x = np.random.default_rng(0).integers(0, 256 if dtype == "uint8" else 60_000, shape).astype(dtype)
    found = pk.quantile_pool(x, disk(radius), 1, "same", q=0.25, method="lower", boundary="symmetric")
    rank = (disk(radius).sum() - 1) // 4
    np.testing.assert_array_equal(found, scipy.ndimage.rank_filter(x, rank, footprint=disk(radius)))


@pytest.mark.parametrize(
    ("function", "dtype"), [("median_pool", "uint8"), ("median_pool", "int32"), ("mode_pool", "int32")]
)
@pytest.mark.sampled(1)
def test_a_new_large_footprint_compiles_nothing(function, dtype, monkeypatch):
    x = np.random.default_rng(0).integers(0, 9, (70, 80)).astype(dtype)
    getattr(pk, function)(x, disk(15), 1)
    monkeypatch.delattr(CpuTarget, "build")
    ring = disk(16) & ~np.pad(disk(4), 12)
    taps = sliding_window_view(x, ring.shape)[..., ring]
    expected = np.median(taps, -1).round() if function == "median_pool" else scipy.stats.mode(taps, -1).mode
    np.testing.assert_array_equal(getattr(pk, function)(x, ring, 1), expected)


@pytest.mark.parametrize("size", [(3, 130), (130, 130), (260, 260)])
@pytest.mark.sampled(1)
def test_no_counter_overflows_in_a_flat_image(size):
    """Each size is just past what a narrower counter holds, for a column or for a window."""
    x = np.full((size[0] + 2, size[1] + 2), 200, np.uint8)
    x[::3, ::5] = 7
    assert (pk.median_pool(x, size, 1) == 200).all()
    assert (pk.quantile_pool(x, size, 1, q=0.01) == 7).all()
    assert (pk.mode_pool(x, size, 1) == 200).all()


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("window", [(4, 6), disk(3)], ids=["box", "disk"])
@pytest.mark.parametrize(
    "options", [{}, {"padding": "same", "q": 0.75, "method": "higher"}, {"boundary": "edge", "padding": 2}]
)
@pytest.mark.sampled(3)
def test_ranks_of_bools(backend, window, options):
    x, options = torch.from_numpy(np.random.default_rng(0).random((20, 50, 1)) < 0.4), {"q": 0.5, **options}
    expected = reference_windows.pool("quantile_pool", x, window, stride=1, **options).round().bool()
    with running_tensors_on(backend) as device:
        found = pk.quantile_pool(x.to(device), window, 1, axes=(0, 1), **options)
    assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize(
    ("function", "dtype", "window", "options", "on_cpu", "on_gpu"),
    [
        ("median_pool", "uint8", 11, {"boundary": "reflect"}, "HistogramRanks", "SharedNetwork"),
        ("median_pool", "float32", 31, {"boundary": "edge"}, "HistogramRanks", "SortedTile"),
        ("median_pool", "float32", (1, 301), {"dilation": 2}, "SlidingRanks", "SortedTile"),
        ("median_pool", "uint16", disk(15), {"nodata": 0}, "HistogramRanks", "SortedTile"),
        ("median_pool", "float32", disk(3), {"boundary": "edge"}, "AlongRow", "SharedNetwork"),
        ("median_pool", "bool", disk(15), {}, "Chords", "StagedChords"),
        ("mode_pool", "int64", 31, {}, "HistogramModes", "SortedTile"),
        ("mode_pool", "int32", 9, {}, "HistogramModes", "Tally"),
    ],
)
@pytest.mark.backends("native", "simulated_gpu")
def test_filters_share_their_work(backend, function, dtype, window, options, on_cpu, on_gpu):
    x = torch.empty(1024, 1024, dtype=getattr(torch, dtype))
    with running_tensors_on(backend):
        text = pk.explain(getattr(pk, function), x, window, 1, "same", **options)
    assert f" {on_gpu if backend.follows_gpu_rules else on_cpu} accepted" in text


def test_keys_that_cluster_beside_an_outlier():
    x = 1 + np.random.default_rng(0).random(3000) * 1e-9
    x[1500] = 1e300
    np.testing.assert_array_equal(pk.median_pool(x, 101, 1), np.median(sliding_window_view(x, 101), 1))


@pytest.mark.parametrize("stride", [1, 11])
def test_gradients_of_large_windows_follow_a_stable_sort(stride):
    x = torch.randint(-3, 4, (14, 23), generator=torch.Generator().manual_seed(0)).double().T.requires_grad_()
    ordered = x.unfold(0, 10, stride).unfold(1, 11, stride).flatten(2).sort(stable=True).values
    found, expected = pk.median_pool(x, (10, 11), stride), ordered[..., 54:56].mean(-1)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)])


def test_an_integer_between_two_rounds_half_to_even():
    top = 2**63 - 1
    assert pk.median_pool(np.array([1, 2, 2, 3, -top, top - 2, top, top - 1]), 2).tolist() == [
        2,
        2,
        -1,
        top - 1,
    ]
    assert pk.quantile_pool(np.array([0, 2**64 - 2], np.uint64), 2, q=0.25).tolist() == [2**62]
    assert pk.median_pool(np.array([1, 2], np.uint8), 2, dtype=np.float32).tolist() == [1.5]


def test_the_gradient_goes_to_the_chosen_elements_in_row_major_order():
    def gradient(values, **options):
        x = torch.tensor(values, requires_grad=True)
        return torch.autograd.grad(pk.quantile_pool(x, x.shape, **options).sum(), x)[0].tolist()

    assert gradient([[7.0, 7.0], [7.0, 1.0]], q=0.5) == [[0.5, 0.5], [0, 0]]
    assert gradient([[7.0, 7.0], [7.0, 1.0]], q=0.9, method="higher") == [[0, 0], [1, 0]]
    assert gradient([4.0, np.nan, 2.0], q=0.25, nodata=np.nan) == [0.25, 0, 0.75]
    assert gradient([4.0, np.nan, 2.0], q=0.25, nodata=np.nan, min_count=3) == [0, 0, 0]
    assert gradient([3.0] * 101, q=0.9, method="lower") == [0] * 90 + [1] + [0] * 10


@pytest.mark.backends("native", "baseline")
@pytest.mark.parametrize("ties", ["smallest", "first"])
@pytest.mark.parametrize(("dtype", "kind"), [("uint8", "plain"), ("int16", "plain"), ("float64", "plain")])
def test_modes_of_more_labels_than_a_table_holds(backend, dtype, kind, ties):
    assert "Tallied" in pk.explain(pk.mode_pool, np.zeros((100, 220), dtype), (100, 110))
    check(backend, Case("mode_pool", [Input((100, 220), dtype, kind)], {"window": (100, 110), "ties": ties}))


def test_first_ties_keep_a_masks_area():
    mask = np.random.default_rng(0).random((256, 256)) < 0.5
    assert all(
        abs(level.mean() - 0.5) < 0.05 for level in pk.pyramid(mask, reduce="mode", levels=3, ties="first")
    )
    assert pk.pyramid(mask, reduce="mode", levels=3, ties="smallest")[-1].mean() < 0.1


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"q": 1.5}, ValueError),
        ({"q": np.nan}, ValueError),
        ({"q": [0.5]}, TypeError),
        ({"method": "nearest"}, ValueError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error, match=f"^{next(iter(options))} is"):
        pk.quantile_pool(np.arange(4), 2, **{"q": 0.5} | options)


@pytest.mark.parametrize(("dtype", "window"), [("float32", 3), ("uint8", 5)])
@pytest.mark.backends("vector256")
def test_a_photos_small_median_is_sorted_and_not_bisected(backend, dtype, window):
    x, steps = np.random.default_rng(0).integers(0, 255, (20, 90, 3)).astype(dtype), []
    options = {"stride": 1, "padding": "same", "boundary": "symmetric", "layout": "HWC"}
    medians = backend.call("median_pool", x, window, **options)
    np.testing.assert_array_equal(medians, scipy.ndimage.median_filter(x, (window, window, 1)))
    with overriding(Override(with_vectors_of(256), lambda plan, _: steps.extend(plan.steps))):
        pk.median_pool(x, window, **options)
    assert steps
    assert not any(axis.rolled for step in steps for axis in step.kernel.stencil.axes)
