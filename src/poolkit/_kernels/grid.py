"""From numbered units of work to their coordinates in a grid, whose extents are parameters."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._lang import (
    INT64,
    UINT32,
    UINT64,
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
    """A GPU has no divider. Below 2**31, multiplying by a rounded-up reciprocal gives the exact quotient."""

    extent: Parameter
    reciprocal: Parameter
    shift: Parameter


class Grid(NamedTuple):
    axes: tuple[_GridAxis, ...]
    units: Parameter
    subwarp: int  # the GPU threads that share a unit

    @staticmethod
    def of(extents: Sequence[int], subwarp: int = 1) -> "Grid":
        axes = []
        for extent in extents:
            shift = 31 + (extent - 1).bit_length()
            reciprocal = Parameter(ceil_divide(1 << shift, extent), UINT32)
            axes.append(_GridAxis(Parameter(extent), reciprocal, Parameter(shift, UINT64)))
        return Grid(tuple(axes), Parameter(math.prod(extents)), subwarp)

    def coordinates(self, unit: Value) -> list[Value]:
        found: list[Value] = []
        for axis in reversed(self.axes[1:]):
            extent = axis.extent.get(unit.type)
            if unit.type == INT64:
                quotient = unit // extent
            else:
                factors = (convert(unit, UINT32), axis.reciprocal.get())
                product = convert(factors[0], UINT64) * convert(factors[1], UINT64)
                quotient = convert(product >> axis.shift.get(), unit.type)
            found.insert(0, unit - quotient * extent)
            unit = quotient
        return [unit, *found]

    def iterate(self, begin: Value, end: Value, position: Type) -> Iterator[list[Value]]:
        """A CPU thread's units. Only the first costs divisions; the rest are counted off like an odometer."""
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
        """A GPU thread's unit, if there is one left for it."""
        first = convert(block, position) * (BLOCK_THREADS // self.subwarp)
        unit = first + convert(thread // self.subwarp, position)
        for _ in when(unit < self.units.get(position)):
            yield self.coordinates(unit)
