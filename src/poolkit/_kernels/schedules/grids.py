"""From numbered units of work to their coordinates in a grid, whose extents are parameters."""

from collections.abc import Hashable, Iterator, Sequence

from poolkit._lang import (
    INT64,
    UINT32,
    UINT64,
    Integer,
    Type,
    Value,
    Variable,
    convert,
    loop,
    minimum,
    parameter,
    repeat_while,
    select,
    when,
)
from poolkit._targets.base import BLOCK_THREADS


def grid_parameters(extents: Sequence[int]) -> dict[Hashable, int]:
    """A GPU has no divider. Below 2**31, multiplying by a rounded-up reciprocal gives the exact quotient."""
    parameters: dict[Hashable, int] = {}
    units = 1
    for axis, extent in enumerate(extents):
        shift = 31 + (extent - 1).bit_length()
        parameters |= {
            ("grid", axis): extent,
            ("shift", axis): shift,
            ("reciprocal", axis): -(-(1 << shift) // extent),
        }
        units *= extent
    return {**parameters, "units": units}


def coordinates(unit: Value, rank: int) -> list[Value]:
    found: list[Value] = []
    for axis in range(rank - 1, 0, -1):
        extent = parameter(("grid", axis), unit.type)
        if unit.type == INT64:
            quotient = unit // extent
        else:
            factors = (convert(unit, UINT32), parameter(("reciprocal", axis), UINT32))
            product = convert(factors[0], UINT64) * convert(factors[1], UINT64)
            quotient = convert(product >> parameter(("shift", axis), UINT64), unit.type)
        found.insert(0, unit - quotient * extent)
        unit = quotient
    return [unit, *found][:rank]


def walk(begin: Value, end: Value, rank: int, position: Type) -> Iterator[list[Value]]:
    """A CPU thread's units. Only the first costs divisions; the rest are counted off like an odometer."""
    *wheels, first = (Variable(convert(coordinate, position)) for coordinate in coordinates(begin, rank))
    left = Variable(end - begin)
    for _ in repeat_while(lambda: left.get() > 0):
        outer, start = [wheel.get() for wheel in wheels], first.get()
        run = minimum(parameter(("grid", rank - 1)) - convert(start, INT64), left.get())
        for inner in loop(start, start + convert(run, position)):
            yield [*outer, inner]
        left.set(left.get() - run)
        first.set(0)
        carry: Integer = 1
        for axis in reversed(range(rank - 1)):
            turned = outer[axis] + carry
            wraps = turned.equals(parameter(("grid", axis), position))
            wheels[axis].set(select(wraps, 0, turned))
            carry = convert(wraps, position)


def own_unit(block: Value, thread: Value, rank: int, position: Type, team: int = 1) -> Iterator[list[Value]]:
    """A GPU thread's unit, which it shares with its team, if there is one left for it."""
    unit = convert(block, position) * (BLOCK_THREADS // team) + convert(thread // team, position)
    for _ in when(unit < parameter("units", position)):
        yield coordinates(unit, rank)
