"""Wide windows along the row, by a sparse table: each window is merged from a few *parts*.

A part is the fold of consecutive taps, and each round doubles the parts' length. A *run* is as many results
as the buffers hold at once, and a *line* holds the states under a run (see `lines.py`).

for run in row, as much as the buffers hold:
    lines = fold(source[run and its halo], along the other axes)    # by a tile, or by a block scan
    for taps in lines, a few at a time:
        parts = taps
        for bit in a part's size, after the highest:
            parts[i] = merge(parts[i], parts[i + width], taps[i + 2 * width] if bit)
        result[run] = finish(merge(parts[i], parts[i + width], ..., the taps left over))
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import merge_all
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputCoord, first_coords, first_group, tile_coords
from poolkit._lang import Integer, Parameter, Value, as_value, loop, maximum, minimum, unless, when
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import launch
from poolkit._schedules.cpu.block_scan import Block, first_source, renumbered, scanning, whole_block
from poolkit._schedules.cpu.lines import (
    SHUFFLED_STRIDE,
    LineSchedule,
    lifted_pixels,
    overlaps_much,
    scanned_row,
    with_short_stride,
)

# The lines of a round should stay in the first-level cache. A run should be long beside its halo, which is
# lifted twice; with less than the least, two passes are quicker than one.
_ROUND_VECTORS, _RUN_SPANS, _LEAST_SPANS = 128, 8, 5

# Loops are unrolled over this many vectors, which share their overhead.
_VECTORS = 2

# Each block reads a whole window's rows again, so it should have at least half the most results that it
# could. Each further field of the state makes a second pass more costly, and so halves that share again.
_LEAST_BLOCK_SHARE = 2

# Scanning several axes at once is quicker than folding every tap, if that would load each source this often.
# The numbers are for masked calls, for most others, and for plain elements or a row shorter than
# `_SHORT_ROW`.
_MASKED_LOADS, _LEAST_LOADS, _PLAIN_LOADS, _SHORT_ROW = 9, 25, 28, 64

# Where two axes are scanned, the lines get all but one of this many shares of the stack's buffers.
_SHARES = 4

# A window of up to `_FEW_TAPS` is merged from its taps. From `_MANY_TAPS` on, all sizes share four kernels.
_FEW_TAPS, _MANY_TAPS = 7, 32

# Up to this many taps along another axis, and this many in all of those, loading them is quicker than a
# scan's trips through a buffer.
_UNROLLED_TAPS, _UNROLLED_ROWS = 5, 9

# Past this size, the rounds take longer than a scan in registers.
_MOST_TAPS = 512


# A buffer, and the element at which a line starts in it.
_Line = tuple[Buffer, Integer]


class Sizes(NamedTuple):
    pixels: int
    lifted: int
    run: int  # results
    slack: int  # elements that a vector may reach past an end of the lines
    pitch: int  # elements from line to line
    lines: int


class _Doubling(NamedTuple):
    width: Parameter  # a part's taps
    rounds: Parameter
    together: Parameter  # lines that go through the rounds as one


@schedule("ScanAlongRow", "separable", reads_boundaries=True)
def scan_along_row(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    check_overlap(nest)
    _scan(plan, nest, lanes)


@schedule("ScanShortWindows", "separable", reads_boundaries=True)
def scan_short_windows(plan: PlanBuilder, nest: LoopNest) -> None:
    """Uses the same kernel for windows that overlap less, but that `AlongRow` could not write out."""
    lanes, window = operands.row_lanes(plan.isa, nest), _short_of_long_scan(nest).window
    prefer(nest, window.stride <= SHUFFLED_STRIDE, "the stride is too long to shuffle away")
    _scan(plan, nest, lanes)


def _short_of_long_scan(nest: LoopNest) -> AxisWindows:
    pooled = scanned_row(nest)
    is_short = pooled.window.size <= _MOST_TAPS or pooled.window.dilation > 1
    prefer(nest, is_short, "so long a window is quicker to scan in registers")
    return pooled


def check_overlap(nest: LoopNest) -> None:
    """Declines unless the sparse table is quicker than both `LongScan` and folding every tap."""
    pooled, loads = _short_of_long_scan(nest), nest.overlap * operands.loads_per_vector(nest, along_row=True)
    reloads_much = len(nest.reduced) > 1 and pooled.overlap > 2 and loads >= _least_loads(nest)
    prefer(nest, overlaps_much(pooled) or reloads_much, "the windows overlap too little")


def _least_loads(nest: LoopNest) -> int:
    """Returns how often folding every tap must load each source before a buffer pays.

    It pays sooner where lifts and merges are costly, and the row is long.
    """
    (*_, row, channels), reducer = nest.dimensions, nest.reducer
    is_plain = channels.results == 1 and [nest.arrays[0].type.size] == [field.size for field in reducer.state]
    if (is_plain and not reducer.traits.has_nnan_merge) or row.results < _SHORT_ROW:
        return _PLAIN_LOADS
    return _MASKED_LOADS if nest.sources > 1 and reducer.state[0].size > 1 else _LEAST_LOADS


def _sizes(nest: LoopNest, lanes: int) -> Sizes:
    state = nest.reducer.state
    others = nest.reduced[:-1]
    require(not others or nest.traits.commutes, "folding the other axes first would lose the order of ties")
    # A pass along the row then has fewer rows to go through if it comes first.
    is_spread = nest.transposed and any(each.window.stride > 1 for each in others)
    require(not is_spread, "the gradient's windows are spread out along another axis")
    if not _scans_other_axis(nest):
        above = nest.dimensions[-3]
        shares_rows = above.reduced and above.reduced.window.stride == above.reduced.window.dilation == 1
        return divide_buffers(
            nest, lanes, capacity(state, 2), min(operands.TILE_DEPTH, above.results) if shares_rows else 1
        )
    require(len(others) == 1, "it scans at most one other axis")
    rows = next(dimension.results for dimension in nest.dimensions if dimension.reduced)
    block = min(whole_block(nest, nest.reduced[0]), rows)
    return divide_buffers(nest, lanes, capacity(state, _SHARES), block, _SHARES - 1, several_vectors=True)


def divide_buffers(
    nest: LoopNest, lanes: int, share: int, block: int = 1, shares: int = 1, *, several_vectors: bool = False
) -> Sizes:
    """Cuts the row into runs of results whose lines fit the stack's buffers, or declines the nest.

    One line may take `share` states, and all lines together `shares` times as many. The kernel would like to
    hold `block` lines at once.
    """
    *_, row, last = nest.dimensions
    pooled, channels = row.reduced, last.results
    assert pooled
    window = pooled.window
    # Forward, results lie `skip` positions apart in a line. Backward, sources lie `spread` positions apart.
    spread, skip = (window.stride, 1) if nest.transposed else (1, window.stride)
    pixels, lifted = _pixels_per_step(nest, lanes, spread, skip, several_vectors=several_vectors)
    slack = max((lifted * spread + pixels * min(skip, 4)) * channels, 2 * _VECTORS * lanes)
    room = shares * share - 2 * slack
    halo = window.span + (lifted + 1) * spread

    # Choose a line's length: long beside its halo, yet short enough for the whole block to fit.
    wanted = max(_ROUND_VECTORS * lanes // channels, _RUN_SPANS * window.span)
    least = (_LEAST_SPANS - 1) * window.span + halo + lifted * spread
    length = max(min(wanted, room // (block * channels)), least)
    length = min(length, (share - 2 * slack) // channels)

    # Take the whole row as one run if it fits, and otherwise cut it into equal runs of whole steps.
    whole_row = (row.results - 1) * skip + window.span + spread - 1
    if whole_row <= length and _real_sources(nest, pooled):
        run, length = row.results, whole_row
    else:
        longest = (length - halo) // skip // pixels * pixels
        require(longest * skip >= window.span and longest >= pixels, "a window does not fit the buffers")
        runs = ceil_divide(row.results, longest)
        run = ceil_divide(row.results, runs * pixels) * pixels
        length = run * skip + halo

    lines = min(block, room // (length * channels))
    holds_enough = lines * _LEAST_BLOCK_SHARE ** len(nest.reducer.state) >= block
    require(holds_enough, "the buffers hold too few of a window's rows")
    return Sizes(pixels, lifted, run, slack, length * channels, lines)


def _pixels_per_step(
    nest: LoopNest, lanes: int, spread: int, skip: int, *, several_vectors: bool
) -> tuple[int, int]:
    """Returns how many pixels one step finishes, and how many it lifts into a line."""
    *_, row, last = nest.dimensions
    assert row.reduced
    filling = operands.filling_pixels(lanes, last.results)
    is_one_vector = filling * last.results <= lanes

    is_long = is_one_vector and skip == 1 and row.results >= 4 * _VECTORS * filling
    unroll = _VECTORS if is_long else 1
    finished = power_of_two_within(min(filling * unroll, row.results))

    has_room = several_vectors and is_one_vector
    vectors = max(2 * _VECTORS // len(nest.reducer.state), _VECTORS) if has_room else 1
    sources = min(filling * max(vectors // spread, 1), _real_sources(nest, row.reduced))
    return finished, lifted_pixels(spread, sources)


def _scans_other_axis(nest: LoopNest) -> bool:
    """Whether the other pooled axes need a scan. If not, their few taps are written out."""
    sizes = [each.window.size for each in nest.reduced[:-1]]
    return max(sizes, default=1) > _UNROLLED_TAPS or math.prod(sizes) > min(
        _UNROLLED_ROWS, nest.traits.unrolled_taps
    )


def _real_sources(nest: LoopNest, pooled: AxisWindows) -> int:
    """Returns how many of the row's sources some result folds."""
    window = pooled.window
    if not nest.transposed:
        return max(min(pooled.extent, (pooled.windows - 1) * window.stride + window.lead + 1), 0)
    first = ceil_divide(max(-window.lead, 0), window.stride)
    return max(min(pooled.windows, (pooled.extent - 1 + window.before) // window.stride + 1) - first, 0)


def _parts(size: int, fields: int) -> int:
    """Returns into how many parts to cut a window.

    It aims at the fewest loads and stores or, for a state of several fields, the fewest merges.
    """

    def accesses(parts: int) -> int:
        width = size // parts
        return parts + size % parts + (4 if fields == 1 else 2) * width.bit_length() + width.bit_count()

    if size <= (_FEW_TAPS if fields <= 2 else _UNROLLED_TAPS):
        return size
    if size >= _MANY_TAPS and fields <= 2:
        return 4
    return min(range(3, min(size // 2, _FEW_TAPS) + 1), key=accesses)


def _scan(plan: PlanBuilder, nest: LoopNest, lanes: int) -> None:
    sizes = _sizes(nest, lanes)
    folded = [number for number, dimension in enumerate(nest.dimensions) if dimension.reduced]
    if _scans_other_axis(nest):
        ahead = operands.REGISTER_BYTES // 2
        stencil = operands.make_stencil(plan.isa, nest, set(folded), along_row=True, ahead=ahead)
        stencil = scanning(nest, stencil, folded[0], sizes.lines)
    else:
        stencil = operands.make_stencil(plan.isa, nest, {folded[-1]}, along_row=True)
        *leading, above, row, channels = stencil.axes
        stencil = stencil._replace(axes=(*leading, above._replace(tile=sizes.lines), row, channels))
        stencil = operands.prefetching_next_tile(nest, stencil)
    launch_lines(ScanAlongRow, plan, nest, stencil, sizes, lanes)


def launch_lines(
    kind: "type[ScanAlongRow]", plan: PlanBuilder, nest: LoopNest, stencil: Stencil, sizes: Sizes, lanes: int
) -> None:
    pooled = nest.reduced[-1]
    stencil = with_short_stride(stencil, pooled)
    elements = sizes.pixels * nest.dimensions[-1].results
    stencil = operands.with_nontemporal_stores(plan, nest, stencil, elements, along_row=True) or stencil
    room = capacity(nest.reducer.state, _SHARES) - 2 * sizes.slack
    together = max(min(_ROUND_VECTORS * lanes, room) // sizes.pitch, 1)
    parts = _parts(pooled.window.size, len(nest.reducer.state))
    width, left_over = divmod(pooled.window.size, parts)
    run, slack, pitch, lines, taps, rounds = (
        Parameter(number, stencil.position)
        for number in (sizes.run, sizes.slack, sizes.pitch, together, width, width.bit_length() - 1)
    )
    doubling = _Doubling(taps, rounds, lines) if width > 1 else None
    shape = (sizes.pixels, nest.dimensions[-1].results, sizes.lifted, _VECTORS * lanes)
    kernel = kind(stencil, *shape, run, slack, pitch, parts, left_over, doubling)
    launch(plan, nest, kernel, sizes.run)


@frozen
class ScanAlongRow(LineSchedule):
    """The kernel, for a row of at least `pixels` results."""

    lanes: int  # within the buffers
    run: Parameter
    slack: Parameter
    pitch: Parameter
    parts: int
    left_over: int  # taps
    doubling: _Doubling | None  # unless each part is a tap

    @property
    def _clears_spare_lanes(self) -> bool:
        """Whether to clear the lanes past a line's end.

        Merges that multiply would otherwise meet stale stack contents, which are often denormal and so slow
        on Intel.
        """
        state = self.stencil.reducer.state
        return self.doubling is not None and len(state) > 2 and state[-1].is_float

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        run = self.run.get()
        for unshifted in loop(start, stop, run):
            first = minimum(unshifted, self.extent() - self.pixels)
            self.scan(tiles, first, maximum(minimum(run, stop - first), self.pixels))

    def line(self, first: Value, results: Value) -> tuple[Value, Value]:
        """Returns the first position that these results fold, and how many positions they fold."""
        row = self.stencil.axes[-2]
        assert row.spec
        span = (row.spec.size.get() - 1) * row.spec.dilation.get() + 1
        return first_source(row, first), (results - 1) * self.skip() + span

    def scan(self, tiles: Sequence[Value], first: Value, results: Value) -> None:
        stencil, channels, state = self.stencil, self.channels, self.stencil.reducer.state
        slack, pitch, (start, length) = self.slack.get(), self.pitch.get(), self.line(first, results)
        block = Block(stencil, tiles) if any(axis.scan for axis in stencil.axes) else None
        share = capacity(state, _SHARES if block else 2)
        lines = Buffer(state, share * (_SHARES - 1 if block else 1))
        parts = Buffer(state, share)
        count = block.results if block else as_value(stencil.axes[-3].tile, first.type)
        has_other_axis = any(axis.spec for axis in stencil.axes[:-2])
        normalize = stencil.reducer.fold().normalized if has_other_axis else tuple

        for line in loop(0, count):
            self.clear_padding(lines, slack + line * pitch, start, length, self.lanes)
            if self._clears_spare_lanes:
                self.clear(lines, slack + line * pitch, length, (pitch + self.lanes) // channels, self.lanes)
        for source, element, inside in self.source_vectors(start, length):
            lift, slot = partial(self.lift, source=source, inside=inside), partial(self._slot, element)
            if not block:
                for number, coords in enumerate(tile_coords(stencil, tiles)):
                    self.put_sources(lines, slot(number), normalize(lift(coords)))
                continue
            for line, lifted in block.states(lift, self.lifted * channels, lines, slot):
                self.put_sources(lines, slot(line), normalize(lifted))
        for line in loop(0, count):
            self.copy_boundary(lines, slack + line * pitch, start, length)

        most = self.doubling.together.get() if self.doubling else count
        for line in loop(0, count, most):
            together, base = minimum(most, count - line), slack + line * pitch
            if self.doubling:
                self.double(lines, base, parts, (together - 1) * pitch + length * channels)
            for each in loop(0, together):
                own = block.coords(line + each) if block else self._coords(tiles, line + each)
                self.finish_line(own, first, results, (lines, base + each * pitch), (parts, each * pitch))

    def finish_line(
        self, coords: Sequence[OutputCoord], first: Value, results: Value, taps: _Line, parts: _Line
    ) -> None:
        for step in loop(0, results, self.pixels):
            offset = minimum(step, results - self.pixels)
            place = offset * self.skip() * self.channels
            self.finish(coords, first + offset, self.pixels, partial(self._join, taps, parts, place))

    def _coords(self, tiles: Sequence[Value], line: Value) -> list[OutputCoord]:
        *outer, rows = tiles
        return first_coords(
            self.stencil.untiled(), [*outer, first_group(self.stencil, len(outer), rows) + line]
        )

    def _slot(self, element: Value, line: Integer) -> Value:
        return self.slack.get() + line * self.pitch.get() + element

    def _later(self, buffer: Buffer, element: Value, tap: Integer, lanes: int) -> State:
        """Loads the states that begin `tap` taps after an element, with their taps renumbered."""
        row = self.stencil.axes[-2]
        assert row.spec
        state = buffer.get(tap * (row.spec.dilation.get() * self.channels), lanes, past=element)
        return renumbered(self.stencil.reducer.fold(), row, state, as_value(tap, element.type))

    def _join(self, taps: _Line, parts: _Line, place: Value, distance: Integer, lanes: int) -> State:
        width = self.doubling.width.get() if self.doubling else 1
        pieces = [(parts if self.doubling else taps, width * part) for part in range(self.parts)]
        pieces += [(taps, width * self.parts + tap) for tap in range(self.left_over)]
        states = [self._later(buffer, place + distance + base, tap, lanes) for (buffer, base), tap in pieces]
        return merge_all(self.stencil.reducer.fold(), states)

    def double(self, lines: Buffer, base: Value, parts: Buffer, elements: Value) -> None:
        """Builds the parts that lie within this many elements of the lines, by doubling their length."""
        spec, fold, lanes = self.stencil.axes[-2].spec, self.stencil.reducer.fold(), self.lanes
        assert spec
        assert self.doubling

        def join(narrower: Buffer, origin: Integer, width: Integer, wider: Value) -> None:
            for odd, branch in ((True, when), (False, unless)):
                for _ in branch((wider & 1).equals(1)):
                    for element in loop(
                        0, elements - (wider - 1) * spec.dilation.get() * self.channels, lanes
                    ):
                        states = [self._later(narrower, origin + element, tap, lanes) for tap in (0, width)]
                        states += [self._later(lines, base + element, wider - 1, lanes)] if odd else []
                        parts.put(element, lanes, merge_all(fold, states))

        size, rounds = self.doubling.width.get(), self.doubling.rounds.get()
        if self._clears_spare_lanes:
            parts.put(elements - 2 * spec.dilation.get() * self.channels, 2 * lanes, fold.identity)
        join(lines, base, 1, size >> (rounds - 1))
        for done in loop(1, rounds):
            join(parts, 0, size >> (rounds - done), size >> (rounds - done - 1))
