"""A copy between two strided views of one shape, on any device.

for tile in the axes that have more than one:    # on a GPU, a thread each
    result[tile] = shuffle(source[tile])         # loaded and stored in whole vectors
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import Strided, ceil_divide, coalesce
from poolkit._kernels.grid import Grid
from poolkit._kernels.prefetch import PREFETCH_BYTES
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import (
    CACHE_LINE,
    Lane,
    Parameter,
    Pointer,
    Type,
    Value,
    array,
    gather_lanes,
    minimum,
    unsigned,
)
from poolkit._plan.builder import PlanBuilder, View, alignment_of, position_type
from poolkit._plan.nontemporal import nontemporal_bytes, wants_nontemporal
from poolkit._recording import gcd
from poolkit._runtime.base import Phase

# A tile should stay in registers.
_TILE_VECTORS = 16

# A thread that moves single elements takes this many, which share its index arithmetic.
_SCALARS = 4

Offset = tuple[int, ...]


class _Side(NamedTuple):
    """The source or the result of a copy.

    Within a tile, its elements are consecutive along the `run` axes, the innermost last.
    """

    strides: tuple[Parameter, ...]
    run: tuple[int, ...]
    chunk: int
    nontemporal: bool  # is written past the caches


def schedule(
    plan: PlanBuilder,
    dims: Sequence[Strided],
    arrays: Sequence[View],
    ordering: int,
    *,
    by_element: bool = False,
) -> None:
    """Copies the bytes along `dims` from one array to the other, in the memory order of array `ordering`.

    If it goes `by_element`, a GPU's neighbouring threads take neighbouring elements.
    """
    is_gpu = plan.isa.is_gpu
    ordered = sorted((dim for dim in dims if dim.extent > 1), key=lambda dim: abs(dim.strides[ordering]))
    *outer, run_of_bytes = coalesce([*reversed(ordered), Strided(1, (1, 1))], Strided.joined)
    offsets = [*(each.alignment for each in arrays), *(stride for dim in outer for stride in dim.strides)]
    size = gcd(8, run_of_bytes.extent, *(offsets if is_gpu else []))
    extents, both = zip(*outer, Strided(run_of_bytes.extent // size, (size, size)), strict=True)
    strides = list(zip(*both, strict=True))
    chains = [_consecutive(extents, side, size) for side in strides]

    lanes = plan.isa.vector_bytes // size
    while math.prod(tile := _tile(extents, chains, lanes, exact=is_gpu)) > _TILE_VECTORS * lanes:
        lanes //= 2
    if by_element:
        tile = [min(extents[0], _SCALARS), *[1] * (len(extents) - 1)]
    nontemporal = wants_nontemporal(plan, arrays[:1], arrays[1])
    if nontemporal:
        lines = list(map(max, tile, _tile(extents, chains[1:], CACHE_LINE // size, exact=True)))
        tile = lines if math.prod(lines) <= _TILE_VECTORS * lanes else tile
    nontemporal = nontemporal and not any(map(operator.mod, extents, tile))
    stepped = [axis for axis, extent in enumerate(extents) if tile[axis] < extent] or [0]

    def side(number: int) -> _Side:
        own, chain = strides[number], chains[number]
        partial = [place for place, axis in enumerate(chain) if tile[axis] < extents[axis]]
        run = chain[: partial[0] + 1] if partial else chain
        length = math.prod(tile[axis] for axis in run)
        chunk = power_of_two_within(min(length, lanes))
        steps = [
            length * size,
            *(own[axis] for axis in range(len(own)) if axis not in run and extents[axis] > 1),
        ]
        if is_gpu:
            chunk = min(chunk, alignment_of(arrays[number].alignment, *steps) // size)
        # Part of a cache line is slow to write past the caches if other lines come before the rest of it.
        fills_lines = length * size % CACHE_LINE == 0 or length == math.prod(tile)
        is_aligned = nontemporal_bytes(size * chunk, *steps) == size * chunk
        past_caches = number == 1 and nontemporal and fills_lines and is_aligned
        return _Side(tuple(map(Parameter, own)), tuple(reversed(run)), chunk, past_caches)

    if is_gpu and not by_element and math.prod(tile) > 1 and side(0).chunk == side(1).chunk == 1:
        # With no wide access, a tile would only keep a warp's stores from filling their sectors.
        schedule(plan, dims, arrays, 1, by_element=True)
        return
    grid = Grid.of([ceil_divide(extents[axis], tile[axis]) for axis in stepped])
    position = position_type(*extents, grid.units.argument)
    lasts = tuple((axis, Parameter(extents[axis] - tile[axis], position)) for axis in stepped)
    kernel = Permute(unsigned(8 * size), position, grid, tuple(tile), lasts, (side(0), side(1)))
    plan.launch(kernel, grid, arrays, lanes=kernel.sides[1].chunk)


def _consecutive(extents: Sequence[int], strides: Sequence[int], size: int) -> list[int]:
    """Returns the axes, from the innermost, along which elements follow each other without a gap."""
    chain = []
    for axis in sorted(range(len(extents)), key=lambda axis: strides[axis]):
        if extents[axis] > 1 and strides[axis] == size:
            chain.append(axis)
            size *= extents[axis]
    return chain


def _tile(extents: Sequence[int], chains: Sequence[Sequence[int]], lanes: int, *, exact: bool) -> list[int]:
    """Returns the least tile that fills whole vectors on both sides. An `exact` tile divides the shape."""
    tile = [1] * len(extents)
    for chain in chains:
        length = 1
        for axis in chain:
            extent, wanted = extents[axis], lanes // gcd(length, lanes)
            whole = extent <= wanted or (extent < 4 and wanted > 1)
            tile[axis] = max(tile[axis], extent if whole else gcd(extent, wanted) if exact else wanted)
            length *= extent
            if tile[axis] < extent or length >= 2 * lanes:
                break
    return tile


@frozen
class Permute:
    element: Type
    position: Type
    grid: Grid
    tile: tuple[int, ...]
    stepped: tuple[tuple[int, Parameter], ...]  # each axis with several tiles, and where its last one starts
    sides: tuple[_Side, _Side]  # source and result

    def trace(self, begin: Value, end: Value) -> None:
        for tiles in self.grid.iterate(begin, end, self.position):
            for operand in range(1 if self.sides[1].nontemporal else 2):
                self._prefetch(operand, tiles)
            self._copy(tiles)

    def phases(self) -> Sequence[Phase]:
        def copy(block: Value, thread: Value) -> None:
            for tiles in self.grid.own_unit(block, thread, self.position):
                self._copy(tiles)

        return [copy]

    def _prefetch(self, operand: int, tiles: Sequence[Value]) -> None:
        chunks = self._chunks(operand, tiles)
        size = len(chunks[0][1]) * self.element.size
        # A source's runs of half a line may each lie in another line, and none of those must be missed.
        run_bytes = math.prod(self.tile[axis] for axis in self.sides[operand].run) * self.element.size
        are_apart = operand == 0 and 2 * run_bytes == CACHE_LINE
        for pointer, _ in chunks[:: 1 if are_apart else max(CACHE_LINE // size, 1)]:
            pointer.advance(PREFETCH_BYTES).prefetch(CACHE_LINE)

    def _copy(self, tiles: Sequence[Value]) -> None:
        lanes: dict[Offset, Lane] = {}
        for pointer, places in self._chunks(0, tiles):
            loaded = pointer.load(self.element, len(places))
            lanes |= {place: (loaded, lane) for lane, place in enumerate(places)}
        store = Pointer.store_nontemporal if self.sides[1].nontemporal else Pointer.store
        for pointer, places in self._chunks(1, tiles):
            store(pointer, gather_lanes([lanes[place] for place in places]))

    def _chunks(self, operand: int, tiles: Sequence[Value]) -> list[tuple[Pointer, list[Offset]]]:
        """Returns the address of each access of a tile, and its lanes' places in the tile.

        The last tile and a tile's last access are shifted inward.
        """
        strides, run, chunk, _ = self.sides[operand]
        corner = array(operand)
        for (axis, last), number in zip(self.stepped, tiles, strict=True):
            size = self.tile[axis]
            first = number if size == 1 else minimum(number * size, last.get())
            corner = corner.advance(first, strides[axis].get())
        across = [axis for axis in range(len(self.tile)) if axis not in run]
        chunks = []
        for outer in itertools.product(*(range(self.tile[axis]) for axis in across)):
            pointer = corner
            for axis, step in zip(across, outer, strict=True):
                pointer = pointer.advance(step, strides[axis].get()) if step else pointer
            places = [
                tuple(step for _, step in sorted(zip((*across, *run), (*outer, *inner), strict=True)))
                for inner in itertools.product(*(range(self.tile[axis]) for axis in run))
            ]
            for unshifted in range(0, len(places), chunk):
                start = min(unshifted, len(places) - chunk)
                chunks.append((pointer.advance(start, self.element.size), places[start : start + chunk]))
        return chunks
