"""Medians, quantiles and modes: each way of finding them, and the gradient of a quantile."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from numpy.lib.stride_tricks import sliding_window_view

import poolkit as pk
from cases import Case, Input, check


@pytest.mark.parametrize(
    ("shape", "dtype", "window"),
    [
        ((520, 530), "float32", 3),
        ((520, 530), "uint16", 5),
        ((66, 67, 68), "int16", 3),
        ((90, 70), "float32", 13),
    ],
)
@pytest.mark.sampled(2)
def test_a_median_filter_is_scipys(shape, dtype, window):
    x = (np.random.default_rng(0).standard_normal(shape) * 100 + 1000).astype(dtype)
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
        ("SlidingRanks", Input((9, 8, 9), "float16", "not_finite"), {"window": (5, 5, 5), "stride": 1}),
        ("SlidingRanks", Input((30, 40, 3), "int16"), {"window": 10, "layout": "HWC"}),
        ("AcrossTaps", Input((30, 100), "float32", "not_finite"), {"window": (7, 45), "ceil_mode": True}),
        ("AcrossChannels", Input((200, 40), "int16"), {"window": 90, "axes": 0}),
    ],
)
@pytest.mark.sampled(2)
def test_large_windows(backend, schedule, x, options):
    assert f"{schedule} of" in pk.explain(pk.median_pool, np.zeros(x.shape, x.dtype), **options)
    check(backend, Case("median_pool", [x], options))
    check(backend, Case("quantile_pool", [x, Input(x.shape, "bool")], options | {"q": 0.75}))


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
    assert pk.pyramid(mask, reduce="mode", levels=3)[-1].mean() < 0.1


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
