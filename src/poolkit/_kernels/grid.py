"""Maps numbered units of work to their coordinates in a grid, whose extents are parameters."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._kernels.reciprocal import Reciprocal
from poolkit._lang import (
    INT64,
    Integer,
    Parameter,
    Type,
    Value,
    Variable,
    convert,
    loop,
    minimum,
    repeat_while,
    select,
    when,
)
from poolkit._runtime.base import BLOCK_THREADS


class _GridAxis(NamedTuple):
    extent: Parameter
    reciprocal: Reciprocal


class Grid(NamedTuple):
    axes: tuple[_GridAxis, ...]
    units: Parameter
    team: int  # the GPU threads that share a unit

    @staticmethod
    def of(extents: Sequence[int], team: int = 1) -> "Grid":
        axes = tuple(_GridAxis(Parameter(extent), Reciprocal.of(extent)) for extent in extents)
        return Grid(axes, Parameter(math.prod(extents)), team)

    def coordinates(self, unit: Value) -> list[Value]:
        found: list[Value] = []
        for axis in reversed(self.axes[1:]):
            extent = axis.extent.get(unit.type)
            quotient = unit // extent if unit.type == INT64 else axis.reciprocal.divide(unit)
            found.insert(0, unit - quotient * extent)
            unit = quotient
        return [unit, *found]

    def iterate(self, begin: Value, end: Value, position: Type) -> Iterator[list[Value]]:
        """Loops over a CPU thread's units.

        Only the first takes divisions; the rest are counted up like an odometer.
        """
        *index, first = (Variable(convert(coordinate, position)) for coordinate in self.coordinates(begin))
        left = Variable(end - begin)
        for _ in repeat_while(lambda: left.get() > 0):
            outer, start = [coordinate.get() for coordinate in index], first.get()
            run = minimum(self.axes[-1].extent.get() - convert(start, INT64), left.get())
            for inner in loop(start, start + convert(run, position)):
                yield [*outer, inner]
            left.set(left.get() - run)
            first.set(0)
            carry: Integer = 1
            for axis in reversed(range(len(index))):
                advanced = outer[axis] + carry
                wraps = advanced.equals(self.axes[axis].extent.get(position))
                index[axis].set(select(wraps, 0, advanced))
                carry = convert(wraps, position)

    def own_unit(self, block: Value, thread: Value, position: Type) -> Iterator[list[Value]]:
        """Yields the coordinates of a GPU thread's unit, if there is one left for it."""
        unit = convert(block, position) * BLOCK_THREADS + convert(thread, position)
        for _ in when(unit < self.units.get(position)):
            yield self.coordinates(unit)
