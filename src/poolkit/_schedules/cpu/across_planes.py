"""Global pooling of small planes, where joining one window's lanes would take longer than reading it.

for plane in range(0, planes, 4):
    for tap in range(0, window, lanes):
        states = merge(states, lift(source[plane : plane + 4, tap : tap + lanes]))
    result[plane : plane + 4] = finish(the lanes of all four states, merged by halves together)
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES
from poolkit._kernels.reductions import Offset
from poolkit._kernels.row_view import RowView, power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._lang import Pointer, Value, constant, gather_lanes, splat
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.across_taps import TapLanes
from poolkit._schedules.cpu.base import CpuSchedule, launch

# With more small planes at once, memory is read too far out of order.
_PLANES = 4

# Planes of more bytes than this gain nothing from joining their lanes together.
_FEW_BYTES = 16


@schedule("AcrossPlanes", "splittable")
def across_planes(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    *leading, planes, row, last = nest.dimensions
    is_global = row.reduced and row.reduced.window.dilation == 1 and row.results == last.results == 1
    require(
        is_global and row.sources > 1 and not nest.transposed, "it takes global pools of one channel, forward"
    )
    require(planes.is_batch and planes.results >= _PLANES, "the planes are too few")
    require(not operands.is_strided(nest, along_row=True), "the rows are not dense")
    prefer(
        nest, row.sources * nest.arrays[0].type.size <= operands.REGISTER_BYTES, "the planes are too large"
    )
    is_masked = nest.sources > 1
    has_many_bytes = nest.arrays[0].type.size == 1 and row.sources > _FEW_BYTES and not is_masked
    prefer(nest, not has_many_bytes, "a plane of bytes is quicker by itself")
    swapped, ahead = nest._replace(dimensions=(last, *leading, row, planes)), LONE_PREFETCH_BYTES
    rolled = stencils.rolled_axes(swapped, row=True)
    stencil = operands.make_stencil(plan.isa, swapped, rolled, along_row=False, ahead=ahead)
    sources = [
        operands.operand_of(plan.isa, nest, each, along_row=True, ahead=ahead) for each in range(nest.sources)
    ]
    stencil = stencil._replace(operands=(*sources, *stencil.operands[nest.sources :]))
    kernel = AcrossPlanes(stencil, power_of_two_within(min(lanes, row.sources)), _PLANES)
    launch(plan, swapped, kernel, _PLANES)


@frozen
class AcrossPlanes(CpuSchedule):
    vector_axis: ClassVar[int] = -1

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for plane in self.steps(start, stop, self.channels):
            layout = PlaneLanes(self.stencil, tiles[-1], plane, self.pixels, self.channels)
            self.trace_vector(tiles[:-1], layout)


class PlaneLanes(TapLanes):
    """Lays lanes over the taps of several planes, which act as channels and so share the joining of lanes.

    The source's rows are consecutive in memory, and so are a plane's lanes.
    """

    def __init__(self, stencil: Stencil, position: Value, plane: Value, pixels: int, planes: int) -> None:
        super().__init__(stencil, position, pixels, planes)
        self.plane = plane

    def along(self, first: Value) -> Value:
        return first + constant(first.type, [*range(self.pixels)] * self.channels)

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, Value)
        stride, pixels = self.stencil.stride(operand, -1), range(self.pixels)
        first = RowView(self.stencil, operand, pointer, 1).moved(offset).pointer.advance(self.plane, stride)
        views = [
            RowView(self.stencil, operand, first.advance(plane, stride), 1) for plane in range(self.channels)
        ]
        runs = [view.read(pixels, pixels, 0) for view in views]
        return gather_lanes([(run, lane) for run in runs for lane in pixels])

    def halves(self, lanes: int) -> Iterator[Sequence[int]]:
        half = lanes // self.channels // 2
        return ([lane for lane in range(lanes) if lane // half % 2 == side] for side in (0, 1))

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        row = pointer.advance(self.position, self.stencil.stride(operand, -2))
        self.view(operand, row).moved_across(self.plane).write_vector(splat(vectors[0], self.channels))
