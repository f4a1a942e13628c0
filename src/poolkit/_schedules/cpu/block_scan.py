"""Van Herk's, Gil's and Werman's scan of a leading axis at stride 1: three merges per result, at any size.

Each window that starts in a block as long as itself is the end of that block and the start of the next.
No element is ever taken back out of a state, so one huge value disturbs no other window.

    for step in reversed(block):
        ends[step] = merge(source[step], ends[step + 1])
    for step in block:
        result[step] = finish(merge(ends[step], beginning))
        beginning = merge(beginning, source[size + step])
"""

from collections.abc import Sequence

from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.lanes import LaneLayout
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import Accumulator, SingleTap, Tap
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, output_coords, store
from poolkit._lang import Value, as_value, clamp, loop, minimum
from poolkit._plan.loop_nest import AxisWindows, LoopNest

# From this overlap on, the scan takes fewer merges than folding every tap.
_LEAST_OVERLAP = 6

# Vectors in hand hide each other's latency. With fewer lanes than the second, a loop over taps is quicker.
_VECTORS, _LEAST_LANES = 4, 4


def scannable(nest: LoopNest, least_overlap: int) -> AxisWindows | None:
    """The nest's only window, if it moves one step at a time and overlaps enough."""
    if len(nest.reduced) != 1 or not nest.reducer.separable:
        return None
    (pooled,) = nest.reduced
    slides = pooled.window.stride == 1 and not pooled.window.bins
    return pooled if slides and pooled.overlap >= least_overlap else None


def block_scan_lanes(nest: LoopNest, lanes: int, axes: int) -> int:
    """How many lanes to scan one of the first `axes` with, or 0 if there is none to scan."""
    pooled, state = scannable(nest, _LEAST_OVERLAP), nest.reducer.state
    if not pooled or pooled.window.dilation > 1 or not any(each.reduced for each in nest.dimensions[:axes]):
        return 0
    most = min(capacity(state, 1) // pooled.window.size, lanes * _VECTORS // len(state))
    return power_of_two_within(most) if most >= _LEAST_LANES else 0


def first_source(axis: Axis, result: Value) -> Value:
    """The first source that a result folds at stride 1, padding or not."""
    assert axis.spec
    size, before, dilation = axis.spec.size.get(), axis.spec.before.get(), axis.spec.dilation.get()
    return result + before - (size - 1) * dilation if axis.transposed else result - before


def renumbered(fold: Fold, axis: Axis, state: State, taps: Value) -> State:
    """The state, with its taps counted from this many steps earlier along the axis."""
    assert axis.spec
    return fold.offset_index(state, taps * axis.spec.tap_stride.get()) if fold.offset_index else state


def scan_block(stencil: Stencil, tiles: Sequence[Value], layout: LaneLayout) -> None:
    number, axis = next((number, axis) for number, axis in enumerate(stencil.axes) if axis.spec)
    spec, fold, lanes = axis.spec, stencil.reducer.fold(), layout.lanes
    assert spec
    size, sources = as_value(spec.size.get(), spec.position), axis.sources.get()
    first = tiles[number] * size
    start, results = first_source(axis, first), minimum(size, axis.results.get() - first)
    others = [
        next(output_coords(stencil, other, tile)) for other, tile in enumerate(tiles) if other != number
    ]

    def output(step: Value) -> OutputVector:
        source = start + step
        valid = (source >= 0) & (source < sources) if spec.touches_padding or axis.transposed else True
        tap = Tap(clamp(source, 0, sources - 1), step, valid, lambda: spec.bounds(source))
        own = OutputCoord(SingleTap(axis, tap, first + step), first + step)
        return OutputVector(
            stencil, [*others[:number], own, *others[number:]], layout, layout.reductions()[0]
        )

    ends = Buffer(stencil.reducer.state, capacity(stencil.reducer.state, 1))
    end, beginning = Accumulator(fold, lanes), Accumulator(fold, lanes)
    for count in loop(0, size):
        step = size - 1 - count
        end.set(fold.merge(output(step).fold(fold), end.get()))
        ends.put(step * lanes, lanes, end.get())
    for step in loop(0, results):
        state = renumbered(fold, axis, fold.merge(ends.get(step * lanes, lanes), beginning.get()), -step)
        store(stencil, output(step).coords, layout, [stencil.reducer.finish(state, output(step))])
        beginning.set(fold.merge(beginning.get(), output(size + step).fold(fold)))
