"""Pools a whole plane that is too large for one piece in two stages: its tiles, and then their results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import ceil_divide, extents_of, tiling
from poolkit._ops.base import Operation
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.sum_pool import SumPool
from poolkit._ops.windowed import EVERYTHING

# Larger tiles leave fewer partial results, and smaller ones leave room in a piece for channels.
_TILE_ELEMENTS = 1 << 14


class Stages(NamedTuple):
    """The operations of both stages. `of_plane` runs on the result of each of `of_tiles`.

    A float64 sum has two: its tiles' sums, which may overflow, and their fractions, which may underflow.
    """

    of_tiles: Sequence[Operation]
    of_plane: Operation
    divisor: float = 1  # that the last result still needs

    def finished(self, result: Array, fraction: Array = None) -> Array:
        """Joins the second stage's results. A mean of finite numbers is finite."""
        if self.divisor == 1:
            return result
        largest = np.finfo(result.dtype).max
        with np.errstate(over="ignore"):
            if fraction is not None:
                joined, sums = result.copy("K"), np.asarray(result)
                np.asarray(joined)[...] = np.where(
                    np.isfinite(sums), sums, np.asarray(fraction) / self.divisor
                )
                return joined
            return np.where(np.isfinite(result), (result / self.divisor).clip(-largest, largest), result)


def stages_of(
    operation: Operation, x: TensorMeta, chunk: Sequence[int] | None = None, *, is_masked: bool
) -> Stages | None:
    """Returns the stages of a global pool, or None if it cannot be staged or its planes are small.

    The tiles follow the shape of `chunk` if that is given.
    """
    if not isinstance(operation, (MinMaxPool, SumPool)) or not _is_global(operation, x):
        return None
    axes = operation.pooling.axes
    extents = extents_of(x.shape, axes)
    tile = extents_of(chunk, axes) if chunk else _tile(extents)
    tiles, plane = tiling(axes, tile), tiling(axes, [*map(ceil_divide, extents, tile)])
    if plane.taps == 1:
        return None
    if isinstance(operation, MinMaxPool):
        stages = Stages([operation.replace(pooling=tiles)], operation.replace(pooling=plane))
        return stages if operation.results == ("values",) else None
    if operation.nodata is not None or x.dtype in ("int64", "uint64"):
        return None

    sums = SumPool(tiles, 1, None, "float64" if x.dtype in FLOAT_BITS else "int64", operation.order)
    # Sums of float64 could overflow, so a stage may divide by a power of two, which changes no digit.
    first, second = (1 << (each.taps - 1).bit_length() for each in (tiles, plane))
    if not isinstance(operation.divisor, str):
        if x.dtype == operation.dtype == "float64":
            return Stages([sums, sums.replace(divisor=first)], operation.replace(pooling=plane), 1 / first)
        return Stages([sums], operation.replace(pooling=plane))
    if is_masked:
        return None
    count = math.prod(extents)
    if not x.dtype == operation.dtype == "float64":
        return Stages([sums], operation.replace(pooling=plane, divisor=count))
    total = operation.replace(pooling=plane, divisor=second)
    return Stages([sums.replace(divisor=first)], total, divisor=count / (first * second))


def _is_global(operation: MinMaxPool | SumPool, x: TensorMeta) -> bool:
    """Whether one plain window takes all of each plane, and the planes are larger than a tile."""
    extents = extents_of(x.shape, operation.pooling.axes)
    takes_all = all(
        window.bins == 1 or (window.size, window.dilation, window.before, window.after) == (extent, 1, 0, 0)
        for window, extent in zip(operation.pooling.windows, extents, strict=True)
    )
    is_box = operation.pooling.footprint is None
    return takes_all and is_box and operation.selection == EVERYTHING and math.prod(extents) > _TILE_ELEMENTS


def _tile(extents: Sequence[int]) -> list[int]:
    tile: list[int] = []
    for extent in reversed(extents):
        tile.insert(0, min(extent, _TILE_ELEMENTS // math.prod(tile)))
    return tile
