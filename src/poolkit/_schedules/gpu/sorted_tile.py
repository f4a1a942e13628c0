"""Ranks and modes in large overlapping windows. A block sorts a tile once, and its windows then count bits.

block per tile:
    order = the tile's slots, merge-sorted by their keys in shared memory
    below[b] = a bit for each slot among the first b buckets of that order
    for result in the thread's share:
        bisect for the bucket that holds the rank, by count(b) = ones(below[b] & the window's bits)
        result = finish(the slot of that bucket which is the rank's, among those in the window)

A count takes one word for every 32 slots from a window's first tap to its last, so the cost follows the
window's diameter and not its area. A mode goes through the whole order, where equal labels are adjacent.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit._frozen import frozen
from poolkit._kernels.grid import Grid
from poolkit._kernels.modes import MostFrequent
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.ranks import KeyReducer, RankReducer, SlotRanks, from_order, sort_key
from poolkit._kernels.reducer import State, choose
from poolkit._kernels.window_tiles import Tile, Tiles
from poolkit._lang import (
    INT32,
    UINT32,
    UINT64,
    Condition,
    Integer,
    Parameter,
    Type,
    Value,
    Variable,
    as_type,
    constant,
    convert,
    count_ones,
    is_nan,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    shared,
    unsigned,
    when,
)
from poolkit._lang.nvptx import barrier
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._plan.window_tiles import TiledWindow, Tiling, narrowest_position
from poolkit._runtime.base import BLOCK_THREADS, Phase

# The most shared memory that a kernel may declare.
_SHARED_BYTES = 48 << 10

# How many slots a thread sorts, and how many buckets there are. An odd number spreads the threads over the
# banks. A small tile is quickest, so a larger one is taken only for a window that would fill much of that.
_SIZES = ((5, 64), (9, 64), (11, 32), (15, 32))
_LEAST_WINDOWS_PER_TILE = 10

# Bisection reads each tap some twenty times, and needs no sort. It is quicker below this overlap.
_LEAST_OVERLAP = 6

# A mode goes through the whole tile for each result. A smaller window's labels fit a table of its own.
_LEAST_TAPS_OF_MODE = 256

# Marks a slot whose element has no rank: one that does not count, or a NaN.
_UNRANKED = 1 << 15

_WORD_BITS = 32


class _Room(NamedTuple):
    """What a block keeps in shared memory."""

    items: int  # slots for each thread
    buckets: int
    key: Type

    @property
    def slots(self) -> int:
        return self.items * BLOCK_THREADS

    @property
    def words(self) -> int:
        """The words of a set of slots. The last is empty, so that a shifted read may take it."""
        return self.slots // _WORD_BITS + 1

    @property
    def parts(self) -> list[tuple[Type, int]]:
        """The type and length of each part of `_Shared`."""
        sets = [(UINT32, (self.buckets + 1) * self.words), (UINT32, self.words)]
        return [(self.key, self.slots), (unsigned(16), self.slots), *sets]

    @property
    def size(self) -> int:
        return sum(element.size * length for element, length in self.parts)


class _Shared(NamedTuple):
    keys: Column  # by slot
    order: Column  # the slots
    below: Column  # the set of each bucket's lower end. The first would be empty, and holds the NaNs instead.
    window: Column  # the set of the first window's slots

    @staticmethod
    def of(room: _Room) -> "_Shared":
        start, columns = shared(room.size), []
        for element, length in room.parts:
            columns.append(Column(start, element))
            start = start.advance(length, element.size)
        return _Shared(*columns)

    def slot(self, place: Integer) -> Value:
        """Returns the slot at a place in the order, with its `_UNRANKED` flag."""
        return convert(self.order[place], INT32)

    def key(self, slot: Value) -> Value:
        return self.keys[slot & (_UNRANKED - 1)]


@schedule("SortedTile", serves=KeyReducer, reads_boundaries=True, takes_footprints=True)
def sorted_tile(plan: PlanBuilder, nest: LoopNest) -> None:
    reducer = nest.reducer
    assert isinstance(reducer, RankReducer | MostFrequent)
    window = TiledWindow.of(nest)
    if isinstance(reducer, RankReducer):
        prefer(nest, not reducer.network, "a sorting network is quicker")
    else:
        prefer(nest, window.box >= _LEAST_TAPS_OF_MODE, "a table of each window's labels is quicker")
    prefer(nest, window.overlap >= _LEAST_OVERLAP, "the windows hardly overlap")
    rooms = [_Room(*each, unsigned(reducer.key.bits)) for each in _SIZES]
    rooms = [room for room in rooms if room.size <= _SHARED_BYTES]
    room = next((room for room in rooms if room.slots >= _LEAST_WINDOWS_PER_TILE * window.box), rooms[-1])
    require(window.box <= room.slots, "a window does not fit in shared memory")
    tiling, position = Tiling.within(window, room.slots), narrowest_position(nest)
    prefer(nest, math.prod(tiling.results) >= _LEAST_OVERLAP, "too few windows fit in shared memory")

    is_tap = np.zeros(room.slots, bool)
    is_tap[np.argwhere(window.present()) @ tiling.slot_strides] = True
    words = np.packbits(is_tap, bitorder="little").view("<u4")
    tiles = tiling.tiles(nest, position, team=BLOCK_THREADS)
    kernel = SortedTile(
        reducer=reducer,
        tiles=tiles,
        room=room,
        spots=Grid.of(tiling.lengths),
        places=Grid.of(tiling.results),
        window=tuple(Parameter(pair, UINT64) for pair in words.view("<u8").tolist()),
        window_words=Parameter(int(np.flatnonzero(words)[-1]) + 1, INT32),
        taps=Parameter(window.taps, INT32),
    )
    plan.launch(kernel, tiles.grid, nest.arrays, lanes=1)


@frozen
class SortedTile:
    reducer: RankReducer | MostFrequent
    tiles: Tiles
    room: _Room
    spots: Grid  # a tile's slots
    places: Grid  # and its results
    window: tuple[Parameter, ...]  # the set of the first window's slots, two words at a time
    window_words: Parameter  # up to its last that is not empty
    taps: Parameter

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        memory = _Shared.of(self.room)
        for tile in self.tiles.tile(self.tiles.grid.coordinates(convert(block, self.tiles.position))):
            self._stage(tile, memory, thread)
            barrier()
            _sort(memory, self.room.items, thread)
            self._list_buckets(memory, thread)
            barrier()
            for number in loop(thread, self.places.units.get(INT32), BLOCK_THREADS):
                place = self._coordinates(self.places, number)
                for _ in when(tile.has(place)):
                    first = as_type(self.tiles.first_slot(place), INT32)
                    tile.store(place, _Window(self, memory, first).results())

    def _coordinates(self, grid: Grid, number: Value) -> list[Value]:
        return [convert(along, self.tiles.position) for along in grid.coordinates(number)]

    def _stage(self, tile: Tile, memory: _Shared, thread: Value) -> None:
        """Loads the tile's keys, lists its slots, and empties the sets. A NaN's key has every bit set."""
        room = self.room
        for slot in loop(thread, room.slots, BLOCK_THREADS):
            element = tile.nearest_element(self._coordinates(self.spots, slot))
            key, kept = self.reducer.read(element)
            counts = kept & element.is_valid()
            memory.keys[slot] = select(counts, select(is_nan(key), -1, sort_key(key)), 0)
            memory.order[slot] = select(counts, select(is_nan(key), _UNRANKED, slot), _UNRANKED) | slot
        for word in loop(thread, (room.buckets + 1) * room.words, BLOCK_THREADS):
            memory.below[word] = constant(UINT32, 0)
        for _ in when(thread.equals(0)):
            for number, pair in enumerate(self.window):
                memory.window[2 * number], memory.window[2 * number + 1] = pair.get(), pair.get() >> 32
            memory.window[room.words - 1] = constant(UINT32, 0)

    def _list_buckets(self, memory: _Shared, thread: Value) -> None:
        """Fills the sets. A thread first takes one bucket, and then one word of all the sets."""
        room, length = self.room, self.room.slots // self.room.buckets
        for _ in when(thread < room.buckets):
            for place in loop(thread * length, (thread + 1) * length):
                slot = memory.slot(place)
                for _ in when(slot < _UNRANKED):
                    word = (thread + 1) * room.words + (slot >> 5)
                    memory.below[word] = memory.below[word] | _bit(slot)
        barrier()
        for _ in when(thread < room.words - 1):
            members = Variable(constant(UINT32, 0))
            for word in loop(room.words + thread, (room.buckets + 1) * room.words, room.words):
                members.set(members.get() | memory.below[word])
                memory.below[word] = members.get()
            if self.reducer.key.is_float:
                members.set(0)
                # Each thread starts at another of its slots, which spreads them over the banks.
                for turn in loop(thread, thread + _WORD_BITS):
                    key = memory.keys[thread * _WORD_BITS + (turn & (_WORD_BITS - 1))]
                    members.set(members.get() | select(key.equals(-1), _bit(turn), 0))
                memory.below[thread] = members.get()


def _bit(slot: Value) -> Value:
    """Returns a slot's bit within its word."""
    return constant(UINT32, 1) << convert(slot & (_WORD_BITS - 1), UINT32)


def _sort(memory: _Shared, items: int, thread: Value) -> None:
    """Sorts the slots stably. Each thread sorts its own, and then eight rounds merge the runs in pairs."""
    own = thread * items
    slots = [memory.slot(own + item) for item in range(items)]
    keys = [memory.keys[own + item] for item in range(items)]
    for item, (slot, key) in enumerate(zip(slots, keys, strict=True)):
        before = [other <= key for other in keys[:item]] + [~(key <= other) for other in keys[item + 1 :]]
        memory.order[sum((convert(each, INT32) for each in before), own)] = slot
    barrier()
    for level in loop(constant(INT32, 0), BLOCK_THREADS.bit_length() - 1):
        members = constant(INT32, 2) << level  # the threads that share a pair of runs
        first = (thread & -members) * items
        merged = _merged_part(memory, first, (members >> 1) * items, own - first, items)
        barrier()
        for item, slot in enumerate(merged):
            memory.order[own + item] = slot
        barrier()


def _merged_part(memory: _Shared, first: Value, length: Value, skipped: Value, items: int) -> list[Value]:
    """Gives so many slots of the merge of two adjacent runs, after the first `skipped`."""
    middle, end = first + length, first + 2 * length
    # Bisects for how many of the skipped slots come from the first run.
    low, high = Variable(maximum(skipped - length, 0)), Variable(minimum(skipped, length))
    for _ in repeat_while(lambda: low.get() < high.get()):
        guess = (low.get() + high.get()) >> 1
        is_more = memory.key(memory.slot(first + guess)) <= memory.key(
            memory.slot(middle + skipped - 1 - guess)
        )
        low.set(select(is_more, guess + 1, low.get()))
        high.set(select(is_more, high.get(), guess))

    def head(place: Value) -> State:
        """Returns a place in a run, with its slot and its key."""
        slot = memory.slot(minimum(place, end - 1))
        return place, slot, memory.key(slot)

    one, other, merged = head(first + low.get()), head(middle + skipped - low.get()), []
    for _ in range(items):
        takes_other = (other[0] < end) & ((one[0] >= middle) | (other[2] < one[2]))
        merged.append(select(takes_other, other[1], one[1]))
        following = head(select(takes_other, other[0], one[0]) + 1)
        one, other = choose(takes_other, one, following), choose(takes_other, following, other)
    return merged


class _Window:
    def __init__(self, kernel: SortedTile, memory: _Shared, first: Value) -> None:
        self._kernel, self._memory, self._room, self._first = kernel, memory, kernel.room, first

    def results(self) -> Sequence[Value]:
        reducer = self._kernel.reducer
        if isinstance(reducer, MostFrequent):
            return reducer.results(*self._counts(), from_order(self._mode(reducer.by_tap), reducer.key))
        ranks = SlotRanks(reducer, self._kernel.tiles, self._memory.keys, self._first, self._slot_at)
        return reducer.results(*self._counts(), ranks)

    def _counts(self) -> tuple[Value, Condition]:
        """Gives how many elements count, and whether one is a NaN."""
        reducer = self._kernel.reducer
        nans = self._count_in(0) if reducer.key.is_float else 0
        is_full = not (reducer.selector or self._kernel.tiles.skips_padding)
        count = self._kernel.taps.get() if is_full else self._count_in(self._room.buckets) + nans
        return convert(count, reducer.counter), nans > 0

    def _slot_at(self, rank: Integer) -> Value:
        room, wanted = self._room, as_type(rank, INT32)
        bucket, before = Variable(constant(INT32, 0)), Variable(constant(INT32, 0))
        for level in loop(constant(INT32, 1), room.buckets.bit_length()):
            guess = bucket.get() + (constant(INT32, room.buckets) >> level)
            count = self._count_in(guess)
            bucket.set(select(count <= wanted, guess, bucket.get()))
            before.set(select(count <= wanted, count, before.get()))
        place, slot = Variable(bucket.get() * (room.slots // room.buckets)), Variable(constant(INT32, 0))
        for _ in repeat_while(lambda: before.get() <= wanted):
            slot.set(self._memory.slot(place.get()))
            before.set(before.get() + convert(self._holds(slot.get()), INT32))
            place.set(place.get() + 1)
        return slot.get()

    def _mode(self, by_tap: bool) -> Value:
        """Gives the key with the most votes: of several the smallest, or `by_tap` the first."""
        votes, earliest, most, winner = (Variable(constant(INT32, 0)) for _ in range(4))
        label = Variable(constant(self._room.key, 0))
        for place in loop(constant(INT32, 0), self._room.slots):
            slot = self._memory.slot(place)
            key, is_held = self._memory.key(slot), self._holds(slot)
            before = select(key.equals(label.get()), votes.get(), 0)
            label.set(key)
            votes.set(before + convert(is_held, INT32))
            earliest.set(select(before.equals(0), slot, earliest.get()))
            wins = votes.get() > most.get()
            if by_tap:
                wins |= is_held & votes.get().equals(most.get()) & (earliest.get() < winner.get())
            most.set(select(wins, votes.get(), most.get()))
            winner.set(select(wins, earliest.get(), winner.get()))
        return self._memory.keys[winner.get()]

    def _holds(self, slot: Value) -> Value:
        # A marked slot, and one before the window, lie past its end as unsigned numbers.
        offset = convert(slot - self._first, UINT32)
        return (self._memory.window[minimum(offset >> 5, self._room.words - 1)] & _bit(offset)).differs(0)

    def _count_in(self, number: Integer) -> Value:
        """Counts the window's slots that are in one of the sets."""
        below, start = self._memory.below, (self._first >> 5) + number * self._room.words
        shift = convert(self._first & (_WORD_BITS - 1), UINT64)
        count, earlier = Variable(constant(INT32, 0)), Variable(below[start])
        for word in loop(0, self._kernel.window_words.get()):
            later = below[start + word + 1]
            aligned = convert(
                (convert(later, UINT64) << 32 | convert(earlier.get(), UINT64)) >> shift, UINT32
            )
            count.set(count.get() + convert(count_ones(aligned & self._memory.window[word]), INT32))
            earlier.set(later)
        return count.get()
