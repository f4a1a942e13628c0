"""Windows one step apart along one axis, at a cost that hardly grows with their size.

Neither method ever takes an element back out of a state, so one huge value disturbs no other window.
"""

from collections.abc import Iterator, Sequence

from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.courses import At, Cell, Running
from poolkit._kernels.lines import Line, RunLine
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.tiles import Site, Stop, stops, store
from poolkit._lang import (
    Integer,
    Value,
    as_value,
    clamp,
    loop,
    minimum,
    parameter,
    unless,
    when,
)


def _first_source(axis: Axis, result: Value) -> Value:
    assert axis.frame
    size, before, dilation = map(axis.frame.number, ("size", "before", "dilation"))
    return result + before - (size - 1) * dilation if axis.spreads else result - before


def _labelled(fold: Fold, axis: Axis, state: State, taps: Value) -> State:
    assert axis.frame
    return fold.label(state, taps * axis.frame.number("weight")) if fold.label else state


def scan_block(stencil: Stencil, tiles: Sequence[Value], line: Line) -> None:
    """Van Herk's, Gil's and Werman's method, for an undilated leading axis: three merges per result.

    Each window that starts in a block as long as itself is the end of that block and the start of the next.
    """
    number, axis = next((number, axis) for number, axis in enumerate(stencil.axes) if axis.frame)
    frame, fold, lanes = axis.frame, stencil.reducer.fold(), line.lanes
    assert frame
    size, sources = frame.given("size"), stencil.extent("sources", number)
    first = tiles[number] * size
    start, results = _first_source(axis, first), minimum(size, stencil.extent("results", number) - first)
    others = [next(stops(stencil, other, tile)) for other, tile in enumerate(tiles) if other != number]

    def site(step: Value) -> Site:
        source = start + step
        real = (source >= 0) & (source < sources) if frame.clipped or axis.spreads else True
        cell = Cell(clamp(source, 0, sources - 1), step, real, lambda: frame.span(source))
        own = Stop(At(axis, cell, first + step), first + step)
        return Site(stencil, [*others[:number], own, *others[number:]], line, line.courses()[0])

    ends = Buffer(stencil.reducer.state, capacity(stencil.reducer.state, 1))
    end, beginning = Running(fold, lanes), Running(fold, lanes)
    for count in loop(0, size):
        step = size - 1 - count
        end.set(fold.merge(site(step).fold(fold), end.get()))
        ends.put(step * lanes, lanes, end.get())
    for step in loop(0, results):
        state = _labelled(fold, axis, fold.merge(ends.get(step * lanes, lanes), beginning.get()), -step)
        store(stencil, site(step).place, line, [stencil.reducer.finish(state, site(step))])
        beginning.set(fold.merge(beginning.get(), site(size + step).fold(fold)))


def scan_run(
    stencil: Stencil,
    tiles: Sequence[Value],
    first: Value,
    results: Value,
    pixels: int,
    channels: int,
    lanes: int,
) -> None:
    """Some results along the row, by doubling: each round joins pairs of windows, and may add a tap."""
    axis, fold = stencil.axes[-2], stencil.reducer.fold()
    frame = axis.frame
    assert frame
    place = [next(stops(stencil, number, tile)) for number, tile in enumerate(tiles)]
    size, dilation, extent = frame.given("size"), frame.number("dilation"), stencil.extent("sources", -2)
    start, length = _first_source(axis, first), results + (size - 1) * dilation
    taps, windows = (Buffer(stencil.reducer.state, capacity(stencil.reducer.state, 2)) for _ in range(2))
    # Vectors that are shifted inward may begin before the first tap.
    lead, run = lanes * channels, pixels * channels

    def site(position: Value) -> Site:
        line = RunLine(stencil, position, pixels, channels)
        cell = Cell(position, 0, True, lambda: frame.span(line.along(position)))
        return Site(stencil, place, line, At(axis, cell, line.along(position)))

    def vectors(begin: Integer, count: Value) -> Iterator[Value]:
        return loop(as_value(lead + begin * channels, count.type), lead + count * channels, lanes)

    low, high = clamp(-start, 0, length), clamp(extent - start, 0, length)
    for begin, end in ((0, low), (high, length)):
        for element in vectors(begin, end):
            taps.put(element, lanes, fold.identity)
    for step in loop(low, high, pixels):
        position = minimum(start + step, extent - pixels)
        taps.put(lead + (position - start) * channels, run, site(position).fold(fold))

    def double(halves: Buffer, width: Value, wider: Value) -> None:
        def later(buffer: Buffer, element: Value, tap: Value) -> State:
            return _labelled(fold, axis, buffer.get(element + tap * dilation * channels, lanes), tap)

        for odd, branch in ((True, when), (False, unless)):
            for _ in branch((wider & 1).equals(1)):
                for element in vectors(0, length - (wider - 1) * dilation):
                    state = fold.merge(halves.get(element, lanes), later(halves, element, width))
                    windows.put(
                        element, lanes, fold.merge(state, later(taps, element, wider - 1)) if odd else state
                    )

    rounds = parameter("rounds", size.type)
    double(taps, as_value(1, size.type), size >> (rounds - 1))
    for done in loop(1, rounds):
        double(windows, size >> (rounds - done), size >> (rounds - done - 1))
    for step in loop(0, results, pixels):
        offset = minimum(step, results - pixels)
        result, state = site(first + offset), windows.get(lead + offset * channels, run)
        store(stencil, place, result.line, [stencil.reducer.finish(state, result)])
