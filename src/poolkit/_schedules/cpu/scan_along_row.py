"""Wide windows along the row, from a few parts each. Parts grow by doubling: a round joins pairs of them.

for run in row, as much as the buffers hold:
    lines = lift(source[run and its halo])    # or a block scan of the window's other axis, a line per result
    for taps in lines, a few at a time:
        parts = taps
        for bit in a part's size, after the highest:
            parts[i] = merge(parts[i], parts[i + width], taps[i + 2 * width] if bit)
        result[run] = finish(merge(parts[i], parts[i + width], ..., the taps left over))
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import merge_all
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.tiles import first_coords
from poolkit._lang import Integer, Parameter, Value, as_value, loop, maximum, minimum, unless, when
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import launch
from poolkit._schedules.cpu.block_scan import Block, can_scan, first_source, renumbered, scanning, whole_block
from poolkit._schedules.cpu.lines import LineSchedule, lifted_pixels, scanned_row, with_short_stride

# The lines of a round should stay in the first-level cache. A run should be long beside its halo, which is
# lifted twice; with less than the least, two passes are quicker than one.
_ROUND_VECTORS, _RUN_SPANS, _LEAST_SPANS = 128, 8, 5

# Vectors in hand share a loop's upkeep.
_VECTORS = 2

# Each block reads a whole window's rows again, so it should have at least this share of the most results.
_LEAST_BLOCK_SHARE = 2

# Scanning two axes at once is quicker than folding every tap, if that loads each source this often.
_LEAST_LOADS = 26

# Where two axes are scanned, the lines get all but one of this many shares of the stack's buffers.
_SHARES = 4

# A window of up to the first size is merged from its taps. From the second, all sizes share four kernels.
_FEW_TAPS, _MANY_TAPS = 7, 32

# Past this size, the rounds take longer than a scan in registers.
_MOST_TAPS = 512


class _Sizes(NamedTuple):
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


def _sizes(nest: LoopNest, lanes: int) -> _Sizes | None:
    """How the buffers are divided, unless the nest does not suit them."""
    *leading, row, last = nest.dimensions
    pooled, channels, state = row.reduced, last.results, nest.reducer.state
    others = [dimension for dimension in leading if dimension.reduced]
    if not pooled or not all(can_scan(nest, each) for each in nest.reduced):
        return None
    # Folding the other axis first loses the order of ties, and several fields leave room for too few lines.
    if len(others) > (len(state) == 1):
        return None
    loads = nest.overlap * operands.loads_per_vector(nest, along_row=True)
    if not (scanned_row(nest) or (others and pooled.overlap > 2 and loads >= _LEAST_LOADS)):
        return None
    window = pooled.window
    if window.size > _MOST_TAPS and window.dilation == 1:
        return None
    spread, skip = (window.stride, 1) if nest.transposed else (1, window.stride)
    filling = operands.filling_pixels(lanes, channels)
    pixels = power_of_two_within(min(filling, row.results))
    wide = filling * (2 * _VECTORS if others and filling * channels <= lanes else 1)
    lifted = lifted_pixels(spread, min(max(wide // spread, filling), _real_sources(nest, pooled)))
    slack = max((lifted * spread + pixels * min(skip, 4)) * channels, 2 * _VECTORS * lanes)

    whole = (row.results - 1) * skip + window.span + spread - 1
    room = capacity(state, _SHARES if others else 2) - 2 * slack
    wanted = max(_ROUND_VECTORS * lanes // channels, _RUN_SPANS * window.span)
    block = min(whole_block(nest, nest.reduced[0]), others[0].results) if others else 1
    lines_room = (capacity(state, _SHARES) * (_SHARES - 1) - 2 * slack) if others else room
    if others:
        wanted = max(
            min(wanted, lines_room // (block * channels)), _LEAST_SPANS * window.span + 2 * lifted * spread
        )
    length = min(wanted, room // channels)
    if whole <= length and _real_sources(nest, pooled):
        run, length = row.results, whole
    else:
        margin = window.span + (lifted + 1) * spread
        most = (length - margin) // skip // pixels * pixels
        if most * skip < window.span or most < pixels:
            return None
        run = ceil_divide(row.results, ceil_divide(row.results, most) * pixels) * pixels
        length = run * skip + margin
    lines = min(block, lines_room // (length * channels))
    if lines * _LEAST_BLOCK_SHARE < block:
        return None
    return _Sizes(pixels, lifted, run, slack, length * channels, lines)


def _real_sources(nest: LoopNest, pooled: AxisWindows) -> int:
    """How many of the row's sources some result folds."""
    window = pooled.window
    if not nest.transposed:
        return max(min(pooled.extent, (pooled.windows - 1) * window.stride + window.lead + 1), 0)
    first = ceil_divide(max(-window.lead, 0), window.stride)
    return max(min(pooled.windows, (pooled.extent - 1 + window.before) // window.stride + 1) - first, 0)


def _parts(size: int) -> int:
    """How many parts make a window with the fewest loads and stores."""

    def accesses(parts: int) -> int:
        width = size // parts
        return parts + size % parts + 4 * width.bit_length() + width.bit_count()

    if size <= _FEW_TAPS:
        return size
    return 4 if size >= _MANY_TAPS else min(range(3, min(size // 2, _FEW_TAPS) + 1), key=accesses)


def takes(nest: LoopNest, lanes: int) -> bool:
    return _sizes(nest, lanes) is not None


def schedule(plan: PlanBuilder, nest: LoopNest, lanes: int) -> bool:
    sizes, pooled = _sizes(nest, lanes), nest.dimensions[-2].reduced
    if not (sizes and pooled):
        return False
    rolled = [number for number, dimension in enumerate(nest.dimensions) if dimension.reduced]
    ahead = operands.REGISTER_BYTES // 2 if len(rolled) > 1 else 0
    stencil = operands.make_stencil(plan.isa, nest, set(rolled), along_row=True, ahead=ahead)
    stencil = with_short_stride(stencil, pooled)
    if len(rolled) > 1:
        stencil = scanning(nest, stencil, rolled[0], sizes.lines)
    room = capacity(nest.reducer.state, _SHARES) - 2 * sizes.slack
    together = max(min(_ROUND_VECTORS * lanes, room) // sizes.pitch, 1)
    parts = _parts(pooled.window.size)
    width, left_over = divmod(pooled.window.size, parts)
    run, slack, pitch, lines, taps, rounds = (
        Parameter(number, stencil.position)
        for number in (sizes.run, sizes.slack, sizes.pitch, together, width, width.bit_length() - 1)
    )
    doubling = _Doubling(taps, rounds, lines) if width > 1 else None
    shape = (sizes.pixels, nest.dimensions[-1].results, sizes.lifted, _VECTORS * lanes)
    kernel = ScanAlongRow(stencil, *shape, run, slack, pitch, parts, left_over, doubling)
    return launch(plan, nest, kernel, sizes.run)


@dataclass(frozen=True)
class ScanAlongRow(LineSchedule):
    """The row has at least `pixels` results."""

    lanes: int  # within the buffers
    run: Parameter
    slack: Parameter
    pitch: Parameter
    parts: int
    left_over: int  # taps
    doubling: _Doubling | None  # unless each part is a tap

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        run = self.run.get()
        for unshifted in loop(start, stop, run):
            first = minimum(unshifted, self.extent() - self.pixels)
            self._scan(tiles, first, maximum(minimum(run, stop - first), self.pixels))

    def _scan(self, tiles: Sequence[Value], first: Value, results: Value) -> None:
        stencil, channels, state = self.stencil, self.channels, self.stencil.reducer.state
        spec, slack, pitch = stencil.axes[-2].spec, self.slack.get(), self.pitch.get()
        assert spec
        start = first_source(stencil.axes[-2], first)
        length = (results - 1) * self.skip() + (spec.size.get() - 1) * spec.dilation.get() + 1
        block = Block(stencil, tiles) if any(axis.scan for axis in stencil.axes) else None
        share = capacity(state, _SHARES if block else 2)
        lines = Buffer(state, share * (_SHARES - 1 if block else 1))
        parts = Buffer(state, share) if self.doubling else lines
        count = block.results if block else as_value(1, first.type)

        for line in loop(0, count):
            self.clear_padding(lines, slack + line * pitch, start, length, self.lanes)
        for source, element, inside in self.source_vectors(start, length):
            lift, slot = partial(self.lift, source=source, inside=inside), partial(self._slot, element)
            if not block:
                self.put_sources(lines, slack + element, lift(first_coords(stencil, tiles)))
                continue
            for line, lifted in block.states(lift, self.lifted * channels, lines, slot):
                self.put_sources(lines, slot(line), lifted)

        most = self.doubling.together.get() if self.doubling else count
        for line in loop(0, count, most):
            together, base = minimum(most, count - line), slack + line * pitch
            if self.doubling:
                self._double(lines, base, parts, (together - 1) * pitch + length * channels)
            for each in loop(0, together):
                coords = block.coords(line + each) if block else first_coords(stencil, tiles)
                for step in loop(0, results, self.pixels):
                    offset = minimum(step, results - self.pixels)
                    place = each * pitch + offset * self.skip() * channels
                    self.finish(
                        coords, first + offset, self.pixels, partial(self._join, lines, base, parts, place)
                    )

    def _slot(self, element: Value, line: Value) -> Value:
        return self.slack.get() + line * self.pitch.get() + element

    def _later(self, buffer: Buffer, element: Value, tap: Integer, lanes: int) -> State:
        """What begins so many taps after an element."""
        row = self.stencil.axes[-2]
        assert row.spec
        state = buffer.get(tap * (row.spec.dilation.get() * self.channels), lanes, past=element)
        return renumbered(self.stencil.reducer.fold(), row, state, as_value(tap, element.type))

    def _join(
        self, lines: Buffer, base: Value, parts: Buffer, place: Value, distance: Integer, lanes: int
    ) -> State:
        width, place = self.doubling.width.get() if self.doubling else 1, place + distance
        origin = place if self.doubling else base + place
        states = [self._later(parts, origin, width * part, lanes) for part in range(self.parts)]
        states += [
            self._later(lines, base + place, width * self.parts + tap, lanes) for tap in range(self.left_over)
        ]
        return merge_all(self.stencil.reducer.fold(), states)

    def _double(self, lines: Buffer, base: Value, parts: Buffer, elements: Value) -> None:
        """Makes the parts that lie within so many elements of the lines."""
        spec, fold, lanes = self.stencil.axes[-2].spec, self.stencil.reducer.fold(), self.lanes
        assert spec
        assert self.doubling

        def join(halves: Buffer, origin: Integer, width: Integer, wider: Value) -> None:
            for odd, branch in ((True, when), (False, unless)):
                for _ in branch((wider & 1).equals(1)):
                    for element in loop(
                        0, elements - (wider - 1) * spec.dilation.get() * self.channels, lanes
                    ):
                        states = [self._later(halves, origin + element, tap, lanes) for tap in (0, width)]
                        states += [self._later(lines, base + element, wider - 1, lanes)] if odd else []
                        parts.put(element, lanes, merge_all(fold, states))

        size, rounds = self.doubling.width.get(), self.doubling.rounds.get()
        join(lines, base, 1, size >> (rounds - 1))
        for done in loop(1, rounds):
            join(parts, 0, size >> (rounds - done), size >> (rounds - done - 1))
