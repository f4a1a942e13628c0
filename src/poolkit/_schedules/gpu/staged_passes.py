"""How a reducer goes through staged passes: it lifts in the first, and finishes in the last."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import Value
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.gpu.shared_memory import Buffer, Index, Place
from poolkit._schedules.gpu.staging import Run, StagedKernel
from poolkit._schedules.gpu.tile import PlacedTile


def order_of(nest: LoopNest) -> list[int]:
    """Orders the passes' axes.

    A pass along the row does not coalesce, so it is best neither first nor last.
    """
    order = [number for number, _ in nest.passes]
    return [min(order), *sorted(order, reverse=True)[:-1]] if nest.traits.commutes else order


@frozen
class StagedPasses(StagedKernel):
    @abstractmethod
    def fold_run(self, step: int, run: Run) -> list[State]:
        """Gives the state of each of a run's windows."""

    def trace_run(self, step: int, run: Run, after: Buffer | None) -> None:
        # All loads come before the first store, past which none could be moved.
        for offset, state in enumerate(self.fold_run(step, run)):
            place, is_last = run.result(offset), step == len(self.staging.passes) - 1
            held = finished(run.tile, place, state) if is_last else self.reducer.fold().normalized(state)
            if after:
                after.put(place, held)
            else:
                self.store(run.tile, place, held)

    def read(self, step: int, run: Run, index: Index) -> State:
        """Returns a source's state, which the first pass lifts and later passes only read."""
        return run.read(index) if step else lifted(self.reducer.fold(), run.read(index))

    def masked(self, run: Run, index: Index, state: State) -> State:
        """Skips the padding along a run's axis. That along the other axes is left to their own passes."""
        assert run.axis.spec
        is_kept = run.axis.spec.boundary != "skip" or run.tile.holds(run.number, index)
        return self.reducer.fold().masked(is_kept, state)


def lifted(fold: Fold, operands: Sequence[Value]) -> State:
    element: Any = _Element(operands)
    return fold.lift(element)


def finished(tile: PlacedTile, place: Place, state: State) -> Sequence[Value]:
    output: Any = _Output(tile, place)
    return tile.stencil.reducer.finish(state, output)


class _Element(NamedTuple):
    """All that a separable reducer asks of an element."""

    operands: Sequence[Value]

    def load(self, operand: int) -> Value:
        return self.operands[operand]


class _Output(NamedTuple):
    """All that a splittable reducer asks of a result."""

    tile: PlacedTile
    place: Place

    def bounds(self) -> Sequence[WindowBounds]:
        return self.tile.bounds(self.place)
