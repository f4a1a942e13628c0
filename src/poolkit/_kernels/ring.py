"""Folds a footprint by the stages of `_plan/footprints.py`, in a ring of slabs that stays in a CPU's cache.

A slab holds the sources of a tile at one position along the first pooled axis. It is flat, so a term of a
stage is one offset, whatever the rank. The terms are a table, and one kernel serves all footprints.

    for tile of results:
        for result along the first axis:
            for source that its window is the first to hold:
                ring[source].lines[0] = lift(the tile's slab), with the padding filled in
                for stage in all but the last:
                    lines[stage] = fold(the terms of stage)
            for vector in the tile's slab of results:
                result[vector] = finish(fold(the terms of the last stage))
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from poolkit._frozen import frozen
from poolkit._kernels.buffers import Buffer
from poolkit._kernels.grid import Grid
from poolkit._kernels.lanes import PixelLanes
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.reducer import Element, OutputVector, State
from poolkit._kernels.reductions import Accumulator
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.table import Table
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    MASK,
    Parameter,
    Value,
    Variable,
    array,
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
    """The ring's axis, or an axis of a slab. An axis that is not pooled has windows of one tap."""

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


class _Ring(NamedTuple):
    lines: Buffer
    oldest: Variable  # where that slab lies, counted from the first
    terms: Column  # where in the buffer each term lies, at the ring's present rotation


@frozen
class Chords:
    stencil: Stencil
    axes: tuple[RingAxis, ...]
    vectors: Vectors
    in_order: bool  # whether the terms come in the order that settles ties
    # By line: where it lies, and from where to where it is needed. By stage: its first term. By term: where
    # it lies and, if the reducer takes them, its weight and its tap. A place counts from the ring's oldest
    # slab, or else is negative and lies before the ring.
    tables: tuple[Table, ...]
    grid: Grid
    stages: Parameter  # before the last
    stages_per_slab: Parameter  # the same, or 0 if they read several slabs and so wait for a whole window
    spare: Parameter  # states before the first slab
    slab: Parameter
    size: Parameter  # of the whole ring
    ring_bytes: Parameter
    rings: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        scratch = array(len(self.stencil.operands)).advance(begin, self.ring_bytes.get())
        scratch = scratch.advance(-scratch.number() & (CACHE_LINE - 1))
        state = self.stencil.reducer.state
        terms = Column(scratch.advance(self.size.get(), sum(field.size for field in state)), INT64)
        ring = _Ring(Buffer(state, self.size.get(), scratch), Variable(constant(INT64, 0)), terms)
        first, stop = (unit * self.grid.units.get() // self.rings.get() for unit in (begin, end))
        for numbers in self.grid.iterate(first, stop, INT64):
            batches, tiles = numbers[: -len(self.axes)], numbers[-len(self.axes) :]
            self._trace_tile(ring, batches, [self._span(*each) for each in enumerate(tiles)])

    def _span(self, number: int, tile: Value) -> _Span:
        axis, count = self.axes[number], self.stencil.axes[number - len(self.axes) - 1].results.get(INT64)
        least = self.vectors.pixels if number == len(self.axes) - 1 else 1
        first = minimum(tile * axis.tile.get(), count - least)
        results, stride = minimum(axis.tile.get(), count - first), axis.stride.get()
        return _Span(
            first, results, first * stride - axis.before.get(), (results - 1) * stride + axis.span.get()
        )

    def _trace_tile(self, ring: _Ring, batches: Sequence[Value], spans: Sequence[_Span]) -> None:
        (band, *inner), span, stride = spans, self.axes[0].span.get(), self.axes[0].stride.get()
        filled, (*_, firsts, places) = Variable(constant(INT64, 0)), self.tables[:5]
        for result in loop(0, band.results):
            stop = result * stride + span
            for step in loop(maximum(filled.get(), result * stride), stop):
                ring.oldest.set(self._located(ring, self.slab.get()) - self.spare.get())
                self._lift_slab(ring, batches, band.start + step, inner)
                stages = select(step + 1 < stop, self.stages_per_slab.get(), self.stages.get())
                for term in loop(0, firsts[stages + convert(step + 1 >= stop, INT64)]):
                    ring.terms[term] = self._located(ring, places[term])
                self._make_lines(ring, stages)
            filled.set(stop)
            self._finish(ring, [*batches, band.first + result], inner)

    def _located(self, ring: _Ring, place: Value) -> Value:
        """Converts a place in the tables to an element of the buffer, at the ring's present rotation."""
        turn, onward = self.size.get() - self.spare.get(), place + select(place < 0, 0, ring.oldest.get())
        return self.spare.get() + onward - select(onward < turn, 0, turn)

    def _lift_slab(
        self, ring: _Ring, batches: Sequence[Value], position: Value, spans: Sequence[_Span]
    ) -> None:
        first = self._located(ring, self.tables[0][0])
        for steps in _nested([span.length for span in spans[:-1]]):
            positions = [position, *(span.start + step for span, step in zip(spans, steps, strict=False))]
            place = first + sum(
                step * axis.pitch.get() for step, axis in zip(steps, self.axes[1:], strict=False)
            )
            self._lift_row(ring, place, batches, positions, spans[-1])

    def _make_lines(self, ring: _Ring, stages: Value) -> None:
        (starts, begins, ends, *_), lanes = self.tables, self.vectors.lanes
        for stage in loop(0, stages):
            line = self._located(ring, starts[stage + 1])
            for element in loop(begins[stage + 1], ends[stage + 1], lanes):
                state = self._fold(ring, stage, element, lanes)
                ring.lines.put(line + element, lanes, self.stencil.reducer.fold().normalized(state))

    def _lift_row(
        self, ring: _Ring, place: Value, batches: Sequence[Value], positions: Sequence[Value], span: _Span
    ) -> None:
        """Lifts one row of a slab, and gives its padding the identity or what the boundary puts there."""
        stencil, fold, channels, lifted = (
            self.stencil,
            self.stencil.reducer.fold(),
            self.vectors.channels,
            self.vectors.lifted,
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
            ring.lines.put(
                place + step * channels, pixels * channels, fold.lift(cast(Element, _Pixels(layout, sources)))
            )

        has_vector = high - low >= lifted
        for step in loop(low, select(has_vector, high, low), lifted):
            lift(minimum(step, high - lifted), lifted)
        for step in loop(low, select(has_vector, low, high)):
            lift(step, 1)
        for begin, end in ((constant(INT64, 0), low), (high, span.length)):
            for step in loop(begin, end):
                ring.lines.put(place + step * channels, channels, fold.identity)
            for step in (
                loop(begin, select(is_real, end, begin)) if row.spec and row.spec.boundary != "skip" else ()
            ):
                assert row.spec
                source = convert(row.spec.source_at(convert(span.start + step, stencil.position)), INT64)
                ring.lines.put(
                    place + step * channels,
                    channels,
                    ring.lines.get((source - span.start) * channels, channels, past=place),
                )

    def _finish(self, ring: _Ring, positions: Sequence[Value], spans: Sequence[_Span]) -> None:
        """Makes the results of the window that the ring holds."""
        stencil, (pixels, _, channels, skip, _), row = self.stencil, self.vectors, spans[-1]
        lanes = pixels * skip * channels
        picks = [pixel * skip * channels + lane for pixel in range(pixels) for lane in range(channels)]

        for steps in _nested([span.results for span in spans[:-1]]):
            results = [*positions, *(span.first + step for span, step in zip(spans, steps, strict=False))]
            place = sum(
                step * axis.stride.get() * axis.pitch.get()
                for step, axis in zip(steps, self.axes[1:], strict=False)
            )
            for unshifted in loop(0, row.results, pixels):
                step = minimum(unshifted, row.results - pixels)
                element = place + step * (skip * channels)
                state = self._fold(ring, self.stages.get(), element, lanes)
                output = _Pixels(PixelLanes(stencil, row.first + step, pixels, channels), results)
                output.store(
                    stencil.reducer.finish(
                        tuple(shuffle(field, picks) for field in state), cast(OutputVector, output)
                    )
                )

    def _fold(self, ring: _Ring, stage: Value, element: Value, lanes: int) -> State:
        """Merges the terms of a stage, from one element of their lines on."""
        _, _, _, firsts, _, *others = self.tables
        fold, has_weights = self.stencil.reducer.fold(), bool(self.stencil.reducer.traits.weight)
        merge = fold.merge if self.in_order else fold.merge_unordered or fold.merge

        def read(term: Value) -> State:
            return ring.lines.get(ring.terms[term], lanes, past=element)

        def weighed(total: State, term: Value) -> State:
            assert fold.merge_weighted
            return fold.merge_weighted(total, read(term), others[0][term])

        def alone(term: Value) -> State:
            state = weighed(fold.identity, term) if has_weights else read(term)
            return fold.offset_index(state, others[-1][term]) if fold.offset_index else state

        total = Accumulator(fold, lanes)
        total.set(alone(firsts[stage]))
        for term in loop(firsts[stage] + 1, firsts[stage + 1]):
            is_fused = has_weights and not fold.offset_index
            total.set(weighed(total.get(), term) if is_fused else merge(total.get(), alone(term)))
        return total.get()


def _nested(lengths: Sequence[Value]) -> Iterator[list[Value]]:
    if not lengths:
        yield []
        return
    for outer in _nested(lengths[:-1]):
        for step in loop(0, lengths[-1]):
            yield [*outer, step]


class _Pixels(NamedTuple):
    """Some pixels of a row, which serve a separable reducer as both `Element` and `OutputVector`."""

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
