"""Van Herk's, Gil's and Werman's scan of a leading axis: two merges per element and one per result.

All the windows of a block hold the place where its first one ends, the pivot. Each is thus a suffix of
what lies before the pivot and a prefix of what follows. No element is ever taken back out of a state, so one
huge value disturbs no other window.

    for result in reversed(block):
        suffixes[result] = suffix = merge(the sources from its window's start, suffix)
    for result in block:
        prefix = merge(prefix, the sources up to its window's stop)
        finish(merge(suffixes[result], prefix))

A block that is longer than the buffer first notes `suffix` between its runs, and then goes run by run.
"""

from collections.abc import Callable, Iterator, Sequence

from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.lanes import LaneLayout
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import Accumulator, SingleTap, Tap
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Axis, Scan, Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, output_coords, store
from poolkit._lang import (
    Constant,
    Integer,
    Isa,
    Parameter,
    Value,
    Variable,
    as_value,
    clamp,
    loop,
    maximum,
    minimum,
)
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._recording import gcd
from poolkit._schedules.cpu import operands

# From this overlap on, the scan takes fewer merges than folding every tap.
_LEAST_OVERLAP = 6

# The scan is unrolled over this many vectors, which hide each other's latency.
_VECTORS = 4


def can_scan(nest: LoopNest, pooled: AxisWindows) -> bool:
    window = pooled.window
    is_regular = not window.bins and not (nest.transposed and window.stride > 1 and window.dilation > 1)
    return is_regular and nest.traits.separable


def block_scan_lanes(nest: LoopNest, lanes: int, axes: int) -> int:
    """Returns how many lanes to scan one of the first `axes` with, or 0 if there is none to scan."""
    if len(nest.reduced) != 1 or not any(each.reduced for each in nest.dimensions[:axes]):
        return 0
    (pooled,) = nest.reduced
    # Only windows of one phase share their taps.
    shared = min(pooled.overlap, ceil_divide(pooled.windows, _phases(pooled)), whole_block(nest, pooled))
    if not can_scan(nest, pooled) or shared < _LEAST_OVERLAP:
        return 0
    return power_of_two_within(lanes * max(_VECTORS // len(nest.reducer.state), 2))


def whole_block(nest: LoopNest, pooled: AxisWindows) -> int:
    """Returns the most results that can share a pivot."""
    return pooled.window.size // (1 if nest.transposed else _advance(pooled)) + 1


def _phases(pooled: AxisWindows) -> int:
    return pooled.window.dilation // gcd(pooled.window.stride, pooled.window.dilation)


def _advance(pooled: AxisWindows) -> int:
    return pooled.window.stride // gcd(pooled.window.stride, pooled.window.dilation)


def scanning(nest: LoopNest, stencil: Stencil, number: int, most: int, *, in_runs: bool = False) -> Stencil:
    """Makes a stencil scan one rolled axis, in blocks of at most this many results."""
    pooled, results = nest.dimensions[number].reduced, nest.dimensions[number].results
    assert pooled
    phases = _phases(pooled)
    length = ceil_divide(results, phases)
    block = ceil_divide(length, ceil_divide(length, most))
    numbers = [
        Constant(1) if each == 1 else Parameter(each, stencil.position) for each in (phases, _advance(pooled))
    ]
    scan = Scan(Parameter(block, stencil.position), numbers[0], numbers[1], in_runs)
    axes = list(stencil.axes)
    axes[number] = axes[number]._replace(scan=scan)
    return stencil._replace(axes=tuple(axes))


def scanning_stencil(isa: Isa, nest: LoopNest, lanes: int, *, along_row: bool) -> Stencil:
    """Builds a stencil for `scan_block` to scan its only pooled axis, with at most this many lanes."""
    number, dimension = next(each for each in enumerate(nest.dimensions) if each[1].reduced)
    stencil = operands.make_stencil(isa, nest, {number}, along_row=along_row)
    slots = capacity(nest.reducer.state, 1) // lanes
    block = min(whole_block(nest, nest.reduced[0]), dimension.results, max((slots // 2) ** 2, slots))
    return scanning(nest, stencil, number, block, in_runs=block > slots)


def first_source(axis: Axis, result: Value) -> Value:
    """Returns the first position that a result folds, even if it is padding.

    In a backward pass, window `i` lies at position `i * stride`.
    """
    assert axis.spec
    size, before, dilation = axis.spec.size.get(), axis.spec.before.get(), axis.spec.dilation.get()
    if axis.transposed:
        return result + before - (size - 1) * dilation
    return result * axis.spec.stride.get() - before


def renumbered(fold: Fold, axis: Axis, state: State, taps: Value) -> State:
    """Adds this many steps along the axis to the tap numbers in a state."""
    assert axis.spec
    return fold.offset_index(state, taps * axis.spec.tap_stride.get()) if fold.offset_index else state


class Block:
    """One unit's results along the scanned axis. Its *steps* are its sources, from its first window's on."""

    def __init__(self, stencil: Stencil, tiles: Sequence[Value]) -> None:
        self._number, axis = next(each for each in enumerate(stencil.axes) if each[1].scan)
        assert axis.scan
        assert axis.spec
        self._axis, self._scan, self._spec, self._fold = axis, axis.scan, axis.spec, stencil.reducer.fold()
        self._others = [
            next(output_coords(stencil, other, tile))
            for other, tile in enumerate(tiles)
            if other != self._number
        ]
        tile, block, phases = tiles[self._number], axis.scan.block.get(), axis.scan.phases.get()
        self._first = tile // phases * block * phases + tile % phases
        self.results = minimum(block, (axis.results.get() - self._first + (phases - 1)) // phases)
        self._is_spread = axis.transposed and axis.window.stride > 1

    def coords(self, result: Value, step: Value | None = None) -> list[OutputCoord]:
        """Returns a result's coordinates, set up to fold only the source at `step`."""
        step = result if step is None else step
        position = self._first + result * self._scan.phases.get()
        source = step if self._is_spread else self._origin + step * self._spec.dilation.get()
        tap = Tap(self._spec.source_at(source), step, True, lambda: self._spec.bounds(source))
        own = OutputCoord(SingleTap(self._axis, tap, position), position)
        return [*self._others[: self._number], own, *self._others[self._number :]]

    @property
    def _origin(self) -> Value:
        return first_source(self._axis, self._first)

    def steps(self, result: Integer) -> tuple[Value, Value]:
        """Returns the range of real steps that a result folds."""
        if self._is_spread:
            start, stop = self._spec.covering(self._first + result, self._first + result)
            return minimum(start, stop), stop
        size, dilation = self._spec.size.get(), self._spec.dilation.get()
        start = as_value(result * self._scan.advance.get(), self._first.type)
        if not (self._spec.skips_padding or self._axis.transposed):
            return start, start + size
        low, high = (
            (maximum(limit - self._origin, 0) + (dilation - 1)) // dilation
            for limit in (0, self._axis.sources.get())
        )
        return clamp(start, low, high), clamp(start + size, low, high)

    def states(
        self,
        lift: Callable[[Sequence[OutputCoord]], State],
        lanes: int,
        buffer: Buffer,
        slot: Callable[[Value], Value],
        slots: int = 0,
    ) -> Iterator[tuple[Value, State]]:
        """Loops over the results and their states. A result's `slot` in the buffer is free once it is given.

        A scan in runs needs to know how many `slots` there are.
        """
        fold, pivot, zero = self._fold, self.steps(0)[1], as_value(0, self._first.type)
        suffix, prefix = Accumulator(fold, lanes), Accumulator(fold, lanes)
        low, high = Variable(pivot), Variable(pivot)

        def extend_suffix(result: Value) -> None:
            start, reached = self.steps(result)[0], low.get()
            for count in loop(0, reached - start):
                lifted, rest = lift(self.coords(zero, reached - 1 - count)), suffix.get()
                # A sequential fold takes its running state first, and the lone element second.
                suffix.set(fold.merge(rest, lifted) if fold.sequential else fold.merge(lifted, rest))
            low.set(start)

        def run(first: Value, count: Value) -> Iterator[tuple[Value, State]]:
            for done in loop(0, count):
                extend_suffix(first + count - 1 - done)
                buffer.put(slot(count - 1 - done), lanes, suffix.get())
            for done in loop(0, count):
                result = first + done
                stop = self.steps(result)[1]
                for step in loop(high.get(), stop):
                    prefix.set(fold.merge(prefix.get(), lift(self.coords(zero, step))))
                high.set(stop)
                state = fold.merge(buffer.get(slot(done), lanes), prefix.get())
                yield result, renumbered(fold, self._axis, state, -(result * self._scan.advance.get()))

        if not self._scan.in_runs:
            yield from run(zero, self.results)
            return
        length = slots // 2
        runs = (self.results + (length - 1)) // length

        def last_of(number: Value) -> Value:
            return minimum(number * length + length, self.results) - 1

        for done in loop(0, runs):
            extend_suffix(last_of(runs - 1 - done))
            buffer.put(slot(length + runs - 1 - done), lanes, suffix.get())
        for number in loop(0, runs):
            suffix.set(buffer.get(slot(length + number), lanes))
            low.set(self.steps(last_of(number))[0])
            yield from run(number * length, last_of(number) + 1 - number * length)


def scan_block(stencil: Stencil, tiles: Sequence[Value], layout: LaneLayout) -> None:
    reducer, block, lanes = stencil.reducer, Block(stencil, tiles), layout.lanes
    room = capacity(reducer.state, 1)

    def output(coords: Sequence[OutputCoord]) -> OutputVector:
        return OutputVector(stencil, coords, layout, layout.reductions()[0])

    def lift(coords: Sequence[OutputCoord]) -> State:
        return output(coords).fold(reducer.fold())

    suffixes = Buffer(reducer.state, room)
    for result, state in block.states(lift, lanes, suffixes, lambda slot: slot * lanes, room // lanes):
        coords = block.coords(result)
        store(stencil, coords, layout, [reducer.finish(state, output(coords))])
