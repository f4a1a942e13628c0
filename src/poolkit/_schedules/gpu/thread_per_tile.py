"""Each thread makes a tile of results: some channels of a few pixels, or all the channels of a run of them.

thread per tile:
    for result in tile:    # written out, so that results share their loads and partial folds
        result[channels] = finish(fold(its window))
"""

import itertools
from collections.abc import Iterator, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import BroadcastLanes, ChannelLanes, LaneLayout
from poolkit._kernels.reducer import Element, Fold, State
from poolkit._kernels.reductions import CoveringWindowLoop, UnrolledTaps
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, first_group, output_coords, store
from poolkit._lang import Value
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, merge_rows, with_channels
from poolkit._plan.schedule import require, schedule
from poolkit._recording import gcd
from poolkit._runtime.base import Phase
from poolkit._schedules.gpu import operands
from poolkit._schedules.gpu.pixel_run import AbuttingWindows, PixelRun, TileTaps, UnfoldedRow
from poolkit._schedules.gpu.tiling import STATE_BYTES, Tiling


@schedule("ThreadPerTile")
def across_channels(plan: PlanBuilder, nest: LoopNest) -> None:
    tiling, channels = Tiling(nest, stencils.rolled_axes(nest)), nest.dimensions[-1].results
    lanes = operands.channel_lanes(nest, tiling.most_elements())
    tiles = tiling.tiles(lanes, tiling.row)
    accessed = [operands.operand(nest, number, lanes, along_row=False) for number in range(len(nest.arrays))]
    stencil = operands.make_stencil(nest, tiling.rolled, tiles, accessed)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), channels // lanes])
    kernel = ThreadPerTile(stencil, grid, lanes)
    plan.launch(kernel, grid, nest.arrays, lanes=lanes)


@schedule("ThreadPerRun")
def along_row(plan: PlanBuilder, nest: LoopNest) -> None:
    require(operands.has_few_channels(nest), "the channels fill an access by themselves")
    require(not nest.traits.loads_results, "it reads nothing at the results' positions")
    loops = not stencils.can_unroll(nest, nest.dimensions[-2].reduced, along_row=True)
    require(nest.transposed or not loops, "the window is too long to write out")
    nest = with_channels(merge_rows(nest))
    *_, row, last = nest.dimensions
    tiling, channels = Tiling(nest, stencils.rolled_axes(nest, row=loops)), last.results
    pixels = tiling.run_length()

    def pixels_apart(number: int) -> int:
        """Returns a number that divides the first pixel of every run, the shifted last one included."""
        groups = gcd(pixels, tiling.groups(tiling.row))
        if (number >= nest.sources) == nest.transposed:
            return groups * tiling.stride(tiling.row)
        return 1 if loops else groups

    accessed = [
        operands.operand(nest, number, pixels_apart(number) * channels, along_row=True)
        for number in range(len(nest.arrays))
    ]
    is_narrow = accessed[-1 if nest.transposed else 0].chunk == 1
    require(not (is_narrow and channels > 1), "the row allows no wide access")
    tiles = tiling.tiles(pixels * channels, tiling.row - 1) | {tiling.row: pixels}
    stencil = operands.make_stencil(nest, tiling.rolled, tiles, accessed)
    grid = Grid.of(stencils.leading_grid(nest, stencil, -1))
    abuts = row.reduced is not None and row.reduced.tiles and row.reduced.window.size >= pixels
    granule = gcd(pixels_apart(0), row.sources)
    kernel = ThreadPerRun(stencil, grid, channels, granule, abuts and nest.traits.separable)
    plan.launch(kernel, grid, nest.arrays, lanes=pixels * channels)


@frozen
class ThreadPerTile:
    stencil: Stencil
    grid: Grid
    channels: int

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _layout(self, unit: Sequence[Value]) -> tuple[Sequence[Value], LaneLayout]:
        """Splits a unit into its tiles along the leading axes, and the layout of its lanes."""
        return unit[:-1], ChannelLanes(self.stencil, unit[-1] * self.channels, self.channels)

    def _trace(self, block: Value, thread: Value) -> None:
        stencil = self.stencil
        for unit in self.grid.own_unit(block, thread, stencil.position):
            (tiles, layout), fold = self._layout(unit), stencil.reducer.fold()
            places = list(itertools.product(*itertools.starmap(self._coords, enumerate(tiles))))
            runs = [
                [OutputVector(stencil, at, layout, each) for each in layout.reductions()] for at in places
            ]
            outputs = list(itertools.chain(*runs))
            if outputs[0].is_unrolled and stencil.reducer.traits.splittable:
                states = _by_source(outputs, fold) if fold.masks else _by_result(outputs, fold)
            else:
                states = (output.fold(fold) for output in outputs)
            for coords, run in zip(places, runs, strict=True):
                store(stencil, coords, layout, [stencil.reducer.finish(next(states), each) for each in run])

    def _coords(self, number: int, tile: Value) -> Iterator[OutputCoord]:
        axis = self.stencil.axes[number]
        if axis.covered:
            first = first_group(self.stencil, number, tile)
            for position in (first + offset for offset in range(axis.tile)):
                yield OutputCoord(CoveringWindowLoop(axis, position, position, position), position)
            return
        for coord in output_coords(self.stencil, number, tile):
            taps = coord.reduction
            if isinstance(taps, UnrolledTaps) and taps.axis.spec:
                coord = coord._replace(reduction=TileTaps(*taps))
            yield coord


@frozen
class ThreadPerRun(ThreadPerTile):
    granule: int
    abutting: bool  # whether a gradient's windows tile the row, and none is shorter than the run

    def _layout(self, unit: Sequence[Value]) -> tuple[Sequence[Value], LaneLayout]:
        stencil, row, tiles = self.stencil, self.stencil.axes[-2], unit[:-1]
        group = first_group(stencil, len(tiles), unit[-1])
        if not row.spec:
            return tiles, UnfoldedRow(stencil, group, row.tile, self.channels, inside=False)
        if not row.rolled:
            return tiles, PixelRun(stencil, group, self.channels, self.granule)
        if self.abutting:
            return tiles, AbuttingWindows(stencil, group, self.channels)
        return tiles, BroadcastLanes(stencil, group, row.tile, self.channels)


def _by_result(outputs: Sequence[OutputVector], fold: Fold) -> Iterator[State]:
    """Folds one result after another.

    A division ends in a branch that no load is moved across, so all loads come first if the registers allow.
    """
    lanes = outputs[0].layout.lanes
    if fold.scale and lanes == 1:
        for output in outputs:
            output.fold(fold._replace(scale=None))
    states = (output.fold(fold) for output in outputs)
    is_small = len(outputs) * lanes * sum(field.type.size for field in fold.identity) <= STATE_BYTES
    return iter(list(states)) if is_small and not fold.is_exact else states


def _by_source(outputs: Sequence[OutputVector], fold: Fold) -> Iterator[State]:
    """Folds each source into all the results that read it, and then the next.

    A source can then leave its register at once. This suits results that share only their loads.

    It suits results that share only their loads.
    """
    elements: list[Element] = []

    def listed(element: Element) -> State:
        elements.append(element)
        return ()

    visits = []
    for number, output in enumerate(outputs):
        output.fold(Fold((), listed, lambda *_: (), masks=True, reads_taps=fold.reads_taps))
        folded = [each for each in output.reductions if isinstance(each, TileTaps)]
        offsets = itertools.product(
            *([offset for _, offset in each.axis.taps(each.offset)] for each in folded)
        )
        visits += [(source, number) for source in offsets]
    states = [fold.identity] * len(outputs)
    for (_, number), element in sorted(zip(visits, elements, strict=True), key=lambda visit: visit[0]):
        states[number] = fold.merge(states[number], fold.lift(element))
    return iter(states)
