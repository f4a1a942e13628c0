"""The extremes of boxes at stride 1 with their taps: along the rows into a buffer, and then down its columns.

A row's pixels and channels are one run of elements. Short rows are joined into longer *lines*, so that every
lane is in use, and a table of masks tells which lanes' taps lie past the ends of their own rows.

    for band of rows, and segment of them:
        for line in the band, with the rows above and below that its windows need:
            buffer[line] = best(source[line + tap * step] for tap in a window's row, under its mask)
        for line in the band:
            result[line] = best(buffer[line + tap * pitch] for tap in a window's column)
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import BUFFER_BYTES, Buffer
from poolkit._kernels.comparators import Comparator, NoNaNComparator
from poolkit._kernels.extremes import ArgMinMax
from poolkit._kernels.grid import Grid
from poolkit._kernels.no_nan import NaNDetector
from poolkit._kernels.reducer import State, choose
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import (
    CACHE_LINE,
    INT32,
    INT64,
    Condition,
    Isa,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    array,
    clamp,
    constant,
    convert,
    lane_numbers,
    local,
    loop,
    maximum,
    minimum,
    select,
    signed,
    unless,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu.operands import are_few, is_packed

# A window's row and column are written out. Longer ones are quicker to scan, and sooner so across channels.
_MOST_TAPS, _MOST_TAPS_ACROSS_CHANNELS = 13, 9

# A stencil is as quick on rows of this many elements, if it has the registers for a tile of its windows.
_LONG_ROW, _FEW_TAPS = 64, 9

# A line has at most this many elements: enough to repay its loop, and few enough that its masks stay cached.
_LINE = 128

# Of the stack: for the buffer, and for a copy of what a line reads at an end of the source.
_STATES_BYTES, _COPY_BYTES = BUFFER_BYTES // 2, BUFFER_BYTES // 4


@schedule("RowsThenColumns", "separable", serves=ArgMinMax)
def rows_then_columns(plan: PlanBuilder, nest: LoopNest) -> None:
    reducer, arrays, (*batch, rows, row, channels) = nest.reducer, nest.views(), nest.dimensions
    assert isinstance(reducer, ArgMinMax)
    require(not (reducer.selector or nest.gives_indices), "it neither selects elements nor gives indices")
    down, along = rows.reduced, row.reduced
    require(down and along and len(nest.reduced) == 2, "it takes windows along the last two axes alone")
    assert down
    assert along
    require(_is_plain(down) and _is_plain(along), "it takes only small windows at stride 1, none empty")
    require(down.rank < along.rank and all(map(is_packed, arrays)), "the arrays have gaps, or another order")

    key = reducer.comparator.compared
    state, lanes = (key, signed(key.bits)), plan.isa.vector_bytes // key.size
    sources, results = row.sources * channels.results, row.results * channels.results
    margin, extra_rows = (along.window.span - 1) * channels.results, down.window.span - 1
    room = _STATES_BYTES // (2 * key.size) - lanes
    # A band should have at least as many rows of its own as it shares with its neighbours.
    longest = min(_LINE, room // (2 * extra_rows + 1) // lanes * lanes)
    require(longest and nest.taps <= state[1].highest, "a window has too many rows or taps")
    require((longest + margin + lanes) * arrays[0].type.size <= _COPY_BYTES, "a window's row is too long")
    segment = min(ceil_divide(results, ceil_divide(results, longest) * lanes) * lanes, results)
    band = ceil_divide(rows.results, ceil_divide(rows.results, room // segment - extra_rows))
    joined = longest // segment if segment == results == sources else 1
    stretch = segment * (band if joined > 1 else 1)
    require(stretch >= lanes, "the rows do not fill a vector")
    prefer(nest, _pays(plan.isa, nest, key), "a stencil or a scan is as quick")

    planes = math.prod(each.results for each in batch)
    grid = Grid.of([planes, ceil_divide(rows.results, band), ceil_divide(results, segment)])
    offsets = [tap * along.window.dilation - along.window.before for tap in range(along.window.size)]
    kernel = RowsThenColumns(
        reducer,
        state,
        _Axis.of(down, 1, band),
        _Axis.of(along, channels.results, segment),
        masked=tuple(offset < 0 or offset + row.results > row.sources for offset in offsets),
        joins_rows=joined > 1,
        ends_cover=margin <= segment,
        lanes=lanes,
        row_lanes=power_of_two_within(min(segment, lanes)),
        column_lanes=lanes * power_of_two_within(min(max(stretch // (4 * lanes), 1), 4)),
        grid=grid,
        joined=Parameter(joined),
        elements=Parameter(planes * rows.sources * sources),
    )
    plan.launch(kernel, grid, arrays, lanes=lanes, relative_cost=4)


def _pays(isa: Isa, nest: LoopNest, key: Type) -> bool:
    """Whether this beats a stencil, which padding and a lack of registers slow down.

    AVX-512 has twice the registers, and free masks.
    """
    (*_, row, channels), lanes = nest.dimensions, isa.vector_bytes // key.size
    if are_few(channels.results, lanes):
        has_registers = nest.taps <= _FEW_TAPS or isa.masks_arithmetic
        is_short = row.results * channels.results < _LONG_ROW
        return row.results == row.sources and (is_short or not has_registers)
    is_small = all(each.window.size <= _MOST_TAPS_ACROSS_CHANNELS for each in nest.reduced)
    return is_small and key.size >= 4 and not isa.masks_arithmetic


def _is_plain(pooled: AxisWindows) -> bool:
    window = pooled.window
    has_elements = max(window.before, window.after) < window.span and window.dilation <= pooled.extent
    is_small = 1 < window.size <= _MOST_TAPS and not window.bins
    return window.stride == 1 and pooled.boundary == "skip" and has_elements and is_small


class _Axis(NamedTuple):
    """A pooled axis. Distances are in rows down the columns, and in elements along a row."""

    taps: int
    sources: Parameter
    results: Parameter
    step: Parameter  # from tap to tap
    before: Parameter
    part: Parameter  # the results of a band, or of a segment

    @staticmethod
    def of(pooled: AxisWindows, channels: int, part: int) -> "_Axis":
        counts = (pooled.extent, pooled.windows, pooled.window.dilation, pooled.window.before)
        return _Axis(pooled.window.size, *map(Parameter, (*(each * channels for each in counts), part)))

    def start(self, number: Value) -> Value:
        """Gives a part's first result. The last part is shifted inward."""
        return minimum(number * self.part.get(), self.results.get() - self.part.get())

    def margin(self) -> Value:
        return self.step.get() * (self.taps - 1)


class _Unit(NamedTuple):
    plane: Value
    top: Value
    left: Value
    states: Buffer  # a segment for each row that the band's windows cover, padding included
    masks: Buffer  # a field for each masked tap, and then one for the first tap that is no padding
    copy: Pointer


@frozen
class RowsThenColumns:
    reducer: ArgMinMax
    state: tuple[Type, Type]  # A tap is as wide as a key, so that one mask selects both.
    down: _Axis
    along: _Axis
    masked: tuple[bool, ...]  # which taps of a row ever meet padding
    joins_rows: bool
    ends_cover: bool  # whether a line's first and last taps read all that the others do
    lanes: int
    row_lanes: int  # which fit in a segment
    column_lanes: int  # at each step down the columns, where several vectors' taps are narrowed together
    grid: Grid
    joined: Parameter  # the rows in a line
    elements: Parameter  # of the source

    def trace(self, begin: Value, end: Value) -> None:
        careful, speculates = self.reducer.comparator, self.reducer.traits.has_nnan_merge
        states = Buffer(self.state, _STATES_BYTES // (2 * self.state[0].size))
        masks, copy = Buffer(self.state[1:] * (sum(self.masked) + 1), _LINE), local(_COPY_BYTES)
        masks_left = Variable(constant(INT64, -1))
        for plane, band, segment in self.grid.iterate(begin, end, INT64):
            unit = _Unit(plane, self.down.start(band), self.along.start(segment), states, masks, copy)
            for _ in when(any(self.masked) and masks_left.get().differs(unit.left)):
                self._write_masks(unit)
                masks_left.set(unit.left)
            for _ in when(not speculates or self._try_without_nan(unit)):
                self._along_rows(unit, careful, self.masked)
                self._down_columns(unit, careful, self.lanes if speculates else self.column_lanes)

    def _try_without_nan(self, unit: _Unit) -> Value:
        """Makes the unit's results unless it may hold a NaN, and tells whether it may."""
        careful, along = self.reducer.comparator, self.along
        quick = NoNaNComparator(careful.stored, careful.compared, careful.largest)
        detector, first = NaNDetector(careful.compared, self.lanes), unit.left - along.before.get()
        is_inside: Condition = not any(self.masked)
        if any(self.masked) and not self.joins_rows:
            is_inside = (first >= 0) & (first + along.part.get() + along.margin() <= along.sources.get())
        for _ in when(is_inside):
            self._along_rows(unit, quick, [False] * along.taps, detector)
        for _ in unless(is_inside):
            self._along_rows(unit, quick, self.masked, detector)
        suspects_nan = detector.suspects_nan()
        for _ in unless(suspects_nan):
            self._down_columns(unit, quick, self.column_lanes)
        return suspects_nan

    def _write_masks(self, unit: _Unit) -> None:
        along, lanes, tap_type = self.along, self.lanes, self.state[1]
        for place in loop(0, self.joined.get() * along.part.get(), lanes):
            column = convert(place, INT32) + lane_numbers(INT32, lanes)
            column = column % along.part.get(INT32) if self.joins_rows else column
            masks, first = [], constant(tap_type, 0)
            for tap in (tap for tap, is_masked in enumerate(self.masked) if is_masked):
                # Clamping keeps the ends of however long a row within 32 bits.
                start = along.before.get() - along.step.get() * tap - unit.left
                ends = (start, start + along.sources.get())
                low, high = (convert(clamp(each, 0, _LINE), INT32) for each in ends)
                masks.append(select((column >= low) & (column < high), constant(tap_type, -1), 0))
                first = select(column < low, tap + 1, first)
            unit.masks.put(place, lanes, (*masks, first))

    def _along_rows(
        self, unit: _Unit, comparator: Comparator, masked: Sequence[bool], detector: NaNDetector | None = None
    ) -> None:
        """Fills the buffer. A line may overrun its end by part of a vector."""
        down, along, lanes, stored = self.down, self.along, self.lanes, comparator.stored
        top, segment, joined = unit.top - down.before.get(), along.part.get(), self.joined.get()
        stop = minimum(top + down.part.get() + down.margin(), down.sources.get())
        is_whole = segment.equals(along.results.get())
        ahead = along.margin() + select(is_whole, down.part.get() * along.sources.get(), segment)
        for row in loop(maximum(top, 0), stop, joined):
            length = minimum(joined, stop - row) * segment
            start = (unit.plane * down.sources.get() + row) * along.sources.get()
            start += unit.left - along.before.get()
            line = self._readable(start, length + along.margin() + lanes, unit.copy)
            for place in loop(0, length, lanes):
                taps = (
                    line.advance(along.step.get() * tap + place, stored.size) for tap in range(along.taps)
                )
                keys = [comparator.key(each.reload(stored, lanes)) for each in taps]
                if detector:
                    for key in (keys[0], keys[-1]) if self.ends_cover else keys:
                        detector.add(key)
                best = self._best_of_row(comparator, keys, masked, unit.masks.get(place, lanes))
                unit.states.put((row - top) * segment + place, lanes, best)
                array(0).advance(start + ahead + place, stored.size).prefetch(CACHE_LINE)
        self._fill_padding(unit, top, stop)

    def _best_of_row(
        self, comparator: Comparator, keys: Sequence[Value], masked: Sequence[bool], table: State
    ) -> State:
        """Returns the best key of a window's row, and its tap.

        The first tap that is not padding starts as the winner, since its element may beat nothing.
        """
        *masks, first = table
        is_real: list[Condition] = [masks.pop(0) < 0 if is_masked else True for is_masked in masked]
        tap = first if masked[0] else constant(self.state[1], 0)
        best: State = (select(is_real[0], keys[0], comparator.identity()), tap)
        for number, key in enumerate(keys[1:], 1):
            wins = comparator.beats(key, best[0]) & is_real[number]
            best = choose(wins, (key, constant(self.state[1], number)), best)
        return best

    def _readable(self, start: Value, length: Value, copy: Pointer) -> Pointer:
        """Gives the source from `start` on, or a copy if this many elements would cross one of its ends."""
        stored, left = self.reducer.comparator.stored, self.elements.get() - start
        source, is_inside = array(0).advance(start, stored.size), (start >= 0) & (length <= left)
        for _ in unless(is_inside):
            for place in loop(0, length):
                nearest = clamp(place, -start, left - 1)
                copy.advance(place, stored.size).store(source.advance(nearest, stored.size).load(stored))
        return source.where(is_inside, copy)

    def _fill_padding(self, unit: _Unit, top: Value, stop: Value) -> None:
        """Fills each row of padding with its windows' nearest real row, whose taps still name that row."""
        down, segment, lanes = self.down, self.along.part.get(), self.row_lanes
        above, below = maximum(-top, 0), top + down.part.get() + down.margin() - stop
        for number in loop(0, above + below):
            row = select(number < above, above - 1 - number, stop - top + number - above)
            inward = select(number < above, constant(INT64, 1), -1)
            nearer = maximum(row + inward * down.step.get(), 0)  # No window reads a row that has none.
            for place in _steps(segment, lanes):
                key, tap = unit.states.get(nearer * segment + place, lanes)
                moved = tap + convert(inward * self.along.taps, tap.type)
                unit.states.put(row * segment + place, lanes, (key, moved))

    def _down_columns(self, unit: _Unit, comparator: Comparator, lanes: int) -> None:
        """Makes the unit's results from the buffer."""
        down, segment, band = self.down, self.along.part.get(), self.down.part.get()
        rows, width = band if self.joins_rows else constant(INT64, 1), self.along.results.get()
        ahead = select(segment.equals(width), band * width, segment)
        for row in loop(0, band, rows):
            start = (unit.plane * down.results.get() + unit.top + row) * width + unit.left
            for place in _steps(rows * segment, lanes):
                best, *others = (
                    unit.states.get((row + down.step.get() * tap) * segment + place, lanes)
                    for tap in range(down.taps)
                )
                for number, (key, tap) in enumerate(others, 1):
                    best = choose(comparator.beats(key, best[0]), (key, tap + number * self.along.taps), best)
                for operand, (name, element) in enumerate(self.reducer.results, 1):
                    pointer = array(operand).advance(start + place, element.size)
                    pointer.store(
                        comparator.value(best[0]) if name == "values" else convert(best[1], element)
                    )
                    pointer.advance(ahead, element.size).prefetch(max(lanes * element.size, CACHE_LINE))


def _steps(length: Value, lanes: int) -> Iterator[Value]:
    """Loops over vectors, the last of which is shifted inward."""
    return (minimum(place, length - lanes) for place in loop(0, length, lanes))
