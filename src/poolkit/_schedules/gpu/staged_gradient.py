"""A max pool's gradient, one axis after another through shared memory, with no atomics.

Windows that chose the same row of elements also chose the same element of it (`box_extremes`). So a pass adds
up the gradients of each row, and leaves the next pass one tap for them all:

for axis in pooled axes, from the first:
    thread per run of elements along axis:
        for element in run:    # if few windows cover it
            total = sum(gradient of each window over it whose winner it is)
            next buffer[element] = total, the winner's tap along the remaining axes

Along an axis the winners never move backwards, so the windows that chose one row are neighbours. A sum that
starts again at each new winner therefore costs the same at any size of the window:

        for window over the run, if its winner lies within the run:
            total = gradient + (total if its winner is the last one's else 0)
            next buffer[winner] = total, the winner's tap along the remaining axes
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.winners import WinnersGradient
from poolkit._lang import (
    UINT32,
    Integer,
    Type,
    Value,
    Variable,
    as_type,
    bitcast,
    constant,
    convert,
    gather_lanes,
    minimum,
    select,
    shuffle,
    unsigned,
)
from poolkit._lang.nvptx import opaque, store_if
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.gpu import staging
from poolkit._schedules.gpu.candidates import Fields
from poolkit._schedules.gpu.max_gradient import tap_type
from poolkit._schedules.gpu.shared_memory import Buffer, Index, Place
from poolkit._schedules.gpu.staging import Run, StagedKernel
from poolkit._schedules.gpu.tile import PlacedTile

# Up to this many windows over an element along each axis, gathering from them is quicker than scattering.
_MOST_GATHERED = 9

# The most windows over a run that each have code of their own.
_UNROLLED_WINDOWS = 64

# So many windows are loaded at once.
_BATCH = 16

# Taps are added to and multiplied in 32 bits.
_MOST_TAPS = 2**24


@schedule("StagedGradient", "box_extremes", serves=WinnersGradient)
def staged_gradient(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.reduced, "nothing is folded")
    require(nest.taps <= _MOST_TAPS and nest.arrays[1].type.bits <= 32, "it has too many taps")
    covering = max(each.most_covering for each in nest.reduced)
    # A dilated window's winner may lie before that of the window before it.
    scatters = covering > _MOST_GATHERED and all(each.window.dilation == 1 for each in nest.reduced)
    require(scatters or covering <= _UNROLLED_WINDOWS, "too many dilated windows cover an element")
    prefer(nest, staging.repays(nest), "gathering from all the windows at once is as quick")
    passes, total = nest.passes[::-1], nest.reducer.state[0]
    states: list[Fields] = [(total, tap_type(pooled.tap_stride)) for _, pooled in passes]
    states[-1] = states[-1][: len(nest.arrays) - nest.sources]
    limits = {"scatters": True} if scatters else {"most_sources": 2 * _UNROLLED_WINDOWS}
    staged = staging.stage(nest, [number for number, _ in passes], states, **limits)
    kernel = (ScatterToWinners if scatters else AskStagedWindows)(staged)
    plan.launch(kernel, staged.tile.grid, nest.arrays, lanes=staged.tile.lanes.width)


class _Window(NamedTuple):
    """One lane of a source. A window in the padding, like one with no winner, has a tap past its end."""

    gradient: Value
    tap: Value


@frozen
class _StagedGradient(StagedKernel):
    def windows(self, run: Run, index: Index) -> list[_Window]:
        (gradients, taps), total = run.read(index), self.reducer.state[0]
        gradients = _as_field(gradients, total)
        taps = select(run.tile.holds(run.number, index), bitcast(taps, unsigned(taps.type.bits)), -1)
        # LLVM would compute in the taps' narrow type, of which a GPU has no registers.
        taps = opaque(convert(taps, UINT32))
        return [_Window(shuffle(gradients, [lane]), shuffle(taps, [lane])) for lane in range(taps.lanes)]

    def store(self, tile: PlacedTile, place: Place, held: Sequence[Value]) -> None:
        """Stores a gradient.

        It is exact, since every tile adds an element's terms in the order of their windows.
        """
        types = [each.type for each in tile.stencil.operands[tile.stencil.sources :]]
        tile.store(place, list(map(_as_field, held, types)), is_exact=True)


def _as_field(value: Value, field: Type) -> Value:
    """Converts a value to a field's type. Where windows do not overlap, gradients are moved as bits."""
    return convert(value, field) if value.type.is_float == field.is_float else bitcast(value, field)


def _row(run: Run) -> int:
    """Returns the number of taps along the axes that are left after a run's pass."""
    spec = run.axis.spec
    assert spec
    row = spec.tap_stride.get()
    assert isinstance(row, int)
    return row


def _divided(tap: Value, row: int, taps: int) -> tuple[Value, Value]:
    """Divides a tap by `row`, and returns quotient and remainder. They are valid only below `taps`."""
    shift = (taps * row).bit_length()
    factor = (1 << shift) // row + 1
    along = tap * factor >> shift if row > 1 and taps * factor < 2**32 else tap // row
    return along, tap - along * row


@frozen
class AskStagedWindows(_StagedGradient):
    def trace_run(self, step: int, run: Run, after: Buffer | None) -> None:
        row, windows = _row(run), {offset: self.windows(run, run.source(offset)) for offset in run.offsets}
        for element, covering in enumerate(run.windows):
            asked = [(tap * row, windows[offset]) for tap, offset in covering]
            lanes = [
                self._ask([(first, own[lane]) for first, own in asked], row)
                for lane in range(self.staging.tile.lanes.width)
            ]
            held = [gather_lanes([(each, 0) for each in field]) for field in zip(*lanes, strict=True)]
            if after:
                after.put(run.result(element), list(map(_as_field, held, after.fields)))
            else:
                self.store(run.tile, run.result(element), held)

    def _ask(self, windows: Sequence[tuple[int, _Window]], row: int) -> tuple[Value, Value]:
        """Gathers the total and the winning tap of one row of elements.

        `windows` pairs each covering window with the row's first tap in it.
        """
        total, chosen = constant(self.reducer.state[0], 0), constant(UINT32, row)
        for first, (gradient, tap) in windows:
            won = tap - first < row
            # LLVM would select the gradient and then add, where one predicated addition will do.
            total = select(won, opaque(total + gradient) if total.type.is_float else gradient, total)
            chosen = minimum(chosen, tap - first)
        return total, chosen


@frozen
class ScatterToWinners(_StagedGradient):
    def trace_run(self, step: int, run: Run, after: Buffer | None) -> None:
        assert after
        sources: Iterable[tuple[Integer, list[_Window]]]
        if len(run.offsets) <= _UNROLLED_WINDOWS:
            # No load can be moved past a store, so a batch of loads comes first.
            batches = (run.offsets[first : first + _BATCH] for first in range(0, len(run.offsets), _BATCH))
            sources = itertools.chain.from_iterable(
                [(each, self.windows(run, run.source(each))) for each in batch] for batch in batches
            )
        else:
            moving = run.moving(run.offsets.start, len(run.offsets))
            sources = ((count + run.offsets.start, self.windows(run, index)) for count, index in moving)
        axis, row = run.axis, _row(run)
        elements, window = run.length * axis.result_step, axis.window
        for element in range(elements):
            after.put(run.result(element), list(map(constant, after.fields, (0, -1))))
        running = [
            (Variable(constant(after.fields[0], 0)), Variable(constant(UINT32, -1)))
            for _ in range(after.lanes)
        ]
        for offset, windows in sources:
            first = as_type((offset * window.stride - window.before) * row, UINT32)
            for lane, ((gradient, tap), (total, last)) in enumerate(zip(windows, running, strict=True)):
                # The winner's tap, counted from the run's first element.
                winner = tap + first
                counts = (winner < elements * row) & (tap < window.size * row)
                summed = select(winner.equals(last.get()), opaque(total.get() + gradient), gradient)
                total.set(select(counts, summed, total.get()))
                last.set(select(counts, winner, last.get()))
                along, within = _divided(winner, row, elements * row)
                for number, (field, value) in enumerate(zip(after.fields, (summed, within), strict=False)):
                    pitch = after.pitches[run.number] * after.lanes * field.size
                    address = after.address(number, run.result(0)).advance(along * pitch + lane * field.size)
                    store_if(counts, address, convert(value, field), is_shared=True)
