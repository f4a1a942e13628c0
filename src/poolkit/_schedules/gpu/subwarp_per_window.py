"""A sub-warp shares out the taps of a window that is long in memory, and its first lane merges them.

sub-warp per result:
    shared[lane] = fold(lift(source[tap]) for tap in range(lane, window, subwarp))
    barrier
    if lane == 0:
        result = finish(fold(shared))
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import ChannelLanes
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import TapLoop, merge_all
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Operand, Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, first_coords, store
from poolkit._lang import Pointer, Value, convert, shared, when
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._runtime.base import BLOCK_THREADS, Phase

_WARP = 32

# With fewer taps, or with more overlap, neighbouring threads that take a window each coalesce well enough.
_LEAST_TAPS, _MOST_OVERLAP = 16, 2

# A lane should read this much, or merging the lanes' states takes longer than folding them.
_BYTES_PER_LANE = 24


def schedule(plan: PlanBuilder, nest: LoopNest) -> bool:
    row = nest.dimensions[-2].reduced
    if not (
        row and row.window.size >= _LEAST_TAPS and row.overlap <= _MOST_OVERLAP and nest.reducer.splittable
    ):
        return False
    subwarp = power_of_two_within(max(row.window.size * nest.arrays[0].type.size // _BYTES_PER_LANE, 2))
    operands = [Operand(array.type, False, 1) for array in nest.arrays]
    stencil = stencils.make_stencil(
        nest, stencils.rolled_axes(nest, row=True), {}, operands, nest.result_count
    )
    grid = Grid.of(stencils.leading_grid(nest, stencil, len(nest.dimensions)), min(subwarp, _WARP))
    plan.launch(SubwarpPerWindow(stencil, grid), grid, nest.arrays, lanes=1)
    return True


@dataclass(frozen=True)
class SubwarpPerWindow:
    stencil: Stencil
    grid: Grid

    def phases(self) -> Sequence[Phase]:
        return [self._fold, self._finish]

    def _outputs(self, block: Value, thread: Value) -> Iterator[OutputVector]:
        stencil, subwarp = self.stencil, self.grid.subwarp
        for *tiles, row, channel in self.grid.own_unit(block, thread, stencil.position):
            coords = first_coords(stencil, tiles)
            lane = convert(thread % subwarp, stencil.position)
            coords.append(OutputCoord(TapLoop(stencil.axes[-2], row, lane, subwarp), row))
            yield OutputVector(stencil, coords, ChannelLanes(stencil, channel, 1), None)

    def _slots(self, thread: Value) -> list[Pointer]:
        state, subwarp = self.stencil.reducer.state, self.grid.subwarp
        widest = max(element.size for element in state)
        memory = shared(len(state) * BLOCK_THREADS * widest)
        # By lane, so that the sub-warps' first lanes read neighbouring words and so different banks.
        slot = thread % subwarp * (BLOCK_THREADS // subwarp) + thread // subwarp
        return [
            memory.advance(field * BLOCK_THREADS * widest).advance(slot, element.size)
            for field, element in enumerate(state)
        ]

    def _fold(self, block: Value, thread: Value) -> None:
        fold = self.stencil.reducer.fold()
        for output in self._outputs(block, thread):
            for slot, value in zip(self._slots(thread), output.fold(fold), strict=True):
                slot.store(value)

    def _finish(self, block: Value, thread: Value) -> None:
        reducer, subwarp = self.stencil.reducer, self.grid.subwarp

        def partial(lane: int) -> State:
            slots = zip(self._slots(thread + lane), reducer.state, strict=True)
            return tuple(slot.reload(element) for slot, element in slots)

        for _ in when((thread % subwarp).equals(0)):
            for output in self._outputs(block, thread):
                fold = reducer.fold()
                fold = fold._replace(merge=fold.merge_unordered or fold.merge)
                state = merge_all(fold, [partial(lane) for lane in range(subwarp)])
                store(self.stencil, output.coords, output.layout, [reducer.finish(state, output)])
