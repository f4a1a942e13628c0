"""Copies a box of an array as `numpy.pad` would extend it.

for position in the box's outer axes:    # on a GPU, a thread per element
    for element before the array:  box[position, element] = source[source_of(position), source_of(element)]
    for vector within it:          box[position, vector] = source[source_of(position), vector]
    for element after it:          as before it
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poolkit._boundary import Boundary, mode_of, source_of
from poolkit._frozen import frozen
from poolkit._kernels.grid import Grid
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import (
    INT64,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    array,
    clamp,
    constant,
    loop,
    maximum,
    select,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder, View
from poolkit._runtime.base import Phase


class _Axis(NamedTuple):
    mode: str  # "skip" if the box lies within the array
    start: Parameter
    length: Parameter
    extent: Parameter
    strides: tuple[Parameter, Parameter]
    number: Parameter | None
    rank: int  # among the axes that hold numbers; in a corner, the last one's holds


def schedule(
    plan: PlanBuilder, source: View, box: View, starts: Sequence[int], boundaries: Mapping[int, Boundary]
) -> None:
    """Fills `box`, which begins at `starts` in the source and leaves it only along `boundaries`' axes."""
    numbered = [axis for axis in sorted(boundaries) if mode_of(boundaries[axis]) == "number"]
    axes = []
    for axis in box.order:
        boundary = boundaries.get(axis, "skip")
        start, length, extent = map(Parameter, (starts[axis], box.shape[axis], source.shape[axis]))
        strides = (Parameter(source.strides[axis]), Parameter(box.strides[axis]))
        number = None if isinstance(boundary, str) else Parameter(boundary, source.type)
        rank = numbered.index(axis) if number else 0
        axes.append(_Axis(mode_of(boundary), start, length, extent, strides, number, rank))
    inner, size, lanes = box.order[-1], source.type.size, 1
    if source.strides[inner] == box.strides[inner] == size and not plan.isa.is_gpu:
        lanes = power_of_two_within(min(plan.isa.vector_bytes // size, box.shape[inner]))
    grid = Grid.of([box.shape[axis] for axis in box.order[: None if plan.isa.is_gpu else -1]] or [1])
    kernel = Pad(tuple(axes), unsigned(source.type.bits), lanes, grid)
    plan.launch(kernel, grid, [source._replace(shape=box.shape), box], lanes=lanes)


class _Place(NamedTuple):
    source: Pointer
    box: Pointer
    numbers: tuple[tuple[int, Value, Parameter], ...] = ()  # by rank: where each one holds


@frozen
class Pad:
    axes: tuple[_Axis, ...]
    element: Type
    lanes: int
    grid: Grid

    def phases(self) -> Sequence[Phase]:
        return [self._trace_thread]

    def _trace_thread(self, block: Value, thread: Value) -> None:
        for steps in self.grid.own_unit(block, thread, INT64):
            self._copy(self._place(self.axes, steps), 1)

    def trace(self, begin: Value, end: Value) -> None:
        *outer, row = self.axes
        start, length = row.start.get(), row.length.get()
        low = clamp(-start, 0, length)
        high = clamp(row.extent.get() - start, low, length)
        inside = row._replace(mode="skip", number=None)
        for steps in self.grid.iterate(begin, end, INT64):
            place, rest = self._place(outer, steps), high - (high - low) % self.lanes
            for step in loop(constant(INT64, 0), low):
                self._copy(_moved(place, row, step), 1)
            for step in loop(low, rest, self.lanes):
                self._copy(_moved(place, inside, step), self.lanes)
            has_vector = rest > low
            for _ in when(self.lanes > 1 and has_vector):
                self._copy(_moved(place, inside, high - self.lanes), self.lanes)
            for step in loop(select(has_vector, high, low), length):
                self._copy(_moved(place, row, step), 1)

    def _place(self, axes: Sequence[_Axis], steps: Sequence[Value]) -> _Place:
        place = _Place(array(0), array(1))
        for axis, step in zip(axes, steps, strict=False):
            place = _moved(place, axis, step)
        return place

    def _copy(self, place: _Place, lanes: int) -> None:
        value = place.source.load(self.element, lanes)
        for _, holds, number in sorted(place.numbers, key=lambda each: each[0]):
            value = select(holds, number.get(self.element), value)
        place.box.store(value)


def _moved(place: _Place, axis: _Axis, step: Value) -> _Place:
    position, numbers = axis.start.get() + step, place.numbers
    if axis.mode != "skip":
        # Most positions lie inside, and need no division.
        found, extent = Variable(position), axis.extent.get()
        for _ in when((position < 0) | (position >= extent)):
            found.set(source_of(position, extent, axis.mode, select))
        source = found.get()
        position, numbers = (
            maximum(source, 0),
            (*numbers, *([(axis.rank, source < 0, axis.number)] if axis.number else [])),
        )
    strides = [stride.get() for stride in axis.strides]
    return _Place(place.source.advance(position, strides[0]), place.box.advance(step, strides[1]), numbers)
