"""A GPU's scatter. Each result heads a linked list of its sources, ended by -1. Only the list's order varies.

thread per source:
    links[source] = exchange(heads[indices[source]], source)
thread per result:
    result = the sum of its listed values in ascending order, or the last of them
"""

import math
from collections.abc import Iterator, Sequence

from poolkit._frozen import frozen
from poolkit._geometry import extents_of
from poolkit._kernels.grid import Grid
from poolkit._lang import (
    INT64,
    UINT64,
    Type,
    Value,
    Variable,
    constant,
    convert,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    unless,
    when,
)
from poolkit._plan.builder import PlanBuilder, View, position_type
from poolkit._runtime.base import Phase
from poolkit._schedules import dispatch
from poolkit._schedules.scatter.base import (
    INDICES,
    RESULT,
    VALUES,
    Planes,
    ScatterKernel,
    plane_axes,
    trap_if_out_of_range,
)

HEADS, LINKS = RESULT + 1, RESULT + 2


def schedule(
    plan: PlanBuilder, views: Sequence[View], axes: Sequence[int], accumulator: Type | None, *, traps: bool
) -> None:
    _schedule(plan, views, axes, accumulator, LinkOrTrap if traps else LinkSources, CollectSources)


def schedule_transposed(plan: PlanBuilder, views: Sequence[View], axes: Sequence[int]) -> None:
    """Copies each result back to the last of its sources, and sets the other values to 0."""
    dispatch.fill(plan, views[VALUES], 0)
    _schedule(plan, views, axes, None, LinkSources, ReturnToLast)


def _schedule(
    plan: PlanBuilder,
    views: Sequence[View],
    axes: Sequence[int],
    accumulator: Type | None,
    link: "type[LinkSources]",
    walk: "type[CollectSources]",
) -> None:
    values, _, result = views
    planes = plane_axes(result, axes)
    flat = sum(result.order.index(plane) < result.order.index(axes[-1]) for plane in planes)
    position = position_type(math.prod(values.shape), math.prod(result.shape))
    order = [
        *planes[:flat],
        *(axis for axis in range(len(result.shape)) if axis not in planes),
        *planes[flat:],
    ]
    views = [*views, *(plan.temporary(position, view.shape, order) for view in (result, values))]
    dispatch.fill(plan, views[HEADS], -1)
    arrays = tuple(Planes.of(view, axes, planes) for view in views)
    for kind, operand in ((link, VALUES), (walk, RESULT)):
        extents = list(extents_of(result.shape, planes))
        extents.insert(flat, arrays[operand].flat.length.argument)
        kernel = kind(arrays, accumulator, Grid.of(extents), position, flat)
        plan.launch(kernel, kernel.grid, views, lanes=1)


@frozen
class _Lists(ScatterKernel):
    position: Type
    flat: int  # the flat axis's place in the grid

    def own(self, block: Value, thread: Value) -> Iterator[tuple[list[Value], Value]]:
        for plane in self.grid.own_unit(block, thread, self.position):
            position = plane.pop(self.flat)
            yield plane, position


@frozen
class LinkSources(_Lists):
    def phases(self) -> Sequence[Phase]:
        return [self._link]

    def _link(self, block: Value, thread: Value) -> None:
        for plane, source in self.own(block, thread):
            index = self._index(plane, source)
            for _ in when(self.arrays[RESULT].flat.holds(index)):
                self.at(LINKS, plane, source).store(self.at(HEADS, plane, index).exchange(source))

    def _index(self, plane: Sequence[Value], source: Value) -> Value:
        return self.load(INDICES, plane, source)


@frozen
class LinkOrTrap(LinkSources):
    def _index(self, plane: Sequence[Value], source: Value) -> Value:
        index = super()._index(plane, source)
        trap_if_out_of_range(index, self.arrays[RESULT].flat)
        return index


@frozen
class CollectSources(_Lists):
    def phases(self) -> Sequence[Phase]:
        return [self._collect]

    def _listed(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        source = Variable(self.load(HEADS, plane, result))
        for _ in repeat_while(lambda: source.get() >= 0):
            yield source.get()
            source.set(self.load(LINKS, plane, source.get()))

    def _collect(self, block: Value, thread: Value) -> None:
        stored, wide = self.arrays[RESULT].type, self.accumulator
        for plane, result in self.own(block, thread):
            held = Variable(constant(wide or stored, 0))
            for source in self._in_order(plane, result) if wide else self._last(plane, result):
                value = self.load(VALUES, plane, source)
                held.set(held.get() + convert(value, wide) if wide else value)
            self.at(RESULT, plane, result).store(convert(held.get(), stored))

    def _last(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        last = Variable(constant(self.position, -1))
        for source in self._listed(plane, result):
            last.set(maximum(last.get(), source))
        for _ in when(last.get() >= 0):
            yield last.get()

    def _in_order(self, plane: Sequence[Value], result: Value) -> Iterator[Value]:
        """Loops over a result's sources in ascending order.

        A short list is searched for each next source. For a long one, reading every index is quicker.
        """
        count, every = Variable(constant(INT64, 0)), self.arrays[VALUES].flat.length
        for _ in self._listed(plane, result):
            count.set(count.get() + 1)
        length, sources = count.get(), every.get(self.position)
        short = minimum(length, 2**31) * minimum(length, 2**31) <= every.get()
        for _ in when(short):
            previous = Variable(constant(self.position, -1))
            for _ in loop(0, length):
                least = Variable(sources)
                for source in self._listed(plane, result):
                    least.set(select(source > previous.get(), minimum(least.get(), source), least.get()))
                previous.set(least.get())
                yield least.get()
        for _ in unless(short):
            for source in loop(0, sources):
                for _ in when(
                    convert(self.load(INDICES, plane, source), UINT64).equals(convert(result, UINT64))
                ):
                    yield source


@frozen
class ReturnToLast(CollectSources):
    def _collect(self, block: Value, thread: Value) -> None:
        for plane, result in self.own(block, thread):
            for source in self._last(plane, result):
                self.at(VALUES, plane, source).store(self.load(RESULT, plane, result))
