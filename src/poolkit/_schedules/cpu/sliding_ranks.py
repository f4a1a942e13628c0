"""Ranks in large windows. A tile is sorted once, and a window is then a set of bits over its ranks.

for tile of results:
    ranks = sort(the tile's sources)
    for line of results along the axis of most overlap:
        for result in line:
            flip the bits of the ranks that enter its window, and of those that leave
            result = finish(the elements at the wanted ranks, counted off from those of the last window)
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide, dense_strides
from poolkit._kernels.grid import Grid
from poolkit._kernels.radix_sort import Column, sort_slots
from poolkit._kernels.ranks import RankReducer, from_order, in_order
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    UINT32,
    UINT64,
    Condition,
    Integer,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    array,
    as_type,
    clamp,
    constant,
    convert,
    count_ones,
    is_nan,
    loop,
    minimum,
    repeat_while,
    select,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import Dimension, LoopNest
from poolkit._plan.schedule import require

# A tile's halo is sorted again by its neighbours, but a larger tile leaves the cache and thins the bits out.
# It spans this many windows along each axis (in up to two, and in more), and at least this many elements.
_TILE_SPANS, _LEAST_TILE = (3, 2), 4096

# Each thread needs scratch for a tile. So there are at most this many units, and fewer if they would take
# more than this multiple of the source.
_MOST_UNITS, _MOST_SCRATCH = 64, 2

# The time per element and flipped bit, as a multiple of copying one.
_RELATIVE_COST = 4


class _Axis(NamedTuple):
    """An axis that is not pooled has windows of one tap, and tiles of one result."""

    size: Parameter
    stride: Parameter
    before: Parameter
    extent: Parameter
    results: Parameter
    tile: Parameter  # results
    slot_stride: Parameter
    tap_stride: Parameter
    strides: tuple[Parameter, ...]


def slide(plan: PlanBuilder, nest: LoopNest) -> None:
    assert isinstance(nest.reducer, RankReducer)
    folded = [number for number, _ in reversed(nest.passes)]
    require(folded, "no window has more than one tap")
    require(
        all(each.window.dilation == 1 for each in nest.reduced), "it would sort the gaps of dilated windows"
    )
    overlaps = {number: pooled.overlap for number, pooled in nest.passes}
    tiles = [_tile(each, sum(overlap > 1 for overlap in overlaps.values())) for each in nest.dimensions]
    lengths = [_length(*each) for each in zip(nest.dimensions, tiles, strict=True)]
    slots = ceil_divide(math.prod(lengths), CACHE_LINE) * CACHE_LINE
    require(slots < UINT32.highest - 1, "a tile has too many elements to number")
    # The elements that enter together are consecutive.
    sliding = max(reversed(folded), key=overlaps.__getitem__)
    order = [sliding, *(number for number in folded if number != sliding)]
    axes = []
    for dimension, tile, slot_stride in zip(
        nest.dimensions, tiles, dense_strides(lengths, order), strict=True
    ):
        pooled = dimension.reduced
        size, stride, before = (
            (pooled.window.size, pooled.window.stride, pooled.window.before) if pooled else (1, 1, 0)
        )
        numbers = (
            size,
            stride,
            before,
            dimension.sources,
            dimension.results,
            tile,
            slot_stride,
            pooled.tap_stride if pooled else 0,
        )
        axes.append(_Axis._make([*map(Parameter, numbers), tuple(map(Parameter, dimension.strides))]))
    grid = Grid.of(
        [ceil_divide(each.results, tile) for each, tile in zip(nest.dimensions, tiles, strict=True)]
    )
    room = slots * (nest.reducer.key.size + 3 * UINT32.size) + slots // 8 + CACHE_LINE
    units = min(grid.units.argument, _MOST_UNITS, max(_MOST_SCRATCH * nest.arrays[0].size // room, 1))
    types = tuple(each.type for each in nest.arrays)
    is_full = not (nest.reducer.selector or any(each.touches_padding for each in nest.reduced))
    sizes = (Parameter(units), Parameter(slots), Parameter(room), Parameter(nest.taps) if is_full else None)
    kernel = SlidingRanks(
        nest.reducer, types, nest.sources, tuple(axes), tuple(folded), tuple(order), grid, *sizes
    )
    arrays = [*nest.arrays, plan.temporary(unsigned(8), [units * room])]
    cost = _RELATIVE_COST * (8 + nest.overlap / overlaps[sliding])
    plan.launch(kernel, Grid.of([units]), arrays, lanes=1, relative_cost=cost)


def _tile(dimension: Dimension, overlapping: int) -> int:
    pooled = dimension.reduced
    if not pooled or pooled.overlap == 1:
        return 1
    length = max(_TILE_SPANS[overlapping > 2] * pooled.terms, round(_LEAST_TILE ** (1 / overlapping)))
    most = (length - pooled.terms) // pooled.window.stride + 1
    return ceil_divide(pooled.windows, ceil_divide(pooled.windows, most))


def _length(dimension: Dimension, tile: int) -> int:
    pooled = dimension.reduced
    return min((tile - 1) * pooled.window.stride + pooled.window.size, pooled.extent) if pooled else 1


class _Span(NamedTuple):
    """A tile along one axis: its results, and its sources within the array."""

    axis: _Axis
    first_result: Value
    results: Value
    first: Value
    length: Value

    @staticmethod
    def of(axis: _Axis, number: Value) -> "_Span":
        first_result, extent = number * axis.tile.get(), axis.extent.get()
        results = minimum(axis.tile.get(), axis.results.get() - first_result)
        start = first_result * axis.stride.get() - axis.before.get()
        first = clamp(start, 0, extent)
        stop = clamp(start + (results - 1) * axis.stride.get() + axis.size.get(), 0, extent)
        return _Span(axis, first_result, results, first, stop - first)

    def start(self, result: Value) -> Value:
        """Where in the tile a window's first tap would be."""
        return (self.first_result + result) * self.axis.stride.get() - self.axis.before.get() - self.first

    def window(self, result: Value) -> tuple[Value, Value]:
        start = self.start(result)
        return clamp(start, 0, self.length), clamp(start + self.axis.size.get(), 0, self.length)


def _nested(ranges: Sequence[tuple[Integer, Value]]) -> Iterator[list[Value]]:
    if not ranges:
        yield []
        return
    for outer in _nested(ranges[:-1]):
        for position in loop(*ranges[-1]):
            yield [*outer, position]


def _slot(spans: Sequence[_Span], positions: Sequence[Value]) -> Integer:
    return sum(
        position * span.axis.slot_stride.get() for span, position in zip(spans, positions, strict=True)
    )


class _Source(NamedTuple):
    pointers: Sequence[Pointer]
    types: Sequence[Type]

    def load(self, operand: int) -> Value:
        return self.pointers[operand].load(self.types[operand])


@frozen
class SlidingRanks:
    reducer: RankReducer
    types: tuple[Type, ...]
    sources: int
    axes: tuple[_Axis, ...]
    folded: tuple[int, ...]  # in the array's order, which settles ties
    order: tuple[int, ...]  # the same by their slots, from the one that windows slide along
    grid: Grid
    units: Parameter
    slots: Parameter
    room: Parameter  # bytes of scratch per unit
    taps: Parameter | None  # if they all count in every window, whose ranks then need working out only once

    def trace(self, begin: Value, end: Value) -> None:
        start, columns = array(len(self.types)).advance(begin, self.room.get()), []
        for element in (unsigned(self.reducer.key.bits), UINT32, UINT32, UINT32, UINT64):
            columns.append(Column(start, element))
            start = start.advance(self.slots.get(), element.size)
        keys, ranks, slots, spare, bits = columns
        first, stop = (unit * self.grid.units.get() // self.units.get() for unit in (begin, end))
        for numbers in self.grid.iterate(first, stop, INT64):
            spans = [_Span.of(*each) for each in zip(self.axes, numbers, strict=True)]
            count = self._gather(spans, keys, ranks, slots)
            ordered = sort_slots(keys, slots, spare, count)
            for rank in loop(0, count):
                ranks[ordered[rank]] = rank
            for line in _nested([(0, spans[number].results) for number in self.order[1:]]):
                self._slide(spans, line, ranks, _Window(self, keys, ordered, bits))

    def _pointer(self, operand: int, spans: Sequence[_Span], steps: dict[int, Value]) -> Pointer:
        pointer = array(operand)
        for number, span in enumerate(spans):
            first = span.first if operand < self.sources else span.first_result
            pointer = pointer.advance(first + steps.get(number, 0), span.axis.strides[operand].get())
        return pointer

    def _gather(self, spans: Sequence[_Span], keys: Column, ranks: Column, slots: Column) -> Value:
        """Lists the slots of the numbers that count. A NaN, and then the rest, rank past them all."""
        count, folded = Variable(constant(INT64, 0)), [spans[number] for number in self.folded]
        for positions in _nested([(0, span.length) for span in folded]):
            steps, slot = dict(zip(self.folded, positions, strict=True)), _slot(folded, positions)
            source = _Source([self._pointer(each, spans, steps) for each in range(self.sources)], self.types)
            key, kept = self.reducer.read(source)
            keys[slot] = in_order(key + 0.0 if key.type.is_float else key)  # The two zeros tie.
            ranks[slot] = self.slots.get() + select(kept, constant(INT64, 0), 1)
            slots[count.get()] = as_type(slot, INT64)
            count.set(count.get() + select(kept, select(is_nan(key), 0, constant(INT64, 1)), 0))
        return count.get()

    def _slide(self, spans: Sequence[_Span], line: Sequence[Value], ranks: Column, window: "_Window") -> None:
        along, *across = ordered = [spans[number] for number in self.order]
        section = [span.window(result) for span, result in zip(across, line, strict=True)]
        done, entered, left = (Variable(constant(INT64, 0)) for _ in range(3))

        def finish() -> None:
            place = [done.get(), *line]
            window.starts = [(span, span.start(each)) for span, each in zip(ordered, place, strict=True)]
            steps = dict(zip(self.order, place, strict=True))
            for operand, value in enumerate(self.reducer.results(*window.counts(), window), self.sources):
                self._pointer(operand, spans, steps).store(value)
            done.set(done.get() + 1)

        for _ in repeat_while(lambda: done.get() < along.results):
            start, stop = along.window(done.get())
            for edge, limit, sign in ((entered, stop, 1), (left, start, -1)):
                for positions in _nested([(edge.get(), limit), *section]):
                    window.flip(ranks[_slot(ordered, positions)], sign)
                edge.set(limit)
            finish()
            # Clear of the padding at stride 1, one section enters as one leaves, with no bounds to work out.
            is_steady = along.axis.stride.get().equals(1) & (stop - start).equals(along.axis.size.get())
            steady = select(is_steady, minimum(along.length - stop, along.results - done.get()), 0)
            for step in loop(0, steady):
                for positions in _nested(section):
                    for first, sign in ((stop, 1), (start, -1)):
                        window.flip(ranks[_slot(ordered, [first + step, *positions])], sign)
                finish()
            entered.set(stop + steady)
            left.set(start + steady)


class _Window:
    """The `Ranks` of one window. A search starts at the word of bits where the last one ended."""

    def __init__(self, kernel: SlidingRanks, keys: Column, ordered: Column, bits: Column) -> None:
        self._reducer, self._keys, self._ordered, self._bits = kernel.reducer, keys, ordered, bits
        self._nan_rank, self._taps = kernel.slots.get(), kernel.taps
        self._word, self._below, self._count, self._nans = (Variable(constant(INT64, 0)) for _ in range(4))
        self.starts: Sequence[tuple[_Span, Value]] = ()
        for word in loop(0, (self._nan_rank >> 6) + 1):
            bits[word] = constant(UINT64, 0)

    def flip(self, stored: Value, sign: int) -> None:
        rank = convert(stored, INT64)
        self._bits[rank >> 6] = self._bits[rank >> 6] ^ (constant(UINT64, 1) << convert(rank & 63, UINT64))
        is_kept = not self._reducer.selector or rank <= self._nan_rank
        for total, holds in (
            (self._below, rank < self._word.get() << 6),
            (self._count, is_kept),
            (self._nans, rank.equals(self._nan_rank)),
        ):
            total.set(total.get() + as_type(holds, INT64) * sign)

    def counts(self) -> tuple[Value, Condition]:
        count = self._taps.get() if self._taps else self._count.get()
        return convert(count, self._reducer.counter), self._reducer.key.is_float and self._nans.get() > 0

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        lower, upper = (Variable(constant(self._keys.type, 0)) for _ in range(2))
        for key, step, is_needed in ((lower, 0, wanted), (upper, 1, needs_next & wanted)):
            for _ in when(is_needed):
                key.set(self._keys[self._slot_at(rank + step)])
        return from_order(lower.get(), self._reducer.key), from_order(upper.get(), self._reducer.key)

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        tap = Variable(constant(INT64, 0))
        for _ in when(wanted):
            rest = convert(self._slot_at(rank), INT64)
            for span, start in self.starts:
                step = span.axis.slot_stride.get()
                tap.set(tap.get() + (rest // step - start) * span.axis.tap_stride.get())
                rest = rest % step
        return tap.get()

    def _slot_at(self, wanted: Integer) -> Value:
        word, below, rank = self._word, self._below, as_type(wanted, INT64)

        def ones() -> Value:
            return convert(count_ones(self._bits[word.get()]), INT64)

        for _ in repeat_while(lambda: below.get() > rank):
            word.set(word.get() - 1)
            below.set(below.get() - ones())
        for _ in repeat_while(lambda: below.get() + ones() <= rank):
            below.set(below.get() + ones())
            word.set(word.get() + 1)
        bits = Variable(self._bits[word.get()])
        for _ in loop(below.get(), rank):
            bits.set(bits.get() & (bits.get() - 1))
        lowest = count_ones(~bits.get() & (bits.get() - 1))
        return self._ordered[(word.get() << 6) + convert(lowest, INT64)]
