"""Modes of large overlapping windows, from a sliding histogram with a bin for each label of the tile.

Sorting a tile numbers its labels. While they are few, a box has column histograms and costs the same at any
size. Otherwise a result costs its window's cross-section, and a vector for every 8 to 32 labels.
"""

from collections.abc import Mapping, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.column_histograms import WholeColumns
from poolkit._kernels.histograms import Bins, Histogram
from poolkit._kernels.modes import MostFrequent
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.ranks import from_order
from poolkit._kernels.window_tiles import Tile
from poolkit._lang import (
    INT32,
    INT64,
    UINT32,
    Parameter,
    Value,
    Variable,
    constant,
    convert,
    loop,
    maximum,
    repeat_while,
    signed,
    unless,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.window_tiles import TiledWindow
from poolkit._schedules.cpu.sliding import Scratch, Sweep, room_to_sort, sliding_tiles
from poolkit._schedules.cpu.sliding_histograms import LINES, SlidingHistograms, column_count, room_for_members

# The most labels that have column histograms.
_FEW_LABELS = 256

# The time per element, as a multiple of copying one.
_RELATIVE_COST = 100


def slide_votes(plan: PlanBuilder, nest: LoopNest, reducer: MostFrequent, window: TiledWindow) -> None:
    tiling = sliding_tiles(window)
    tiles, slots, spare = tiling.tiles(nest), tiling.slots, 2 * plan.isa.vector_bytes
    codes = min(slots, 2**reducer.key.bits) + spare
    counter = signed(16) if max(codes, window.taps) < 2**15 else INT32  # It holds a code too.
    parts = room_to_sort(reducer, slots) | {
        "codes": (UINT32, slots),
        "labels": (unsigned(reducer.key.bits), codes),
        "histograms": (counter, LINES * codes),
    }
    if columns := column_count(tiling):
        parts["columns"] = (counter, columns * (_FEW_LABELS + spare))
    if reducer.by_tap:
        parts |= room_for_members(tiling)
    scratch, taps = Scratch.of(nest, tiles, parts), Parameter(window.taps)
    with Sweep.of(plan, tiling) as sweep:
        kernel = HistogramModes(tiles, sweep, scratch, taps, counter, Parameter(slots), reducer)
        kernel.launch(plan, nest, _RELATIVE_COST)


@frozen
class HistogramModes(SlidingHistograms):
    reducer: MostFrequent

    def trace(self, begin: Value, end: Value) -> None:
        memory = self.memory(begin)
        members = self.members(memory) if self.reducer.by_tap else None

        def finish(window: Histogram, first: Value) -> Sequence[Value]:
            most, code, tied = window.fullest()
            if members:
                code = self._first_tied(window, memory["codes"].past(first), members, most, code, tied)
            label = from_order(memory["labels"][code], self.reducer.key)
            return self.reducer.results(*self.counts(self.reducer, window), label)

        for tile in self.own_tiles(begin, end):
            bins = self._number_labels(tile, memory)
            has_columns = "columns" in memory and bins.vectors * bins.lanes <= _FEW_LABELS
            for _ in when(has_columns):
                columns = WholeColumns(
                    bins, memory["columns"].start, memory["histograms"].start, self.width()
                )
                self.slide_columns(tile, memory["codes"], columns, finish)
            for _ in unless(has_columns):
                self.slide_runs(tile, memory, bins, finish)

    def _number_labels(self, tile: Tile, memory: Mapping[str, Column]) -> Bins:
        """Gives the tile's labels consecutive codes in rising order, and lists the label of each code."""
        order, count = self.sort(tile, self.reducer, memory, uncounted=Bins.uncounted, nan=Bins.nan)
        bins, keys = Bins(self.counter, 0, reserved=1), memory["keys"]
        code = Variable(constant(INT64, bins.first_code))
        for place in loop(0, count):
            key = keys[order[place]]
            code.set(code.get() + convert(key.differs(keys[order[maximum(place - 1, 0)]]), INT64))
            memory["codes"][order[place]], memory["labels"][code.get()] = code.get(), key
        return Bins(self.counter, code.get() // bins.lanes, reserved=1)

    def _first_tied(
        self, window: Histogram, codes: Column, members: Column, most: Value, smallest: Value, tied: Value
    ) -> Value:
        """Gives the code of the window's first element whose label has the most votes."""
        found, offset = Variable(convert(smallest, codes.type)), Variable(constant(INT64, 0))
        is_open = Variable((tied > 1) & (most > 0))
        for _ in repeat_while(is_open.get):
            for _ in when(members[offset.get()].differs(0)):
                found.set(codes[offset.get()])
                is_open.set(
                    (found.get() < window.bins.first_code) | window.count_of(found.get()).differs(most)
                )
            offset.set(offset.get() + 1)
        return found.get()
