"""The box of results that a block makes, and the way from a place in that box to the arrays.

The last tile along an axis is shifted inward. So every tile is full, and only its halo can leave the array.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.padding import Padding, filled
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.windows import WindowBounds, WindowSpec
from poolkit._lang import (
    Condition,
    Parameter,
    Pointer,
    Value,
    array,
    constant,
    convert,
    cse,
    gather_lanes,
    minimum,
    shuffle,
    splat,
)
from poolkit._lang.nvptx import assume, store_if
from poolkit._plan import stencils
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import require
from poolkit._runtime.base import BLOCK_THREADS
from poolkit._schedules.gpu import operands
from poolkit._schedules.gpu.shared_memory import Index, Place


class Side(NamedTuple):
    """A tile along one axis. Along the lanes' axis, it counts vectors."""

    groups: int
    sources: range  # their offsets from the position of the first group
    results: int
    is_whole: bool = False  # It covers an axis whose extent is compiled in, and so holds no padding.

    @staticmethod
    def of(axis: Axis, groups: int, *, is_whole: bool = False) -> "Side":
        start, stop = axis.reach.start, (groups - 1) * axis.source_step + axis.reach.stop
        if is_whole:
            start, stop = max(start, 0), groups * axis.source_step + axis.input_tail
        return Side(groups, range(start, stop), groups * axis.result_step, is_whole)


class Lanes(NamedTuple):
    """The planes or channels that a thread works on at once, which share its indices and registers."""

    width: int
    axis: int
    adjacent: bool  # If not, each lane has its own part of the tile, so that scalar accesses coalesce.

    @property
    def together(self) -> int:
        """How many of them one access can take."""
        return self.width if self.adjacent else 1

    def spans(self, sides: Sequence[Side]) -> list[int]:
        """Returns a tile's stride groups along each axis."""
        return [side.groups * (self.width if number == self.axis else 1) for number, side in enumerate(sides)]


class Tile(NamedTuple):
    stencil: Stencil
    grid: Grid
    sides: tuple[Side, ...]
    lanes: Lanes
    paddings: tuple[Padding | None, ...]
    known: tuple[tuple[Parameter, int], ...]  # the parameters that are compiled in, with their values

    @staticmethod
    def of(nest: LoopNest, sides: Sequence[Side], lanes: Lanes) -> "Tile":
        require(not nest.traits.loads_results, "it reads nothing at the results' positions")
        accessed = [
            operands.operand(nest, each, lanes.together, along_row=False) for each in range(len(nest.arrays))
        ]
        spans = dict(enumerate(lanes.spans(sides)))
        stencil = operands.make_stencil(nest, (), spans, accessed)
        types = [each.type for each in nest.arrays[: nest.sources]]
        paddings, known = [], []
        for dimension, axis, side in zip(nest.dimensions, stencil.axes, sides, strict=True):
            # A gradient's sources are the windows.
            pooled = dimension.reduced and dimension.reduced._replace(extent=dimension.sources)
            paddings.append(pooled and pooled.padding(types))
            if side.is_whole and axis.spec:
                known += [(each, each.argument) for each in (axis.results, axis.spec.extent, axis.spec.after)]
        tiles = [ceil_divide(stencils.groups(nest, each), spans[n]) for n, each in enumerate(nest.dimensions)]
        return Tile(
            stencil,
            Grid.of(tiles, BLOCK_THREADS),
            tuple(sides),
            lanes,
            tuple(paddings),
            tuple(known),
        )

    def at(self, block: Value) -> "PlacedTile":
        return cse((id(self), block.text), lambda: PlacedTile(self, block))


class PlacedTile:
    """One block's tile. A source's place counts from the tile's first source, and a result's likewise."""

    def __init__(self, tile: Tile, block: Value) -> None:
        self.tile, self.stencil = tile, tile.stencil
        position = self.stencil.position
        for parameter, number in tile.known:
            assume(parameter.get().equals(number))
        # The first group along each axis, and where it would lie if the last tile were not shifted.
        self._origin: list[Value] = []
        self._unshifted: list[Value] = []
        coordinates = tile.grid.coordinates(convert(block, position))
        for axis, side, coordinate in zip(self.stencil.axes, tile.sides, coordinates, strict=True):
            first = constant(position, 0) if side.is_whole else coordinate * axis.tile
            self._unshifted.append(first)
            self._origin.append(first if side.is_whole else minimum(first, axis.groups.get() - axis.tile))

    def position(self, number: int, index: Index, *, of_source: bool) -> Value:
        first, offset = self._position(number, index, of_source=of_source)
        return first + offset

    def holds(self, number: int, index: Index) -> Condition:
        """Whether a source lies inside the array along a pooled axis."""
        padding, ends = self.tile.paddings[number], self._ends(number, index)
        assert padding
        return padding.holds(self.position(number, index, of_source=True), **ends)

    def bounds(self, place: Place) -> list[WindowBounds]:
        """Returns a result's windows along each pooled axis."""
        return [
            self.window(number, index, axis.original)
            for number, (axis, index) in enumerate(zip(self.stencil.axes, place, strict=True))
            if axis.original
        ]

    def window(self, number: int, index: Index, spec: WindowSpec) -> WindowBounds:
        """Returns the window of a result, or of a gradient's source. Most are known to meet no padding."""
        axis, side = self.stencil.axes[number], self.tile.sides[number]
        first = index.offset + (side.sources.start if axis.transposed else 0)
        window, tail = axis.window, -axis.output_tail if axis.transposed else axis.input_tail
        is_inside = (
            spec is axis.spec
            and first * window.stride >= window.before
            and (first + index.most) * window.stride + window.lead < axis.tile * window.stride + tail
        )
        return spec.bounds(self.position(number, index, of_source=axis.transposed), inside=is_inside)

    def load(self, operand: int, place: Place, along: int = 0) -> Value:
        """Loads a vector of sources. Padding that is skipped repeats the nearest element.

        A thread's places differ most often `along` one axis, so all other steps to an address are shared.
        """
        element, _, chunk, *_ = self.stencil.operands[operand]
        vectors = [each.load(element, chunk or 1) for each in self._pointers(operand, place, along)]
        loaded = gather_lanes([(vector, lane) for vector in vectors for lane in range(vector.lanes)])
        pooled = [(each, self.holds(n, place[n])) for n, each in enumerate(self.tile.paddings) if each]
        return filled(loaded, operand, pooled)

    def store(self, place: Place, results: Sequence[Value], *, is_exact: bool) -> None:
        """Stores a vector of results.

        Where two tiles overlap, both store only if `is_exact` says that their bits are equal.
        """
        wanted: Condition = True
        for number, (axis, side, index) in enumerate(
            zip(self.stencil.axes, self.tile.sides, place, strict=True)
        ):
            position = self.position(number, index, of_source=False)
            if index.offset + index.most >= side.results - axis.output_tail:
                wanted = (position < axis.results.get()) & wanted
            if axis.spec and not (is_exact or side.is_whole):
                wanted = (position >= self._unshifted[number] * axis.result_step) & wanted
        for operand, result in enumerate(results, self.stencil.sources):
            vector, pointers = splat(result, self.tile.lanes.width), self._pointers(operand, place)
            chunk = vector.lanes // len(pointers)
            for number, pointer in enumerate(pointers):
                part = shuffle(vector, range(number * chunk, (number + 1) * chunk))
                if isinstance(wanted, Value):
                    store_if(wanted, pointer, part, is_shared=False)
                else:
                    pointer.store(part)

    def _position(self, number: int, index: Index, *, of_source: bool) -> tuple[Value, int]:
        """Returns a position as two parts: one that a thread computes once, and a constant."""
        axis, lanes = self.stencil.axes[number], self.tile.lanes
        index = index.scaled(lanes.together if number == lanes.axis else 1)
        origin = self._origin[number] * (axis.source_step if of_source else axis.result_step)
        start = self.tile.sides[number].sources.start if of_source else 0
        return origin + convert(index.own, origin.type), start + index.offset

    def _ends(self, number: int, index: Index) -> dict[str, bool]:
        """Returns which ends of the array a source may pass, in some thread of some block."""
        axis, offset = self.stencil.axes[number], self.tile.sides[number].sources.start + index.offset
        certain = axis.tile * axis.source_step + axis.input_tail
        return {"may_precede": offset < 0, "may_follow": offset + index.most >= certain}

    def _pointers(self, operand: int, place: Place, along: int = 0) -> list[Pointer]:
        """Returns the addresses of a vector's chunks.

        The steps that a thread's places share are taken first.
        """
        stencil, lanes, of_source = self.stencil, self.tile.lanes, operand < self.stencil.sources
        shared_steps, own_steps = [], []
        for number, (index, padding) in enumerate(zip(place, self.tile.paddings, strict=True)):
            first, offset = self._position(number, index, of_source=of_source)
            if of_source and padding and any((ends := self._ends(number, index)).values()):
                own_steps.append((padding.source(first + offset, **ends), number))
                continue
            shared_steps.append((first, number))
            if offset:
                own_steps.append((constant(first.type, offset), number))
        own_steps.sort(key=lambda step: (step[1] == along, -step[1]))
        apart = 1 if lanes.adjacent else self.tile.sides[lanes.axis].groups
        pointers = []
        for lane in range(0, lanes.width, stencil.operands[operand].chunk or 1):
            pointer = array(operand)
            to_lane = [(constant(stencil.position, lane * apart), lanes.axis)] if lane else []
            for count, number in (*shared_steps, *to_lane, *own_steps):
                pointer = pointer.advance(count, stencil.stride(operand, number))
            pointers.append(pointer)
        return pointers
