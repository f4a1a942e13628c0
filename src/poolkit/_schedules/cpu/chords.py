"""Footprints and weights on a CPU: the tiles, the ring and the tables of `_kernels/ring.py`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit._geometry import Window, ceil_divide, dense_strides
from poolkit._kernels.grid import Grid
from poolkit._kernels.ring import Chords, RingAxis, Vectors
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import (
    CACHE_LINE,
    Parameter,
    unsigned,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import Stage, stages, weight_column
from poolkit._plan.loop_nest import AxisWindows, Dimension, LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.lines import SHUFFLED_STRIDE

# The states that a stage merges at once fill this many registers. They share the upkeep of the loop over
# terms.
_REGISTERS = 8

# A ring should fit the first-level cache, if tiles that small are still this many times as long as their
# windows and, along the row, as their vectors. Otherwise the tiles are that long.
_RING_BYTES, _TILE_SPANS, _ROW_STEPS = 24 << 10, 4, 4

# A band of results begins by lifting a whole window, so it should be this many windows long.
_BAND_SPANS = 16

# Each thread needs a ring. There are at most this many, and together they take no more than the source does,
# or than this many bytes.
_MOST_RINGS, _LEAST_ROOM = 64, 1 << 20

# The most lines that a footprint gains from.
_MOST_LINES = 12

# With fewer merges for each element, there is too little to share.
_LEAST_OVERLAP = 3


@schedule("Chords", "separable", reads_boundaries=True, takes_footprints=True)
def chords(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.footprint and nest.reduced, "the window is a plain box, or a single tap")
    require(nest.footprint and nest.footprint.count(nest.taps), "no tap has a weight")
    is_spread = nest.transposed and any(each.window.stride > 1 for each in nest.reduced)
    require(not (is_spread or nest.traits.has_scale), "it takes backward passes only at stride 1")
    prefer(nest, nest.overlap >= _LEAST_OVERLAP, "the windows overlap too little")
    lanes = operands.state_lanes(plan.isa, nest)
    nest, leading = _arranged(nest, lanes)
    forward = _as_forward(nest) if nest.transposed else nest
    *_, row, last = forward.dimensions
    skip = _window(row).stride
    require(skip <= SHUFFLED_STRIDE, "the stride along the row is too long to shuffle away")

    if operands.is_strided(forward, along_row=True):
        lanes, registers = min(lanes, operands.STRIDED_LANES), 2
    else:
        registers = power_of_two_within(max(_REGISTERS // len(nest.reducer.state), 1))
    filling = operands.filling_pixels(lanes, last.results)
    most = max(registers * lanes // (last.results * skip), 1)
    pixels, lifted = (
        power_of_two_within(min(*each)) for each in ((most, row.results), (2 * filling, row.sources))
    )

    state_bytes = sum(field.size for field in nest.reducer.state)
    room = max(nest.arrays[0].size, _LEAST_ROOM)
    for most_lines in range(_MOST_LINES, 0, -1):
        program = stages(nest, most_lines)
        ring = _Ring.of(forward.dimensions[leading:], program, pixels, registers * lanes, state_bytes, room)
        if ring.size * state_bytes <= room:
            break
    require(ring.size * state_bytes <= room, "a ring would take more memory than the source")

    tiles = [1] * leading + ring.tiles
    grid = Grid.of(
        [ceil_divide(each.results, tile) for each, tile in zip(forward.dimensions, tiles, strict=False)]
    )
    ring_bytes = ring.size * state_bytes + CACHE_LINE
    rings = min(grid.units.argument, _MOST_RINGS, max(room // ring_bytes, 1))
    scratch = plan.temporary(unsigned(8), [rings * ring_bytes])
    stencil = operands.make_stencil(
        plan.isa, forward, set(forward.windows), along_row=True, ahead=ring.ahead(forward)
    )
    with plan.tables(*ring.columns(nest, program)) as tables:
        axes = tuple(
            RingAxis(*map(Parameter, (tile, window.stride, window.before, window.span, pitch)))
            for tile, window, pitch in zip(ring.tiles, ring.windows, ring.pitches, strict=True)
        )
        sizes = map(Parameter, (len(program) - 1, ring.spare, ring.slab, ring.size, ring_bytes, rings))
        in_order = [each.rank for each in nest.reduced] == sorted(each.rank for each in nest.reduced)
        shape = Vectors(pixels, lifted, last.results, skip, registers * lanes)
        kernel = Chords(stencil, axes, shape, in_order, tuple(tables), grid, *sizes)
        cost = 1 + sum(len(stage.lines) for stage in program) / 8
        plan.launch(kernel, Grid.of([rings]), [*nest.arrays, scratch], lanes=shape.lanes, relative_cost=cost)


def _window(dimension: Dimension) -> Window:
    return dimension.reduced.window if dimension.reduced else Window()


def _arranged(nest: LoopNest, lanes: int) -> tuple[LoopNest, int]:
    """Orders the dimensions as: batches, the ring's, any others of a slab, the row, and a few channels.

    Also gives the number of batches. Many channels are a row that is not pooled.
    """
    *others, channels = nest.dimensions
    unit = Dimension(1, 1, tuple(array.type.size for array in nest.arrays))
    batches, tiled = [each for each in others if not each.reduced], [each for each in others if each.reduced]
    if not operands.are_few(channels.results, lanes):
        tiled, channels = [*tiled, channels], unit
    # Lines run within a slab, so the only axis of a flat footprint cannot be the ring's.
    assert nest.footprint
    if len(nest.reduced) == 1 and (len(tiled) == 1 or not nest.footprint.weights):
        tiled.insert(0, batches.pop() if batches else unit)
    return nest._replace(dimensions=(*batches, *tiled, channels)), len(batches)


def _as_forward(nest: LoopNest) -> LoopNest:
    """At stride 1, the windows that cover an element are the taps of a reversed window about it."""

    def reversed_windows(pooled: AxisWindows) -> AxisWindows:
        window = pooled.window._replace(before=pooled.window.lead)
        return pooled._replace(window=window, extent=pooled.windows, windows=pooled.extent)

    dimensions = [
        each._replace(reduced=each.reduced and reversed_windows(each.reduced)) for each in nest.dimensions
    ]
    return nest._replace(dimensions=tuple(dimensions), transposed=False)


class _Ring(NamedTuple):
    """Where the lines lie, in states. Those that only other lines read lie once, before the slabs."""

    dimensions: Sequence[Dimension]  # the ring's, a slab's, and the channels
    tiles: list[int]  # results
    kept: list[bool]  # whether the last stage reads each line
    slack: int  # that a vector may reach past the end of a line

    @staticmethod
    def of(
        dimensions: Sequence[Dimension],
        program: Sequence[Stage],
        pixels: int,
        slack: int,
        state_bytes: int,
        room: int,
    ) -> "_Ring":
        first, *middle, row, channels = dimensions
        band = ceil_divide(max(_BAND_SPANS * _window(first).span, 64), _window(first).stride)
        tiles = [_balanced(first.results, band), *(each.results for each in (*middle, row))]
        kept = np.isin(range(len(program)), program[-1].lines).tolist()
        ring = _Ring(dimensions, tiles, kept, max(slack, pixels * channels.results * _window(row).stride))
        # Halving the tile where it is longest beside its window adds the least halo.
        smallest = [1] * (len(middle) + 1) + [pixels]
        for limit, spans in ((_RING_BYTES, _TILE_SPANS), (room, 0)):
            least = [max(spans * (each.span - 1) // each.stride, 1) for each in ring.windows]
            least[-1] = max(least[-1], pixels * (_ROW_STEPS if spans else 1))
            while ring.size * state_bytes > limit:
                axes = [axis for axis in range(1, len(tiles)) if tiles[axis] >= 2 * least[axis]]
                if not axes:
                    break
                axis = max(axes, key=lambda axis: tiles[axis] / ring.windows[axis].span)
                tiles[axis] = ceil_divide(tiles[axis], 2 * smallest[axis]) * smallest[axis]
        return ring

    @property
    def windows(self) -> list[Window]:
        return [_window(each) for each in self.dimensions[:-1]]

    @property
    def extents(self) -> list[int]:
        """The positions of a slab along each of its axes, and its channels."""
        pairs = zip(self.tiles[1:], self.windows[1:], strict=True)
        return [
            *((tile - 1) * window.stride + window.span for tile, window in pairs),
            self.dimensions[-1].results,
        ]

    @property
    def line(self) -> int:
        """An odd number of cache lines, so that the lines do not compete for the same sets of the cache."""
        return (ceil_divide(math.prod(self.extents) + self.slack, CACHE_LINE) | 1) * CACHE_LINE

    @property
    def slab(self) -> int:
        return self.line * sum(self.kept)

    @property
    def spare(self) -> int:
        return self.line * (len(self.kept) - sum(self.kept))

    @property
    def size(self) -> int:
        return self.spare + self.windows[0].span * self.slab

    @property
    def pitches(self) -> list[int]:
        """The states from one position to the next along each axis."""
        extents = self.extents
        return [self.slab, *dense_strides(extents, range(len(extents)))[:-1]]

    def ahead(self, nest: LoopNest) -> int:
        """How many bytes ahead of each load to prefetch: the same place, some rows on."""
        rows = nest.dimensions[-3].strides[0]
        return (
            rows * ceil_divide(operands.PREFETCH_BYTES, self.extents[-2] * nest.arrays[0].type.size)
            or CACHE_LINE
        )

    def columns(self, nest: LoopNest, program: Sequence[Stage]) -> list[np.ndarray]:
        """Gives the kernel's `tables`."""
        kept = np.array(self.kept)
        starts = np.where(kept, np.cumsum(kept) - 1, -np.cumsum(~kept)) * self.line
        pooled = [
            (each.reduced, pitch)
            for each, pitch in zip(self.dimensions, self.pitches, strict=False)
            if each.reduced
        ]
        steps = np.array([each.window.dilation * pitch for each, pitch in pooled])
        # A line is made only as far as its terms lie within the slab.
        lengths = [math.prod(self.extents)]
        for stage in program[:-1]:
            lengths.append((np.array(lengths)[stage.lines] - stage.offsets @ steps).min())
        firsts = np.cumsum([0, *(len(stage.lines) for stage in program)])
        places = np.concatenate([starts[stage.lines] + stage.offsets @ steps for stage in program])
        columns = [starts, np.array(lengths), firsts, places]
        if nest.traits.weight:
            return [
                *columns,
                weight_column(nest, np.concatenate([stage.weights for stage in program])),
                *_taps(nest, program),
            ]
        return [*columns, *_taps(nest, program)]


def _taps(nest: LoopNest, program: Sequence[Stage]) -> list[np.ndarray]:
    """Gives what each term adds to a tap's number, if the reducer may care."""
    tap_strides = np.array([each.tap_stride for each in nest.reduced])
    return (
        [] if nest.traits.commutes else [np.concatenate([stage.offsets @ tap_strides for stage in program])]
    )


def _balanced(results: int, most: int) -> int:
    return ceil_divide(results, ceil_divide(results, most))
