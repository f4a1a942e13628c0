"""What the scatters share. The pooled axes count as one, and a *plane* is a position along all the others."""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.indices import FlatAxis
from poolkit._lang import CACHE_LINE, Parameter, Pointer, Type, Value, any_lane, array, trap, when
from poolkit._plan.builder import View

VALUES, INDICES, RESULT = range(3)

# Planes are cut into bundles until there are this many to share out. Longer ones read in longer runs.
_ENOUGH_UNITS = 8


class Planes(NamedTuple):
    """The strides of an array, split into those of its planes and those within a plane."""

    type: Type
    strides: tuple[Parameter, ...]  # of the axes that are not pooled
    flat: FlatAxis

    @staticmethod
    def of(view: View, axes: Sequence[int], planes: Sequence[int]) -> "Planes":
        strides = tuple(map(Parameter, [view.strides[axis] for axis in planes] or [0]))
        return Planes(view.type, strides, FlatAxis.of(view.shape, view.strides, axes))


def plane_axes(result: View, axes: Sequence[int]) -> list[int]:
    return [axis for axis in result.order if axis not in axes and result.shape[axis] > 1]


def bundle_width(planes: int, size: int, units: int) -> int:
    """Returns how many adjoining planes form a bundle, given this many other units of work.

    A bundle is whole cache lines, so that threads share none.
    """
    line = CACHE_LINE // size
    return min(ceil_divide(planes, line * ceil_divide(_ENOUGH_UNITS, units)) * line, planes)


def trap_if_out_of_range(index: Value, flat: FlatAxis) -> None:
    """Makes a GPU's kernel fail unless each lane names one of the positions, or is -1."""
    is_stray = ~flat.holds(index)
    for _ in when(any_lane(is_stray & index.differs(-1) if index.type.kind == "int" else is_stray)):
        trap()


@frozen
class ScatterKernel:
    arrays: tuple[Planes, ...]
    accumulator: Type | None  # None if the last value wins
    grid: Grid

    def at(self, operand: int, plane: Sequence[Value], position: Value) -> Pointer:
        pointer, (_, strides, flat) = array(operand), self.arrays[operand]
        for coordinate, stride in zip(plane, strides, strict=False):
            pointer = pointer.advance(coordinate, stride.get())
        return pointer.advance(flat.offset(position))

    def load(self, operand: int, plane: Sequence[Value], position: Value) -> Value:
        return self.at(operand, plane, position).load(self.arrays[operand].type)
