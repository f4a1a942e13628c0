"""Stencils on a GPU. Neighbouring threads take neighbouring lines, so that their accesses coalesce."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolkit._kernels.courses import Rolled, merge_all
from poolkit._kernels.lines import ChannelLine, CoverLine, Line
from poolkit._kernels.reducers import State
from poolkit._kernels.rows import GuardedRow
from poolkit._kernels.schedules.grids import own_unit
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import Site, Stop, stops, store, trace_tile
from poolkit._lang import Pointer, Value, convert, shared, when
from poolkit._targets.base import BLOCK_THREADS, Phase


@dataclass(frozen=True)
class ThreadPerLine:
    """A line of `pixels` holds all their channels. Without any, it is across some channels of one pixel."""

    stencil: Stencil
    pixels: int | None
    channels: int

    def phases(self) -> Sequence[Phase]:
        return [self._trace]

    def _trace(self, block: Value, thread: Value) -> None:
        stencil = self.stencil
        for *tiles, last in own_unit(block, thread, len(stencil.axes) - bool(self.pixels), stencil.position):
            line: Line
            if self.pixels is None:
                line = ChannelLine(stencil, last * self.channels, self.channels)
            else:
                kind = CoverLine if stencil.axes[-2].rolled else GuardedRow
                line = kind(stencil, last * self.pixels, self.pixels, self.channels)
            trace_tile(stencil, tiles, line)


@dataclass(frozen=True)
class TeamPerWindow:
    """A team shares out the taps of a window that is long in memory; its first member merges them."""

    stencil: Stencil
    team: int

    def phases(self) -> Sequence[Phase]:
        return [self._fold, self._finish]

    def _sites(self, block: Value, thread: Value) -> Iterator[Site]:
        stencil = self.stencil
        for *tiles, row, channel in own_unit(block, thread, len(stencil.axes), stencil.position, self.team):
            place = [next(stops(stencil, number, tile)) for number, tile in enumerate(tiles)]
            member = convert(thread % self.team, stencil.position)
            place.append(Stop(Rolled(stencil.axes[-2], row, member, self.team), row))
            yield Site(stencil, place, ChannelLine(stencil, channel, 1), None)

    def _slots(self, thread: Value) -> list[Pointer]:
        state = self.stencil.reducer.state
        widest = max(element.size for element in state)
        memory = shared(len(state) * BLOCK_THREADS * widest)
        # By member, so that the teams' first members read neighbouring words and so different banks.
        slot = thread % self.team * (BLOCK_THREADS // self.team) + thread // self.team
        return [
            memory.advance(field * BLOCK_THREADS * widest).advance(slot, element.size)
            for field, element in enumerate(state)
        ]

    def _fold(self, block: Value, thread: Value) -> None:
        for site in self._sites(block, thread):
            for slot, value in zip(self._slots(thread), site.fold(self.stencil.reducer.fold()), strict=True):
                slot.store(value)

    def _finish(self, block: Value, thread: Value) -> None:
        reducer = self.stencil.reducer

        def partial(member: int) -> State:
            slots = zip(self._slots(thread + member), reducer.state, strict=True)
            return tuple(slot.reload(element) for slot, element in slots)

        for _ in when((thread % self.team).equals(0)):
            for site in self._sites(block, thread):
                fold = reducer.fold()
                fold = fold._replace(merge=fold.merge_unordered or fold.merge)
                state = merge_all(fold, [partial(member) for member in range(self.team)])
                store(self.stencil, site.place, site.line, [reducer.finish(state, site)])
