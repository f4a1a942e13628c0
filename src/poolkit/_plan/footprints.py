"""A footprint as arrays, and as stages that fold it in far fewer merges than it has taps.

A stage makes a *line*: at every position, the merge of some terms, each of which is an earlier line at an
offset. Line 0 is the lifted source, and the last line is the result.

Weights that are given by axis take a stage for each axis. A flat footprint is cut into *chords*, its runs of
taps along the last axis, as Urbach and Wilkinson do. A line holds the merges of all runs of one length. With
a few lines, any chord is a handful of terms, so a window costs by its diameter and not by its area.
"""

import collections
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolkit._footprint import Footprint
from poolkit._geometry import taps_before
from poolkit._kernels.footprints import CountingFootprint
from poolkit._kernels.reducer import Reducer
from poolkit._lang import Parameter
from poolkit._plan import precision
from poolkit._plan.loop_nest import LoopNest, Windows

# Storing a line, and the room that it takes in the cache, cost about as much as this many terms.
_LINE_COST = 2.5

# Besides the powers of two, lines are tried for this many of the chords' own lengths.
_COMMON_LENGTHS = 6


class Stage(NamedTuple):
    """The terms that one line merges, in row-major order."""

    lines: np.ndarray  # the line that each term reads
    offsets: np.ndarray  # in taps, with a column for each of the nest's pooled dimensions
    weights: np.ndarray | None = None  # or heights


def tap_numbers(footprint: Footprint) -> np.ndarray:
    """Gives each tap's weight or height, in row-major order."""
    if footprint.weights:
        return functools.reduce(np.multiply.outer, map(np.array, footprint.weights)).ravel()
    return np.array(footprint.heights)


def present_taps(footprint: Footprint, taps: int) -> np.ndarray:
    """Gives whether each tap is present, in row-major order."""
    if footprint.weights:
        return np.ravel(
            functools.reduce(np.logical_and.outer, [np.array(each) != 0 for each in footprint.weights])
        )
    lengths = np.diff([0, *(footprint.runs or (0, taps)), taps])
    return np.repeat(np.arange(lengths.size) % 2 == 1, lengths)


def weight_column(nest: LoopNest, numbers: np.ndarray) -> np.ndarray:
    """Gives weights or heights in the type that the reducer takes them in."""
    element = nest.traits.weight
    assert element
    if not element.is_float:
        # Any greater height saturates too, and this leaves room below for the padding's.
        numbers = numbers.clip(-element.highest // 8, element.highest // 8)
    return numbers.astype(element.name)


def counting_footprint(reducer: Reducer, windows: Windows) -> Reducer:
    """Wraps a reducer that counts taps, so that it counts the footprint's."""
    footprint, axes = windows.footprint, sorted(windows.values(), key=lambda axis: axis.rank)
    assert footprint
    sizes = [axis.window.size for axis in axes]
    if footprint.is_by_axis:
        factors = [(np.array(vector), [rank]) for rank, vector in enumerate(footprint.weights)]
    else:
        numbers = tap_numbers(footprint) if footprint.weights else present_taps(footprint, math.prod(sizes))
        factors = [(numbers.reshape(sizes), [*range(len(sizes))])]
    # Only the last window can reach past the declared padding, which is what `ceil_mode` does.
    within = {}
    for axis in axes:
        window = axis.window
        start = (axis.windows - 1) * window.stride - window.before
        taps = taps_before(axis.extent + window.after, start, window.size, window.dilation, max, min)
        if taps < window.size:
            within[axis.rank] = taps
    totals = []
    for cuts in itertools.product((False, True), repeat=len(within)):
        stops = {rank: within[rank] for rank, is_cut in zip(within, reversed(cuts), strict=True) if is_cut}
        sums = [
            factor[tuple(slice(stops.get(rank)) for rank in ranks)].sum().item() for factor, ranks in factors
        ]
        totals.append(math.prod(sums))
    counter = reducer.traits.weight or precision.counter_type(math.prod(sizes) + 1, reducer.state[0])
    padded = tuple(Parameter(total, counter) for total in totals)
    return CountingFootprint(reducer, counter if windows.skips_padding else None, padded, tuple(within))


def in_box(nest: LoopNest, numbers: np.ndarray) -> np.ndarray:
    """Reshapes one number per tap to an axis for each pooled dimension. A transposed nest's are flipped."""
    box = np.ndarray(
        [each.window.size for each in nest.reduced],
        numbers.dtype,
        numbers,
        strides=[each.tap_stride * numbers.itemsize for each in nest.reduced],
    )
    return np.flip(box) if nest.transposed else box


def stages(nest: LoopNest, most_lines: int) -> list[Stage]:
    """Gives the stages of a nest with a footprint. Only the last reaches along the first of several axes."""
    footprint, rank = nest.footprint, len(nest.reduced)
    assert footprint
    if footprint.is_by_axis:
        vectors = [
            np.array(footprint.weights[each.rank])[:: -1 if nest.transposed else 1] for each in nest.reduced
        ]
        return [
            _tap_by_tap(line, vector.reshape([-1 if other == axis else 1 for other in range(rank)]))
            for line, (axis, vector) in enumerate(reversed(list(enumerate(vectors))))
        ]
    present = in_box(nest, present_taps(footprint, nest.taps))
    if nest.traits.weight:
        return [_tap_by_tap(0, in_box(nest, tap_numbers(footprint)), present)]
    return _by_chords(present, nest.traits.idempotent, most_lines)


def nested_stages(nest: LoopNest, most_terms: int) -> list[Stage] | None:
    """Gives other stages for a flat footprint, or None if they would have more terms than this.

    They cut it into runs along the first axis, and make a line for each distinct run from a shorter one
    within it. A convex, symmetric footprint such as a disk then takes two terms for each tap of its diameter.
    """
    assert nest.footprint
    present = np.moveaxis(in_box(nest, present_taps(nest.footprint, nest.taps)), 0, -1)
    starts, lengths = runs_in(present)
    runs = list(zip(lengths.tolist(), starts[:, -1].tolist(), strict=True))
    built: list[Stage] = []
    lines: dict[tuple[int, int], int] = {}
    for length, start in sorted({run for run in runs if run[0] > 1}):
        inner = max((run for run in lines if start <= run[1] <= start + length - run[0]), default=(0, start))
        taps = [*range(start, inner[1]), *range(sum(inner), start + length)]
        terms = [(0, tap) for tap in taps] + ([(lines[inner], 0)] if inner in lines else [])
        offsets = np.zeros((len(terms), present.ndim), int)
        offsets[:, 0] = [tap for _, tap in terms]
        built.append(Stage(np.array([line for line, _ in terms]), offsets))
        lines[length, start], most_terms = len(built), most_terms - len(terms)
        if most_terms < len(runs):
            return None
    offsets = np.roll(starts, 1, axis=1)
    offsets[lengths > 1, 0] = 0
    return [*built, Stage(np.array([lines.get(run, 0) for run in runs]), offsets)]


def runs_in(present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives where each run of true elements along the last axis starts, and its length."""
    edges = np.diff(present.astype(np.int8), prepend=0, append=0)
    starts = np.argwhere(edges > 0)
    return starts, np.nonzero(edges < 0)[-1] - starts[:, -1]


def _tap_by_tap(line: int, numbers: np.ndarray, present: np.ndarray | None = None) -> Stage:
    present = numbers != 0 if present is None else present
    return Stage(np.full(np.count_nonzero(present), line), np.argwhere(present), numbers[present])


def _by_chords(present: np.ndarray, may_overlap: bool, most_lines: int) -> list[Stage]:
    starts, lengths = runs_in(present)
    widths = _line_widths(collections.Counter(lengths.tolist()), may_overlap, most_lines)

    def stage(starts: np.ndarray, lengths: np.ndarray, lines: int) -> Stage:
        cuts = {length: _cut(length, widths[:lines], may_overlap) for length in set(lengths.tolist())}
        pieces = np.array([piece for length in lengths.tolist() for piece in cuts[length]])
        offsets = np.repeat(starts, [len(cuts[length]) for length in lengths.tolist()], 0)
        offsets[:, -1] += pieces[:, 1]
        return Stage(pieces[:, 0], offsets)

    origin = np.zeros((1, present.ndim), int)
    built = [stage(origin, np.array([width]), line) for line, width in enumerate(widths) if line]
    return [*built, stage(starts, lengths, len(widths))]


def _cut(length: int, widths: Sequence[int], may_overlap: bool) -> list[tuple[int, int]]:
    """Covers a chord with runs of these rising widths, and gives the line and the offset of each."""
    pieces, done, line = [], 0, len(widths) - 1
    while done < length:
        while widths[line] > (length if may_overlap else length - done):
            line -= 1
        pieces.append((line, min(done, length - widths[line])))
        done += widths[line]
    return pieces


def _count_pieces(length: int, widths: Sequence[int], may_overlap: bool) -> int:
    """Gives the length of `_cut`'s list."""
    count = 0
    for width in reversed(widths):
        if may_overlap and width <= length:
            return -(-length // width)
        count, length = count + length // width, length % width
    return count


def _line_widths(chords: Mapping[int, int], may_overlap: bool, most_lines: int) -> list[int]:
    """Chooses the widths of the lines, given how many chords have each length. The first is 1."""

    def cost(widths: list[int]) -> float:
        building = sum(_count_pieces(each, widths[:line], may_overlap) for line, each in enumerate(widths))
        reading = sum(count * _count_pieces(each, widths, may_overlap) for each, count in chords.items())
        return _LINE_COST * len(widths) + building + reading

    common = sorted(chords, key=chords.__getitem__)[-_COMMON_LENGTHS:]
    widths = sorted({*(1 << bit for bit in range(max(chords).bit_length())), *common})
    while len(widths) > 1:
        fewer = min((widths[:line] + widths[line + 1 :] for line in range(1, len(widths))), key=cost)
        if cost(fewer) > cost(widths) and len(widths) <= most_lines:
            break
        widths = fewer
    return widths
