"""Folds a footprint by the stages of `_plan/footprints.py`, in a ring of slabs that stays in a CPU's cache.

A slab holds the sources of a tile at one position along the first pooled axis. It is flat, so a term of a
stage is one offset, whatever the rank. The terms are a table, and one kernel serves all footprints.

    for tile of results:
        for result along the first axis:
            for source that its window is the first to hold:
                ring[source].lines[0] = lift(the tile's slab), with the padding filled in
                for stage in all but the last:
                    ring[source].lines[stage] = fold(ring[source].lines[term] for term in stage)
            for vector in the tile's slab of results:
                result[vector] = finish(fold(ring[term].lines[term] for term in the last stage))
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.buffers import Buffer
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import PixelLanes
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import Accumulator
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.table import Table
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    MASK,
    UINT64,
    Parameter,
    Value,
    Variable,
    array,
    bitcast,
    clamp,
    constant,
    convert,
    loop,
    maximum,
    minimum,
    select,
    shuffle,
)


class RingAxis(NamedTuple):
    """The ring's axis or one of a slab's. One that is not pooled has windows of one tap."""

    tile: Parameter  # results
    stride: Parameter
    before: Parameter
    span: Parameter
    pitch: Parameter  # states


class Vectors(NamedTuple):
    pixels: int  # results that are finished at once
    lifted: int  # pixels that are lifted at once
    channels: int
    skip: int  # the stride along the row
    lanes: int  # states that a stage before the last makes at once


class _Span(NamedTuple):
    """A tile along one axis: its results, and the positions that they fold, padding or not."""

    first: Value
    results: Value
    start: Value
    length: Value


@frozen
class Chords:
    stencil: Stencil
    axes: tuple[RingAxis, ...]
    shape: Vectors
    in_order: bool  # whether the terms come in the order that settles ties
    # By line: where it starts and how long it is. By stage: its first term. By term: where it lies and, if
    # the reducer takes them, its weight and its tap.
    tables: tuple[Table, ...]
    grid: Grid
    stages: Parameter  # before the last
    spare: Parameter  # states before the first slab
    slab: Parameter
    size: Parameter  # of the whole ring
    ring_bytes: Parameter
    rings: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        scratch = array(len(self.stencil.operands)).advance(begin, self.ring_bytes.get())
        scratch = scratch.advance(-scratch.number() & (CACHE_LINE - 1))
        ring = Buffer(self.stencil.reducer.state, self.size.get(), scratch)
        first, stop = (unit * self.grid.units.get() // self.rings.get() for unit in (begin, end))
        for numbers in self.grid.iterate(first, stop, INT64):
            batches, tiles = numbers[: -len(self.axes)], numbers[-len(self.axes) :]
            self._trace_tile(ring, batches, [self._span(*each) for each in enumerate(tiles)])

    def _span(self, number: int, tile: Value) -> _Span:
        axis, count = self.axes[number], self.stencil.axes[number - len(self.axes) - 1].results.get(INT64)
        least = self.shape.pixels if number == len(self.axes) - 1 else 1
        first = minimum(tile * axis.tile.get(), count - least)
        results, stride = minimum(axis.tile.get(), count - first), axis.stride.get()
        return _Span(
            first, results, first * stride - axis.before.get(), (results - 1) * stride + axis.span.get()
        )

    def _trace_tile(self, ring: Buffer, batches: Sequence[Value], spans: Sequence[_Span]) -> None:
        axis, band, slab = self.axes[0], spans[0], self.slab.get()
        filled = Variable(constant(INT64, 0))
        for result in loop(0, band.results):
            lowest = result * axis.stride.get()
            for step in loop(maximum(filled.get(), lowest), lowest + axis.span.get()):
                self._fill(ring, step % axis.span.get() * slab, batches, band.start + step, spans[1:])
            filled.set(lowest + axis.span.get())
            self._finish(ring, lowest % axis.span.get() * slab, [*batches, band.first + result], spans[1:])

    def _fill(
        self, ring: Buffer, slot: Value, batches: Sequence[Value], position: Value, spans: Sequence[_Span]
    ) -> None:
        """Makes all the lines of the slab that lies at `slot`."""
        starts, lengths, *_ = self.tables

        def placed(offset: Value) -> Value:
            return self.spare.get() + offset + select(offset < 0, 0, slot)

        for steps in _nested([span.length for span in spans[:-1]]):
            positions = [position, *(span.start + step for span, step in zip(spans, steps, strict=False))]
            place = placed(starts[0]) + sum(
                step * axis.pitch.get() for step, axis in zip(steps, self.axes[1:], strict=False)
            )
            self._lift_row(ring, place, batches, positions, spans[-1])
        for stage in loop(0, self.stages.get()):
            line, lanes = placed(starts[stage + 1]), self.shape.lanes
            for element in loop(0, lengths[stage + 1], lanes):
                state = self._fold(stage, lanes, partial(ring.get, past=element), placed)
                ring.put(line + element, lanes, self.stencil.reducer.fold().normalized(state))

    def _lift_row(
        self, ring: Buffer, place: Value, batches: Sequence[Value], positions: Sequence[Value], span: _Span
    ) -> None:
        """Lifts one row of a slab, and gives its padding the identity or what the boundary puts there."""
        stencil, fold, channels, lifted = (
            self.stencil,
            self.stencil.reducer.fold(),
            self.shape.channels,
            self.shape.lifted,
        )
        *axes, row, _ = stencil.axes[len(batches) :]
        sources, is_real = list(batches), constant(MASK, 1)
        for axis, position in zip(axes, positions, strict=True):
            source = (
                convert(axis.spec.source_at(convert(position, stencil.position)), INT64)
                if axis.spec
                else position
            )
            sources.append(source)
            is_real &= (source >= 0) & (source < axis.sources.get(INT64))
        low = clamp(-span.start, 0, span.length)
        high = select(is_real, clamp(row.sources.get(INT64) - span.start, low, span.length), low)

        def lift(step: Value, pixels: int) -> None:
            layout = PixelLanes(stencil, span.start + step, pixels, channels)
            ring.put(place + step * channels, pixels * channels, fold.lift(_Pixels(layout, sources)))

        has_vector = high - low >= lifted
        for step in loop(low, select(has_vector, high, low), lifted):
            lift(minimum(step, high - lifted), lifted)
        for step in loop(low, select(has_vector, low, high)):
            lift(step, 1)
        for begin, end in ((constant(INT64, 0), low), (high, span.length)):
            for step in loop(begin, end):
                ring.put(place + step * channels, channels, fold.identity)
            for step in (
                loop(begin, select(is_real, end, begin)) if row.spec and row.spec.boundary != "skip" else ()
            ):
                assert row.spec
                source = convert(row.spec.source_at(convert(span.start + step, stencil.position)), INT64)
                ring.put(
                    place + step * channels,
                    channels,
                    ring.get((source - span.start) * channels, channels, past=place),
                )

    def _finish(self, ring: Buffer, slot: Value, positions: Sequence[Value], spans: Sequence[_Span]) -> None:
        """Makes the results whose first slab lies at `slot`."""
        stencil, (pixels, _, channels, skip, _), row = self.stencil, self.shape, spans[-1]
        lanes, turn = pixels * skip * channels, self.size.get() - self.spare.get()
        picks = [pixel * skip * channels + lane for pixel in range(pixels) for lane in range(channels)]

        def wrapped(offset: Value) -> Value:
            onward, around = (bitcast(each, UINT64) for each in (offset + slot, offset + slot - turn))
            return bitcast(minimum(onward, around), INT64)

        for steps in _nested([span.results for span in spans[:-1]]):
            results = [*positions, *(span.first + step for span, step in zip(spans, steps, strict=False))]
            place = self.spare.get() + sum(
                step * axis.stride.get() * axis.pitch.get()
                for step, axis in zip(steps, self.axes[1:], strict=False)
            )
            for unshifted in loop(0, row.results, pixels):
                step = minimum(unshifted, row.results - pixels)
                element = place + step * (skip * channels)
                state = self._fold(self.stages.get(), lanes, partial(ring.get, past=element), wrapped)
                output = _Pixels(PixelLanes(stencil, row.first + step, pixels, channels), results)
                output.store(stencil.reducer.finish(tuple(shuffle(field, picks) for field in state), output))

    def _fold(
        self, stage: Value, lanes: int, read: Callable[[Value, int], State], locate: Callable[[Value], Value]
    ) -> State:
        """Merges the terms of a stage. `locate` says where in the ring a term's place now lies."""
        _, _, firsts, places, *others = self.tables
        fold = self.stencil.reducer.fold()
        merge = fold.merge if self.in_order else fold.merge_unordered or fold.merge
        total = Accumulator(fold, lanes)
        for term in loop(firsts[stage], firsts[stage + 1]):
            state = read(locate(places[term]), lanes)
            if self.stencil.reducer.traits.weight:
                assert fold.merge_weighted
                if not fold.offset_index:
                    total.set(fold.merge_weighted(total.get(), state, others[0][term]))
                    continue
                state = fold.merge_weighted(fold.identity, state, others[0][term])
            total.set(
                merge(total.get(), fold.offset_index(state, others[-1][term]) if fold.offset_index else state)
            )
        return total.get()


def _nested(lengths: Sequence[Value]) -> Iterator[list[Value]]:
    if not lengths:
        yield []
        return
    for outer in _nested(lengths[:-1]):
        for step in loop(0, lengths[-1]):
            yield [*outer, step]


class _Pixels(NamedTuple):
    """Some pixels of a row: an `Element` as sources, and an `OutputVector` as results."""

    layout: PixelLanes
    positions: Sequence[Value]  # along the axes before the row

    def load(self, operand: int) -> Value:
        return self.layout.load(operand, self.layout.pointer(operand, self.positions), self.layout.position)

    def store(self, results: Sequence[Value]) -> None:
        for operand, vector in enumerate(results, self.layout.stencil.sources):
            self.layout.store(operand, self.layout.pointer(operand, self.positions), [vector])

    def bounds(self) -> Sequence[WindowBounds]:
        stencil = self.layout.stencil
        *leading, row = (convert(each, stencil.position) for each in (*self.positions, self.layout.position))
        windows = zip(stencil.axes, (*leading, self.layout.along(row)), strict=False)
        return [axis.original.bounds(position) for axis, position in windows if axis.original]
