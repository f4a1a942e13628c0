"""A copy between two strided views of one shape, a tile at a time, shuffled in registers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolkit._kernels.prefetch import PREFETCH_BYTES
from poolkit._kernels.schedules.grids import own_unit, walk
from poolkit._lang import CACHE_LINE, Lane, Pointer, Type, Value, arrange, array, minimum, parameter
from poolkit._targets.base import Phase

Place = tuple[int, ...]


class Side(NamedTuple):
    """Within a tile, the elements along the `run` axes, innermost last, are consecutive in memory."""

    run: tuple[int, ...]
    chunk: int
    streams: bool = False  # is written past the caches


@dataclass(frozen=True)
class Permute:
    element: Type
    position: Type
    tile: tuple[int, ...]
    stepped: tuple[int, ...]  # the axes that have more than one tile
    sides: tuple[Side, Side]  # source and result

    def trace(self, begin: Value, end: Value) -> None:
        for tiles in walk(begin, end, len(self.stepped), self.position):
            for operand in range(1 if self.sides[1].streams else 2):
                self._prefetch(operand, tiles)
            self._copy(tiles)

    def phases(self) -> Sequence[Phase]:
        def copy(block: Value, thread: Value) -> None:
            for tiles in own_unit(block, thread, len(self.stepped), self.position):
                self._copy(tiles)

        return [copy]

    def _prefetch(self, operand: int, tiles: Sequence[Value]) -> None:
        chunks = self._chunks(operand, tiles)
        size = len(chunks[0][1]) * self.element.size
        for pointer, _ in chunks[:: max(CACHE_LINE // size, 1)]:
            pointer.advance(PREFETCH_BYTES).prefetch(CACHE_LINE)

    def _copy(self, tiles: Sequence[Value]) -> None:
        lanes: dict[Place, Lane] = {}
        for pointer, places in self._chunks(0, tiles):
            loaded = pointer.load(self.element, len(places))
            lanes |= {place: (loaded, lane) for lane, place in enumerate(places)}
        for pointer, places in self._chunks(1, tiles):
            (pointer.stream if self.sides[1].streams else pointer.store)(
                arrange([lanes[place] for place in places])
            )

    def _chunks(self, operand: int, tiles: Sequence[Value]) -> list[tuple[Pointer, list[Place]]]:
        """Last tiles and last chunks are shifted inward."""
        run, chunk, _ = self.sides[operand]
        corner = array(operand)
        for axis, number in zip(self.stepped, tiles, strict=True):
            size = self.tile[axis]
            first = number if size == 1 else minimum(number * size, parameter(("last", axis), self.position))
            corner = corner.advance(first, parameter(("stride", operand, axis)))
        across = [axis for axis in range(len(self.tile)) if axis not in run]
        chunks = []
        for outer in itertools.product(*(range(self.tile[axis]) for axis in across)):
            pointer = corner
            for axis, step in zip(across, outer, strict=True):
                pointer = pointer.advance(step, parameter(("stride", operand, axis))) if step else pointer
            places = [
                tuple(step for _, step in sorted(zip((*across, *run), (*outer, *inner), strict=True)))
                for inner in itertools.product(*(range(self.tile[axis]) for axis in run))
            ]
            for unshifted in range(0, len(places), chunk):
                start = min(unshifted, len(places) - chunk)
                chunks.append((pointer.advance(start, self.element.size), places[start : start + chunk]))
        return chunks
