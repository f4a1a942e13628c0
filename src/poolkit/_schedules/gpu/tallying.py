"""Modes, a thread for each window. A large one has a table in local memory that counts each label.

thread per result:
    table = count(the labels of its window)
    result = the label of its window that has the highest count in the table
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.grid import Grid
from poolkit._kernels.modes import MostFrequent, Tallied
from poolkit._kernels.reducer import Fold, Reducer, State
from poolkit._kernels.reductions import merge_all, merge_in_loop
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.tally import TallySpec
from poolkit._kernels.window_tiles import Tile, TileElement, Tiles, nested
from poolkit._lang import Condition, Integer, Value
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._plan.window_tiles import TiledWindow, Tiling, narrowest_position
from poolkit._runtime.base import Phase
from poolkit._schedules.gpu import operands, staging
from poolkit._schedules.gpu.thread_per_tile import ThreadPerTile

# The driver sets a table aside for every thread that the chip can hold, which is up to 270,000. A window with
# more labels than fit is read again for each further share of them.
_TABLE_BYTES = 1 << 10


@schedule("Tally", serves=MostFrequent)
def tally(plan: PlanBuilder, nest: LoopNest) -> None:
    prefer(nest, _terms(nest) > nest.traits.unrolled_taps, "comparing all pairs of taps is quicker")
    nest = nest._replace(reducer=_tallied(nest))
    accessed = [operands.operand(nest, number, 1, along_row=False) for number in range(len(nest.arrays))]
    stencil = operands.make_stencil(nest, stencils.rolled_axes(nest), {}, accessed)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), nest.dimensions[-1].results])
    plan.launch(ThreadPerTile(stencil, grid, 1), grid, nest.arrays, lanes=1)


@schedule("ModeWithBoundary", serves=MostFrequent, reads_boundaries=True)
def mode_with_boundary(plan: PlanBuilder, nest: LoopNest) -> None:
    """Takes each window as a tile of one result, since a tile reads every boundary where it lies."""
    prefer(nest, staging.has_boundary(nest), "skipping the padding takes less arithmetic")
    require(not any(each.window.bins for each in nest.reduced), "it takes evenly spaced windows")
    window = TiledWindow.of(nest)
    tiles = Tiling(window, [1] * len(window.lattices)).tiles(nest, narrowest_position(nest))
    if window.box <= nest.traits.unrolled_taps:
        kernel = ModeWithBoundary(nest.reducer, tiles, tuple(each.size for each in window.lattices))
    else:
        kernel = ModeWithBoundary(_tallied(nest), tiles, None)
    plan.launch(kernel, tiles.grid, nest.arrays, lanes=1)


def _terms(nest: LoopNest) -> int:
    return math.prod(each.terms for each in nest.reduced)


def _tallied(nest: LoopNest) -> Tallied:
    reducer = nest.reducer
    assert isinstance(reducer, MostFrequent)
    slots = power_of_two_within(_TABLE_BYTES // (reducer.key.size + reducer.counter.size))
    return Tallied(**vars(reducer), table=TallySpec.of(reducer.key, _terms(nest), slots))


@frozen
class ModeWithBoundary:
    reducer: Reducer
    tiles: Tiles
    sizes: tuple[int, ...] | None  # of the window, if each tap has code of its own

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        for unit in self.tiles.grid.own_unit(block, thread, self.tiles.position):
            for tile in self.tiles.tile(unit):
                window: Any = _Window(tile, self.sizes)
                results = self.reducer.finish(window.fold(self.reducer.fold()), window)
                tile.store([0] * len(self.tiles.axes), results)


class _Window(NamedTuple):
    """All that a mode asks of a result."""

    tile: Tile
    sizes: tuple[int, ...] | None

    def fold(self, fold: Fold) -> State:
        def lifted(spot: Sequence[Integer]) -> State:
            element: Any = _Element(self.tile.element(spot), self.tile.tiles.offset(spot))
            return fold.masked(element.is_valid(), fold.lift(element))

        if self.sizes:
            return merge_all(fold, list(map(lifted, itertools.product(*map(range, self.sizes)))))
        spots = nested([axis.size.get() for axis in self.tile.tiles.axes])
        return merge_in_loop(fold, map(lifted, spots), 1)


class _Element(NamedTuple):
    """An element whose slot stands for its tap, since a mode asks only which of two comes first."""

    element: TileElement
    slot: Integer

    def load(self, operand: int) -> Value:
        return self.element.load(operand)

    def is_valid(self) -> Condition:
        return self.element.is_valid()

    def tap(self) -> Integer:
        return self.slot
