"""One unit of a stencil's work: a line of lanes, at a few positions along each leading axis."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from poolkit._kernels.courses import Cell, Course, Covering, Rolled, Unrolled
from poolkit._kernels.frames import Span
from poolkit._kernels.lines import Line
from poolkit._kernels.reducers import Fold, State
from poolkit._kernels.stencil import Stencil
from poolkit._lang import Condition, Integer, Pointer, Value, loop, minimum, remember, when


class Stop(NamedTuple):
    """A result position along one leading axis."""

    course: Course
    position: Value
    exists: Condition = True


def first_base(stencil: Stencil, number: int, tile: Value) -> Value:
    """The last tile is shifted inward, and so computes some results a second time."""
    size = stencil.axes[number].tile
    return tile if size == 1 else minimum(tile * size, stencil.extent("bases", number) - size)


def bases_of(stencil: Stencil, tiles: Sequence[Value]) -> Iterator[list[Value]]:
    """Loops over the bases in a tile."""
    if not tiles:
        yield []
        return
    number = len(tiles) - 1
    first, size = first_base(stencil, number, tiles[number]), stencil.axes[number].tile
    for outer in bases_of(stencil, tiles[:number]):
        for base in loop(first, first + size) if size > 1 else [first]:
            yield [*outer, base]


def stops(stencil: Stencil, number: int, tile: Value) -> Iterator[Stop]:
    axis, base = stencil.axes[number], first_base(stencil, number, tile)
    if axis.rolled:
        yield Stop(Covering(axis, base, base, base) if axis.spreads else Rolled(axis, base), base)
        return
    results = axis.tile * axis.result_step
    for offset in range(results):
        position = base * axis.result_step + offset
        exists = offset < results - axis.missing or position < stencil.extent("results", number)
        yield Stop(Unrolled(axis, base, offset, stencil.extent("sources", number)), position, exists)


def trace_tile(stencil: Stencil, tiles: Sequence[Value], line: Line) -> None:
    leading = [list(stops(stencil, number, tile)) for number, tile in enumerate(tiles)]
    for place in itertools.product(*leading):
        sites = [Site(stencil, place, line, course) for course in line.courses()]
        results = [stencil.reducer.finish(site.fold(stencil.reducer.fold()), site) for site in sites]
        store(stencil, place, line, results)


def store(stencil: Stencil, place: Sequence[Stop], line: Line, results: Sequence[Sequence[Value]]) -> None:
    """`results` holds the reducer's for each of the line's courses."""
    exists: Condition = True
    for stop in place:
        exists = stop.exists & exists
    for _ in when(exists):
        for operand, vectors in enumerate(zip(*results, strict=True), stencil.sources):
            line.store(operand, line.pointer(operand, [stop.position for stop in place]), vectors)


class Site:
    """What a reducer sees of one vector of results."""

    def __init__(self, stencil: Stencil, place: Sequence[Stop], line: Line, along_row: Course | None) -> None:
        self.stencil, self.place, self.line = stencil, place, line
        self.courses = [*(stop.course for stop in place), *([along_row] if along_row else [])]

    def fold(self, fold: Fold) -> State:
        frames = {number: axis.frame for number, axis in enumerate(self.stencil.axes) if axis.frame}
        # Ties go to the first in the array's order; anything else is best read in memory's.
        order = sorted(frames, key=lambda number: frames[number].rank if fold.label else number)

        if self.line.folds_row_last(fold):
            order.insert(0, order.pop())

        def descend(remaining: Sequence[int], cells: Mapping[int, Cell]) -> State:
            if not remaining:
                return fold.lift(_Element(self, cells))
            number = remaining[0]

            def visit(cell: Cell) -> State:
                state = descend(remaining[1:], {**cells, number: cell})
                if fold.label:
                    state = fold.label(state, cell.tap * frames[number].number("weight"))
                if fold.weigh and cell.window:
                    state = fold.weigh(state, cell.window())
                return fold.masked(cell.real, state)

            return self.courses[number].fold(fold, visit, self.line.lanes)

        return self.line.collect(fold, descend(order, {}))

    def spans(self) -> Sequence[Span]:
        return [
            course.span() for course, axis in zip(self.courses, self.stencil.axes, strict=False) if axis.whole
        ]

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        return self.line.anchor(operand, self.line.pointer(operand, [stop.position for stop in self.place]))


class _Element(NamedTuple):
    site: Site
    cells: Mapping[int, Cell]

    def load(self, operand: int) -> Value:
        site, line = self.site, self.site.line
        positions = [stop.position for stop in site.place]
        for number, cell in self.cells.items():
            if number < len(positions):
                assert isinstance(cell.place, Value)
                positions[number] = cell.place
        along_row = self.cells[len(positions)].place if len(positions) in self.cells else 0

        def trace() -> Value:
            return line.load(operand, line.pointer(operand, positions), along_row)

        return remember((line, operand, *map(str, positions), str(along_row)), trace)

    def is_real(self) -> Condition:
        real: Condition = True
        for cell in self.cells.values():
            real = cell.real & real
        return real

    def tap(self) -> Integer:
        tap: Integer = 0
        for number, cell in self.cells.items():
            frame = self.site.stencil.axes[number].frame
            assert frame
            tap = tap + cell.tap * frame.number("weight")
        return tap
