"""How a user of OpenCV, SciPy, NumPy or PyTorch would do the sweep's other kinds of job."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

Peers = dict[str, Callable[[], np.ndarray]]

# PyTorch, and OpenCV's maximum along each axis, visit every tap. Past this many they are far behind SciPy.
_MOST_VISITS = {"PyTorch": 10**8, "OpenCV": 3 * 10**9}


def filters(name: str, x: np.ndarray, rank: int, window: int, stride: int) -> Peers:
    """The max or mean around every `stride`-th element of the first `rank` axes, which are one or two."""
    kept = (slice(None, None, stride),) * rank
    scipy_filter = ndimage.maximum_filter if name == "max" else ndimage.uniform_filter
    peers = {"SciPy": lambda: scipy_filter(x, window, axes=tuple(range(rank)))[kept]}
    image, box = (x, (window, window)) if rank == 2 else (x[None], (window, 1))
    if name == "mean":
        peers["OpenCV"] = lambda: cv2.blur(image, box).reshape(x.shape)[kept]
    elif x.size * window <= _MOST_VISITS["OpenCV"]:
        element = np.ones(box[::-1], np.uint8)
        peers["OpenCV"] = lambda: cv2.dilate(image, element).reshape(x.shape)[kept]
    if name == "mean" and rank == 1:
        peers["NumPy"] = lambda: (_moving_sum(x, window) / window)[kept]
    if x.dtype.kind == "f" and rank == 2 and x.size * (window / stride) ** 2 <= _MOST_VISITS["PyTorch"]:
        peers["PyTorch"] = partial(_pytorch_filter, name, torch.from_numpy(x), window, stride)
    return peers


def filters_without_nan(name: str, x: np.ndarray, window: int) -> Peers:
    if name == "max":
        return {"SciPy": lambda: ndimage.maximum_filter1d(np.where(x == x, x, -np.inf), window)}
    return {"NumPy": lambda: _moving_sum(np.where(x == x, x, 0), window) / _moving_sum(x == x, window)}


def counted_mode(x: np.ndarray, window: int) -> np.ndarray:
    """A histogram of each square block's labels."""
    blocks, labels = np.arange(len(x)) // window, int(x.max()) + 1
    side = len(x) // window
    bins = x + labels * blocks + (labels * side * blocks)[:, None]
    return np.bincount(bins.ravel(), minlength=side * side * labels).reshape(side, side, labels).argmax(2)


def indices_by_chunk(x, window: int):
    """For a Dask array whose square chunks hold whole windows."""

    def of_chunk(chunk: np.ndarray, block_id: tuple[int, int]) -> np.ndarray:
        _, local = functional.max_pool2d_with_indices(torch.from_numpy(chunk)[None], window)
        rows, columns = np.divmod(local[0].numpy(), len(chunk))
        return (rows + block_id[0] * len(chunk)) * x.shape[1] + columns + block_id[1] * len(chunk)

    return x.map_blocks(of_chunk, chunks=[side // window for side in x.chunksize], meta=np.empty((0, 0), int))


def moving_mean_in_one_chunk(x, window: int):
    """Along a Dask array's first axis. Dask's own sliding windows take seconds on thin chunks."""

    def of_chunk(chunk: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(chunk, window, 0).mean(-1)

    return x.rechunk({0: -1}).map_blocks(of_chunk, chunks=(len(x) - window + 1, *x.shape[1:]), meta=x._meta)


def _moving_sum(x: np.ndarray, window: int) -> np.ndarray:
    totals = np.pad(x, (window // 2 + 1, window // 2)).cumsum(dtype=np.float64)
    return totals[window:] - totals[:-window]


def _pytorch_filter(name: str, x: torch.Tensor, window: int, stride: int) -> np.ndarray:
    pool = functional.max_pool2d if name == "max" else functional.avg_pool2d
    y = pool((x[..., None] if x.ndim == 2 else x).movedim(2, 0)[None], window, stride, window // 2)[0]
    return (y[0] if x.ndim == 2 else y.movedim(0, 2)).numpy()
