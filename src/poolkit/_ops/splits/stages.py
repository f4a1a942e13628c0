"""A window of a whole plane is too large for a piece. Its tiles are pooled, and then their results."""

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
    of_tiles: Operation
    of_plane: Operation
    divisor: float = 1  # that the result still needs

    def finished(self, result: Array) -> Array:
        """From the second stage's result. A mean of finite numbers is finite."""
        if self.divisor == 1:
            return result
        largest = np.finfo(result.dtype).max
        with np.errstate(over="ignore"):
            return np.where(np.isfinite(result), (result / self.divisor).clip(-largest, largest), result)


def stages_of(
    operation: Operation, x: TensorMeta, chunk: Sequence[int] | None = None, *, is_masked: bool
) -> Stages | None:
    """None unless the operation can be taken in stages and its planes are large. `chunk` shapes the tiles."""
    if not isinstance(operation, (MinMaxPool, SumPool)) or not _is_global(operation, x):
        return None
    axes = operation.pooling.axes
    extents = extents_of(x.shape, axes)
    tile = extents_of(chunk, axes) if chunk else _tile(extents)
    tiles, plane = tiling(axes, tile), tiling(axes, [*map(ceil_divide, extents, tile)])
    if plane.taps == 1:
        return None
    if isinstance(operation, MinMaxPool):
        stages = Stages(operation.replace(pooling=tiles), operation.replace(pooling=plane))
        return stages if operation.results == ("values",) else None
    if operation.nodata is not None or x.dtype in ("int64", "uint64"):
        return None

    sums = SumPool(tiles, 1, None, "float64" if x.dtype in FLOAT_BITS else "int64", operation.order)
    if not isinstance(operation.divisor, str):
        return Stages(sums, operation.replace(pooling=plane))
    if is_masked:
        return None
    count = math.prod(extents)
    if not x.dtype == operation.dtype == "float64":
        return Stages(sums, operation.replace(pooling=plane, divisor=count))
    # These sums could overflow, so each stage divides by a power of two, which changes no digit.
    first, second = (1 << (each.taps - 1).bit_length() for each in (tiles, plane))
    total = operation.replace(pooling=plane, divisor=second)
    return Stages(sums.replace(divisor=first), total, divisor=count / (first * second))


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
