"""Slides a histogram of each window's codes.

With a histogram for each column, a box of any size costs the same.

for line of results:
    for column along the line:
        column: add the code that enters it, and drop the one that leaves
    for result in line:
        window += the column that enters it - the column that leaves
        result = finish(window)

Other windows change code by code, as `sliding.py` shows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from poolkit._frozen import frozen
from poolkit._kernels.column_histograms import Columns, TwoLevels
from poolkit._kernels.histograms import Bins, Histogram
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.ranks import KeyReducer
from poolkit._kernels.window_tiles import Tile, nested
from poolkit._lang import (
    INT64,
    Condition,
    Integer,
    Parameter,
    Pointer,
    Type,
    Value,
    as_type,
    constant,
    convert,
    loop,
    maximum,
    unsigned,
)
from poolkit._plan.window_tiles import Tiling
from poolkit._schedules.cpu.sliding import Sliding, sliding_order

# A count waits for its own last change, and neighbouring elements often share one. So this many lines take
# turns, each with a histogram of its own.
LINES = 4

Window = TypeVar("Window")

# Gives the results of the window that has this histogram, and that begins at this slot.
Finish = Callable[[Window, Value], Sequence[Value]]


def room_for_members(tiling: Tiling) -> dict[str, tuple[Type, int]]:
    """Returns the part of the scratch that `SlidingHistograms.members` needs."""
    return {"members": (unsigned(8), 2 * tiling.slots)}


def column_count(tiling: Tiling) -> int:
    """Returns how many column histograms a tile takes, or 0 if its windows can have none."""
    *across, along = sliding_order(tiling.window)
    return tiling.lengths[along] if across and tiling.window.footprint is None else 0


@frozen
class SlidingHistograms(Sliding):
    """The base of histogram kernels.

    Its scratch holds the `codes`, the `histograms` of `LINES` windows, and any `columns`.
    """

    counter: Type
    slots: Parameter

    def width(self) -> Value:
        """Returns how many columns a window has."""
        return self.tiles.axes[self.sweep.along].size.get()

    def members(self, memory: Mapping[str, Column]) -> Column:
        """Gives a table that holds 1 at the offset of each tap, and 0 at any other distance between slots."""
        table, pitch = memory["members"], self.tiles.axes[self.sweep.along].slot_stride.get()
        slots = self.slots.get()
        for place in loop(0, 2 * slots):
            table[place] = constant(table.type, 0)
        for offset, length in self.sweep.runs(self.tiles):
            for tap in loop(0, length):
                table[slots + offset + tap * pitch] = constant(table.type, 1)
        return table.past(slots)

    def counts(self, reducer: KeyReducer, window: Histogram | TwoLevels) -> tuple[Value, Condition]:
        """Gives how many of a window's elements count, and whether one is a NaN."""
        taps = self.taps.get()
        count = window.counted(taps) if reducer.selector or self.tiles.skips_padding else taps
        return convert(count, reducer.counter), reducer.key.is_float and window.nans() > 0

    def slide_runs(
        self, tile: Tile, memory: Mapping[str, Column], bins: Bins, finish: Finish[Histogram]
    ) -> None:
        """Takes any window through a tile, code by code."""
        lines = _Lines(tile, bins, memory["histograms"].start, finish, LINES if self.sweep.across else 1)
        self.slide(tile, memory["codes"], lines)

    def slide_columns(
        self, tile: Tile, codes: Column, columns: Columns[Window], finish: Finish[Window]
    ) -> None:
        """Takes a box through a tile. A column is as wide as one slot, and as high and deep as the box."""
        tiles, sweep = self.tiles, self.sweep
        (*rest, down), length = sweep.across, tile.lengths[sweep.along]
        height, step = tiles.axes[down].size.get(), tiles.axes[down].step.get()
        below = height * tiles.axes[down].slot_stride.get()

        def each_column(first: Integer, row: Value) -> Iterator[tuple[Value, Integer]]:
            """Loops over the columns' elements in one row, and yields the column's number and the slot."""
            for spot in nested([tiles.axes[number].size.get() for number in rest]):
                for number in loop(0, length):
                    yield number, first + tiles.offset(sweep.place(number, [*spot, row]))

        for outer in nested([tile.results[number] for number in rest]):
            first = tiles.first_slot(sweep.place(0, [*outer, 0]))
            for number in loop(0, length):
                columns.clear(number)
            for row in loop(0, height):
                for number, slot in each_column(first, row):
                    columns.replace(number, codes[slot], None)
            for line in loop(0, tile.results[down]):
                for row in loop(maximum((line - 1) * step, 0), line * step):
                    for number, slot in each_column(first, row):
                        columns.replace(number, codes[slot + below], codes[slot])
                columns.start_line()
                for result in loop(0, tile.results[sweep.along]):
                    for moved in self.moves(result):
                        columns.move(moved)
                    place = sweep.place(result, [*outer, line])
                    tile.store(place, finish(columns.window, as_type(tiles.first_slot(place), INT64)))


class _Lines:
    """`Lines` whose windows are histograms."""

    def __init__(self, tile: Tile, bins: Bins, start: Pointer, finish: Finish[Histogram], count: int) -> None:
        self._tile, self._bins, self._start, self._finish, self.count = tile, bins, start, finish, count

    def clear(self) -> None:
        for line in loop(constant(INT64, 0), self.count):
            self._bins.histogram(self._start, line).clear()

    def change(self, line: int, code: Value, sign: int) -> None:
        self._bins.histogram(self._start, line).change(code, sign)

    def finish(self, line: Integer, place: Sequence[Integer]) -> None:
        first = as_type(self._tile.tiles.first_slot(place), INT64)
        self._tile.store(place, self._finish(self._bins.histogram(self._start, line), first))
