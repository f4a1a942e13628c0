"""A wide window against a narrow one, at stride 1, beside SciPy and OpenCV."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from scipy import ndimage

import poolkit as pk

from ..cases import Row
from ..markdown import factor, milliseconds, section
from ..tensors import random_tensor
from ..timing import median_seconds

SIDE = 2048
WINDOWS = (11, 101)
POOLS = {"max": pk.max_pool, "mean": pk.avg_pool}
PEERS = {
    "max": {
        "scipy.ndimage": ndimage.maximum_filter,
        "OpenCV": lambda image, window: cv2.dilate(image, np.ones((window, window), np.uint8)),
    },
    "mean": {
        "scipy.ndimage": ndimage.uniform_filter,
        "OpenCV": lambda image, window: cv2.blur(image, (window, window)),
    },
}


def report(rows: list[Row]) -> str:
    lines = []

    def add(labels: list[str], calls: list[Callable[[], object]]) -> None:
        narrow, wide = map(median_seconds, calls)
        lines.append([*labels, milliseconds(narrow), milliseconds(wide), factor(wide / narrow)])

    for name, pool in POOLS.items():
        ours = partial(pool, stride=1, padding="same")
        for dtype in ("float32", "uint8"):
            image = random_tensor((SIDE, SIDE), dtype).numpy()
            _check(partial(ours, image), partial(PEERS[name]["OpenCV"], image), exactly=name == "max")
            for library, function in {"poolkit": ours, **PEERS[name]}.items():
                add([name, dtype, library], [partial(function, image, window) for window in WINDOWS])
        add([f"{name}, backward", "float32", "poolkit"], [_backward(ours, window) for window in WINDOWS])

    header = ["Operation", "dtype", "Library", *(f"{window}x{window}" for window in WINDOWS), "Ratio"]
    introduction = (
        f"Milliseconds for one {SIDE}x{SIDE} NumPy image at stride 1, and for the backward pass alone on a "
        "tensor. The target is a ratio of at most 2, and less time than either peer at both sizes."
    )
    return section("Wide windows", introduction, header, lines)


def _check(ours: Callable[[int], np.ndarray], theirs: Callable[[int], np.ndarray], *, exactly: bool) -> None:
    """The peers mirror the border where poolkit skips it, and OpenCV's integer mean may be off by one."""
    for window in WINDOWS:
        actual, expected = (function(window)[window:-window, window:-window] for function in (ours, theirs))
        tolerance = 0 if exactly else 1 if actual.dtype == np.uint8 else 1e-5
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)


def _backward(pool: Callable[[torch.Tensor, int], torch.Tensor], window: int) -> Callable[[], object]:
    x, dy = random_tensor((SIDE, SIDE), "float32").requires_grad_(), random_tensor((SIDE, SIDE), "float32")
    with torch.enable_grad():
        y = pool(x, window)
    return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)
