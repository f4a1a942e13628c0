"""Medians, quantiles and modes: each way of finding them, and the gradient of a quantile."""

import numpy as np
import pytest
import scipy.ndimage
import torch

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
def test_a_median_filter_is_scipys(shape, dtype, window):
    x = (np.random.default_rng(0).standard_normal(shape) * 100 + 1000).astype(dtype)
    found = pk.median_pool(x, window, 1, "same", axes=range(x.ndim), boundary="symmetric")
    np.testing.assert_array_equal(found, scipy.ndimage.median_filter(x, window))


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
