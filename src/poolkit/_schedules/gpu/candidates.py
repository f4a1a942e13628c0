"""A tile that a block might stage, and a rough count of the cycles that it takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Axis
from poolkit._lang import Type
from poolkit._lang.nvptx import WARP
from poolkit._recording import gcd
from poolkit._runtime.base import BLOCK_THREADS
from poolkit._schedules.gpu.operands import SECTOR_BYTES
from poolkit._schedules.gpu.shared_memory import Threads
from poolkit._schedules.gpu.tile import Lanes, Side

# What an H100's multiprocessor does in one cycle: instructions for a whole block, bytes from L1, and bytes
# from L2.
_INSTRUCTIONS, _LINE_BYTES, _L2_BYTES = 128 / BLOCK_THREADS, 128, 24

# Roughly, a thread's instructions: to find its place, to access an array, and to merge one word of states.
_SETUP, _ACCESS, _MERGE = 30, 4, 1.5

Fields = tuple[Type, ...]


def size_of(fields: Fields) -> int:
    return sum(field.bits for field in fields) // 8


class Work(NamedTuple):
    """All that the choice of a tile depends on."""

    axes: tuple[Axis, ...]
    groups: tuple[int, ...]  # along each axis
    order: tuple[int, ...]  # the axes of the passes
    sources: Fields
    states: tuple[Fields, ...]  # what each pass works in
    results: Fields
    alignment: int  # in bytes, of every pixel of the unpooled array
    scatters: bool = False  # Each pass writes at places that its data decides, and so to shared memory.
    most_sources: int = 1 << 30  # that a run may read

    def held(self, *, copies_in: bool, copies_out: bool) -> list[Fields]:
        """Returns the fields that are in shared memory before each pass, and after the last."""
        last = self.states[-1] if self.scatters else self.results
        return [self.sources * copies_in, *self.states[:-1], last * copies_out]

    def boxes(self, sides: Sequence[Side]) -> list[tuple[int, ...]]:
        """Returns the extents of what is held before each pass, and after the last."""
        box = [len(side.sources) for side in sides]
        found = [tuple(box)]
        for axis in self.order:
            box[axis] = sides[axis].results
            found.append(tuple(box))
        return found

    def consecutive(self, lanes: Lanes, box: Sequence[int], along: int = -1) -> int:
        """Counts the cells of a box that follow each other in memory, within the axes inside `along`."""
        cells = 1
        for number in range(len(box) - 1, along, -1):
            cells *= box[number]
            if box[number] * (lanes.together if lanes.axis == number else 1) < self.groups[number]:
                break
        return cells


class Pass(NamedTuple):
    axis: int
    run: int  # a thread's groups along it
    threads: Threads
    in_place: bool  # A thread has the tile's whole length, and so may overwrite what it has read.


class Candidate(NamedTuple):
    sides: tuple[Side, ...]
    lanes: Lanes
    passes: tuple[Pass, ...]
    copies_in: bool  # A first phase only copies the sources, since the first pass would not coalesce.
    copies_out: bool

    def waste(self, groups: Sequence[int]) -> float:
        """Returns how often the tiles cover each group, since the last along each axis overlaps."""
        spans = self.lanes.spans(self.sides)
        return math.prod(
            ceil_divide(each, span) * span / each for each, span in zip(groups, spans, strict=True)
        )

    def cycles(self, work: Work) -> float:
        """Estimates the cycles for each stride group, from the costs of instructions, L1 and L2."""
        boxes = work.boxes(self.sides)
        cycles = sum(self._pass(work, step, boxes) for step in range(len(self.passes)))
        for copies, fields, box in (
            (self.copies_in, work.sources, boxes[0]),
            (self.copies_out, work.results, boxes[-1]),
        ):
            if copies:
                threads = Threads.covering(box)
                steps = math.prod(map(ceil_divide, box, threads.counts))
                cycles += self._in_arrays(work, fields, steps, threads, box, -1)
                cycles += self._in_shared(fields, steps, threads) + _SETUP / _INSTRUCTIONS
        return cycles / math.prod(self.lanes.spans(self.sides))

    def _pass(self, work: Work, step: int, boxes: Sequence[Sequence[int]]) -> float:
        (number, run, threads, _), state = self.passes[step], work.states[step]
        axis, side = work.axes[number], self.sides[number]
        reads, writes = len(side.sources) - (side.groups - run) * axis.source_step, run * axis.result_step
        merges = 4 * reads if work.scatters else reads + 2 * writes
        words = max(size_of(state) * self.lanes.width / 4, 1)
        cycles = threads.rounds * (_SETUP + merges * _MERGE * words) / _INSTRUCTIONS
        # With few other threads between them, runs of an even length cause bank conflicts.
        inner, outer = math.prod(threads.counts[number + 1 :]), math.prod(threads.counts[:number])
        turns = ceil_divide(gcd(run, power_of_two_within(max(int(WARP / words) // inner, 1))), outer)
        if step or self.copies_in:
            cycles += self._in_shared(work.states[step - 1] if step else work.sources, reads * turns, threads)
        else:
            cycles += self._in_arrays(work, work.sources, reads, threads, boxes[0], number)
        if step < len(self.passes) - 1 or self.copies_out:
            return cycles + self._in_shared(state, writes * turns, threads)
        return cycles + self._in_arrays(work, work.results, writes, threads, boxes[-1], number)

    def _in_shared(self, fields: Fields, accesses: int, threads: Threads) -> float:
        size = sum(max(field.size * self.lanes.width, 4) for field in fields)
        return accesses * (threads.rounds * len(fields) / _INSTRUCTIONS + threads.total * size / _LINE_BYTES)

    def _in_arrays(
        self, work: Work, fields: Fields, accesses: int, threads: Threads, box: Sequence[int], along: int
    ) -> float:
        in_warp, in_box = (
            work.consecutive(self.lanes, threads.counts, along),
            work.consecutive(self.lanes, box),
        )
        cycles = 0.0
        for size in (field.size * self.lanes.together for field in fields):
            lines = WARP * size / _LINE_BYTES + max(WARP / in_warp, 0.5)
            cycles += accesses * (threads.rounds * _ACCESS / _INSTRUCTIONS + threads.total / WARP * lines)
            is_aligned = work.alignment % SECTOR_BYTES == 0
            moved = max(in_box * size, SECTOR_BYTES) if is_aligned else in_box * size + SECTOR_BYTES
            cycles += math.prod(box) / in_box * moved / _L2_BYTES
        return cycles * self.lanes.width / self.lanes.together
