"""The transpose of a CPU's scatter that does not add: of repeated indices, only the last reads its element.

for bundle in this thread's share of the planes:
    marks[bundle] = 0
    for source in sources, for plane in bundle:
        values[plane, source], marks[plane, index] = result[plane, index], 1
    if any mark was met twice:
        for source in reversed(sources), for plane in bundle:
            values[plane, source] = 0 unless marks[plane, index]
            marks[plane, index] = 0
"""

import math
from collections.abc import Iterator, Sequence

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide, extents_of
from poolkit._kernels.grid import Grid
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    Parameter,
    Pointer,
    Value,
    Variable,
    array,
    constant,
    convert,
    loop,
    minimum,
    select,
    splat,
    unless,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder, View
from poolkit._schedules.scatter.base import (
    INDICES,
    RESULT,
    VALUES,
    Planes,
    ScatterKernel,
    bundle_width,
    plane_axes,
)

MARKS = RESULT + 1

_MARK = unsigned(8)


def schedule(plan: PlanBuilder, views: Sequence[View], axes: Sequence[int]) -> None:
    values = views[VALUES]
    planes = plane_axes(values, axes)
    arrays = tuple(Planes.of(view, axes, planes) for view in views)
    *outer, last = extents_of(values.shape, planes) or [1]
    is_across = bool(planes) and values.strides[planes[-1]] == values.type.size
    bundle = bundle_width(last, values.type.size, math.prod(outer)) if is_across else 1
    grid = Grid.of([*outer, ceil_divide(last, bundle)])
    marks = ceil_divide(arrays[RESULT].flat.length.argument * bundle, CACHE_LINE) * CACHE_LINE
    scratch = plan.temporary(_MARK, (grid.units.argument, marks))
    kernel = LastWins(
        arrays, None, grid, Parameter(bundle) if is_across else None, *map(Parameter, (last, marks))
    )
    plan.launch(kernel, grid, [*views, scratch], lanes=1, relative_cost=2)


@frozen
class LastWins(ScatterKernel):
    bundle: Parameter | None
    planes: Parameter  # along the last axis
    marks: Parameter  # of a unit

    def trace(self, begin: Value, end: Value) -> None:
        # A run of units shares the marks of its first, which so stay in the cache.
        marks, zero = array(MARKS).advance(begin, self.marks.get()), constant(_MARK, 0)
        for unit in self.grid.iterate(begin, end, INT64):
            for place in loop(0, self.marks.get(), CACHE_LINE):
                marks.advance(place).store(splat(zero, CACHE_LINE))
            repeated = Variable(zero)
            for plane, index, value, mark in self._sources(unit, marks, backward=False):
                value.store(self.load(RESULT, plane, index))
                repeated.set(repeated.get() | mark.reload(_MARK))
                mark.store(constant(_MARK, 1))
            for _ in when(repeated.get().differs(0)):
                for _, _, value, mark in self._sources(unit, marks, backward=True):
                    value.store(
                        select(mark.reload(_MARK).differs(0), value.reload(self.arrays[VALUES].type), 0)
                    )
                    mark.store(zero)

    def _sources(
        self, unit: Sequence[Value], marks: Pointer, *, backward: bool
    ) -> Iterator[tuple[list[Value], Value, Pointer, Pointer]]:
        """Yields the plane, index, value and mark of each source with a valid index.

        Other values become 0.
        """
        *outer, bundle = unit
        width, sources = self.bundle.get() if self.bundle else 1, self.arrays[VALUES].flat.length.get()
        first = bundle * width
        for count in loop(0, sources):
            source = sources - 1 - count if backward else count
            for last in loop(first, minimum(first + width, self.planes.get())) if self.bundle else [first]:
                plane = [*outer, last]
                index, value = (
                    convert(self.load(INDICES, plane, source), INT64),
                    self.at(VALUES, plane, source),
                )
                is_real = self.arrays[RESULT].flat.holds(index)
                for _ in when(is_real):
                    yield plane, index, value, marks.advance(last - first).advance(index, width)
                for _ in unless(is_real):
                    value.store(constant(self.arrays[VALUES].type, 0))
