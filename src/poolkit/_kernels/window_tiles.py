"""Tiles of results whose windows overlap, with the elements under them numbered as slots.

The slots of a tile form a dense box in row-major order, padding included, so a window is always the same set
of offsets from its first slot. Along a dilated axis, only windows whose taps coincide share a tile: every so
many results, from some phase on. A tile therefore has no gaps, whatever the dilation.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit._geometry import taps_before
from poolkit._kernels.grid import Grid
from poolkit._kernels.padding import Padding, filled
from poolkit._lang import (
    Condition,
    Constant,
    Integer,
    Parameter,
    Pointer,
    Type,
    Value,
    array,
    as_type,
    constant,
    loop,
    maximum,
    minimum,
    when,
)


class TileAxis(NamedTuple):
    """One pooled axis."""

    # In the tile.
    size: Parameter  # the taps of a window
    step: Parameter | Constant  # the slots from one window to the next
    tile: Parameter  # the results
    slot_stride: Parameter | Constant
    tap_stride: Parameter

    # In the arrays.
    first: Parameter  # the position of the first window's first tap
    stride: Parameter
    dilation: Parameter | Constant
    phases: Parameter | None  # the distance between a tile's results, unless they are neighbours
    results: Parameter
    padding: Padding | None  # None if no window meets any
    strides: tuple[Parameter, ...]  # of each array


class Tiles(NamedTuple):
    """The tiles of a whole loop nest. Each is one unit of the grid."""

    axes: tuple[TileAxis, ...]  # in row-major order
    grid: Grid
    coordinates: tuple[int, ...]  # for each axis, where the grid has its tile's number; its phase follows
    batch: tuple[tuple[int, tuple[Parameter, ...]], ...]  # the grid's other coordinates, with their strides
    first_tap: Parameter  # the number of a window's first slot, since taps that never count are cut off
    types: tuple[Type, ...]  # of each array
    sources: int
    position: Type

    @property
    def skips_padding(self) -> bool:
        return any(axis.padding and axis.padding.mode == "skip" for axis in self.axes)

    def tile(self, unit: Sequence[Value]) -> Iterator["Tile"]:
        """Traces the body for the tile at these coordinates, unless its phase has run out of results."""
        tile = Tile(self, unit)
        is_left = [count > 0 for axis, count in zip(self.axes, tile.results, strict=True) if axis.phases]
        for _ in when(functools.reduce(operator.and_, is_left, True)):
            yield tile

    def offset(self, steps: Sequence[Integer]) -> Integer:
        """Converts a distance along each axis to a distance in slots."""
        return sum(step * axis.slot_stride.get() for axis, step in zip(self.axes, steps, strict=True))

    def first_slot(self, place: Sequence[Integer]) -> Integer:
        """Returns the slot at which the window of a tile's result begins."""
        return self.offset([along * axis.step.get() for axis, along in zip(self.axes, place, strict=True)])

    def tap(self, offset: Value) -> Value:
        """Returns the number of the tap that lies this many slots past the start of its window."""
        tap = self.first_tap.get()
        for axis in self.axes:
            along = offset // axis.slot_stride.get()
            tap += as_type(along, tap.type) * axis.tap_stride.get()
            offset -= along * axis.slot_stride.get()
        return tap


class Tile:
    """One tile. A *place* is a position among its results, and a *spot* is a position among its slots."""

    def __init__(self, tiles: Tiles, unit: Sequence[Value]) -> None:
        self.tiles = tiles
        self._starts = [array(number) for number in range(len(tiles.types))]
        for coordinate, strides in tiles.batch:
            self._starts = [
                start.advance(unit[coordinate], stride.get())
                for start, stride in zip(self._starts, strides, strict=True)
            ]
        self.results: list[Value] = []  # how many it has along each axis
        self.lengths: list[Value] = []  # and how many slots their windows cover
        self._first_results: list[Value] = []
        for axis, coordinate in zip(tiles.axes, tiles.coordinates, strict=True):
            first = unit[coordinate] * axis.tile.get()
            if axis.phases:
                phases = axis.phases.get()
                first = first * phases + unit[coordinate + 1]
                left = (axis.results.get() - first + (phases - 1)) // phases
            else:
                left = axis.results.get() - first
            self._first_results.append(first)
            self.results.append(minimum(left, axis.tile.get()))
            self.lengths.append((self.results[-1] - 1) * axis.step.get() + axis.size.get())

    def elements(self) -> Iterator[tuple[Integer, "TileElement"]]:
        """Loops over the slots and their elements on a CPU. Only the ends of a row test for padding."""
        axis, length = self.tiles.axes[-1], self.lengths[-1]
        ends = [constant(length.type, 0), length]
        if axis.padding:
            origin = self._first_results[-1] * axis.stride.get() + axis.first.get()
            limits = (0, axis.padding.extent.get())
            ends[1:1] = [
                taps_before(each, origin, length, axis.dilation.get(), maximum, minimum) for each in limits
            ]
        for outer in nested(self.lengths[:-1]):
            for part, (start, stop) in enumerate(itertools.pairwise(ends)):
                for along in loop(start, stop):
                    yield (
                        self.tiles.offset([*outer, along]),
                        self.element([*outer, along], is_in_row=part == 1),
                    )

    def element(self, spot: Sequence[Integer], *, is_in_row: bool = False) -> "TileElement":
        """Returns the element at a spot within the tile's `lengths`.

        `is_in_row` says that it is known not to be padding along the last axis.
        """
        pointers, padded = self._starts[: self.tiles.sources], []
        for axis, first, along in zip(self.tiles.axes, self._first_results, spot, strict=True):
            position = first * axis.stride.get() + axis.first.get() + along * axis.dilation.get()
            if axis.padding and not (is_in_row and axis is self.tiles.axes[-1]):
                padded.append((axis.padding, axis.padding.holds(position)))
                position = axis.padding.source(position)
            pointers = [
                pointer.advance(position, stride.get())
                for pointer, stride in zip(pointers, axis.strides, strict=False)
            ]
        return TileElement(pointers, self.tiles.types, padded)

    def nearest_element(self, spot: Sequence[Integer]) -> "TileElement":
        """Returns the element at any spot, which is clamped to the tile's `lengths`."""
        return self.element(
            [minimum(length - 1, along) for length, along in zip(self.lengths, spot, strict=True)]
        )

    def has(self, place: Sequence[Integer]) -> Value:
        """Whether the tile has a result at this place. One at the array's end has fewer than the others."""
        is_within = [count > along for count, along in zip(self.results, place, strict=True)]
        return functools.reduce(Value.__and__, is_within)

    def store(self, place: Sequence[Integer], values: Sequence[Value]) -> None:
        for number, value in enumerate(values, self.tiles.sources):
            pointer = self._starts[number]
            for axis, first, along in zip(self.tiles.axes, self._first_results, place, strict=True):
                position = first + along * (axis.phases.get() if axis.phases else 1)
                pointer = pointer.advance(position, axis.strides[number].get())
            pointer.store(value)


class TileElement(NamedTuple):
    pointers: Sequence[Pointer]
    types: Sequence[Type]
    # Each axis with padding, and whether the element lies inside that axis.
    padded: Sequence[tuple[Padding, Condition]]

    def load(self, operand: int) -> Value:
        return filled(self.pointers[operand].load(self.types[operand]), operand, self.padded)

    def is_valid(self) -> Condition:
        """Whether the element counts, which all do but padding that is skipped."""
        skipped = [is_inside for padding, is_inside in self.padded if padding.mode == "skip"]
        return functools.reduce(operator.and_, skipped, True)


def nested(counts: Sequence[Integer]) -> Iterator[list[Integer]]:
    """Traces nested loops, the last innermost. A count that is known at trace time must be 1."""
    if not counts:
        yield []
        return
    for outer in nested(counts[:-1]):
        for position in loop(0, counts[-1]) if isinstance(counts[-1], Value) else [0]:
            yield [*outer, position]
