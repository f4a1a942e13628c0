"""Chooses the tile that a block stages: of those that fit, the one that should take the fewest cycles.

A larger tile reads less halo, and a thread's longer run shares more merges. But the tile must fit shared
memory, a run must fit a thread's registers, and each pass should keep the block's threads busy.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from poolkit._geometry import ceil_divide
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import Type
from poolkit._runtime.base import BLOCK_THREADS
from poolkit._schedules.gpu.candidates import Candidate, Pass, Work, size_of
from poolkit._schedules.gpu.operands import ACCESS_BYTES, SECTOR_BYTES
from poolkit._schedules.gpu.shared_memory import Threads
from poolkit._schedules.gpu.tile import Lanes, Side

# Of shared memory, for the buffers of a phase before their rows are padded.
_ROOM = 43 << 10

# The most results of a run, the most bytes of their states, and the most runs of a thread in one pass.
_LONGEST_RUN, _RUN_BYTES, _MOST_ROUNDS = 32, 256, 3

# The most sources from a run's first window to the next run's, each of which has code of its own.
_RUN_STEPS = 64

# Shorter extents are taken as they are. Longer ones go by powers of two, so that few kernels serve them.
_LONG_AXIS, _LONGEST_SIDE = 64, 1 << 13

# Beside another pooled axis, a tile gains little from being longer than this many windows.
_SPANS_PER_SIDE = 16

# For each way to take the channels, cycles are counted for this many tiles, those with the least halo.
_COUNTED = 24

# Each tile is a kernel. So the best for long axes is kept wherever it is no more than this much worse than
# another, or takes no more cycles than hide behind the wait for each byte from memory.
_NEARLY_BEST, _HIDDEN_CYCLES = 1.05, 0.15


def choose(work: Work) -> tuple[float, Candidate] | None:
    """Returns the best tile with its cycles for each stride group, or None if no tile fits."""
    ranked = _ranked(work._replace(groups=tuple(_rounded(work, number) for number in range(len(work.axes)))))
    costs = [(cycles * each.waste(work.groups), each) for cycles, each in ranked]
    sources, results = (
        math.prod(each.source_step for each in work.axes),
        math.prod(each.result_step for each in work.axes),
    )
    hidden = _HIDDEN_CYCLES * (sources * size_of(work.sources) + results * size_of(work.results))
    enough = max(_NEARLY_BEST * min((cycles for cycles, _ in costs), default=0), hidden)
    return next((each for each in costs if each[0] <= enough), None)


def _rounded(work: Work, number: int) -> int:
    """Rounds the extent of a long axis down, so that arrays of many sizes share their tiles."""
    axis, extent = work.axes[number], work.groups[number]
    longest = _LONGEST_SIDE
    if axis.spec and len(work.order) > 1:
        longest = min(max(_SPANS_PER_SIDE * len(axis.reach), _LONG_AXIS), longest)
    return extent if extent < _LONG_AXIS else power_of_two_within(min(extent, longest))


@functools.lru_cache(maxsize=256)
def _ranked(work: Work) -> list[tuple[float, Candidate]]:
    """Returns the best few tiles, from the cheapest. What they waste of a long axis is not known yet."""
    batch = [number for number in range(len(work.axes) - 1) if number not in work.order]
    planes = max(batch, key=lambda number: (work.groups[number] > 1, number), default=None)
    groups = [each if each < _LONG_AXIS else each << 20 for each in work.groups]

    def halo(sides: Sequence[Side]) -> float:
        """Counts the sources that all the tiles read along the pooled axes."""
        return math.prod(ceil_divide(groups[n], sides[n].groups) * len(sides[n].sources) for n in work.order)

    shapes = sorted(itertools.product(*(_sides(work, number) for number in range(len(groups) - 1))), key=halo)
    # The states after the first pass must fit, whatever else does.
    first_states = [math.prod(work.boxes(sides)[1]) * size_of(work.states[0]) for sides in shapes]
    found = []
    for lanes in _lanes(work, planes):
        for channels in _channels(work, lanes):
            room = _ROOM // (channels.groups * lanes.width)
            small = (sides for sides, size in zip(shapes, first_states, strict=True) if size <= room)
            fitting = filter(None, (_candidate(work, [*sides, channels], lanes, planes) for sides in small))
            found += [(each.cycles(work), each) for each in itertools.islice(fitting, _COUNTED)]
    return sorted(found, key=lambda each: each[0] * each[1].waste(groups))[: 2 * _COUNTED]


def _lanes(work: Work, planes: int | None) -> Iterator[Lanes]:
    """Yields the ways to give a thread several lanes.

    Adjacent channels take one access. Lanes that lie apart still share indices and registers. They have one
    position along each pooled axis, so they never lie along one, even if its windows are one tap.
    """
    last = len(work.axes) - 1
    widest = max(field.size for field in itertools.chain(work.sources, *work.states, work.results))
    yield Lanes(1, last, adjacent=False)
    for count in (each for each in (2, 4) if each * widest <= ACCESS_BYTES):
        if work.groups[last] % count == 0 and work.alignment % (count * work.sources[0].size) == 0:
            yield Lanes(count, last, adjacent=True)
        elif work.groups[last] >= _LONG_AXIS:
            yield Lanes(count, last, adjacent=False)
        elif planes is not None and work.groups[planes] >= count and not work.axes[planes].original:
            yield Lanes(count, planes, adjacent=False)


def _channels(work: Work, lanes: Lanes) -> Iterator[Side]:
    """Yields the ways to cut the channels: a tile takes all of them, or at least half a sector."""
    extent, count = work.groups[-1], lanes.width if lanes.axis == len(work.axes) - 1 else 1
    parts = {each for each in (4, 8, 16, 24, 32, 64) if 2 * each * work.sources[0].size >= SECTOR_BYTES}
    for channels in sorted(each for each in (*parts, min(extent, _LONG_AXIS)) if each <= extent):
        yield Side.of(work.axes[-1], channels // count)


def _sides(work: Work, number: int) -> list[Side]:
    axis, extent = work.axes[number], work.groups[number]
    if not axis.spec:
        return [Side.of(axis, 1)]
    if extent < _LONG_AXIS:
        lengths = {ceil_divide(extent, tiles) for tiles in range(1, 17)}
    else:
        # Fewer axes leave time to try more lengths along each.
        leading = range(16, 32, 2 ** min(len(work.order) - 1, 2))
        lengths = {each << shift >> 3 for each in leading for shift in range(_LONGEST_SIDE.bit_length())}
    whole = Side.of(axis, extent, is_whole=True)
    may_be_whole = (
        extent <= _LONGEST_RUN and axis.spec.boundary == "skip" and 0 < len(whole.sources) <= _RUN_STEPS
    )
    return [whole] * may_be_whole + [Side.of(axis, each) for each in sorted(lengths) if each <= extent]


def _candidate(work: Work, sides: list[Side], lanes: Lanes, planes: int | None) -> Candidate | None:
    """Returns the tile with these sides and as many planes as fit, or None if not even one does."""
    boxes, (first, *_), last = work.boxes(sides), work.order, work.order[-1]
    runs = [_runs(work, step, sides[axis], lanes) for step, axis in enumerate(work.order)]
    if not all(runs):
        return None
    copies_in = not _coalesces(work, lanes, boxes[0], first, work.sources[0])
    copies_out = work.scatters or not _coalesces(work, lanes, boxes[-1], last, work.results[0])
    held = work.held(copies_in=copies_in, copies_out=copies_out)
    sizes = [math.prod(box) * lanes.width * size_of(fields) for box, fields in zip(boxes, held, strict=True)]
    # The second of three passes needs no buffer of its own if each thread takes a whole line.
    in_place = len(runs) == 3 and not work.scatters and held[1] == held[2] and sizes[2] <= sizes[1]
    if in_place := in_place and runs[1][-1] == sides[work.order[1]].groups:
        runs[1] = runs[1][-1:]
        del sizes[2]
    lines = [math.prod(box) // box[axis] for box, axis in zip(boxes[1:], work.order, strict=True)]
    threads = max(
        count * sides[axis].groups // own[-1]
        for count, axis, own in zip(lines, work.order, runs, strict=True)
    )
    count = min(_ROOM // max(*map(sum, itertools.pairwise(sizes)), 1), max(BLOCK_THREADS // threads, 1))
    if not count or threads > _MOST_ROUNDS * BLOCK_THREADS:
        return None
    if planes is not None:
        count = min(count, work.groups[planes] // (lanes.width if lanes.axis == planes else 1))
        sides[planes] = Side(count, range(count), count)
    passes = [
        _pass(work, axis, sides[axis], box, own, in_place=in_place and step == 1)
        for step, (axis, box, own) in enumerate(zip(work.order, work.boxes(sides)[1:], runs, strict=True))
    ]
    return Candidate(tuple(sides), lanes, tuple(passes), copies_in, copies_out)


def _runs(work: Work, step: int, side: Side, lanes: Lanes) -> list[int]:
    """Returns the lengths that a run may have in one pass, from the shortest."""
    axis = work.axes[work.order[step]]
    longest = min(
        min(_RUN_BYTES // (size_of(work.states[step]) * lanes.width), _LONGEST_RUN) // axis.result_step,
        _RUN_STEPS // axis.source_step,
        (work.most_sources - len(side.sources)) // axis.source_step + side.groups,
    )
    return [
        each for each in range(side.groups if side.is_whole else 1, longest + 1) if side.groups % each == 0
    ]


def _pass(
    work: Work, axis: int, side: Side, box: Sequence[int], runs: Sequence[int], *, in_place: bool
) -> Pass:
    """Chooses the run's length for which a thread reads the fewest sources, and returns that pass."""
    lines, step = math.prod(box) // box[axis], work.axes[axis].source_step

    def reads(run: int) -> int:
        rounds = ceil_divide(lines * side.groups // run, BLOCK_THREADS)
        return rounds * (len(side.sources) - (side.groups - run) * step + rounds - 1)

    run = min(runs, key=reads)
    return Pass(axis, run, Threads((*box[:axis], side.groups // run, *box[axis + 1 :]), axis), in_place)


def _coalesces(work: Work, lanes: Lanes, box: Sequence[int], axis: int, element: Type) -> bool:
    """Whether threads that each take a run along this axis access an array about as well as a copy would."""
    cells = work.consecutive(lanes, box, axis)
    is_wide = cells >= 8 or cells * element.size * lanes.together >= SECTOR_BYTES
    return is_wide or cells == work.consecutive(lanes, box)
