"""Each thread makes a tile of results: some channels of a few pixels, or all the channels of a run of them.

thread per tile:
    for result in tile:    # written out, so that results share their loads and partial folds
        result[channels] = finish(fold(its window))
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import BroadcastLanes, ChannelLanes, LaneLayout
from poolkit._kernels.reducer import Element, Fold, State
from poolkit._kernels.reductions import UnrolledTaps
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, first_group, output_coords, store
from poolkit._lang import Value
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import Dimension, LoopNest, merge_rows, with_channels
from poolkit._runtime.base import Phase
from poolkit._schedules.gpu import operands
from poolkit._schedules.gpu.operands import ACCESS_BYTES, element_size, state_size
from poolkit._schedules.gpu.pixel_run import AbuttingWindows, PixelRun, TileTaps, UnfoldedRow

# Neighbouring results share a window's partial folds, which wait in registers. These are the bytes of
# those that a thread may hold: more would share more, but leave a multiprocessor fewer threads.
_HELD_BYTES = 256

# The same for the states of a tile's results, where all are held at once.
_STATE_BYTES = 128

# The most results along one axis. More would save few loads, and take longer to compile.
_DEEPEST = 8

# A thread's index arithmetic and the wait for its loads cost as much as moving about this much.
_LEAST_BYTES = 32


def across_channels(plan: PlanBuilder, nest: LoopNest) -> None:
    rolled, row = stencils.rolled_axes(nest), len(nest.dimensions) - 2
    lanes = operands.channel_lanes(nest, _most_elements(nest, rolled))
    tiles = _tiles(nest, rolled, lanes, row)
    accessed = [operands.operand(nest, number, lanes, along_row=False) for number in range(len(nest.arrays))]
    stencil = operands.make_stencil(nest, rolled, tiles, accessed)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), nest.dimensions[-1].results // lanes])
    plan.launch(ThreadPerTile(stencil, grid, lanes, None), grid, nest.arrays, lanes=lanes)


def along_row(plan: PlanBuilder, nest: LoopNest) -> bool:
    """Declines a forward pass whose window is too long to write out."""
    loops = not stencils.can_unroll(nest, nest.dimensions[-2].reduced, along_row=True)
    if loops and not nest.transposed:
        return False
    nest = with_channels(merge_rows(nest))
    *leading, row, last = nest.dimensions
    rolled, channels = stencils.rolled_axes(nest, row=loops), last.results
    groups, stride = stencils.groups(nest, row, rolled=loops), 1 if loops else _stride(row)
    pixels = _run_length(nest, rolled)
    tiles = _tiles(nest, rolled, pixels * channels, len(leading) - 1) | {len(leading): pixels}

    def pixels_apart(number: int) -> int:
        """What the first pixel of every run is a multiple of. The last run is shifted inward."""
        is_unpooled = (number >= nest.sources) == nest.transposed
        return math.gcd(pixels, groups) * stride if is_unpooled else 1 if loops else math.gcd(pixels, groups)

    accessed = [
        operands.operand(nest, number, pixels_apart(number) * channels, along_row=True)
        for number in range(len(nest.arrays))
    ]
    stencil = operands.make_stencil(nest, rolled, tiles, accessed)
    grid = Grid.of(stencils.leading_grid(nest, stencil, -1))
    granule = math.gcd(pixels_apart(0), row.sources)
    abutting = (
        loops
        and nest.reducer.separable
        and bool(row.reduced and row.reduced.tiles)
        and _stride(row) >= pixels
    )
    plan.launch(
        ThreadPerTile(stencil, grid, channels, granule, abutting), grid, nest.arrays, lanes=pixels * channels
    )
    return True


def _stride(dimension: Dimension) -> int:
    return dimension.reduced.window.stride if dimension.reduced else 1


def _sharers(dimension: Dimension) -> int:
    """How many neighbouring windows have a source in common."""
    return dimension.reduced.most_covering if dimension.reduced else 1


def _most_elements(nest: LoopNest, rolled: Collection[int]) -> int:
    """How many elements side by side a thread's registers allow."""
    if not nest.reducer.splittable:
        return 2
    sharers = max(2, *(_sharers(each) for number, each in enumerate(nest.dimensions) if number not in rolled))
    if not nest.reducer.separable:
        return max(_STATE_BYTES // (state_size(nest) * power_of_two_within(min(sharers, _DEEPEST))), 1)
    # A scale takes as many registers again.
    return max(_HELD_BYTES // (state_size(nest) * sharers * (1 + nest.reducer.has_scale)), 1)


def _run_length(nest: LoopNest, rolled: Collection[int]) -> int:
    """The stride groups that a thread takes along the row."""
    *leading, row, last = nest.dimensions
    if not nest.reducer.splittable:
        return 1
    loops = len(leading) in rolled
    groups, stride = stencils.groups(nest, row, rolled=loops), 1 if loops else _stride(row)
    # One access of results if the stride allows, but no more than two of the unpooled array. A warp's store
    # should fill whole sectors, so there it is one.
    pixel_bytes = math.gcd(last.results * element_size(nest), ACCESS_BYTES)
    accesses = 1 if nest.transposed else min(stride, 2)
    most = max(ACCESS_BYTES * accesses // (pixel_bytes * power_of_two_within(stride)), 1)
    if not row.reduced:
        most = min(most, power_of_two_within(max(_most_elements(nest, rolled) // last.results, 1)))
    # A longer run than the row's alignment allows would only spread a warp's accesses over more lines.
    unpooled = row.results if nest.transposed else row.sources
    aligned = math.gcd(groups, most, unpooled // math.gcd(unpooled, stride))
    if loops:
        return aligned
    return min(max(aligned, min(power_of_two_within(_sharers(row)) // 2, _DEEPEST)), groups)


def _tiles(nest: LoopNest, rolled: Collection[int], elements: int, innermost: int) -> dict[int, int]:
    """The depth of a tile along one of the axes up to `innermost`, for this many elements side by side."""
    if rolled or not nest.reducer.splittable:
        return {}
    numbers = [
        number for number in range(innermost + 1) if stencils.groups(nest, nest.dimensions[number]) > 1
    ]
    # Threads should stay neighbours along the row, so the axis above it is the first choice.
    numbers.sort(key=lambda number: (number != len(nest.dimensions) - 3, -number))
    shared = [number for number in numbers if _sharers(nest.dimensions[number]) > 2]
    if shared:
        number, wanted = shared[0], _DEEPEST
    elif numbers:
        moved = elements * element_size(nest) * (1 + math.prod(map(_stride, nest.dimensions)))
        number, wanted = numbers[0], min(ceil_divide(_LEAST_BYTES, moved), _DEEPEST)
    else:
        return {}
    groups = stencils.groups(nest, nest.dimensions[number])
    if not nest.reducer.separable:
        wanted = min(wanted, _STATE_BYTES // (state_size(nest) * elements))
    wanted = max(min(wanted, _DEEPEST * nest.reducer.unrolled_taps // nest.taps), 1)
    # The last tile is shifted inward, and repeats least if all are as short as their number allows.
    return {number: ceil_divide(groups, ceil_divide(groups, wanted))}


@frozen
class ThreadPerTile:
    stencil: Stencil
    grid: Grid
    channels: int
    granule: int | None  # of a run along the row; None for some channels of each pixel
    abutting: bool = False  # windows that are spread, and no shorter than the run

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        stencil = self.stencil
        for *tiles, last in self.grid.own_unit(block, thread, stencil.position):
            layout, fold = self._layout(last), stencil.reducer.fold()
            places = list(itertools.product(*itertools.starmap(self._coords, enumerate(tiles))))
            runs = [
                [OutputVector(stencil, coords, layout, each) for each in layout.reductions()]
                for coords in places
            ]
            outputs = list(itertools.chain(*runs))
            if any(axis.rolled for axis in stencil.axes) or not stencil.reducer.splittable:
                states: Iterator[State] = (output.fold(fold) for output in outputs)
            else:
                states = _by_source(outputs, fold) if fold.masks else _by_result(outputs, fold)
            for coords, run in zip(places, runs, strict=True):
                store(
                    stencil, coords, layout, [stencil.reducer.finish(next(states), output) for output in run]
                )

    def _layout(self, last: Value) -> LaneLayout:
        stencil, row = self.stencil, self.stencil.axes[-2]
        if self.granule is None:
            return ChannelLanes(stencil, last * self.channels, self.channels)
        group = first_group(stencil, len(stencil.axes) - 2, last)
        if self.abutting:
            return AbuttingWindows(stencil, group, self.channels)
        if row.rolled:
            return BroadcastLanes(stencil, group, row.tile, self.channels)
        if row.spec:
            return PixelRun(stencil, group, self.channels, self.granule)
        return UnfoldedRow(stencil, group, row.tile, self.channels, inside=False)

    def _coords(self, number: int, tile: Value) -> Iterator[OutputCoord]:
        for coord in output_coords(self.stencil, number, tile):
            taps = coord.reduction
            if isinstance(taps, UnrolledTaps) and taps.axis.spec:
                coord = coord._replace(reduction=TileTaps(*taps))
            yield coord


def _by_result(outputs: Sequence[OutputVector], fold: Fold) -> Iterator[State]:
    """A division ends in a branch, which no load is moved across. So loads come first, if registers allow."""
    lanes = outputs[0].layout.lanes
    if fold.scale and lanes == 1:
        for output in outputs:
            output.fold(fold._replace(scale=None))
    states = (output.fold(fold) for output in outputs)
    is_small = len(outputs) * lanes * sum(field.type.size for field in fold.identity) <= _STATE_BYTES
    return iter(list(states)) if is_small and not fold.is_exact else states


def _by_source(outputs: Sequence[OutputVector], fold: Fold) -> Iterator[State]:
    """Results that share only their loads take each in turn, so that it can leave its registers at once."""
    elements: list[Element] = []

    def listed(element: Element) -> State:
        elements.append(element)
        return ()

    visits = []
    for number, output in enumerate(outputs):
        output.fold(Fold((), listed, lambda *_: (), masks=True))
        folded = [each for each in output.reductions if isinstance(each, TileTaps)]
        offsets = itertools.product(
            *([offset for _, offset in each.axis.taps(each.offset)] for each in folded)
        )
        visits += [(source, number) for source in offsets]
    states = [fold.identity] * len(outputs)
    for (_, number), element in sorted(zip(visits, elements, strict=True), key=lambda visit: visit[0]):
        states[number] = fold.merge(states[number], fold.lift(element))
    return iter(states)
