"""Cells in microscope images and in a volume, through scikit-image and SciPy; and a script of small calls."""

import functools

import numpy as np
from scipy import ndimage
from skimage import feature, filters, morphology

from . import Job, Work


def cells(generator: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Bright spots on a sloping background, with the noise of counting photons."""
    seeds = generator.random(shape, np.float32) < (8 * sigma) ** -len(shape) / 2
    spots = ndimage.gaussian_filter(seeds.astype(np.float32), sigma) * (2.5 * sigma) ** len(shape)
    return generator.poisson(3000 * spots + np.linspace(300, 900, shape[-1])).astype(np.uint16)


def count_cells(scale: float) -> Work:
    generator = np.random.default_rng(0)
    images = [cells(generator, (max(64, round(2048 * scale)),) * 2, 4) for _ in range(10)]

    def work() -> list[np.ndarray]:
        results = []
        for image in images:
            flat = morphology.white_tophat(image, morphology.disk(15))
            smooth = filters.median(flat, morphology.disk(3))
            mask = smooth > filters.threshold_otsu(smooth)
            mask = morphology.closing(morphology.opening(mask, morphology.disk(2)), morphology.disk(2))
            results += [mask, feature.peak_local_max(smooth * mask, min_distance=5)]
        return results

    return work


def segment_volume(scale: float) -> Work:
    shape = tuple(max(16, round(extent * scale)) for extent in (128, 512, 512))
    volume = cells(np.random.default_rng(0), shape, 3).astype(np.float32)

    def work() -> list[np.ndarray]:
        smooth = ndimage.gaussian_filter(ndimage.median_filter(volume, 3), 2)
        return [smooth, ndimage.binary_closing(smooth > 1200, morphology.ball(2))]

    return work


def small_calls(scale: float) -> Work:
    image = cells(np.random.default_rng(0), (128, 128), 4)
    real, mask = image.astype(np.float32), image > 1200
    calls = []
    for radius in range(1, 6):
        size, footprint = 2 * radius + 1, morphology.disk(radius)
        calls += [
            functools.partial(ndimage.median_filter, image, size),
            functools.partial(ndimage.percentile_filter, real, 20, footprint=footprint),
            functools.partial(ndimage.maximum_filter, image, size),
            functools.partial(ndimage.grey_erosion, real, footprint=footprint),
            functools.partial(ndimage.white_tophat, image, footprint=footprint),
            functools.partial(ndimage.uniform_filter, real, size),
            functools.partial(ndimage.gaussian_filter, real, radius),
            functools.partial(ndimage.convolve, real, footprint),
            functools.partial(ndimage.binary_opening, mask, footprint),
            functools.partial(ndimage.binary_dilation, mask, iterations=radius),
        ]
    return lambda: [call() for call in calls]


JOBS = {
    "cells": Job(
        "scikit-image on ten uint16 2048x2048 images: top-hat by a disk of 15, median by a disk of 3, "
        "threshold, opening, closing, `peak_local_max`",
        count_cells,
    ),
    "volume": Job(
        "SciPy on a float32 128x512x512 volume: 3x3x3 median, Gaussian, binary closing by a ball of 2",
        segment_volume,
        tolerance=1e-6,
    ),
    "small_calls": Job("SciPy: 50 different calls on 128x128 images", small_calls),
}
