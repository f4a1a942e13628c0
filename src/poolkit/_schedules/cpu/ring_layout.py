"""Where the lines of a footprint's stages lie in the ring of `_kernels/ring.py`, and how large a tile is."""

import math
from collections.abc import Sequence

import numpy as np

from poolkit._geometry import Window, ceil_divide, dense_strides
from poolkit._kernels.ring import Vectors
from poolkit._lang import CACHE_LINE
from poolkit._plan.footprints import Stage, weight_column
from poolkit._plan.loop_nest import Dimension, LoopNest

# A ring should fit the second-level cache with room to spare. But a tile stays at least `_TILE_SPANS` windows
# long, since its halo is lifted twice, and at least `_ROW_STEPS` vectors of results long along the row.
_RING_BYTES, _TILE_SPANS, _ROW_STEPS = 256 << 10, 4, 4

# A band of results begins by lifting a whole window, so it should be this many windows and positions long.
_BAND_SPANS, _LEAST_BAND = 16, 64

# Rows, and the elements at the centres of their windows, lie at multiples of this. Most accesses then do too.
_ALIGNED_BYTES = 32


def window_of(dimension: Dimension) -> Window:
    return dimension.reduced.window if dimension.reduced else Window()


class RingLayout:
    """The layout of a ring, with sizes in states.

    Each slab holds the lines that are `kept`, and the others lie before the ring.
    """

    def __init__(
        self,
        dimensions: Sequence[Dimension],
        program: Sequence[Stage],
        vectors: Vectors,
        state_bytes: int,
        room: int,
    ) -> None:
        """Lays a program out for the ring's dimension, a slab's and the channels, within `room` bytes."""
        first, *others, _ = self.dimensions = dimensions
        self.program, self._vectors, self._state_bytes = program, vectors, state_bytes
        self._vector = max(_ALIGNED_BYTES // state_bytes, 1)
        self.windows = [window_of(each) for each in dimensions[:-1]]
        # Whether stages before the last read earlier slabs.
        self.is_nested = bool(first.reduced) and any(stage.offsets[:, 0].any() for stage in program[:-1])
        self.kept = np.isin(range(len(program)), 0 if self.is_nested else program[-1].lines)
        band = ceil_divide(max(_BAND_SPANS * self.windows[0].span, _LEAST_BAND), self.windows[0].stride)
        self.tiles = [
            ceil_divide(first.results, ceil_divide(first.results, band)),
            *(each.results for each in others),
        ]
        self._shrink(_RING_BYTES, _TILE_SPANS, _ROW_STEPS)
        self._shrink(room, 0, 1)

    def _shrink(self, limit: int, spans: int, steps: int) -> None:
        """Halves the tile until the ring fits, each time where it is longest beside its window."""
        tiles, row, pixels = self.tiles, len(self.tiles) - 1, self._vectors.pixels
        least = [max(spans * (each.span - 1) // each.stride, 1) for each in self.windows]
        least[row] = max(least[row], steps * pixels)
        while self.bytes > limit and (axes := [n for n in range(1, row + 1) if tiles[n] >= 2 * least[n]]):
            axis = max(axes, key=lambda axis: tiles[axis] / self.windows[axis].span)
            unit = pixels if axis == row else 1
            tiles[axis] = ceil_divide(tiles[axis], 2 * unit) * unit

    @property
    def extents(self) -> list[int]:
        """The positions of a slab along each of its axes, and its channels."""
        pairs = zip(self.tiles[1:], self.windows[1:], strict=True)
        *others, row = ((tile - 1) * window.stride + window.span for tile, window in pairs)
        is_padded = row >= _ROW_STEPS * self._vector
        return [
            *others,
            ceil_divide(row, self._vector) * self._vector if is_padded else row,
            self._vectors.channels,
        ]

    @property
    def _shift(self) -> int:
        return -self.windows[-1].before * self._vectors.channels % self._vector

    @property
    def line(self) -> int:
        """The length of a line, with room for a vector to overrun.

        It is an odd number of cache lines, so that lines share the cache's sets evenly.
        """
        pixels, _, channels, skip, lanes = self._vectors
        return (
            ceil_divide(
                math.prod(self.extents) + self._vector + max(lanes, pixels * channels * skip), CACHE_LINE
            )
            | 1
        ) * CACHE_LINE

    @property
    def slab(self) -> int:
        return self.line * int(self.kept.sum())

    @property
    def spare(self) -> int:
        return self.line * len(self.kept) - self.slab

    @property
    def size(self) -> int:
        return self.spare + self.windows[0].span * self.slab

    @property
    def bytes(self) -> int:
        return self.size * self._state_bytes

    @property
    def pitches(self) -> list[int]:
        """The states from one position to the next along each axis."""
        extents = self.extents
        return [self.slab, *dense_strides(extents, range(len(extents)))[:-1]]

    def columns(self, nest: LoopNest) -> list[np.ndarray]:
        """Gives the kernel's `tables`."""
        program, kept = self.program, self.kept
        pairs = zip(self.dimensions, self.pitches, strict=False)
        steps = np.array([each.reduced.window.dilation * pitch for each, pitch in pairs if each.reduced])
        oldest = np.where(kept, np.cumsum(kept) - 1, -np.cumsum(~kept, dtype=int)) * self.line + self._shift
        # Lines are written to the newest slab, and stages that read one slab alone read them there.
        newest = oldest + kept * (self.windows[0].span - 1) * self.slab
        places = [
            (oldest if self.is_nested or stage is program[-1] else newest)[stage.lines]
            + stage.offsets @ steps
            for stage in program
        ]
        columns = [newest, *self._needed(steps), np.cumsum([0, *map(len, places)]), np.concatenate(places)]
        if nest.traits.weight:
            columns.append(weight_column(nest, np.concatenate([stage.weights for stage in program])))
        if not nest.traits.commutes:
            tap_strides = np.array([each.tap_stride for each in nest.reduced])
            columns.append(np.concatenate([stage.offsets @ tap_strides for stage in program]))
        return columns

    def _needed(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where in a slab the later stages begin and end reading each line."""
        within = steps * (np.arange(steps.size) >= bool(self.dimensions[0].reduced))
        pairs = zip(self.windows[1:], self.pitches[1:], strict=True)
        begins, ends = np.full(len(self.program) + 1, self.line), np.zeros(len(self.program) + 1, int)
        begins[-1], ends[-1] = (
            0,
            math.prod(self.extents) - sum((window.span - 1) * pitch for window, pitch in pairs),
        )
        for line, stage in reversed(list(enumerate(self.program, 1))):
            np.minimum.at(begins, stage.lines, begins[line] + stage.offsets @ within)
            np.maximum.at(ends, stage.lines, ends[line] + stage.offsets @ within)
        return begins - (begins + self._shift) % self._vector, ends
