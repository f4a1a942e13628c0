"""Ranks in large windows, from a sliding histogram of 256 bins.

A byte is its own bin. Wider keys are sorted once for each tile, and that order is cut into 256 buckets: the
histogram then says which bucket holds a rank, and a scan of that bucket for the window's slots finds it.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.column_histograms import TwoLevels
from poolkit._kernels.histograms import RANK_BINS, Bin, Bins, Histogram
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.ranks import RankReducer, SlotRanks, ValueRanks, from_order, in_order
from poolkit._kernels.window_tiles import Tile
from poolkit._lang import (
    INT32,
    INT64,
    UINT32,
    Integer,
    Parameter,
    Type,
    Value,
    Variable,
    as_type,
    constant,
    convert,
    loop,
    minimum,
    repeat_while,
    select,
    signed,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.window_tiles import TiledWindow
from poolkit._schedules.cpu.sliding import (
    MARGIN,
    Scratch,
    Sweep,
    room_to_sort,
    sliding_order,
    sliding_tiles,
)
from poolkit._schedules.cpu.sliding_histograms import (
    LINES,
    Finish,
    SlidingHistograms,
    column_count,
    room_for_members,
)

# Bytes need no sort, so their tiles may be larger, and spend less on the halo: at least this many slots, and
# this many times a window's.
_SLOTS_OF_BYTES, _WINDOWS_OF_BYTES = 1 << 15, 20

# A line of footprints begins by counting a whole window, so their tiles of bytes are this much longer.
_STRETCH_OF_FOOTPRINTS = 3

# Column histograms use the narrowest counter that suffices. x86 compares signed lanes in fewer instructions.
_COUNTERS = (signed(8), unsigned(8), signed(16), unsigned(16), INT32)

_Window = Histogram | TwoLevels

# The time per element, as a multiple of copying one.
_RELATIVE_COST = 100


def slide_histogram(plan: PlanBuilder, nest: LoopNest, reducer: RankReducer, window: TiledWindow) -> None:
    is_byte, counter = reducer.key.bits == 8, _counter(window.taps)
    least = max(_SLOTS_OF_BYTES, _WINDOWS_OF_BYTES * window.box)
    tiling = sliding_tiles(window, least) if is_byte else sliding_tiles(window)
    *across, along = sliding_order(window)
    if is_byte and across and window.footprint is not None:
        tiling = tiling.stretched(along, across[-1], _STRETCH_OF_FOOTPRINTS)
    tiles, slots, columns = tiling.tiles(nest), tiling.slots, column_count(tiling)
    parts = {"codes": (unsigned(16), slots)}
    if columns:
        height = window.taps // window.lattices[along].size
        parts["columns"] = (_counter(height), columns * TwoLevels.COUNTERS)
    else:
        # On a Zen 3, a 32-bit counter changes in two thirds of a narrower one's time. Only for a small window
        # is it worth more to have few vectors to search.
        counter = signed(8) if window.box < signed(8).highest else INT32
        parts["histograms"] = (counter, LINES * (RANK_BINS + plan.isa.vector_bytes))
    if not is_byte:
        parts |= room_to_sort(reducer, slots) | room_for_members(tiling)
    scratch, taps = Scratch.of(nest, tiles, parts), Parameter(window.taps)
    with Sweep.of(plan, tiling) as sweep:
        kernel = HistogramRanks(tiles, sweep, scratch, taps, counter, Parameter(slots), reducer)
        kernel.launch(plan, nest, _RELATIVE_COST)


def _counter(most: int) -> Type:
    return next(each for each in _COUNTERS if most <= each.highest)


@frozen
class HistogramRanks(SlidingHistograms):
    reducer: RankReducer

    def trace(self, begin: Value, end: Value) -> None:
        reducer, memory = self.reducer, self.memory(begin)
        bins: Bins | TwoLevels
        if "columns" in memory:
            bins = TwoLevels(memory["columns"], self.counter, self.width())
        else:
            may_be_unranked = reducer.selector or self.tiles.skips_padding or reducer.key.is_float
            bins = Bins.for_ranks(self.counter, reserved=bool(may_be_unranked))
        members = self.members(memory) if "members" in memory else None
        for tile in self.own_tiles(begin, end):
            if members:
                finish = self._sort_keys(tile, memory, bins, members)
            else:
                finish = self._code_bytes(tile, memory, bins)
            if isinstance(bins, TwoLevels):
                self.slide_columns(tile, memory["codes"], bins, finish)
            else:
                self.slide_runs(tile, memory, bins, finish)

    def _code_bytes(
        self, tile: Tile, memory: Mapping[str, Column], bins: Bins | TwoLevels
    ) -> Finish[_Window]:
        """Assigns each byte its code, and returns a function that finishes a window of those codes."""
        reducer = self.reducer
        for slot, key, counts in self.elements(tile, reducer):
            memory["codes"][slot] = select(counts, bins.code(convert(in_order(key), UINT32)), bins.uncounted)

        def finish(window: _Window, first: Value) -> Sequence[Value]:
            def key_at(rank: Integer) -> Value:
                return from_order(convert(window.bin_at(rank).number, unsigned(8)), reducer.key)

            return reducer.results(*self.counts(reducer, window), ValueRanks(key_at))

        return finish

    def _sort_keys(
        self, tile: Tile, memory: Mapping[str, Column], bins: Bins | TwoLevels, members: Column
    ) -> Finish[_Window]:
        """Assigns each element its bucket's code, and returns a function that finishes a window of those."""
        order, count = self.sort(tile, self.reducer, memory, uncounted=bins.uncounted, nan=bins.nan)
        buckets = _Buckets(order, count, (count + (RANK_BINS - 1)) // RANK_BINS)
        for number in loop(constant(INT64, 0), RANK_BINS):
            for place in loop(*buckets.bounds(number)):
                memory["codes"][order[place]] = bins.code(number)
        for place in loop(constant(INT64, 0), MARGIN):  # A scan may run past either end.
            order[-1 - place] = order[count + place] = constant(UINT32, 0)

        def finish(window: _Window, first: Value) -> Sequence[Value]:
            def slot_at(rank: Integer) -> Value:
                return buckets.slot_at(as_type(rank, INT64), window.bin_at(rank), members.past(-first))

            ranks = SlotRanks(self.reducer, self.tiles, memory["keys"], first, slot_at)
            return self.reducer.results(*self.counts(self.reducer, window), ranks)

        return finish


class _Buckets(NamedTuple):
    """A tile's sorted slots, `total` of them, cut into buckets of one length."""

    order: Column
    total: Value
    length: Value

    def bounds(self, number: Value) -> tuple[Value, Value]:
        return number * self.length, minimum((number + 1) * self.length, self.total)

    def slot_at(self, rank: Value, found: Bin, is_member: Column) -> Value:
        """Scans the rank's bucket from the nearer end, `MARGIN` slots at a time."""
        # The window's elements in the bucket, on either side of the rank.
        lower = rank - convert(found.before, INT64)
        higher = convert(found.own, INT64) - 1 - lower
        (start, stop), rises = self.bounds(found.number), lower <= higher
        direction = select(rises, constant(INT64, 1), -1)
        place, to_pass = Variable(select(rises, start, stop - 1)), Variable(minimum(lower, higher))

        def members_ahead() -> Value:
            ahead = self.order.past(select(rises, place.get(), place.get() - (MARGIN - 1)))
            return convert(
                functools.reduce(operator.add, [is_member[ahead[each]] for each in range(MARGIN)]), INT64
            )

        for _ in when(self.length > MARGIN):
            ahead = Variable(members_ahead())
            for _ in repeat_while(lambda: ahead.get() <= to_pass.get()):  # noqa: B023
                to_pass.set(to_pass.get() - ahead.get())
                place.set(place.get() + direction * MARGIN)
                ahead.set(members_ahead())
        # The last stretch has no branch, since where it ends cannot be predicted.
        here, left, passed = place.get(), to_pass.get(), constant(INT64, MARGIN - 1)
        for _ in range(MARGIN - 1):
            left -= convert(is_member[self.order[here]], INT64)
            here, passed = here + direction, passed + (left >> 63)
        return self.order[place.get() + passed * direction]
