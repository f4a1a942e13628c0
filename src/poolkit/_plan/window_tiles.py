"""Cuts a loop nest into the tiles of `_kernels/window_tiles.py`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit._geometry import ceil_divide, dense_strides
from poolkit._kernels.grid import Grid
from poolkit._kernels.window_tiles import TileAxis, Tiles
from poolkit._lang import INT32, INT64, Constant, Parameter, Type
from poolkit._plan.builder import position_type
from poolkit._plan.footprints import in_box, present_taps
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._plan.schedule import require

# A window may have this many slots for each of its elements, along each axis. The rest are padding.
_MOST_PADDED = 4


class Lattice(NamedTuple):
    """The windows along one axis, as a tile holds them. Dilated windows become several undilated phases."""

    dimension: int
    pooled: AxisWindows
    size: int
    step: int
    phases: int
    cut: int  # how many leading taps were cut off, because they lie in every window's padding

    @staticmethod
    def of(dimension: int, pooled: AxisWindows) -> "Lattice":
        size, stride, dilation, before, *_ = pooled.window
        cut = 0
        if pooled.skips_padding:
            cut = max(ceil_divide(before - (pooled.windows - 1) * stride, dilation), 0)
            stop = min(ceil_divide(pooled.extent + before, dilation), size)
            cut = min(cut, stop - 1)
            size = stop - cut
        common = math.gcd(stride, dilation)
        return Lattice(dimension, pooled, size, min(stride // common, size), dilation // common, cut)

    @property
    def results(self) -> int:
        """The most results that could share a tile."""
        return ceil_divide(self.pooled.windows, self.phases) if self.step < self.size else 1

    @property
    def overlap(self) -> float:
        """How many windows hold a slot, at most."""
        return min(self.size / self.step, self.results)

    def length(self, results: int) -> int:
        """Returns how many slots lie under this many results."""
        return (results - 1) * self.step + self.size


class TiledWindow(NamedTuple):
    """The windows of a loop nest, as tiles hold them."""

    lattices: Sequence[Lattice]  # in row-major order
    footprint: np.ndarray | None  # whether each tap is present, unless all are

    @staticmethod
    def of(nest: LoopNest) -> "TiledWindow":
        lattices = [Lattice.of(*each) for each in reversed(nest.passes)]
        require(lattices, "no window has more than one tap")
        padded = [each for each in lattices if each.pooled.skips_padding]
        require(
            all(each.size <= _MOST_PADDED * each.pooled.extent for each in padded),
            "windows are nearly all padding",
        )
        if not nest.footprint:
            return TiledWindow(lattices, None)
        in_memory_order = in_box(nest, present_taps(nest.footprint, nest.taps))
        present = in_memory_order.transpose(np.argsort([each.rank for each in nest.reduced]))
        footprint = present[tuple(slice(each.cut, each.cut + each.size) for each in lattices)]
        require(footprint.any(), "every tap lies in the padding")
        return TiledWindow(lattices, footprint)

    @property
    def box(self) -> int:
        return math.prod(each.size for each in self.lattices)

    @property
    def taps(self) -> int:
        return self.box if self.footprint is None else int(np.count_nonzero(self.footprint))

    @property
    def overlap(self) -> float:
        """How many windows hold a slot, at most and on average over the box."""
        return math.prod(each.overlap for each in self.lattices) * self.taps / self.box

    def present(self) -> np.ndarray:
        return (
            np.ones([each.size for each in self.lattices], bool) if self.footprint is None else self.footprint
        )


class Tiling(NamedTuple):
    window: TiledWindow
    results: Sequence[int]  # of a tile, along each axis

    @staticmethod
    def within(window: TiledWindow, slots: int) -> "Tiling":
        """Returns tiles shaped like the window, of at most this many slots but at least one window."""
        lattices = window.lattices
        results = [1] * len(lattices)
        # The axes that have least room to grow go first, and leave the rest of the slots to the others.
        waiting = sorted(enumerate(lattices), key=lambda each: each[1].length(each[1].results) / each[1].size)
        while waiting:
            growth = (slots / math.prod(each.size for _, each in waiting)) ** (1 / len(waiting))
            number, lattice = waiting.pop(0)
            most = max(int(lattice.size * growth) - lattice.size, 0) // lattice.step + 1
            results[number] = ceil_divide(lattice.results, ceil_divide(lattice.results, most))
            slots //= lattice.length(results[number])
        return Tiling(window, results)

    def stretched(self, longer: int, shorter: int, factor: int) -> "Tiling":
        """Reshapes the tiles to be up to `factor` times as long along one axis, and shorter along another."""
        results, lattice = list(self.results), self.lattices[longer]
        results[longer] = ceil_divide(lattice.results, ceil_divide(lattice.results, factor * results[longer]))
        results[shorter] = ceil_divide(results[shorter] * self.results[longer], results[longer])
        return Tiling(self.window, results)

    @property
    def lattices(self) -> Sequence[Lattice]:
        return self.window.lattices

    @property
    def lengths(self) -> list[int]:
        return [each.length(results) for each, results in zip(self.lattices, self.results, strict=True)]

    @property
    def slots(self) -> int:
        return math.prod(self.lengths)

    @property
    def slot_strides(self) -> tuple[int, ...]:
        return dense_strides(self.lengths, range(len(self.results)))

    def tiles(self, nest: LoopNest, position: Type = INT64, team: int = 1) -> Tiles:
        """Describes the tiles to a kernel. The grid takes the axes in memory order."""
        numbers = {lattice.dimension: number for number, lattice in enumerate(self.lattices)}
        extents: list[int] = []
        coordinates, batch = [0] * len(numbers), []
        for dimension, along in enumerate(nest.dimensions):
            if dimension in numbers:
                lattice, results = self.lattices[numbers[dimension]], self.results[numbers[dimension]]
                coordinates[numbers[dimension]] = len(extents)
                extents.append(ceil_divide(along.results, results * lattice.phases))
                if lattice.phases > 1:
                    extents.append(min(lattice.phases, along.results))
            elif along.results > 1:
                batch.append((len(extents), _strides(along.strides, position)))
                extents.append(along.results)
        axes = zip(self.lattices, self.results, self.slot_strides, strict=True)
        return Tiles(
            axes=tuple(_axis(nest, *each, position) for each in axes),
            grid=Grid.of(extents, team),
            coordinates=tuple(coordinates),
            batch=tuple(batch),
            first_tap=Parameter(sum(each.cut * each.pooled.tap_stride for each in self.lattices)),
            types=tuple(each.type for each in nest.arrays),
            sources=nest.sources,
            position=position,
        )


def narrowest_position(nest: LoopNest) -> Type:
    """Returns the type that holds every position under the nest's windows, and every tile's number."""
    reaches = [each.windows * each.window.stride + each.window.span + each.extent for each in nest.reduced]
    return position_type(
        nest.result_count * 2 ** len(reaches), *reaches, *(each.window.before for each in nest.reduced)
    )


def _axis(nest: LoopNest, lattice: Lattice, results: int, slot_stride: int, position: Type) -> TileAxis:
    def number(value: int) -> Parameter:
        return Parameter(value, position)

    def one_or_number(value: int) -> Parameter | Constant:
        return Constant(1) if value == 1 else number(value)

    pooled, window = lattice.pooled, lattice.pooled.window
    source_types = [each.type for each in nest.arrays[: nest.sources]]
    return TileAxis(
        size=number(lattice.size),
        step=one_or_number(lattice.step),
        tile=number(results),
        slot_stride=one_or_number(slot_stride),
        tap_stride=Parameter(pooled.tap_stride),
        first=number(lattice.cut * window.dilation - window.before),
        stride=number(window.stride),
        dilation=one_or_number(window.dilation),
        phases=number(lattice.phases) if lattice.phases > 1 else None,
        results=number(pooled.windows),
        padding=pooled.padding(source_types) if pooled.touches_padding else None,
        strides=_strides(nest.dimensions[lattice.dimension].strides, position),
    )


def _strides(strides: Sequence[int], position: Type) -> tuple[Parameter, ...]:
    """Makes strides 32-bit where they fit, since a GPU then multiplies them in one instruction."""
    is_narrow = position == INT32 and all(abs(stride) < 2**31 for stride in strides)
    return tuple(Parameter(stride, INT32 if is_narrow else INT64) for stride in strides)
