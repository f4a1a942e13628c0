"""One unit of a stencil's work: a vector of lanes, at a few positions along each leading axis."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from poolkit._kernels.lanes import ChannelLanes, LaneLayout
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import AxisReduction, CoveringWindowLoop, Tap, TapLoop, UnrolledTaps
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    CACHE_LINE,
    Condition,
    Integer,
    Pointer,
    Value,
    array,
    cse,
    isa,
    loop,
    minimum,
    unless,
    when,
)

# Rows at a multiple of this pitch share cache sets, and a load from one waits for a store to another that is
# at the same place in its page. So each visit should finish a cache line, and slow stores should come last.
ALIASING_PITCH = 1 << 10


class OutputCoord(NamedTuple):
    """A result position along one leading axis."""

    reduction: AxisReduction
    position: Value
    exists: Condition = True


def first_group(stencil: Stencil, number: int, tile: Value) -> Value:
    """Returns a tile's first group. The last tile is shifted inward, and so repeats some results."""
    size = stencil.axes[number].tile
    return tile if size == 1 else minimum(tile * size, stencil.axes[number].groups.get() - size)


def groups_of(stencil: Stencil, tiles: Sequence[Value]) -> Iterator[list[Value]]:
    """Loops over the groups in a tile."""
    if not tiles:
        yield []
        return
    number = len(tiles) - 1
    first, size = first_group(stencil, number, tiles[number]), stencil.axes[number].tile
    for outer in groups_of(stencil, tiles[:number]):
        for group in loop(first, first + size) if size > 1 else [first]:
            yield [*outer, group]


def output_coords(stencil: Stencil, number: int, tile: Value) -> Iterator[OutputCoord]:
    """Yields the coordinates of a tile's results along leading axis `number`."""
    axis, group = stencil.axes[number], first_group(stencil, number, tile)
    if axis.rolled:
        yield OutputCoord(
            CoveringWindowLoop(axis, group, group, group) if axis.transposed else TapLoop(axis, group), group
        )
        return
    results = axis.tile * axis.result_step
    for offset in range(results):
        position = group * axis.result_step + offset
        exists = axis.inside or offset < results - axis.output_tail or position < axis.results.get()
        yield OutputCoord(UnrolledTaps(axis, group, offset, axis.sources.get()), position, exists)


def tile_coords(stencil: Stencil, tiles: Sequence[Value]) -> Iterator[Sequence[OutputCoord]]:
    """Yields the coordinates of every result of a tile."""
    return itertools.product(*[output_coords(stencil, *each) for each in enumerate(tiles)])


def first_coords(stencil: Stencil, tiles: Sequence[Value]) -> list[OutputCoord]:
    """Returns the coordinates of a tile that has only one result along each leading axis."""
    return [next(output_coords(stencil, number, tile)) for number, tile in enumerate(tiles)]


def trace_tile(stencil: Stencil, tiles: Sequence[Value], layout: LaneLayout) -> None:
    """Folds, finishes and stores every result of a tile."""
    waiting = []
    for coords in tile_coords(stencil, tiles):
        outputs = [OutputVector(stencil, coords, layout, reduction) for reduction in layout.reductions()]
        results = [stencil.reducer.finish(output.fold(stencil.reducer.fold()), output) for output in outputs]
        if stencil.stores_last:
            waiting.append((coords, results))
        else:
            store(stencil, coords, layout, results)
    for own in _by_aliasing(layout) if waiting else ():
        for coords, results in waiting:
            store(stencil, coords, own, results)


def _by_aliasing(layout: LaneLayout) -> Iterator[LaneLayout]:
    """Branches to a layout with plain stores if the result starts just after the source within a page.

    If the rows alias too, nontemporal stores then take eight times as long on a Zen 3, and plain ones twice.
    That lasts only at stride 1, since at any other the two arrays soon drift apart.
    """
    stencil, number = layout.stencil, layout.stencil.sources
    keeps_pace = stencil.axes[-2].source_step == stencil.axes[-2].result_step
    if not (stencil.operands[number].nontemporal and isa().vector_bytes == 32 and keeps_pace):
        yield layout
        return
    plain, operands = copy.copy(layout), list(stencil.operands)
    operands[number] = operands[number]._replace(nontemporal=False)
    plain.stencil = stencil._replace(operands=tuple(operands))
    # Across channels only the next vector's loads are held up; along a row, its neighbours' taps are too.
    least, most = (
        (1, 2 * CACHE_LINE) if isinstance(layout, ChannelLanes) else (-CACHE_LINE // 2, 7 * CACHE_LINE // 2)
    )
    distance = array(number).number() - array(0).number()
    is_aliased = (distance - least) & (ALIASING_PITCH - 1) < most - least
    for own, branch in ((plain, when), (layout, unless)):
        for _ in branch(is_aliased):
            yield own


def store(
    stencil: Stencil, coords: Sequence[OutputCoord], layout: LaneLayout, results: Sequence[Sequence[Value]]
) -> None:
    """Stores what the reducer finished for each of the layout's reductions."""
    exists: Condition = True
    for coord in coords:
        exists = coord.exists & exists
    for _ in when(exists):
        for operand, vectors in enumerate(zip(*results, strict=True), stencil.sources):
            layout.store(operand, layout.pointer(operand, [coord.position for coord in coords]), vectors)


class OutputVector:
    """What a reducer sees of one vector of results."""

    def __init__(
        self,
        stencil: Stencil,
        coords: Sequence[OutputCoord],
        layout: LaneLayout,
        along_row: AxisReduction | None,
    ) -> None:
        self.stencil, self.coords, self.layout = stencil, coords, layout
        self.reductions = [*(coord.reduction for coord in coords), *([along_row] if along_row else [])]

    @property
    def is_unrolled(self) -> bool:
        return not any(axis.rolled for axis in self.stencil.axes)

    def fold(self, fold: Fold) -> State:
        """Folds each result's window, with a nested reduction for each axis, and returns the states."""
        specs = {number: axis.spec for number, axis in enumerate(self.stencil.axes) if axis.spec}
        # Ties go to the first in the array's order; anything else is best read in memory's.
        order = sorted(specs, key=lambda number: specs[number].rank if fold.offset_index else number)

        if self.layout.folds_row_last(fold):
            order.sort(key=lambda number: number != len(self.coords))

        def descend(remaining: Sequence[int], taps: Mapping[int, Tap]) -> State:
            if not remaining:
                return fold.lift(_Element(self, taps, fold.reads_taps))
            number = remaining[0]

            def visit(tap: Tap) -> State:
                state = descend(remaining[1:], {**taps, number: tap})
                state = fold.normalized(state) if remaining[1:] else state
                if fold.offset_index:
                    state = fold.offset_index(state, tap.number * specs[number].tap_stride.get())
                if fold.scale and tap.window:
                    state = fold.scale(state, tap.window())
                return fold.masked(tap.valid, state)

            return self.reductions[number].fold(fold, visit, self.layout.lanes)

        return self.layout.collect(fold, descend(order, {}))

    def bounds(self) -> Sequence[WindowBounds]:
        return [
            reduction.bounds()
            for reduction, axis in zip(self.reductions, self.stencil.axes, strict=False)
            if axis.original
        ]

    def load(self, result: int) -> Value:
        operand = self.stencil.sources + result
        # A result that does not exist is not stored, but its position would lie outside the array.
        axes = zip(self.coords, self.stencil.axes, strict=False)
        positions = [
            each.position if each.exists is True else minimum(each.position, axis.results.get() - 1)
            for each, axis in axes
        ]
        return self.layout.load_at_results(
            operand, self.layout.pointer(operand, positions), self.reductions[-1]
        )

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        return self.layout.anchor(
            operand, self.layout.pointer(operand, [coord.position for coord in self.coords])
        )


class _Element(NamedTuple):
    output: OutputVector
    taps: Mapping[int, Tap]
    is_numbered: bool  # Only then do the taps have their own numbers, and not a neighbouring window's.

    def load(self, operand: int) -> Value:
        output, layout = self.output, self.output.layout
        positions = [coord.position for coord in output.coords]
        for number, tap in self.taps.items():
            if number < len(positions):
                assert isinstance(tap.offset, Value)
                positions[number] = tap.offset
        along_row = self.taps[len(positions)].offset if len(positions) in self.taps else 0

        def trace() -> Value:
            return layout.load(operand, layout.pointer(operand, positions), along_row)

        return cse((layout, operand, *map(str, positions), str(along_row)), trace)

    def is_valid(self) -> Condition:
        valid: Condition = True
        for tap in self.taps.values():
            valid = tap.valid & valid
        return valid

    def tap(self) -> Integer:
        assert self.is_numbered, "a fold that asks for taps must set reads_taps"
        number: Integer = 0
        for axis, tap in self.taps.items():
            spec = self.output.stencil.axes[axis].spec
            assert spec
            number = number + tap.number * spec.tap_stride.get()
        return number
