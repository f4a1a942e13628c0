"""What a CPU's stencil schedules share: their outer loop, and their units of work.

for tile in this thread's share of the leading axes:
    for segment in the vectorised axis:    # only if tiles are too few to share out
        sweep(tile, segment)
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import LaneLayout
from poolkit._kernels.prefetch import divide_ahead
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import trace_tile
from poolkit._lang import (
    Integer,
    Isa,
    Parameter,
    Value,
    borrowed_stack,
    constant,
    loop,
    minimum,
)
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.cpu.block_scan import scan_block
from poolkit._schedules.cpu.code_size import tile_code_size
from poolkit._schedules.cpu.speculation import Speculation, choose

# A unit of work should be long enough to stream memory, and short enough to share out.
_SEGMENT_BYTES = 64 << 10
_ENOUGH_UNITS, _MOST_SEGMENTS = 64, 256


@frozen
class CpuSchedule(ABC):
    """A stencil's kernel, in vectors of `pixels` by `channels` lanes. `launch` sets the later fields."""

    vector_axis: ClassVar[int] = -2

    stencil: Stencil
    pixels: int
    channels: int
    grid: Grid = field(default=Grid.of(()), kw_only=True)
    segment: Parameter | None = field(default=None, kw_only=True)
    speculation: Speculation | None = field(default=None, kw_only=True)

    def trace(self, begin: Value, end: Value) -> None:
        leading = len(self.stencil.axes) + self.vector_axis
        divide_ahead(self.stencil)
        for tiles in self.grid.iterate(begin, end, self.stencil.position):
            start, stop = constant(self.stencil.position, 0), self.extent()
            if self.segment:
                length = self.segment.get()
                start = tiles[-1] * length
                stop = minimum(start + length, stop)
            self._trace_unit(tiles[:leading], start, stop)

    def _trace_unit(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        def sweep(stencil: Stencil, place: Sequence[Value]) -> None:
            replace(self, stencil=stencil).sweep(place, start, stop)

        if self.speculation:
            self.speculation.trace(self.stencil, tiles, self.pixels * self.channels, sweep)
        else:
            self.sweep(tiles, start, stop)

    @abstractmethod
    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        """Makes a tile's results from `start` up to `stop` along the vectorised axis."""

    def trace_vector(self, tiles: Sequence[Value], layout: LaneLayout) -> None:
        is_scanned = any(axis.scan for axis in self.stencil.axes)
        with borrowed_stack():
            (scan_block if is_scanned else trace_tile)(self.stencil, tiles, layout)

    def code_size(self, isa: Isa) -> int:
        return self.tile_code_size(isa, self.stencil)

    def tile_code_size(self, isa: Isa, stencil: Stencil) -> int:
        return tile_code_size(isa, stencil, self.pixels, self.channels)

    def extent(self) -> Value:
        return self.stencil.axes[self.vector_axis].groups.get()

    def steps(self, start: Value, stop: Value, step: int, margin: Integer = 0) -> Iterator[Value]:
        """Loops in whole steps. The last is shifted inward, to end `margin` before the axis does.

        No byte outside an array is then touched, and no instruction set needs masked loads.
        """
        for position in loop(start, stop, step):
            yield minimum(position, self.extent() - (margin + step)) if step > 1 else position


def launch(plan: PlanBuilder, nest: LoopNest, kernel: CpuSchedule, step: int | None) -> None:
    """Adds a kernel to the plan.

    It moves along its axis by `step`, or cannot be segmented if that is None.
    """
    vector_axis, stencil = len(nest.dimensions) + kernel.vector_axis, kernel.stencil
    extents = stencils.leading_grid(nest, stencil, vector_axis)
    extent, units = stencil.axes[vector_axis].groups.argument, math.prod(extents)
    segments = math.floor(nest.relative_cost * sum(array.size for array in nest.arrays)) // (
        units * _SEGMENT_BYTES
    )
    if step and units < _ENOUGH_UNITS and segments > 1 and extent > step:
        length = ceil_divide(extent, min(segments, _MOST_SEGMENTS) * step) * step
        kernel = replace(kernel, segment=Parameter(length, stencil.position))
        extents.append(ceil_divide(extent, length))
    speculation = choose(
        plan.isa, nest, stencil, vector_axis, lambda each: replace(kernel, stencil=each).code_size(plan.isa)
    )
    kernel = replace(kernel, grid=Grid.of(extents), speculation=speculation)
    lanes = kernel.pixels * kernel.channels
    plan.launch(kernel, kernel.grid, nest.arrays, lanes=lanes, relative_cost=nest.relative_cost)
