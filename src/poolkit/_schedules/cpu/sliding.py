"""The base of schedules whose windows slide through a tile, and keep a set or a histogram up to date.

for tile in this thread's share:
    codes = a small number for each of its elements
    for line of results along the axis of most overlap:
        window = the codes under the line's first window
        for result in line:
            result = finish(window)
            for run of taps along that axis:
                window: drop the code at the run's start, and add the one past its end
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.radix_sort import Column, sort_slots
from poolkit._kernels.ranks import KeyReducer, sort_key
from poolkit._kernels.table import Table
from poolkit._kernels.window_tiles import Tile, Tiles, nested
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    UINT32,
    Condition,
    Integer,
    Parameter,
    Type,
    Value,
    Variable,
    array,
    as_type,
    constant,
    is_nan,
    loop,
    minimum,
    select,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import require
from poolkit._plan.window_tiles import TiledWindow, Tiling

# A tile's halo is sorted again by its neighbours, but a larger tile leaves the cache and makes its windows
# sparse. A tile spans 3 windows along each axis, or 2 if they overlap along more than two axes, and has at
# least `_LEAST_SLOTS`.
_TILE_SPANS, _LEAST_SLOTS = (3, 2), 4096

# Each thread needs scratch for a tile. So there are at most this many units, and fewer if they would take
# more memory than the source does, and than this many bytes.
_MOST_UNITS, _LEAST_ROOM = 64, 1 << 20

# Slots that may be read on either side of a sorted order.
MARGIN = 16


def sliding_tiles(window: TiledWindow, least_slots: int = _LEAST_SLOTS) -> Tiling:
    overlapping = sum(each.overlap > 1 for each in window.lattices)
    slots = window.box * _TILE_SPANS[overlapping > 2] ** overlapping
    tiling = Tiling.within(window, max(slots, least_slots))
    require(tiling.slots < 2**31 - 2 * CACHE_LINE, "a tile has too many elements to number")
    return tiling


def sliding_order(window: TiledWindow) -> list[int]:
    """Gives the axes by their overlap. Windows slide along the last."""
    return sorted(range(len(window.lattices)), key=lambda number: window.lattices[number].overlap)


def changes_per_result(window: TiledWindow) -> int:
    """Gives how many elements enter a window as it slides to the next result."""
    along = sliding_order(window)[-1]
    lattice = window.lattices[along]
    runs = window.box // lattice.size if window.footprint is None else len(_runs(window.footprint, along)[1])
    return lattice.step * runs


def _runs(footprint: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the first tap of each run of taps along an axis, as a row of coordinates, and its length."""
    edges = np.diff(np.moveaxis(footprint, axis, -1).astype(np.int8), prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0), np.argwhere(edges < 0)
    return np.insert(starts[:, :-1], axis, starts[:, -1], 1), (stops - starts)[:, -1]


class Sweep(NamedTuple):
    """How the windows move through a tile."""

    along: int  # the axis that they slide along
    across: tuple[int, ...]  # the others, the one of most overlap last
    footprint: tuple[Table, Table, Parameter] | None  # the offsets and lengths of its runs, and their number

    @staticmethod
    @contextmanager
    def of(plan: PlanBuilder, tiling: Tiling) -> Iterator["Sweep"]:
        """Yields the sweep of a tiling.

        Its kernel must be launched within the block, where its tables live.
        """
        *across, along = sliding_order(tiling.window)
        if tiling.window.footprint is None:
            yield Sweep(along, tuple(across), None)
            return
        starts, lengths = _runs(tiling.window.footprint, along)
        with plan.tables((starts @ tiling.slot_strides).astype(np.int32), lengths.astype(np.int32)) as tables:
            yield Sweep(along, tuple(across), (tables[0], tables[1], Parameter(len(lengths))))

    def runs(self, tiles: Tiles) -> Iterator[tuple[Integer, Value]]:
        """Loops over a window's runs of taps along the sliding axis, as offsets and lengths."""
        if self.footprint:
            offsets, lengths, count = self.footprint
            for run in loop(0, count.get()):
                yield as_type(offsets[run], INT64), as_type(lengths[run], INT64)
        else:
            for spot in nested([tiles.axes[number].size.get() for number in self.across]):
                yield tiles.offset(self.place(0, spot)), tiles.axes[self.along].size.get()

    def place(self, along: Integer, across: Sequence[Integer]) -> list[Integer]:
        """Puts coordinates into the order of the tile's axes."""
        by_axis = dict(zip((self.along, *self.across), (along, *across), strict=True))
        return [by_axis[number] for number in sorted(by_axis)]


class Scratch(NamedTuple):
    """The arrays that a unit of work has to itself."""

    parts: tuple[tuple[str, Type, Parameter], ...]  # each one's name, type and offset
    size: Parameter
    units: Parameter

    @staticmethod
    def of(nest: LoopNest, tiles: Tiles, lengths: Mapping[str, tuple[Type, int]]) -> "Scratch":
        parts, size = [], 0
        for name, (element, length) in lengths.items():
            parts.append((name, element, Parameter(size)))
            size += ceil_divide(length * element.size, CACHE_LINE) * CACHE_LINE
        size += CACHE_LINE  # to align it
        affordable = max(nest.arrays[0].size, _LEAST_ROOM) // size
        units = min(tiles.grid.units.argument, _MOST_UNITS, max(affordable, 1))
        return Scratch(tuple(parts), Parameter(size), Parameter(units))


def room_to_sort(reducer: KeyReducer, slots: int) -> dict[str, tuple[Type, int]]:
    """Returns the parts of the scratch that `Sliding.sort` needs, beside the codes."""
    order = (UINT32, slots + 2 * MARGIN)
    return {"keys": (unsigned(reducer.key.bits), slots), "order": order, "spare": order}


class Lines(Protocol):
    """The windows of some neighbouring lines, which slide side by side."""

    count: int

    def clear(self) -> None: ...

    def change(self, line: int, code: Value, sign: int) -> None:
        """Adds a code to a line's window, or with a sign of -1 drops it."""

    def finish(self, line: Integer, place: Sequence[Integer]) -> None:
        """Stores the result of a line's window, which is at this place in the tile."""


@frozen
class Sliding:
    """The part of a kernel that shares out the tiles, and takes windows through them."""

    tiles: Tiles
    sweep: Sweep
    scratch: Scratch
    taps: Parameter

    def launch(self, plan: PlanBuilder, nest: LoopNest, relative_cost: float) -> None:
        units, size = self.scratch.units.argument, self.scratch.size.argument
        arrays = [*nest.arrays, plan.temporary(unsigned(8), [units * size])]
        plan.launch(self, Grid.of([units]), arrays, lanes=1, relative_cost=relative_cost)  # type: ignore[arg-type]

    def memory(self, begin: Value) -> dict[str, Column]:
        """Returns the scratch of the thread whose first unit is `begin`. Every part starts a cache line."""
        start = array(len(self.tiles.types)).advance(begin, self.scratch.size.get())
        start = start.advance(-start.number() & (CACHE_LINE - 1))
        return {
            name: Column(start.advance(offset.get()), element) for name, element, offset in self.scratch.parts
        }

    def own_tiles(self, begin: Value, end: Value) -> Iterator[Tile]:
        grid = self.tiles.grid
        first, stop = (unit * grid.units.get() // self.scratch.units.get() for unit in (begin, end))
        for unit in grid.iterate(first, stop, INT64):
            yield from self.tiles.tile(unit)

    def elements(self, tile: Tile, reducer: KeyReducer) -> Iterator[tuple[Value, Value, Condition]]:
        """Loops over a tile in row-major order. Yields each slot, its key, and whether it counts."""
        for slot, element in tile.elements():
            key, kept = reducer.read(element)
            yield as_type(slot, INT64), key, kept & element.is_valid()

    def sort(
        self,
        tile: Tile,
        reducer: KeyReducer,
        memory: Mapping[str, Column],
        *,
        uncounted: Integer,
        nan: Integer,
    ) -> tuple[Column, Value]:
        """Gives the slots of the numbers that count, in the order of their keys, and how many they are.

        The other elements get their codes.
        """
        order, spare = (memory[name].past(MARGIN) for name in ("order", "spare"))
        count, codes = Variable(constant(INT64, 0)), memory["codes"]
        for slot, key, counts in self.elements(tile, reducer):
            memory["keys"][slot], order[count.get()] = sort_key(key), slot
            if counts is not True or key.type.is_float:
                codes[slot] = select(counts, as_type(nan, INT64), uncounted)
            count.set(count.get() + select(counts, select(is_nan(key), 0, constant(INT64, 1)), 0))
        return sort_slots(memory["keys"], order, spare, count.get()), count.get()

    def slide(self, tile: Tile, codes: Column, lines: Lines) -> None:
        """Takes the windows through a tile, as the module's docstring shows."""
        tiles, sweep = self.tiles, self.sweep
        axis, counts = tiles.axes[sweep.along], [tile.results[number] for number in sweep.across]
        pitch = axis.slot_stride.get()
        for outer in nested(counts[:-1]):
            for first in loop(0, counts[-1], lines.count) if counts else [0]:

                def across(line: Integer) -> list[Integer]:
                    """Returns a line's position across the tile.

                    Lines past the tile's last repeat that one.
                    """
                    return [*outer, minimum(counts[-1] - 1, first + line)] if counts else []  # noqa: B023

                starts = [
                    codes.past(tiles.first_slot(sweep.place(0, across(line)))) for line in range(lines.count)
                ]
                lines.clear()
                for offset, length in sweep.runs(tiles):
                    for tap in loop(0, length):
                        for line, start in enumerate(starts):
                            lines.change(line, start[offset + tap * pitch], 1)
                for result in loop(0, tile.results[sweep.along]):
                    for moved in self.moves(result):
                        for offset, length in sweep.runs(tiles):
                            leaving = offset + moved * pitch
                            for line, start in enumerate(starts):
                                lines.change(line, start[leaving], -1)
                            for line, start in enumerate(starts):
                                lines.change(line, start[leaving + length * pitch], 1)
                    for each in loop(constant(INT64, 0), lines.count) if lines.count > 1 else [0]:
                        lines.finish(each, sweep.place(result, across(each)))

    def moves(self, result: Value) -> Iterator[Value]:
        """Loops over the slots along the sliding axis that the window leaves on its way to this result."""
        step = self.tiles.axes[self.sweep.along].step.get()
        for _ in when(result > 0):
            for (move,) in nested([step]):
                yield (result - 1) * step + move
