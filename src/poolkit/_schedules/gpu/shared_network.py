"""Ranks in small full windows. A thread takes up to eight neighbouring windows through one selection network.

thread per tile:
    keys = the elements under the tile's windows    # written out, in registers
    results = finish(select_in_windows(keys))
"""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from poolkit._frozen import frozen
from poolkit._kernels.comparators import keeps_nan
from poolkit._kernels.ranks import RankReducer, ValueRanks
from poolkit._kernels.reducer import State
from poolkit._kernels.selection_network import Spot, select_in_windows
from poolkit._kernels.window_tiles import Tiles
from poolkit._lang import Integer, Value, constant, is_nan, when
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._plan.window_tiles import Lattice, TiledWindow, Tiling, narrowest_position
from poolkit._runtime.base import Phase

# A thread's results. More would share more comparisons, but run out of registers.
_MOST_RESULTS = 8

# With less overlap there is little to share, and the other schedules have wider accesses.
_LEAST_OVERLAP = 6


@schedule("SharedNetwork", serves=RankReducer, reads_boundaries=True, takes_footprints=True)
def shared_network(plan: PlanBuilder, nest: LoopNest) -> None:
    assert isinstance(nest.reducer, RankReducer)
    require(nest.reducer.fixed_ranks, "the ranks are not known beforehand, or their taps are wanted")
    window = TiledWindow.of(nest)
    prefer(nest, window.overlap >= _LEAST_OVERLAP, "the windows hardly overlap")
    lattices = window.lattices
    places = _places(lattices)
    tiling = Tiling(window, [along + 1 for along in places[-1]])
    tiles = tiling.tiles(nest, narrowest_position(nest))
    taps = tuple(map(tuple, np.argwhere(window.present()).tolist()))
    kernel = SharedNetwork(nest.reducer, tiles, taps, tuple(each.step for each in lattices), tuple(places))
    plan.launch(kernel, tiles.grid, nest.arrays, lanes=1)


def _places(lattices: Sequence[Lattice]) -> list[Spot]:
    """Gives the places of a tile's results, in an order whose every half is a box.

    The tile doubles along the axis whose windows then still overlap most. A tie goes to the outer axis, since
    neighbouring threads should read neighbouring elements of a row.
    """
    places = [(0,) * len(lattices)]
    while len(places) < _MOST_RESULTS:
        results = [along + 1 for along in places[-1]]
        room = [each.overlap / count for each, count in zip(lattices, results, strict=True)]
        if max(room) <= 1.5:
            break
        axis = room.index(max(room))
        places += [(*place[:axis], place[axis] + results[axis], *place[axis + 1 :]) for place in places]
    return places


@frozen
class SharedNetwork:
    reducer: RankReducer
    tiles: Tiles
    taps: tuple[Spot, ...]
    steps: tuple[int, ...]
    places: tuple[Spot, ...]

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        reducer, windows = self.reducer, list(map(self._window, self.places))
        assert reducer.fixed_ranks
        for unit in self.tiles.grid.own_unit(block, thread, self.tiles.position):
            for tile in self.tiles.tile(unit):
                spots = sorted(set(itertools.chain(*windows)))
                keys = {spot: reducer.read(tile.nearest_element(spot))[0] for spot in spots}
                found = select_in_windows(keys, windows, reducer.fixed_ranks[0], len(reducer.fixed_ranks))
                results = [self._results(*each, keys) for each in zip(windows, found, strict=True)]
                for place, values in zip(self.places, results, strict=True):
                    for _ in when(tile.has(place)):
                        tile.store(place, values)

    def _results(self, window: frozenset[Spot], found: State, keys: Mapping[Spot, Value]) -> Sequence[Value]:
        """Finishes a window.

        If the network keeps NaN, a window's NaN reaches every key that is found in it, and needs no test.
        """
        reducer = self.reducer
        by_rank: dict[Integer, Value] = dict(zip(reducer.fixed_ranks or (), found, strict=True))
        nans = [] if keeps_nan(reducer.key) else [is_nan(keys[spot]) for spot in sorted(window)]
        has_nan = functools.reduce(operator.or_, nans, False)
        return reducer.results(
            constant(reducer.counter, len(window)), has_nan, ValueRanks(by_rank.__getitem__)
        )

    def _window(self, place: Spot) -> frozenset[Spot]:
        first = tuple(map(operator.mul, place, self.steps))
        return frozenset(tuple(map(operator.add, first, tap)) for tap in self.taps)
