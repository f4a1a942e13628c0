"""What the schedules that stage a tile in shared memory have in common: their phases and their buffers.

block per tile:
    buffer = sources[the tile and its halo]    # only if the first pass would not coalesce
    for axis in pooled axes:                   # with a barrier before each
        thread per run along axis:
            next buffer[run] = the schedule's work on buffer[run and its halo]
    results[tile] = buffer                     # only if the last pass would not coalesce

Without a copy, the first pass reads the arrays itself, and the last writes them.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.reducer import Reducer, State
from poolkit._kernels.stencil import Axis
from poolkit._lang import INT32, Value, constant, loop
from poolkit._plan import stencils
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import Declined, prefer, require
from poolkit._recording import gcd
from poolkit._runtime.base import Phase
from poolkit._schedules.gpu import operands, tile_choice
from poolkit._schedules.gpu.candidates import Candidate, Fields, Pass, Work, size_of
from poolkit._schedules.gpu.packed_winners import packed
from poolkit._schedules.gpu.shared_memory import (
    SHARED_BYTES,
    Buffer,
    Index,
    Pattern,
    Place,
    Threads,
    padded_buffer,
    replaced,
)
from poolkit._schedules.gpu.tile import PlacedTile, Tile

# Padding its rows may make a buffer this much larger. More would leave room for fewer blocks.
_MOST_PADDED = 1.15

# Of shared memory, what the buffers leave to a kernel's own tables.
SPARE_BYTES = 2 << 10

# Up to this many windows over an element, a thread's own few results share enough.
_SHARED_IN_REGISTERS = 9

# Larger windows take a team of threads if they hardly overlap, and otherwise may take a launch for each axis.
_SMALL_WINDOW = 64

# What a byte through memory and a launch are worth, in the cycles that a `Candidate` counts.
_CYCLES_PER_BYTE, _CYCLES_PER_LAUNCH = 0.22, 10**6

# No tile holds a longer span or stride.
_LONGEST_SPAN, _LONGEST_STRIDE = SHARED_BYTES // 2, 32


class Staging(NamedTuple):
    tile: Tile
    passes: tuple[Pass, ...]
    buffers: tuple[Buffer | None, ...]  # before each pass and after the last; None stands for the arrays

    @property
    def end(self) -> int:
        """The first byte of shared memory after the buffers."""
        return max((each.start + each.size for each in self.buffers if each), default=0)


def has_boundary(nest: LoopNest) -> bool:
    """Whether a nest has a boundary, which only a tile can read without a padded copy."""
    return any(each.boundary != "skip" for each in nest.reduced)


def repays(nest: LoopNest) -> bool:
    """Whether a staged tile should beat threads that each read their own windows."""
    if has_boundary(nest) or nest.overlap > _SHARED_IN_REGISTERS:
        return True
    is_small = nest.taps <= _SMALL_WINDOW and any(each.windows > 1 for each in nest.reduced)
    return is_small and not operands.allows_wide_access(nest)


def stage(nest: LoopNest, order: Sequence[int], states: Sequence[Fields], **limits: Any) -> Staging:
    """Plans passes along the axes in `order`, which work in these `states`. It declines if no tile fits."""
    for window in (pooled.window for pooled in nest.reduced):
        require(not window.bins, "it takes evenly spaced windows")
        require(
            window.span <= _LONGEST_SPAN and window.stride <= _LONGEST_STRIDE, "no tile fits shared memory"
        )
    types, unpooled = tuple(each.type for each in nest.arrays), -1 if nest.transposed else 0
    strides = [each.strides[unpooled] for each in nest.dimensions[:-1] if each.results > 1]
    work = Work(
        stencils.make_stencil(nest, (), {}, ()).axes,
        tuple(stencils.groups(nest, each) for each in nest.dimensions),
        tuple(order),
        types[: nest.sources],
        tuple(states),
        types[nest.sources :],
        gcd(operands.SECTOR_BYTES, nest.dimensions[-1].results * types[unpooled].size, *strides),
        **limits,
    )
    best = tile_choice.choose(work)
    if not best:
        raise Declined("no tile fits shared memory")
    cycles, chosen = best
    prefer(nest, _beats_passes(nest, work, cycles), "the tiles would be mostly halo")
    if chosen.lanes.width == 1 and (word := packed(nest.reducer)):
        nest, work = nest._replace(reducer=word), work._replace(states=(word.state,) * len(order))
    return Staging(Tile.of(nest, chosen.sides, chosen.lanes), chosen.passes, _buffers(work, chosen))


def _beats_passes(nest: LoopNest, work: Work, cycles: float) -> bool:
    """Whether one launch should beat a launch for each axis, between which the states go through memory."""
    if len(work.order) == 1 or nest.overlap <= _SMALL_WINDOW or any(each.numbers for each in nest.reduced):
        return True
    moved = sum(each.size for each in nest.views()) + 2 * nest.result_count * sum(
        map(size_of, work.states[:-1])
    )
    return cycles * math.prod(work.groups) <= _CYCLES_PER_BYTE * moved + _CYCLES_PER_LAUNCH


def _buffers(work: Work, chosen: Candidate) -> tuple[Buffer | None, ...]:
    """Lays out the buffers.

    A phase reads one and writes the next, so they alternate between the two ends of shared memory.
    """
    boxes, lanes = work.boxes(chosen.sides), chosen.lanes.width
    fields = work.held(copies_in=chosen.copies_in, copies_out=chosen.copies_out)
    # By the step whose buffer it is, how each is accessed.
    patterns, steps = {0: [Pattern(Threads.covering(boxes[0]))]}, [0]
    for number, run, threads, in_place in chosen.passes:
        patterns[steps[-1]].append(Pattern(threads, run * work.axes[number].source_step))
        steps.append(steps[-1] if in_place else len(steps))
        patterns.setdefault(steps[-1], []).append(Pattern(threads, run * work.axes[number].result_step))
    patterns[steps[-1]].append(Pattern(Threads.covering(boxes[-1])))

    dense = {step: Buffer(fields[step], lanes, (), math.prod(boxes[step])).size for step in patterns}
    growth = (SHARED_BYTES - SPARE_BYTES) / max(*map(sum, itertools.pairwise(dense.values())), 1)
    buffers = {
        step: padded_buffer(
            fields[step], lanes, boxes[step], tuple(own), int(dense[step] * min(growth, _MOST_PADDED))
        )
        for step, own in patterns.items()
    }
    total = max(map(sum, itertools.pairwise(each.size for each in buffers.values())))
    for step in list(buffers)[1::2]:
        buffers[step] = buffers[step]._replace(start=total - buffers[step].size)
    return tuple(buffers[step] if fields[step] else None for step in steps)


class Run(NamedTuple):
    """A thread's part of a pass. Offsets along the pass's axis count from the run's first group."""

    tile: PlacedTile
    number: int  # of the axis
    length: int  # in groups
    first: Place
    before: Buffer | None

    @property
    def axis(self) -> Axis:
        return self.tile.stencil.axes[self.number]

    @property
    def windows(self) -> list[list[tuple[int, int]]]:
        """For each result, the tap and the offset of each source. A whole axis has none in the padding."""
        results, offsets = range(self.length * self.axis.result_step), self.offsets
        return [[each for each in self.axis.taps(result) if each[1] in offsets] for result in results]

    @property
    def offsets(self) -> range:
        """The offsets of the sources that the run reads."""
        side = self.tile.tile.sides[self.number]
        return range(
            side.sources.start, side.sources.stop - (side.groups - self.length) * self.axis.source_step
        )

    def source(self, offset: int) -> Index:
        step = self.axis.source_step
        return self.first[self.number].scaled(self.length * step).moved(offset - self.offsets.start)

    def read(self, index: Index) -> State:
        """Reads the state that the previous pass left at a source, or else the elements of the arrays."""
        place = replaced(self.first, self.number, index)
        if self.before:
            return self.before.get(place)
        return tuple(
            self.tile.load(operand, place, self.number) for operand in range(self.tile.stencil.sources)
        )

    def moving(self, offset: int, steps: int, spacing: int = 1) -> Iterator[tuple[Value, Index]]:
        """Loops over this many sources from an offset on, and yields each one's number and index."""
        own, most, first = self.source(offset)
        for step in loop(constant(INT32, 0), steps):
            yield step, Index(own + step * spacing, most + (steps - 1) * spacing, first)

    def result(self, offset: int) -> Place:
        step = self.axis.result_step
        return replaced(
            self.first, self.number, self.first[self.number].scaled(self.length * step).moved(offset)
        )


@frozen
class StagedKernel(ABC):
    staging: Staging

    @property
    def reducer(self) -> Reducer:
        return self.staging.tile.stencil.reducer

    @abstractmethod
    def trace_run(self, step: int, run: Run, after: Buffer | None) -> None:
        """Writes the code of one thread in one pass."""

    @abstractmethod
    def store(self, tile: PlacedTile, place: Place, held: Sequence[Value]) -> None:
        """Stores the results, given what the last pass left for them."""

    def phases(self) -> Sequence[Phase]:
        _, passes, buffers = self.staging
        phases: list[Phase] = [functools.partial(self._pass, step) for step in range(len(passes))]
        if buffers[0]:
            phases.insert(0, functools.partial(self._copy_in, buffers[0]))
        if buffers[-1]:
            phases.append(functools.partial(self._copy_out, buffers[-1]))
        return phases

    def _pass(self, step: int, block: Value, thread: Value) -> None:
        tile, (axis, length, threads, _) = self.staging.tile.at(block), self.staging.passes[step]
        before, after = self.staging.buffers[step : step + 2]
        for first in threads.own_places(thread):
            self.trace_run(step, Run(tile, axis, length, first, before), after)

    def _copy_in(self, buffer: Buffer, block: Value, thread: Value) -> None:
        tile, box = self.staging.tile.at(block), [len(side.sources) for side in self.staging.tile.sides]
        threads = Threads.covering(box)
        for first in threads.own_places(thread):
            for place in threads.visit(box, first):
                buffer.put(place, [tile.load(operand, place) for operand in range(len(buffer.fields))])

    def _copy_out(self, buffer: Buffer, block: Value, thread: Value) -> None:
        tile, box = self.staging.tile.at(block), [side.results for side in self.staging.tile.sides]
        threads = Threads.covering(box)
        for first in threads.own_places(thread):
            for place, held in [(place, buffer.get(place)) for place in threads.visit(box, first)]:
                self.store(tile, place, held)
