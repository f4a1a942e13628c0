"""A CPU's scatter. A unit owns a band of positions in a bundle of planes, neighbours along the last axis.

for band, bundle in this thread's share:
    result[bundle, band] = 0    # which also brings them into the cache
    for source in those that could be sent there:
        for plane in bundle:
            if indices[plane, source] in band:
                result[plane, indices[plane, source]] += values[plane, source]
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poolkit._geometry import Window, ceil_divide, extents_of
from poolkit._kernels.grid import Grid
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    UINT64,
    Parameter,
    Pointer,
    Type,
    Value,
    constant,
    convert,
    isa,
    local,
    loop,
    maximum,
    minimum,
    splat,
    when,
)
from poolkit._plan.builder import PlanBuilder, View
from poolkit._schedules.scatter.base import INDICES, RESULT, VALUES, Planes, ScatterKernel, plane_axes

# A band should stay in the second-level cache, and be so much wider than a window that few sources miss it.
_BAND_BYTES, _BAND_WINDOWS = 256 << 10, 4

# Planes are cut into bundles until there are this many to share out. Longer ones read in longer runs.
_ENOUGH_UNITS = 8

Consecutive = Literal["positions", "planes"] | None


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
    along = [[stride.argument for _, stride in each.flat.dims] == [each.type.size] for each in arrays]
    consecutive: Consecutive = "planes" if across[RESULT] else "positions" if along[RESULT] else None
    count, bands = _bands(values, result, axes, window, size * (last if across[RESULT] else 1))
    # Threads should not share cache lines.
    line = CACHE_LINE // size
    bundles = ceil_divide(_ENOUGH_UNITS, math.prod(outer) * count)
    bundle = ceil_divide(last, line * bundles) * line if across[RESULT] else 1
    kernel = ScatterInBands(
        arrays,
        accumulator,
        Grid.of([*outer, count, ceil_divide(last, bundle)]),
        bands=_Bands(*map(Parameter, bands)),
        bundle=Parameter(bundle),
        planes=Parameter(last),
        consecutive=consecutive,
        dense=all(across if across[RESULT] else along),
        banded=count > 1,
        in_order=window is None,
    )
    plan.launch(kernel, kernel.grid, views, lanes=1, relative_cost=4)


def _bands(
    values: View, result: View, axes: Sequence[int], window: Window | None, position_bytes: int
) -> tuple[int, Sequence[int]]:
    """How many bands a plane has, and their numbers. They order a sum, so threads have no say in them."""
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


@dataclass(frozen=True)
class ScatterInBands(ScatterKernel):
    bands: _Bands
    bundle: Parameter
    planes: Parameter  # along the last axis
    consecutive: Consecutive  # in the result; only planes come in bundles
    dense: bool  # the same is consecutive in the values and the indices
    banded: bool  # so that many sources miss
    in_order: bool  # or else from a few places by turns, since additions to one element wait for each other

    def trace(self, begin: Value, end: Value) -> None:
        bands, positions, sources = (
            self.bands,
            self.arrays[RESULT].flat.length,
            self.arrays[VALUES].flat.length,
        )
        for *outer, band, bundle in self.grid.iterate(begin, end, INT64):
            low = band * bands.positions.get()
            owned = _Range(low, minimum(low + bands.positions.get(), positions.get()))
            start = band * bands.sources.get() - bands.before.get()
            tried = _Range(maximum(start, 0), minimum(start + bands.tried.get(), sources.get()))
            if self.consecutive == "planes":
                first = bundle * self.bundle.get()
                planes = _Range(first, minimum(first + self.bundle.get(), self.planes.get()))
                self._fill_bundle(outer, planes, owned, tried)
            else:
                self._fill_plane([*outer, bundle], owned, tried)

    def at(self, operand: int, plane: Sequence[Value], position: Value) -> Pointer:
        if not self.dense:
            return super().at(operand, plane, position)
        size = self.arrays[operand].type.size
        if self.consecutive == "planes":
            return super().at(operand, plane[:-1], position).advance(plane[-1], size)
        return super().at(operand, plane, constant(INT64, 0)).advance(position, size)

    def _fill_bundle(self, outer: Sequence[Value], planes: _Range, owned: _Range, tried: _Range) -> None:
        for position in loop(*owned):
            self._clear(self.at(RESULT, [*outer, planes.start], position), planes.length)
        for source in loop(*tried):
            for last in _in_fours(*planes, apart=False):
                self._send([*outer, last], source, owned)

    def _fill_plane(self, plane: Sequence[Value], owned: _Range, tried: _Range) -> None:
        if self.consecutive:
            self._clear(self.at(RESULT, plane, owned.start), owned.length)
        else:
            for position in loop(*owned):
                self.at(RESULT, plane, position).store(constant(self.arrays[RESULT].type, 0))
        for source in _in_fours(*tried, apart=not self.in_order):
            self._send(plane, source, owned)

    def _clear(self, start: Pointer, count: Value) -> None:
        element = self.arrays[RESULT].type
        lanes = max(isa().vector_bytes // element.size, 1)
        whole = count - count % lanes
        for first, stop, step in ((0, whole, lanes), (whole, count, 1)):
            for place in loop(first, stop, step):
                start.advance(place, element.size).store(splat(constant(element, 0), step))

    def _send(self, plane: Sequence[Value], source: Value, owned: _Range) -> None:
        index, wide = convert(self.load(INDICES, plane, source), INT64), self.accumulator
        is_owned = convert(index - owned.start, UINT64) < convert(owned.length, UINT64)
        for _ in when(self.banded or is_owned):
            value, result = self.load(VALUES, plane, source), self.at(RESULT, plane, index)
            if self.banded:
                # A branch would often be mispredicted.
                result = result.where(is_owned, local(8))
            result.store(result.reload(wide) + convert(value, wide) if wide else value)


def _in_fours(start: Value, stop: Value, *, apart: bool) -> Iterator[Value]:
    """A loop whose body is written out four times, for neighbours or else for one from each quarter."""
    quarter = maximum(stop - start, 0) >> 2
    for step in loop(0, quarter):
        for part in range(4):
            yield start + (quarter * part + step if apart else step * 4 + part)
    yield from loop(start + quarter * 4, stop)
