"""Expected results in plain NumPy, sharing no code with poolkit or any peer.

Arrays are channels-first. Each function returns the output, and the input's gradient for the given `dy`.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from .cases import Row


def expected(row: Row, x: np.ndarray, dy: np.ndarray, block_order: str) -> tuple[np.ndarray, np.ndarray]:
    if row.op == "depth_to_space":
        return _depth_to_space(x, row.block, block_order), _space_to_depth(dy, row.block, block_order)
    if row.op == "space_to_depth":
        return _space_to_depth(x, row.block, block_order), _depth_to_space(dy, row.block, block_order)
    pool = {"max": _maximum, "avg": _average}[row.op]
    y, dx = pool(row, x.astype(np.float32, copy=False), dy.astype(np.float32, copy=False))
    return y.astype(x.dtype, copy=False), dx.astype(x.dtype, copy=False)


def real_taps(row: Row) -> np.ndarray:
    """How many taps of each window are not padding: the average's divisor."""
    real = _pad(row, np.ones((1, 1, *row.shape[1:]), np.float32), 0)
    return sum(tap for tap in _taps(row, real))[0, 0]


def _maximum(row: Row, x: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient holds only where no window has a tie."""
    padded = _pad(row, x, -np.inf)
    y = np.full_like(dy, -np.inf)
    for tap in _taps(row, padded):
        np.maximum(y, tap, out=y)
    dx = np.zeros_like(padded)
    for tap, gradient in zip(_taps(row, padded), _taps(row, dx), strict=True):
        gradient += dy * (tap == y)
    return y, _crop(row, dx)


def _average(row: Row, x: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = _pad(row, x, 0)
    divisor = real_taps(row)
    share = dy / divisor
    dx = np.zeros_like(padded)
    for gradient in _taps(row, dx):
        gradient += share
    return sum(_taps(row, padded)) / divisor, _crop(row, dx)


def _taps(row: Row, padded: np.ndarray) -> Iterator[np.ndarray]:
    """For each position in the window, a view of what every window holds there."""
    for offsets in itertools.product(range(0, row.span, row.dilation), repeat=row.rank):
        axes = zip(offsets, row.output_shape[1:], strict=True)
        yield padded[..., *(slice(start, start + count * row.stride, row.stride) for start, count in axes)]


def _pad(row: Row, array: np.ndarray, value: float) -> np.ndarray:
    return np.pad(array, [(0, 0)] * 2 + [(row.padding, row.padding)] * row.rank, constant_values=value)


def _crop(row: Row, padded: np.ndarray) -> np.ndarray:
    return padded[..., *(slice(row.padding, row.padding + extent) for extent in row.shape[1:])]


def _depth_to_space(deep: np.ndarray, block: int, order: str) -> np.ndarray:
    batch, channels, height, width = deep.shape
    wide = np.empty((batch, channels // block**2, height * block, width * block), deep.dtype)
    for deep_part, wide_part in _matching_parts(deep, wide, block, order):
        wide_part[...] = deep_part
    return wide


def _space_to_depth(wide: np.ndarray, block: int, order: str) -> np.ndarray:
    batch, channels, height, width = wide.shape
    deep = np.empty((batch, channels * block**2, height // block, width // block), wide.dtype)
    for deep_part, wide_part in _matching_parts(deep, wide, block, order):
        deep_part[...] = wide_part
    return deep


def _matching_parts(
    deep: np.ndarray, wide: np.ndarray, block: int, order: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each position in the block, the views of the two arrays that hold the same values."""
    channels = wide.shape[1]
    for position, (down, across) in enumerate(np.ndindex(block, block)):
        if order == "CRD":
            deep_part = deep[:, position :: block**2]
        else:
            deep_part = deep[:, position * channels : (position + 1) * channels]
        yield deep_part, wide[:, :, down::block, across::block]
