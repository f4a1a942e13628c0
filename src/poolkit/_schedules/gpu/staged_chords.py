"""Folds any footprint from a tile in shared memory. A flat one costs by its diameter, and not by its area.

Its *chords* are its runs of taps along the last axis. At level `n`, each cell of the tile holds the fold of
2**n taps from there on, and a chord is a few such cells. Weights and heights take level 0 alone.

block per tile:
    for band in the footprint's first axis:    # one, unless the halo would not fit
        cells = lift(the sources that the band meets)
        for level in 0, 1, 2, ...:
            for term in the level's terms:     # from a table, so that one kernel serves all of a size
                for result in the thread's:
                    state[result] = merge(state[result], cells[result + term])
            cells = merge(cells, the cells 2**level taps on)
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide, dense_strides
from poolkit._kernels.reducer import Reducer
from poolkit._kernels.reductions import Accumulator
from poolkit._kernels.table import Table
from poolkit._lang import INT32, Condition, Parameter, Value, constant, loop, minimum, when
from poolkit._lang.nvptx import barrier, store_if
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import in_box, present_taps, runs_in, tap_numbers, weight_column
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import Declined, prefer, require, schedule
from poolkit._runtime.base import BLOCK_THREADS, Phase
from poolkit._schedules.gpu import staging
from poolkit._schedules.gpu.candidates import size_of
from poolkit._schedules.gpu.operands import SECTOR_BYTES
from poolkit._schedules.gpu.shared_memory import SHARED_BYTES, Buffer, Index, Place, Threads, replaced
from poolkit._schedules.gpu.staged_passes import finished, lifted
from poolkit._schedules.gpu.tile import Lanes, PlacedTile, Side, Tile

# Of shared memory, which leaves room to align the fields.
_ROOM = SHARED_BYTES - 256

# The most results of a thread, and the most bytes of their states.
_MOST_RESULTS, _RESULT_BYTES = 16, 128

# Roughly, in merges of a term: what it costs to stage a cell, and to take it to the next level.
_STAGING, _DOUBLING = 4, 3

# Between two barriers, a thread takes so many cells to the next level.
_DOUBLED_CELLS = 8

# A tile may be as long as an axis of up to this extent.
_SHORT_AXIS = 32

# With less overlap, threads read their own windows as quickly.
_LEAST_OVERLAP = 10


class _Shape(NamedTuple):
    results: tuple[int, ...]  # of a tile, along each axis
    box: tuple[int, ...]  # of the cells
    band: int  # taps


@schedule("StagedChords", "splittable", "separable", reads_boundaries=True, takes_footprints=True)
def staged_chords(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.footprint and nest.reduced, "the window is a plain box, or a single tap")
    assert nest.footprint
    is_spread = nest.transposed and any(each.window.stride > 1 for each in nest.reduced)
    require(not (is_spread or nest.traits.has_scale), "it takes backward passes only at stride 1")
    require(nest.footprint.count(nest.taps), "no tap has a weight")
    prefer(
        nest, nest.overlap >= _LEAST_OVERLAP or staging.has_boundary(nest), "the windows overlap too little"
    )
    shape = _shape(nest)
    axes = stencils.make_stencil(nest, (), {}, ()).axes
    tile = Tile.of(nest, list(map(Side.of, axes, shape.results)), Lanes(1, len(axes) - 1, adjacent=False))
    pitches = dense_strides(shape.box, range(len(axes)))
    levels, columns = _terms(nest, shape, pitches)
    with plan.tables(*columns) as tables:
        cells = Buffer(nest.reducer.state, 1, (*pitches, 1), math.prod(shape.box))
        kernel = StagedChords(tile, shape, cells, Parameter(levels, INT32), tuple(tables))
        plan.launch(kernel, tile.grid, nest.arrays, lanes=1)


def _shape(nest: LoopNest) -> _Shape:
    """Chooses the tile and the band that take the fewest merges for a result.

    The choice does not depend on which taps are present.
    """
    windows = {number: each.window for number, each in nest.windows.items()}
    (first, banded), state = min(windows.items()), size_of(nest.reducer.state)
    length = windows[max(windows)].size
    levels = 1 if nest.traits.weight else length.bit_length()
    terms = nest.taps if nest.traits.weight else 2 * nest.taps // length
    most = BLOCK_THREADS * min(_MOST_RESULTS, max(_RESULT_BYTES // state, 1))
    choices = []
    for results in _tiles([each.results for each in nest.dimensions], most):
        box = [
            (each - 1) * windows[n].stride + windows[n].span if n in windows else each
            for n, each in enumerate(results)
        ]
        spare_rows = _ROOM // (state * math.prod(box) // box[first]) - (box[first] - banded.span + 1)
        # A chord must lie within one band.
        if spare_rows < (banded.span - 1 if len(windows) == 1 else 0):
            continue
        bands = ceil_divide(banded.size, spare_rows // banded.dilation + 1)
        band = ceil_divide(banded.size, bands)
        box[first] -= (banded.size - band) * banded.dilation
        # Neighbouring threads should read whole sectors.
        row = box[-1] * (box[-2] if results[-1] == nest.dimensions[-1].results else 1)
        loading = _STAGING * (1 + SECTOR_BYTES / (row * nest.arrays[0].type.size))
        steps = math.prod(map(ceil_divide, results, Threads.covering(results).counts))
        cost = (
            bands * math.prod(box) * (loading + _DOUBLING * (levels - 1))
            + terms * (steps + 1) * BLOCK_THREADS
        )
        choices.append((cost / math.prod(results), _Shape(results, tuple(box), band)))
    if not choices:
        raise Declined("no tile fits shared memory")
    return min(choices)[1]


def _tiles(extents: Sequence[int], most: int) -> Iterator[tuple[int, ...]]:
    """Yields boxes of at most this many results, whose sides are powers of two or whole short axes."""
    if not extents:
        yield ()
        return
    sides = {1 << bit for bit in range(extents[0].bit_length())} | {min(extents[0], _SHORT_AXIS)}
    for side in sorted(each for each in sides if each <= most):
        yield from ((side, *rest) for rest in _tiles(extents[1:], most // side))


def _terms(nest: LoopNest, shape: _Shape, pitches: Sequence[int]) -> tuple[int, list[np.ndarray]]:
    """Gives the number of levels, and the tables.

    Those are the first term of each band and level, each term's cell, and its tap and its weight if needed.
    """
    assert nest.footprint
    present = in_box(nest, present_taps(nest.footprint, nest.taps))
    taps = np.argwhere(present)
    level = np.zeros(len(taps), int)
    if not nest.traits.weight:
        starts, own = _pieces(present, may_overlap=nest.traits.idempotent)
        if len(own) + _DOUBLING * own.max() * math.prod(shape.box) / math.prod(shape.results) < len(taps):
            taps, level = starts, own
    levels, size = int(level.max()) + 1, len(present)
    band = taps[:, 0] // shape.band
    order = np.argsort(band * levels + level, kind="stable")
    taps, band, level = taps[order], band[order], level[order]
    firsts = np.searchsorted(band * levels + level, range(ceil_divide(size, shape.band) * levels + 1))
    steps = [pitches[number] * each.window.dilation for number, each in nest.windows.items()]
    cells = taps @ steps - np.minimum(band * shape.band, size - shape.band) * steps[0]
    numbers = [] if nest.traits.commutes else [taps @ [each.tap_stride for each in nest.reduced]]
    columns = [each.astype(np.int32) for each in (firsts, cells, *numbers)]
    if nest.traits.weight:
        columns.append(weight_column(nest, in_box(nest, tap_numbers(nest.footprint))[tuple(taps.T)]))
    return levels, columns


def _pieces(present: np.ndarray, *, may_overlap: bool) -> tuple[np.ndarray, np.ndarray]:
    """Covers the chords with runs of 2**level taps, and gives each one's first tap and its level."""
    starts, lengths = runs_in(present)
    found = []
    for level in range(int(lengths.max()).bit_length()):
        width = 1 << level
        if may_overlap:
            is_top = lengths >> level == 1
            pieces = [(is_top, 0 * lengths), (is_top & (lengths > width), lengths - width)]
        else:
            pieces = [(lengths & width > 0, lengths % width)]
        for is_used, offsets in pieces:
            found.append(
                np.column_stack([starts[:, :-1], starts[:, -1] + offsets, 0 * lengths + level])[is_used]
            )
    joined = np.concatenate(found)
    return joined[:, :-1], joined[:, -1]


@frozen
class StagedChords:
    tile: Tile
    shape: _Shape
    cells: Buffer  # It has one more axis, which counts single cells.
    levels: Parameter
    tables: tuple[Table, ...]

    @property
    def reducer(self) -> Reducer:
        return self.tile.stencil.reducer

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        tile, fold, results = self.tile.at(block), self.reducer.fold(), self.shape.results
        pooled = [number for number, axis in enumerate(tile.stencil.axes) if axis.spec]
        size, levels = tile.stencil.axes[pooled[0]].window.size, self.levels.get()
        threads = Threads.covering(results)
        totals = [Accumulator(fold, 1) for _ in range(math.prod(map(ceil_divide, results, threads.counts)))]
        for band in loop(constant(INT32, 0), ceil_divide(size, self.shape.band)):
            # The last band is shifted inward, and so reads nothing that lies under no window.
            self._stage(tile, thread, pooled[0], minimum(band * self.shape.band, size - self.shape.band))
            for level in loop(0, levels):
                for _ in when(level > 0):
                    self._double(thread, pooled[-1], constant(INT32, 1) << level - 1)
                barrier()
                for first in threads.own_places(thread):
                    self._add_terms(band * levels + level, list(threads.visit(results, first)), totals)
            barrier()
        for first in threads.own_places(thread):
            for place, total in zip(threads.visit(results, first), totals, strict=True):
                tile.store(place, finished(tile, place, total.get()), is_exact=True)

    def _stage(self, tile: PlacedTile, thread: Value, banded: int, first_tap: Value) -> None:
        fold, box, window = self.reducer.fold(), self.shape.box, tile.stencil.axes[banded].window
        skipped = [n for n, each in enumerate(self.tile.paddings) if each and each.mode == "skip"]
        threads, most = Threads.covering(box), (window.size - self.shape.band) * window.dilation
        for first in threads.own_places(thread):
            for place in threads.visit(box, first):
                own = place[banded]
                source = replaced(
                    place, banded, Index(own.own + first_tap * window.dilation, own.most + most, own.offset)
                )
                state = lifted(fold, [tile.load(each, source) for each in range(tile.stencil.sources)])
                is_real: Condition = True
                for number in skipped:
                    is_real = tile.holds(number, source[number]) & is_real
                self.cells.put((*place, _cell(constant(INT32, 0))), fold.masked(is_real, state))

    def _add_terms(self, group: Value, places: Sequence[Place], totals: Sequence[Accumulator]) -> None:
        """Merges the terms of one band and level into a thread's results."""
        fold, (firsts, cells, *others) = self.reducer.fold(), self.tables
        steps = [axis.source_step for axis in self.tile.stencil.axes]
        for term in loop(firsts[group], firsts[group + 1]):
            for place, total in zip(places, totals, strict=True):
                state = self.cells.get((*map(Index.scaled, place, steps), _cell(cells[term])))
                if self.reducer.traits.weight:
                    assert fold.merge_weighted
                    if not fold.offset_index:
                        total.set(fold.merge_weighted(total.get(), state, others[-1][term]))
                        continue
                    state = fold.merge_weighted(fold.identity, state, others[-1][term])
                state = fold.offset_index(state, others[0][term]) if fold.offset_index else state
                total.set((fold.merge_unordered or fold.merge)(total.get(), state))

    def _double(self, thread: Value, number: int, taps: Value) -> None:
        """Merges each cell with the one so many taps on. Going upward, it reads no cell that it wrote."""
        fold, spec, count = self.reducer.fold(), self.tile.stencil.axes[number].spec, self.cells.cells
        assert spec
        flat = self.cells._replace(pitches=(1,))
        distance = taps * (self.cells.pitches[number] * spec.known.dilation)
        chunk = min(max(_DOUBLED_CELLS // len(fold.identity), 1), ceil_divide(count, BLOCK_THREADS))
        for start in loop(constant(INT32, 0), count, chunk * BLOCK_THREADS):
            cells, merged = [start + thread + each * BLOCK_THREADS for each in range(chunk)], []
            for cell in cells:
                own, later = (
                    flat.get((_cell(minimum(each, count - 1)),)) for each in (cell, cell + distance)
                )
                later = fold.offset_index(later, taps * spec.tap_stride.get()) if fold.offset_index else later
                merged.append(fold.normalized(fold.merge(own, later)))
            barrier()
            for cell, state in zip(cells, merged, strict=True):
                for field, value in enumerate(state):
                    store_if(cell < count, flat.address(field, (_cell(cell),)), value, is_shared=True)


def _cell(number: Value) -> Index:
    return Index(number, 0)
