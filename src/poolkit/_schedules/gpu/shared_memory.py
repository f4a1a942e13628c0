"""Boxes of vectors in a block's shared memory, and how the block's threads spread over a box."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolkit._geometry import ceil_divide
from poolkit._kernels.reducer import State
from poolkit._lang import INT32, Pointer, Type, Value, as_value, shared, splat, when
from poolkit._lang.nvptx import WARP, opaque
from poolkit._runtime.base import BLOCK_THREADS

# What a block may have on every chip without asking for more.
SHARED_BYTES = 48 << 10

# Shared memory serves one word from each of its banks at a time.
_BANKS, _WORD = 32, 4

# Every field of a buffer starts at a multiple of the widest access.
_ALIGNMENT = 16


class Index(NamedTuple):
    """A place along one axis of a box. Only its `own` part, from 0 to `most`, differs between threads."""

    own: Value
    most: int
    offset: int = 0

    def moved(self, steps: int) -> "Index":
        return self._replace(offset=self.offset + steps)

    def scaled(self, factor: int) -> "Index":
        return Index(self.own * factor, self.most * factor, self.offset * factor)


# An index along each axis.
Place = tuple[Index, ...]


def replaced(place: Place, axis: int, index: Index) -> Place:
    return (*place[:axis], index, *place[axis + 1 :])


class Threads(NamedTuple):
    """How many threads lie along each axis of a box.

    Thread numbers vary fastest along the last axis, and slowest along the axis `along`.
    """

    counts: tuple[int, ...]
    along: int = 0

    @staticmethod
    def covering(box: Sequence[int]) -> "Threads":
        """Returns the threads that visit a box in the fewest steps, with a warp's places side by side."""
        return Threads(_covering(tuple(box), BLOCK_THREADS)[1])

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    @property
    def rounds(self) -> int:
        """How many of these threads each of a block's real threads may have to stand for."""
        return ceil_divide(self.total, BLOCK_THREADS)

    def coordinates(self, thread: "Value | np.ndarray") -> list:  # type: ignore[type-arg]
        """Returns the coordinates of a traced thread, or of an array of thread numbers."""
        found = [thread * 0] * len(self.counts)
        order = [axis for axis in reversed(range(len(found))) if axis != self.along]
        *inner, outermost = [axis for axis in (*order, self.along) if self.counts[axis] > 1] or [0]
        for axis in inner:
            found[axis], thread = thread % self.counts[axis], thread // self.counts[axis]
        found[outermost] = thread
        return found

    def own_places(self, thread: Value) -> Iterator[Place]:
        """Yields a thread's coordinates: none, one set, or several if the block has too few threads."""
        count, most = self.total, [each - 1 for each in self.counts]
        for first in range(0, count, BLOCK_THREADS):
            for _ in when(count - first >= BLOCK_THREADS or thread < count - first):
                yield tuple(map(Index, self.coordinates(thread + first), most))

    def visit(self, box: Sequence[int], first: Place) -> Iterator[Place]:
        """Returns a thread's places in a box.

        Its last step along an axis is shifted inward, and repeats some.
        """
        steps = [
            [index.moved(min(offset, extent - count)) for offset in range(0, extent, count)]
            for index, extent, count in zip(first, box, self.counts, strict=True)
        ]
        return itertools.product(*steps)


@functools.lru_cache(maxsize=1 << 14)
def _covering(box: tuple[int, ...], threads: int) -> tuple[int, tuple[int, ...]]:
    """Returns the fewest steps in which this many threads visit a box, and their counts along its axes."""
    if not box:
        return 1, ()
    choices, fewest = [], ceil_divide(box[-1], threads)
    for steps in range(fewest, fewest + 3):
        count = ceil_divide(box[-1], steps)
        if steps == fewest or count >= WARP:
            outer_steps, outer = _covering(box[:-1], threads // count)
            choices.append((steps * outer_steps, (*outer, count)))
    return min(choices, key=lambda choice: choice[0])


class Pattern(NamedTuple):
    """The places that a block's threads access at once. Along `threads.along`, they lie `step` apart."""

    threads: Threads
    step: int = 1


class Buffer(NamedTuple):
    """A box of states. Each field has an array of its own, whose cells are vectors of `lanes`."""

    fields: tuple[Type, ...]
    lanes: int
    pitches: tuple[int, ...]  # in cells
    cells: int
    start: int = 0  # in bytes

    @property
    def size(self) -> int:
        return sum(map(self._field_size, self.fields))

    def get(self, place: Place) -> State:
        return tuple(
            self.address(number, place).reload(field, self.lanes) for number, field in enumerate(self.fields)
        )

    def put(self, place: Place, state: Sequence[Value]) -> None:
        for number, value in enumerate(state):
            self.address(number, place).store(splat(value, self.lanes))

    def address(self, field: int, place: Place) -> Pointer:
        """Returns a cell's address.

        A thread's addresses differ by constants, which its instructions hold at no cost.
        """
        size = self.fields[field].size * self.lanes
        start = self.start + sum(map(self._field_size, self.fields[:field]))
        own = sum(index.own * (pitch * size) for index, pitch in zip(place, self.pitches, strict=True))
        offset = sum(index.offset * pitch for index, pitch in zip(place, self.pitches, strict=True))
        # Given a constant address, LLVM would widen a load over cells that nothing has written.
        return (
            shared(self.start + self.size)
            .advance(opaque(as_value(own, INT32)))
            .advance(start + offset * size)
        )

    def _field_size(self, field: Type) -> int:
        return ceil_divide(self.cells * self.lanes * field.size, _ALIGNMENT) * _ALIGNMENT


@functools.lru_cache(maxsize=1 << 10)
def padded_buffer(
    fields: tuple[Type, ...], lanes: int, box: tuple[int, ...], patterns: tuple[Pattern, ...], room: int
) -> Buffer:
    """Lays out a buffer of at most `room` bytes, with its rows padded to avoid bank conflicts."""
    if not fields:
        return Buffer(fields, lanes, (), 0)
    places = [_places(pattern) for pattern in patterns]

    def with_gaps(gaps: Sequence[int]) -> Buffer:
        pitches, cells = [0] * len(box), 1
        for axis in reversed(range(len(box))):
            pitches[axis] = cells + gaps[axis]
            cells = pitches[axis] * (box[axis] - 1) + cells
        return Buffer(fields, lanes, tuple(pitches), cells)

    def turns(gaps: Sequence[int]) -> int:
        cells = [each @ with_gaps(gaps).pitches for each in places]
        return sum(_bank_turns(each, field.size * lanes) for each in cells for field in fields)

    gaps = [0] * len(box)
    for axis in [axis for axis in reversed(range(len(box))) if box[axis] > 1][1:]:
        tried = ([*gaps[:axis], gap, *gaps[axis + 1 :]] for gap in range(_BANKS))
        gaps = min(itertools.takewhile(lambda each: with_gaps(each).size <= room, tried), key=turns)
    return with_gaps(gaps)


def _places(pattern: Pattern) -> np.ndarray:
    """Returns a row of coordinates for each thread."""
    threads = pattern.threads
    places = np.stack(threads.coordinates(np.arange(min(threads.total, BLOCK_THREADS))), axis=1)
    places[:, threads.along] *= pattern.step
    return places


def _bank_turns(cells: np.ndarray, size: int) -> int:
    """Counts the turns that the banks take for one access by each thread.

    Wide accesses go by parts of a warp.
    """
    unit = max(size, _WORD)
    together = _BANKS * _WORD // unit
    groups, units = np.divmod(
        np.unique(np.arange(len(cells)) // together << 32 | cells * size // unit), 1 << 32
    )
    requests = np.bincount(groups * together + units % together, minlength=(groups[-1] + 1) * together)
    return int(requests.reshape(-1, together).max(axis=1).sum())
