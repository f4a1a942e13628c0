"""Lanes across the taps of one long, undilated window, for few channels.

for result in row:
    for tap in range(0, window, lanes):
        state = merge(state, lift(source[tap : tap + lanes]))
    result = finish(the lanes of state, merged by halves)

Where a window's rows fill only a few vectors, the loops over its other axes go inside.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.lanes import PixelLanes
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import AxisReduction, Tap, Visit, merge_in_loop, original_bounds
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import Pointer, Value, loop, minimum, shuffle, splat, when
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch

# Going down more columns of vectors than this reads memory too far out of order.
_FEW_VECTORS = 4


@schedule("AcrossTaps", "splittable")
def across_taps(plan: PlanBuilder, nest: LoopNest) -> None:
    fold_across_taps(plan, nest, operands.row_lanes(plan.isa, nest))


def fold_across_taps(plan: PlanBuilder, nest: LoopNest, lanes: int) -> None:
    pooled, channels = nest.dimensions[-2].reduced, nest.dimensions[-1].results
    require(
        pooled and pooled.window.dilation == 1 and not nest.transposed, "it takes undilated rows, forward"
    )
    assert pooled
    if operands.is_strided(nest, along_row=True):
        lanes = min(lanes, operands.STRIDED_LANES)
    else:
        # Several vectors hide each other's latency, as long as the last, partial step stays a small share.
        lanes *= max(min(pooled.terms * channels // (3 * lanes), 4 // len(nest.reducer.state)), 1)
    pixels = pixels_for(lanes, channels, pooled.terms)
    require(pixels > 1, "a vector would hold a single tap")
    stencil = operands.make_stencil(plan.isa, nest, stencils.rolled_axes(nest, row=True), along_row=True)
    by_columns = len(nest.reduced) > 1 and nest.traits.separable and pooled.terms <= _FEW_VECTORS * pixels
    launch(plan, nest, AcrossTaps(stencil, pixels, channels, by_columns), 1)


def pixels_for(lanes: int, channels: int, most: int) -> int:
    """Returns the power of two of pixels whose channels come nearest to filling the lanes."""
    return power_of_two_within(min(ceil_divide(lanes, channels) * 3 // 2, most))


@frozen
class AcrossTaps(CpuSchedule):
    by_columns: bool

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for position in loop(start, stop):
            layout = TapLanes(self.stencil, position, self.pixels, self.channels, by_columns=self.by_columns)
            self.trace_vector(tiles, layout)


class TapLanes(PixelLanes):
    """Lays lanes over consecutive taps of one undilated window.

    The row must have at least `pixels`, which is a power of two.
    """

    def __init__(
        self, stencil: Stencil, position: Value, pixels: int, channels: int, *, by_columns: bool = False
    ) -> None:
        super().__init__(stencil, position, pixels, channels)
        self.by_columns = by_columns

    def folds_row_last(self, fold: Fold) -> bool:
        return self.by_columns

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [_VectorTapLoop(self.row, self)]

    def collect(self, fold: Fold, state: State) -> State:
        merge, lanes = fold.merge_unordered or fold.merge, self.lanes
        while lanes > self.channels:
            state = merge(*(tuple(shuffle(value, half) for value in state) for half in self.halves(lanes)))
            lanes //= 2
        return state

    def halves(self, lanes: int) -> Iterator[Sequence[int]]:
        """Returns which of the remaining lanes hold each window's first half, and which its second."""
        return (range(start, start + lanes // 2) for start in (0, lanes // 2))

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).moved(self.position).write_vector(splat(vectors[0], self.channels))


class _VectorTapLoop(NamedTuple):
    axis: Axis
    layout: TapLanes

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        if self.layout.by_columns:
            fold = fold._replace(merge=fold.merge_unordered or fold.merge)
        return merge_in_loop(fold, map(visit, self._taps()), lanes)

    def _taps(self) -> Iterator[Tap]:
        layout = self.layout
        assert self.axis.spec
        bounds = self.axis.spec.bounds(layout.position)
        start, stop = bounds.start + bounds.first, bounds.start + bounds.stop
        rest = stop - (stop - start) % layout.pixels
        for offset in loop(start, rest, layout.pixels):
            yield Tap(offset, layout.along(offset) - bounds.start)
        for _ in when(rest < stop):
            offset = minimum(rest, self.axis.sources.get() - layout.pixels)
            positions = layout.along(offset)
            yield Tap(offset, positions - bounds.start, (positions >= rest) & (positions < stop))

    def bounds(self) -> WindowBounds:
        return original_bounds(self.axis, self.layout.position)
