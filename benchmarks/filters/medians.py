"""median_filter beside SciPy's and OpenCV's, and what its first call takes."""

import cv2
import numpy as np
import scipy.ndimage

from poolkit import ndimage

from ..markdown import milliseconds, section
from ..timing import first_call_seconds
from .measure import describe, noise, seconds_of, times

# Sized so that SciPy takes under a second. OpenCV's larger windows are for uint8 only.
CASES = [
    ("uint16", (96, 128, 128), 3),
    *[(dtype, (1024, 1024), size) for size in (3, 5) for dtype in ("uint8", "uint16", "float32")],
    ("float32", (768, 768), 7),
    ("float32", (512, 512), 13),
    ("uint8", (512, 512), 13),
]


def beside_peers() -> str:
    ndimage.maximum_filter(np.ones(8), 3)  # Starts LLVM, which is no part of a median's cost.
    header = ["Input", "Size", "poolkit, ms", "SciPy / poolkit", "OpenCV / poolkit", "First call, s"]
    introduction = (
        f'`median_filter(x, size, mode="nearest")`, beside `medianBlur` of OpenCV {cv2.__version__}.'
    )
    return section("Medians", introduction, header, [_row(*case) for case in CASES])


def _row(dtype: str, shape: tuple[int, ...], size: int) -> list[str]:
    x = noise(dtype, shape)
    calls = [
        lambda: ndimage.median_filter(x, size, mode="nearest"),
        lambda: scipy.ndimage.median_filter(x, size, mode="nearest"),
    ]
    if x.ndim == 2 and (size <= 5 or dtype == "uint8"):
        calls.append(lambda: cv2.medianBlur(x, size))
    first = first_call_seconds(calls[0])
    for peer in calls[1:]:
        np.testing.assert_array_equal(calls[0](), peer())
    ours, *theirs = seconds_of(*calls)
    scipy_ratio, opencv_ratio, *_ = *[times(each / ours) for each in theirs], ""
    return [describe(dtype, shape), str(size), milliseconds(ours), scipy_ratio, opencv_ratio, f"{first:.2f}"]
