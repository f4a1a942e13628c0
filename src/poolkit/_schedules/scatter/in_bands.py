"""A CPU's scatter. A unit owns a band of positions in a bundle of planes, neighbours along the last axis.

for band, bundle in this thread's share:
    result[bundle, band] = 0    # which also brings them into the cache
    for source in those that could be sent there:
        for plane in bundle:
            if indices[plane, source] in band:
                result[plane, indices[plane, source]] += values[plane, source]

Sums that are wider than the result are made in scratch, and rounded band by band.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import Window, ceil_divide, extents_of
from poolkit._kernels.grid import Grid
from poolkit._lang import (
    FLOAT32,
    INT64,
    UINT64,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    absolute,
    array,
    constant,
    convert,
    isa,
    local,
    loop,
    maximum,
    minimum,
    splat,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import SHORT_CHAIN
from poolkit._schedules.scatter.base import (
    INDICES,
    RESULT,
    VALUES,
    Planes,
    ScatterKernel,
    bundle_width,
    plane_axes,
)

# A band should stay in the second-level cache, and be so much wider than a window that few sources miss it.
_BAND_BYTES, _BAND_WINDOWS = 256 << 10, 4

# Small terms are counted in this many tallies. More take longer to clear; fewer raise more false alarms.
_TALLIES, _TALLY = 256, unsigned(8)

# What is left of a run after its whole vectors goes in vectors of this many lanes, and then one by one.
_SHORT_VECTOR = 4

SUMS = RESULT + 1


class _Bands(NamedTuple):
    """Band `b` owns `positions` from `b * positions`, and tries `tried` from `b * sources - before`."""

    positions: Parameter
    sources: Parameter
    before: Parameter
    tried: Parameter


def schedule(
    plan: PlanBuilder,
    views: Sequence[View],
    axes: Sequence[int],
    accumulator: Type | None,
    window: Window | None,
) -> None:
    values, _, result = views
    planes, size = plane_axes(result, axes), result.type.size
    arrays = tuple(Planes.of(view, axes, planes) for view in views)
    *outer, last = extents_of(result.shape, planes) or [1]
    across = [bool(planes) and view.strides[planes[-1]] == view.type.size for view in views]
    strides = [[stride.argument for _, stride in each.flat.dims] for each in arrays]
    along = [own == [each.type.size] for own, each in zip(strides, arrays, strict=True)]
    count, bands = _bands(values, result, axes, window, size * (last if across[RESULT] else 1))
    width = bundle_width(last, size, math.prod(outer) * count) if across[RESULT] else 1
    grid = Grid.of([*outer, count, ceil_divide(last, width)])
    if accumulator and accumulator != result.type:
        views = [*views, plan.temporary(accumulator, (grid.units.argument, bands[0], width))]
    kernel = ScatterInBands(
        arrays,
        accumulator,
        grid,
        bands=_Bands(*map(Parameter, bands)),
        bundle=Parameter(width),
        planes=Parameter(last),
        bundled=across[RESULT],
        dense=all(across if across[RESULT] else along),
        is_one_run=width in (1, last) and strides[RESULT] == [width * size],
        banded=count > 1,
        in_order=window is None,
        optimistic=window is None and result.type == FLOAT32,
    )
    plan.launch(kernel, kernel.grid, views, lanes=1, relative_cost=4)


def _bands(
    values: View, result: View, axes: Sequence[int], window: Window | None, position_bytes: int
) -> tuple[int, Sequence[int]]:
    """Returns how many bands a plane has, and the fields of `_Bands`.

    The bands decide the order of a sum, so they never depend on the number of threads.
    """
    rows = result.shape[axes[0]]
    row, source_row = (math.prod(extents_of(view.shape, axes[1:])) for view in (result, values))
    least = max(_BAND_WINDOWS * window.span, _BAND_BYTES // (row * position_bytes)) if window else rows
    if not window or window.bins or rows < 2 * least:
        return 1, (rows * row, 0, 0, values.shape[axes[0]] * source_row)
    windows, before = ceil_divide(rows, rows // least * window.stride), window.lead // window.stride
    tried = before + windows + ceil_divide(window.before, window.stride)
    numbers = (windows * window.stride * row, windows * source_row, before * source_row, tried * source_row)
    return ceil_divide(rows, windows * window.stride), numbers


class _Range(NamedTuple):
    start: Value
    stop: Value

    @property
    def length(self) -> Value:
        return self.stop - self.start


class _Unit(NamedTuple):
    outer: Sequence[Value]
    planes: _Range  # along the last axis
    owned: _Range
    tried: _Range


class _Destination(NamedTuple):
    type: Type
    at: Callable[[Sequence[Value], Value], Pointer]  # of a plane and a position


@frozen
class ScatterInBands(ScatterKernel):
    bands: _Bands
    bundle: Parameter
    planes: Parameter  # along the last axis
    bundled: bool  # the result's planes adjoin, and so come in bundles
    dense: bool  # in every array the planes adjoin if `bundled`, and else the positions do
    is_one_run: bool  # a unit's elements of the result have no gaps
    banded: bool  # so that many sources miss
    in_order: bool  # or else from a few places by turns, since additions to one element wait for each other
    optimistic: bool  # sums could be long but seldom are, so a unit widens them only once it finds one

    def trace(self, begin: Value, end: Value) -> None:
        result = _Destination(self.arrays[RESULT].type, partial(self.at, RESULT))
        for unit in self._units(begin, end):
            if self.accumulator in (None, result.type):
                self._fill(unit, result)
                continue
            losses = _Losses() if self.optimistic else None
            if losses:
                self._fill(unit, result, losses)
            for _ in when(losses.are_many() if losses else True):
                sums = self._scratch(unit, begin)
                self._fill(unit, sums)
                for source, target, lanes in self._vectors(unit, sums, result):
                    target.store(convert(source.reload(sums.type, lanes), result.type))

    def at(self, operand: int, plane: Sequence[Value], position: Value) -> Pointer:
        if not self.dense:
            return super().at(operand, plane, position)
        size = self.arrays[operand].type.size
        if self.bundled:
            return super().at(operand, plane[:-1], position).advance(plane[-1], size)
        return super().at(operand, plane, constant(INT64, 0)).advance(position, size)

    def _units(self, begin: Value, end: Value) -> Iterator[_Unit]:
        bands = self.bands
        positions, sources = self.arrays[RESULT].flat.length, self.arrays[VALUES].flat.length
        for *outer, band, bundle in self.grid.iterate(begin, end, INT64):
            low = band * bands.positions.get()
            owned = _Range(low, minimum(low + bands.positions.get(), positions.get()))
            start = band * bands.sources.get() - bands.before.get()
            tried = _Range(maximum(start, 0), minimum(start + bands.tried.get(), sources.get()))
            first = bundle * self.bundle.get()
            planes = _Range(first, minimum(first + self.bundle.get(), self.planes.get()))
            yield _Unit(outer, planes, owned, tried)

    def _scratch(self, unit: _Unit, begin: Value) -> _Destination:
        """Returns a unit's scratch for wide sums.

        A thread's units all reuse its first's, which stays cached.
        """
        wide, width = self.accumulator, self.bundle.get() if self.bundled else 1
        assert wide

        def at(plane: Sequence[Value], position: Value) -> Pointer:
            row = begin * self.bands.positions.get() - unit.owned.start + position
            return array(SUMS).advance(row * width + (plane[-1] - unit.planes.start), wide.size)

        return _Destination(wide, at)

    def _fill(self, unit: _Unit, into: _Destination, losses: "_Losses | None" = None) -> None:
        for place, lanes in self._vectors(unit, into):
            place.store(splat(constant(into.type, 0), lanes))
        if self.bundled:
            for source in loop(*unit.tried):
                for last in _in_fours(*unit.planes, apart=False):
                    self._send([*unit.outer, last], source, unit.owned, into, losses)
        else:
            for source in _in_fours(*unit.tried, apart=not self.in_order):
                self._send([*unit.outer, unit.planes.start], source, unit.owned, into, losses)

    def _vectors(self, unit: _Unit, *arrays: _Destination) -> Iterator[Any]:
        """Loops over a unit's elements, in vectors where they adjoin.

        Yields each array's address, and the lanes.
        """
        plane, lanes = [*unit.outer, unit.planes.start], max(isa().vector_bytes // arrays[0].type.size, 1)
        count = unit.planes.length * (unit.owned.length if self.is_one_run else 1)
        steps = sorted({lanes, min(lanes, _SHORT_VECTOR), 1}, reverse=True)
        ends = [constant(count.type, 0), *(count - count % step for step in steps)]
        for position in [unit.owned.start] if self.is_one_run else loop(*unit.owned):
            starts = [(each.at(plane, position), each.type.size) for each in arrays]
            for first, stop, step in zip(ends, ends[1:], steps, strict=False):
                for place in loop(first, stop, step):
                    yield *[start.advance(place, size) for start, size in starts], step

    def _send(
        self,
        plane: Sequence[Value],
        source: Value,
        owned: _Range,
        into: _Destination,
        losses: "_Losses | None",
    ) -> None:
        index = convert(self.load(INDICES, plane, source), INT64)
        is_owned = convert(index - owned.start, UINT64) < convert(owned.length, UINT64)
        for _ in when(self.banded or is_owned):
            value, place = self.load(VALUES, plane, source), into.at(plane, index)
            if self.banded:
                # A branch would often be mispredicted.
                place = place.where(is_owned, local(8))
            if not self.accumulator:
                place.store(value)
                continue
            total = place.reload(into.type)
            place.store(total + convert(value, into.type))
            if losses:
                losses.note(total, value, index + plane[-1])


class _Losses:
    """Finds long sums, by counting the terms that are small beside the sum that they join.

    Other terms, however many, lose no greater share of themselves than those of a short sum do.
    """

    def __init__(self) -> None:
        self._tallies, self._most = local(_TALLIES), Variable(constant(_TALLY, 0))
        self._tallies.store(splat(constant(_TALLY, 0), _TALLIES))

    def note(self, total: Value, term: Value, element: Value) -> None:
        for _ in when(term.differs(0) & (absolute(term) * (SHORT_CHAIN // 2) < absolute(total))):
            tally = self._tallies.advance(element & (_TALLIES - 1))
            count = tally.reload(_TALLY) + 1
            tally.store(count)
            self._most.set(maximum(self._most.get(), count))

    def are_many(self) -> Value:
        return self._most.get() >= SHORT_CHAIN // 2


def _in_fours(start: Value, stop: Value, *, apart: bool) -> Iterator[Value]:
    """Loops with a body unrolled four times: over neighbours or, if `apart`, over the quarters."""
    quarter = maximum(stop - start, 0) >> 2
    for step in loop(0, quarter):
        for part in range(4):
            yield start + (quarter * part + step if apart else step * 4 + part)
    yield from loop(start + quarter * 4, stop)
