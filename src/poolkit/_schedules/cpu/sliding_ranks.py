"""Ranks in long thin windows. A tile is sorted once, and a window is then a set of bits over its ranks.

An element's code is its rank in the tile. A search counts bits off from where the last one ended.
"""

from collections.abc import Mapping, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.ranks import RankReducer, SlotRanks
from poolkit._kernels.window_tiles import Tile
from poolkit._lang import (
    INT64,
    UINT32,
    UINT64,
    Integer,
    Parameter,
    Value,
    Variable,
    as_type,
    constant,
    convert,
    count_ones,
    loop,
    repeat_while,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.window_tiles import TiledWindow
from poolkit._schedules.cpu.sliding import (
    Scratch,
    Sliding,
    Sweep,
    changes_per_result,
    room_to_sort,
    sliding_tiles,
)

# The time per element and flipped bit, as a multiple of copying one.
_RELATIVE_COST = 4


def slide_bits(plan: PlanBuilder, nest: LoopNest, reducer: RankReducer, window: TiledWindow) -> None:
    tiling = sliding_tiles(window)
    tiles, words = tiling.tiles(nest), tiling.slots // 64 + 1
    parts = {"codes": (UINT32, tiling.slots), "bits": (UINT64, words + 1)}
    scratch = Scratch.of(nest, tiles, parts | room_to_sort(reducer, tiling.slots))
    with Sweep.of(plan, tiling) as sweep:
        kernel = SlidingRanks(tiles, sweep, scratch, Parameter(window.taps), reducer, Parameter(words))
        kernel.launch(plan, nest, _RELATIVE_COST * (8 + changes_per_result(window)))


@frozen
class SlidingRanks(Sliding):
    reducer: RankReducer
    # The 64-bit words of the set. The codes of a NaN and of a skipped element come after their bits.
    words: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        memory, nan = self.memory(begin), self.words.get() * 64
        for tile in self.own_tiles(begin, end):
            order, count = self.sort(tile, self.reducer, memory, uncounted=nan + 1, nan=nan)
            for rank in loop(0, count):
                memory["codes"][order[rank]] = rank
            self.slide(tile, memory["codes"], _Bits(self, tile, memory, order))


class _Bits:
    """The `Lines` of one line."""

    count = 1

    def __init__(self, kernel: SlidingRanks, tile: Tile, memory: Mapping[str, Column], order: Column) -> None:
        self._kernel, self._tile, self._order = kernel, tile, order
        self._keys, self._bits = memory["keys"], memory["bits"]
        # The word where the last search ended; and the window's elements before it, in all, and NaN.
        self._totals = [Variable(constant(INT64, 0)) for _ in range(4)]
        self._word, self._before, self._counted, self._nans = self._totals

    def clear(self) -> None:
        for word in loop(0, self._kernel.words.get() + 1):
            self._bits[word] = constant(UINT64, 0)
        for total in self._totals:
            total.set(0)

    def change(self, line: int, code: Value, sign: int) -> None:
        rank, nan = convert(code, INT64), self._kernel.words.get() * 64
        self._bits[rank >> 6] = self._bits[rank >> 6] ^ (constant(UINT64, 1) << convert(rank & 63, UINT64))
        for total, holds in (
            (self._before, rank < self._word.get() << 6),
            (self._counted, rank <= nan),
            (self._nans, rank.equals(nan)),
        ):
            total.set(total.get() + as_type(holds, INT64) * sign)

    def finish(self, line: Integer, place: Sequence[Integer]) -> None:
        reducer, tiles = self._kernel.reducer, self._kernel.tiles
        count = self._counted.get() if reducer.selector or tiles.skips_padding else self._kernel.taps.get()
        has_nan = reducer.key.is_float and self._nans.get() > 0
        ranks = SlotRanks(reducer, tiles, self._keys, as_type(tiles.first_slot(place), INT64), self._slot_at)
        self._tile.store(place, reducer.results(convert(count, reducer.counter), has_nan, ranks))

    def _slot_at(self, wanted: Integer) -> Value:
        word, before, rank = self._word, self._before, as_type(wanted, INT64)

        def ones() -> Value:
            return convert(count_ones(self._bits[word.get()]), INT64)

        for _ in repeat_while(lambda: before.get() > rank):
            word.set(word.get() - 1)
            before.set(before.get() - ones())
        for _ in repeat_while(lambda: before.get() + ones() <= rank):
            before.set(before.get() + ones())
            word.set(word.get() + 1)
        bits = Variable(self._bits[word.get()])
        for _ in loop(before.get(), rank):
            bits.set(bits.get() & (bits.get() - 1))
        lowest = count_ones(~bits.get() & (bits.get() - 1))
        return self._order[(word.get() << 6) + convert(lowest, INT64)]
