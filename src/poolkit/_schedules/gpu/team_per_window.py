"""A team of threads shares out the taps of one window, where windows are long in memory or few.

team per result:
    state = fold(lift(source[tap]) for tap in the member's share)
    for distance in 16, 8, ..., 1:
        state = merge(state, the state of the member at that distance in the warp)
    state = fold(the warps' states, through shared memory)
    if member == 0:
        result = finish(state)
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import ChannelLanes
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import (
    Offset,
    Tap,
    TapLoop,
    Visit,
    merge_all,
    merge_in_loop,
    original_bounds,
)
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputVector, first_coords, store
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import Pointer, Value, convert, loop, minimum, shared, shuffle, splat, when
from poolkit._lang.nvptx import WARP, butterfly
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import MERGED_LANES, SHORT_CHAIN, LoopNest
from poolkit._plan.schedule import require, schedule
from poolkit._recording import gcd
from poolkit._runtime.base import BLOCK_THREADS, Phase
from poolkit._schedules.gpu import operands
from poolkit._schedules.gpu.operands import ACCESS_BYTES, SECTOR_BYTES, element_size, state_size

# Half of the threads that an H100 runs at once, which is enough to keep its memory busy.
_ENOUGH_THREADS = 1 << 17

# With fewer taps, or with more overlap, neighbouring threads that take a window each coalesce well enough.
_LEAST_TAPS, _MOST_OVERLAP = 16, 2

# A member should make this many loads, or merging the members' states takes longer than folding them.
_LEAST_LOADS = 6

# The bytes of a thread's state. With more, a block's would not fit in shared memory.
_MOST_STATE = 128


@schedule("TeamPerWindow", "splittable")
def team_per_window(plan: PlanBuilder, nest: LoopNest) -> None:
    require(not nest.transposed, "it takes forward passes")
    *leading, row, last = nest.dimensions
    is_long = row.reduced and row.reduced.window.size >= _LEAST_TAPS and row.reduced.overlap <= _MOST_OVERLAP
    most_lanes = _MOST_STATE // state_size(nest)
    adjacent = bool(is_long) and operands.has_few_channels(nest) and last.results <= most_lanes
    channels = last.results if adjacent else operands.channel_lanes(nest, most_lanes)
    pixels = _pixels(nest, most_lanes // channels) if adjacent else 1
    rolled = stencils.rolled_axes(nest, row=adjacent or None)
    steps = {number: pooled.terms for number, pooled in nest.passes if number in rolled}
    if adjacent:
        steps[len(leading)] //= pixels

    wanted = ceil_divide(_ENOUGH_THREADS * channels, nest.result_count)
    wanted = min(wanted, math.prod(steps.values()) // _LEAST_LOADS)
    if adjacent:
        # `precision` counts on this many lanes for a window that was merged into one long row.
        wanted = max(wanted, MERGED_LANES * (steps[len(leading)] * pixels > SHORT_CHAIN))
        wanted = max(wanted, min(math.prod(steps.values()) // _LEAST_LOADS, steps[len(leading)], WARP), 1)
        wanted = min(wanted, BLOCK_THREADS)
    else:
        # Neighbouring teams should read a whole sector together.
        span = min(SECTOR_BYTES // element_size(nest), last.results)
        wanted = min(wanted, BLOCK_THREADS // ceil_divide(span, channels))
    shares = _shares(steps, power_of_two_within(max(wanted, 1)), len(nest.dimensions) - 1)
    team = math.prod(shares)
    require(team > 1 or adjacent, "no window is long enough to share out")

    accessed = [
        operands.operand(
            nest, number, channels * (pixels if number < nest.sources else 1), along_row=adjacent
        )
        for number in range(len(nest.arrays))
    ]
    stencil = operands.make_stencil(nest, rolled, {}, accessed)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), last.results // channels], team)
    kernel = TeamPerWindow(stencil, grid, shares, 1 if adjacent else BLOCK_THREADS // team, pixels, channels)
    plan.launch(kernel, grid, nest.arrays, lanes=pixels * channels)


def _pixels(nest: LoopNest, most: int) -> int:
    """Returns how many consecutive taps a member reads at once.

    Every window starts and ends at a multiple of that.
    """
    *_, row, last = nest.dimensions
    assert row.reduced
    window = row.reduced.window
    if window.bins or window.dilation > 1:
        return 1
    widest = ACCESS_BYTES // gcd(last.results * element_size(nest), ACCESS_BYTES)
    return gcd(widest, power_of_two_within(most), window.size, window.stride, window.before, row.sources)


def _shares(steps: Mapping[int, int], team: int, axes: int) -> tuple[int, ...]:
    """Divides a team's members among the axes.

    The innermost are served first, so that neighbours coalesce.
    """
    shares = [1] * axes
    for number in sorted(steps, reverse=True):
        shares[number] = min(power_of_two_within(max(steps[number], 1)), team // math.prod(shares))
    return tuple(shares)


@frozen
class TeamPerWindow:
    """The kernel of a team.

    All threads of a block must take part in the merges, so those past the last result repeat its work.
    """

    stencil: Stencil
    grid: Grid
    shares: tuple[int, ...]  # the members along each axis
    spacing: int  # threads from one member to the next
    pixels: int
    channels: int

    @property
    def _span(self) -> int:
        """The threads from a team's first member to the end of the teams that lie between its members."""
        return self.spacing * self.grid.team

    def phases(self) -> Sequence[Phase]:
        return [self._fold, self._merge_warps] if self._span > WARP else [self._fold]

    def _fold(self, block: Value, thread: Value) -> None:
        fold, output = self.stencil.reducer.fold(), self._output(block, thread)
        state = tuple(splat(field, self.channels) for field in output.fold(fold))
        distance = self.spacing
        while distance < min(self._span, WARP):
            state = _unordered(fold).merge(state, tuple(butterfly(field, distance) for field in state))
            distance *= 2
        if self._span > WARP:
            for _ in when(thread % WARP < self.spacing):
                for slot, field in zip(self._slots(thread), state, strict=True):
                    slot.store(shuffle(field, [min(lane, self.channels - 1) for lane in range(self._padded)]))
        else:
            for _ in when(self._is_first_member(block, thread)):
                self._finish(output, state)

    def _merge_warps(self, block: Value, thread: Value) -> None:
        def partial(distance: int) -> State:
            slots = zip(self._slots(thread + distance), self.stencil.reducer.state, strict=True)
            return tuple(
                shuffle(slot.reload(field, self._padded), range(self.channels)) for slot, field in slots
            )

        for _ in when(self._is_first_member(block, thread)):
            partials = [partial(distance) for distance in range(0, self._span, max(self.spacing, WARP))]
            self._finish(
                self._output(block, thread), merge_all(_unordered(self.stencil.reducer.fold()), partials)
            )

    def _finish(self, output: OutputVector, state: State) -> None:
        store(self.stencil, output.coords, output.layout, [self.stencil.reducer.finish(state, output)])

    def _unit(self, block: Value, thread: Value) -> Value:
        team = thread // self._span * self.spacing + thread % self.spacing
        position = self.stencil.position
        return convert(block, position) * (BLOCK_THREADS // self.grid.team) + convert(team, position)

    def _is_first_member(self, block: Value, thread: Value) -> Value:
        exists = self._unit(block, thread) < self.grid.units.get(self.stencil.position)
        return (thread % self._span < self.spacing) & exists

    def _output(self, block: Value, thread: Value) -> OutputVector:
        stencil = self.stencil
        unit = minimum(self._unit(block, thread), self.grid.units.get(stencil.position) - 1)
        *tiles, channel = self.grid.coordinates(unit)
        layout = _TapLanes(stencil, channel * self.channels, self.pixels, self.channels)
        coords, member = first_coords(stencil, tiles), convert(thread // self.spacing, stencil.position)
        for number, share in reversed(list(enumerate(self.shares))):
            if stencil.axes[number].rolled:
                taps = TapLoop(stencil.axes[number], tiles[number], member % share, share)
                is_row = number == len(tiles) - 1
                coords[number] = coords[number]._replace(reduction=_RunLoop(taps, layout) if is_row else taps)
            member //= share
        return OutputVector(stencil, coords, layout, None)

    @property
    def _padded(self) -> int:
        return power_of_two_within(2 * self.channels - 1)

    def _slots(self, thread: Value) -> Iterator[Pointer]:
        start = 0
        for field in self.stencil.reducer.state:
            size = field.size * self._padded
            yield shared(start + BLOCK_THREADS * size).advance(start).advance(thread, size)
            start += BLOCK_THREADS * size


def _unordered(fold: Fold) -> Fold:
    return fold._replace(merge=fold.merge_unordered or fold.merge)


class _TapLanes(ChannelLanes):
    """Lays lanes over the channels of `pixels` consecutive taps of one window."""

    def __init__(self, stencil: Stencil, channel: Value, pixels: int, channels: int) -> None:
        super().__init__(stencil, channel, channels)
        self.pixels, self.lanes = pixels, pixels * channels

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        return self.view(operand, pointer).read(range(self.pixels), range(self.pixels), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).write_vector(splat(vectors[0], self.channels))

    def collect(self, fold: Fold, state: State) -> State:
        pixels = [range(first, first + self.channels) for first in range(0, self.lanes, self.channels)]
        states = [tuple(shuffle(splat(field, self.lanes), lanes) for field in state) for lanes in pixels]
        return merge_all(_unordered(fold), states)


class _RunLoop(NamedTuple):
    """Loops over a member's share of the taps along the row, a vector of them at a time."""

    taps: TapLoop
    layout: _TapLanes

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        (axis, position, member, share), pixels = self.taps, self.layout.pixels
        if pixels == 1:
            return self.taps.fold(fold, visit, lanes)
        assert axis.spec
        bounds = axis.spec.bounds(position)
        firsts = loop(bounds.first + member * pixels, bounds.stop, share * pixels)
        return merge_in_loop(
            fold, (visit(Tap(bounds.start + tap, self.layout.along(tap))) for tap in firsts), lanes
        )

    def bounds(self) -> WindowBounds:
        return original_bounds(self.taps.axis, self.taps.position)
