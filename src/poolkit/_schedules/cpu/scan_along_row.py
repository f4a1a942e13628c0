"""Long windows at stride 1 along the row, by doubling: each round joins pairs of windows, and may add a tap.

for run in row, as much as the buffers hold:
    windows = taps = lift(source[run and its halo])
    for bit in the window's size, after the highest:
        windows[i] = merge(windows[i], windows[i + width], taps[i + 2 * width] if bit)
    result[run] = finish(windows)
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.lanes import PixelLanes
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import SingleTap, Tap
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.tiles import OutputVector, first_coords, store
from poolkit._lang import Integer, Parameter, Value, as_value, clamp, loop, maximum, minimum, unless, when
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import first_source, renumbered, scannable

# From this overlap on, doubling takes fewer merges than folding every tap.
_LEAST_OVERLAP = 12

# A run should stay in the first-level cache, and be long beside its halo, which is lifted twice.
_RUN_VECTORS, _RUN_SPANS = 64, 8


def schedule(plan: PlanBuilder, nest: LoopNest, lanes: int) -> bool:
    *_, row, last = nest.dimensions
    pooled, channels = scannable(nest, _LEAST_OVERLAP), last.results
    if not pooled or not row.reduced:
        return False
    span = pooled.window.span
    pixels = power_of_two_within(min(operands.filling_pixels(lanes, channels), row.sources, row.results))
    # Vectors overrun both ends of a run.
    room = capacity(nest.reducer.state, 2) // channels - 3 * lanes
    if room < span + max(span, pixels):
        return False
    stencil = operands.make_stencil(plan.isa, nest, {len(nest.dimensions) - 2}, along_row=True)
    longest = min(room - span, max(_RUN_VECTORS * lanes // channels, _RUN_SPANS * span))
    run = Parameter(longest // pixels * pixels, stencil.position)
    rounds = Parameter(pooled.window.size.bit_length() - 1, stencil.position)
    return launch(plan, nest, ScanAlongRow(stencil, pixels, channels, lanes, run, rounds), pixels)


@dataclass(frozen=True)
class ScanAlongRow(CpuSchedule):
    """The row has at least `pixels` sources and results."""

    lanes: int  # within the buffers
    run: Parameter
    rounds: Parameter

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        run = self.run.get()
        for unshifted in loop(start, stop, run):
            first = minimum(unshifted, self.extent() - self.pixels)
            self._scan(tiles, first, maximum(minimum(run, stop - first), self.pixels))

    def _scan(self, tiles: Sequence[Value], first: Value, results: Value) -> None:
        stencil, pixels, channels, lanes = self.stencil, self.pixels, self.channels, self.lanes
        axis, fold = stencil.axes[-2], stencil.reducer.fold()
        spec, coords = axis.spec, first_coords(stencil, tiles)
        assert spec
        size, dilation, extent = (
            as_value(spec.size.get(), spec.position),
            spec.dilation.get(),
            axis.sources.get(),
        )
        start, length = first_source(axis, first), results + (size - 1) * dilation
        taps, windows = (Buffer(stencil.reducer.state, capacity(stencil.reducer.state, 2)) for _ in range(2))
        # Vectors that are shifted inward may begin before the first tap.
        lead, run = lanes * channels, pixels * channels

        def output(position: Value) -> OutputVector:
            layout = PixelLanes(stencil, position, pixels, channels)
            tap = Tap(position, 0, True, lambda: spec.bounds(layout.along(position)))
            return OutputVector(stencil, coords, layout, SingleTap(axis, tap, layout.along(position)))

        def vectors(begin: Integer, count: Value) -> Iterator[Value]:
            return loop(as_value(lead + begin * channels, count.type), lead + count * channels, lanes)

        low, high = clamp(-start, 0, length), clamp(extent - start, 0, length)
        for begin, end in ((0, low), (high, length)):
            for element in vectors(begin, end):
                taps.put(element, lanes, fold.identity)
        for step in loop(low, high, pixels):
            position = minimum(start + step, extent - pixels)
            taps.put(lead + (position - start) * channels, run, output(position).fold(fold))

        def double(halves: Buffer, width: Value, wider: Value) -> None:
            def later(buffer: Buffer, element: Value, tap: Value) -> State:
                return renumbered(fold, axis, buffer.get(element + tap * dilation * channels, lanes), tap)

            for odd, branch in ((True, when), (False, unless)):
                for _ in branch((wider & 1).equals(1)):
                    for element in vectors(0, length - (wider - 1) * dilation):
                        state = fold.merge(halves.get(element, lanes), later(halves, element, width))
                        state = fold.merge(state, later(taps, element, wider - 1)) if odd else state
                        windows.put(element, lanes, state)

        rounds = self.rounds.get()
        double(taps, as_value(1, size.type), size >> (rounds - 1))
        for done in loop(1, rounds):
            double(windows, size >> (rounds - done), size >> (rounds - done - 1))
        for step in loop(0, results, pixels):
            offset = minimum(step, results - pixels)
            result, state = output(first + offset), windows.get(lead + offset * channels, run)
            store(stencil, coords, result.layout, [stencil.reducer.finish(state, result)])
