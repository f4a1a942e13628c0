"""Disks, balls and weights beside the quickest peers, with the ratios that the project aims for."""

import math
import warnings
from collections.abc import Callable

import cv2
import numpy as np
import scipy.ndimage
import skimage.filters.rank
from skimage.morphology import ball, disk

import poolkit as pk
from poolkit import ndimage

from ..markdown import milliseconds, section
from ..timing import elapsed
from .measure import describe, noise, seconds_of, times

IMAGE, VOLUME, BATCH = (2048, 2048), (128, 128, 128), (8, 3, 256, 256)
DTYPES = ("uint8", "uint16", "float32")

# By radius, the peer's time over poolkit's that is aimed for.
EROSIONS = {2: 0.9, 5: 2, 15: 6, 50: 15}
MEDIANS = {2: 100, 5: 4, 15: 4, 50: 4}

# A slow peer's crop is three squares, each of at most this many pixels, and this many taps in all.
CROP_PIXELS, CROP_TAPS = 2**16, 2**24

HEADER = ["Call", "Input", "poolkit, ms", "Peer", "Peer / poolkit", "Aim"]


def morphology() -> str:
    rows = [_erosion(dtype, radius, aim) for radius, aim in EROSIONS.items() for dtype in DTYPES]
    for radius in (2, 5):
        for dtype in DTYPES:
            call = f"Erosion by a ball of {radius}"
            rows.append(_beside_scipy(call, "grey_erosion", noise(dtype, VOLUME), footprint=ball(radius)))
    # SciPy leaves a window at its first false element, so noise would not show what it takes on real masks.
    blobs = scipy.ndimage.gaussian_filter(noise("float32", IMAGE), 8) > 4095 / 2
    rows.append(_beside_scipy("Binary opening by a disk of 5", "binary_opening", blobs, structure=disk(5)))
    introduction = f"With reflected edges, beside OpenCV {cv2.__version__} and SciPy {scipy.__version__}."
    return section("Morphology", introduction, HEADER, rows)


def _erosion(dtype: str, radius: int, aim: float) -> list[str]:
    x, footprint = noise(dtype, IMAGE), disk(radius)
    calls = [
        lambda: ndimage.grey_erosion(x, footprint=footprint),
        lambda: cv2.erode(x, footprint, borderType=cv2.BORDER_REFLECT),
    ]
    np.testing.assert_array_equal(*[call() for call in calls])
    return _row(f"Erosion by a disk of {radius}", x, "OpenCV", aim, *seconds_of(*calls))


def _beside_scipy(call: str, name: str, x: np.ndarray, **window: np.ndarray) -> list[str]:
    """SciPy's one call, which is slow, gives both its time and the result to check."""
    expected = np.zeros_like(x)
    theirs = elapsed(lambda: getattr(scipy.ndimage, name)(x, output=expected, **window))
    np.testing.assert_array_equal(getattr(ndimage, name)(x, **window), expected)
    return _row(call, x, "SciPy", 30, *seconds_of(lambda: getattr(ndimage, name)(x, **window)), theirs)


def medians() -> str:
    rows = [_median(dtype, radius, aim) for radius, aim in MEDIANS.items() for dtype in DTYPES]
    introduction = (
        f"Beside the quicker of SciPy {scipy.__version__} and `skimage.filters.rank` {skimage.__version__}, "
        "which takes only integers; these have 8 and 12 bits. The peers are timed on a crop, and their "
        "times scaled to the whole image."
    )
    return section("Medians of disks", introduction, HEADER, rows)


def _median(dtype: str, radius: int, aim: float) -> list[str]:
    x, footprint = noise(dtype, IMAGE), disk(radius)
    result = ndimage.median_filter(x, footprint=footprint)
    side = math.isqrt(min(CROP_PIXELS, CROP_TAPS // np.count_nonzero(footprint)))
    peers = {"SciPy": (lambda crop: scipy.ndimage.median_filter(crop, footprint=footprint), side)}
    if x.dtype.kind == "u":
        peers["scikit-image"] = (lambda crop: skimage.filters.rank.median(crop, footprint), CROP_PIXELS**0.5)
    with warnings.catch_warnings(action="ignore"):  # scikit-image warns that 12 bits are slow.
        seconds = {name: _on_a_crop(*peer, x, result, radius) for name, peer in peers.items()}
    quicker = min(seconds, key=seconds.__getitem__)
    (ours,) = seconds_of(lambda: ndimage.median_filter(x, footprint=footprint))
    return _row(f"Median of a disk of {radius}", x, quicker, aim, ours, seconds[quicker])


def _on_a_crop(
    peer: Callable[[np.ndarray], np.ndarray], side: float, x: np.ndarray, expected: np.ndarray, radius: int
) -> float:
    """The peer's time for all of `x`, from a crop whose result is checked.

    SciPy starts with a table that costs at most as much as one pixel for each place in the footprint.
    """
    length, results = max(int(side), 2 * radius + 4), []
    crop = x[:length, : 3 * length].copy()
    peer(crop[:2, :2])
    seconds = elapsed(lambda: results.append(peer(crop)))
    inner = tuple(slice(radius, extent - radius) for extent in crop.shape)
    np.testing.assert_array_equal(results[0][inner], expected[inner])
    return seconds * x.size / (crop.size + (2 * radius + 1) ** 2)


def weighted_sums() -> str:
    x = noise("float32", IMAGE)
    rows = [_disk_mean(x, radius) for radius in (5, 15, 50)] + [_gaussian(x, sigma) for sigma in (1, 2, 4, 8)]
    rows += [_ssim(shape) for shape in ((1, 1, *IMAGE), BATCH)]
    introduction = (
        f"Beside `filter2D` and `GaussianBlur` of OpenCV {cv2.__version__}, and a loss whose local means are "
        "two grouped `conv2d` each."
    )
    return section("Means of disks, and weights", introduction, HEADER, rows)


def _disk_mean(x: np.ndarray, radius: int) -> list[str]:
    footprint = disk(radius, bool)
    weights = (footprint / footprint.sum()).astype(np.float32)
    calls = [
        lambda: pk.avg_pool(x, footprint, 1, "same", boundary="symmetric"),
        lambda: cv2.filter2D(x, -1, weights, borderType=cv2.BORDER_REFLECT),
    ]
    np.testing.assert_allclose(*[call() for call in calls], rtol=1e-4)
    return _row(f"Mean of a disk of {radius}", x, "OpenCV", 1.5, *seconds_of(*calls))


def _gaussian(x: np.ndarray, sigma: int) -> list[str]:
    calls = [
        lambda: ndimage.gaussian_filter(x, sigma),
        lambda: cv2.GaussianBlur(x, (8 * sigma + 1,) * 2, sigma, borderType=cv2.BORDER_REFLECT),
    ]
    np.testing.assert_allclose(*[call() for call in calls], rtol=1e-5)
    return _row(f"Gaussian of sigma {sigma}", x, "OpenCV", 0.9, *seconds_of(*calls))


def _ssim(shape: tuple[int, ...]) -> list[str]:
    import torch
    from torch.nn.functional import conv2d

    torch.set_num_threads(1)
    clean = noise("float32", shape) / 4095
    target, channels = torch.from_numpy(clean), shape[1]
    x = (target + 0.1 * target.flip(-1)).requires_grad_()
    bell = cv2.getGaussianKernel(11, 1.5).ravel()
    row = torch.tensor(bell, dtype=torch.float32).expand(channels, 1, 1, 11).contiguous()
    column = row.transpose(2, 3).contiguous()

    def gradient(mean: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        of_x, of_target = mean(x), mean(target)
        product, squares = of_x * of_target, of_x * of_x + of_target * of_target
        covariance, variances = mean(x * target) - product, mean(x * x) + mean(target * target) - squares
        similarity = (2 * product + 1e-4) * (2 * covariance + 9e-4) / ((squares + 1e-4) * (variances + 9e-4))
        return torch.autograd.grad(1 - similarity.mean(), x)[0]

    calls = [
        lambda: gradient(lambda a: pk.avg_pool(a, 11, 1, weights=(bell, bell), layout="NCHW")),
        lambda: gradient(lambda a: conv2d(conv2d(a, row, groups=channels), column, groups=channels)),
    ]
    ours, theirs = [call() for call in calls]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3 * float(theirs.abs().max()))
    return _row("11x11 Gaussian SSIM loss, with backward", clean, "PyTorch", 3, *seconds_of(*calls))


def _row(call: str, x: np.ndarray, peer: str, aim: float, ours: float, theirs: float) -> list[str]:
    return [call, describe(x.dtype.name, x.shape), milliseconds(ours), peer, times(theirs / ours), f"{aim:g}"]
