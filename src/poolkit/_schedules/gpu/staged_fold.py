"""Folds a tile one axis after another through shared memory, at about three merges for an element and axis.

A thread's run of windows is cut into blocks as long as a window (van Herk, Gil and Werman). Each window is
then a suffix of one block and a prefix of the next, and nothing is ever subtracted:

for block in the run's sources:
    suffixes = the folds from each source to the block's end
    prefixes = the folds from the block's start to each source
for window in run:
    state = merge(suffixes[its first source], prefixes[its last source])
"""

import functools
from collections.abc import Callable, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import merge_in_loop, repeats_edge
from poolkit._lang import Integer, Value, constant
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._runtime.base import BLOCK_THREADS, Phase
from poolkit._schedules.gpu import staging
from poolkit._schedules.gpu.shared_memory import Buffer, Index, Place, Threads
from poolkit._schedules.gpu.staged_passes import StagedPasses, order_of
from poolkit._schedules.gpu.staging import Run, Staging
from poolkit._schedules.gpu.tile import PlacedTile

# If all the windows of a run share more sources than this, a loop folds those.
_UNROLLED_SOURCES = 32

# A state's tap has at least 16 bits, and room for the taps of two windows.
_SHORT_TAPS = 2**15


@schedule("StagedFold", "splittable", "separable", reads_boundaries=True)
def staged_fold(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.reduced, "nothing is folded")
    prefer(nest, staging.repays(nest), "threads read their own windows as quickly")
    order, limits = order_of(nest), {}
    if not nest.traits.commutes:
        # A run numbers its sources as taps.
        limits["most_sources"] = min(
            max(_SHORT_TAPS // each.tap_stride, 2 * each.window.size - 1) for each in nest.reduced
        )
    staged = staging.stage(nest, order, [nest.reducer.state] * len(order), **limits)
    kernel = StagedFold(staged, _scale_tables(staged) if nest.traits.has_scale else (None,) * len(order))
    plan.launch(kernel, staged.tile.grid, nest.arrays, lanes=staged.tile.lanes.width)


def _scale_tables(staged: Staging) -> tuple[Buffer | None, ...]:
    """Lays out a table of each source's scale for each pass, unless a thread would use each scale once."""
    tables: list[Buffer | None] = []
    start, factor = staged.end, staged.tile.stencil.reducer.state[:1]
    for side in (staged.tile.sides[each.axis] for each in staged.passes):
        table = Buffer(factor, 1, (1,), len(side.sources), start)
        fits = table.cells <= BLOCK_THREADS and start + table.size <= staged.end + staging.SPARE_BYTES
        tables.append(table if fits and not side.is_whole else None)
        start += table.size if tables[-1] else 0
    return tuple(tables)


@frozen
class StagedFold(StagedPasses):
    scales: tuple[Buffer | None, ...]  # for each pass, since a scale takes a division

    def phases(self) -> Sequence[Phase]:
        return [*[self._tabulate_scales] * any(self.scales), *super().phases()]

    def _tabulate_scales(self, block: Value, thread: Value) -> None:
        tile, scale = self.staging.tile.at(block), self.reducer.fold().scale
        for table, (number, *_) in zip(self.scales, self.staging.passes, strict=True):
            spec = tile.stencil.axes[number].spec
            if table and scale and spec:
                for place in Threads((table.cells,)).own_places(thread):
                    table.put(
                        place, scale((constant(table.fields[0], 1),), tile.window(number, place[0], spec))
                    )

    def fold_run(self, step: int, run: Run) -> list[State]:
        fold, scales, spec = self.reducer.fold(), self.scales[step], run.axis.spec
        assert spec

        def renumbered(state: State, taps: Integer) -> State:
            return fold.offset_index(state, taps * spec.tap_stride.get()) if fold.offset_index else state

        def source(index: Index, tap: Integer) -> State:
            state = renumbered(self.read(step, run, index), tap)
            if fold.scale and not (window := run.tile.window(run.number, index, spec)).complete:
                factor = scales and scales.get((index,))
                state = tuple(field * factor[0] for field in state) if factor else fold.scale(state, window)
            return state if repeats_edge(run.axis, fold) else self.masked(run, index, state)

        blocks, states = _Blocks(run, fold, source), []
        for window in run.windows:
            if not window:
                states.append(fold.identity)
                continue
            (tap, first), (_, last) = window[0], window[-1]
            states.append(renumbered(blocks.between(first, last), tap - blocks.number(first)))
        return states

    def store(self, tile: PlacedTile, place: Place, held: Sequence[Value]) -> None:
        """Stores a result.

        A float sum is not exact here, since its order depends on the window's place in a run.
        """
        tile.store(place, held, is_exact=self.reducer.fold().is_exact or self.reducer.traits.invertible)


class _Blocks:
    """The prefixes and suffixes of one run's blocks. Sources go by their offsets."""

    def __init__(self, run: Run, fold: Fold, source: Callable[[Index, Integer], State]) -> None:
        """`source(index, number)` gives the state at an index, for the source with that `number`."""
        self.run, self.fold, self.offsets, self.state_at = run, fold, run.offsets, source
        # Taps that a whole axis lacks still count, so that no window is longer than a block.
        longest = max((run.axis.taps(result) for result in range(run.axis.result_step)), key=len)
        self.spacing = longest[1][1] - longest[0][1] if len(longest) > 1 else 1
        self.block = len(longest) * self.spacing
        self.last_start = max((window[0][1] for window in run.windows if window), default=0)
        self.source = functools.cache(lambda offset: source(run.source(offset), self.number(offset)))
        self.prefix, self.suffix = functools.cache(self._prefix), functools.cache(self._suffix)

    def number(self, offset: int) -> int:
        """Counts a source as a tap of the run's first window."""
        return (offset - self.offsets.start) // self.spacing

    def between(self, first: int, last: int) -> State:
        """Returns the fold of a window's sources from `first` to `last`."""
        into_block = self.number(first) * self.spacing % self.block
        end = first - into_block + self.block - self.spacing
        if last > end:
            return self.fold.merge(self.suffix(first, end), self.prefix(end + self.spacing, last))
        if last == end or (into_block and last + self.spacing not in self.offsets):
            return self.suffix(first, last)
        return self.prefix(first, last)

    def _prefix(self, first: int, last: int) -> State:
        if first == last:
            return self.source(first)
        return self.fold.merge(self.prefix(first, last - self.spacing), self.source(last))

    def _suffix(self, first: int, last: int) -> State:
        if first == last:
            return self.source(first)
        if first >= self.last_start and last - first >= _UNROLLED_SOURCES * self.spacing:
            return self._looped(first, last)
        later = self.suffix(first + self.spacing, last)
        # A sequential fold does not mind the order, and takes a lone element most cheaply as its second.
        if self.fold.sequential:
            return self.fold.merge(later, self.source(first))
        return self.fold.merge(self.source(first), later)

    def _looped(self, first: int, last: int) -> State:
        sources = self.run.moving(first, (last - first) // self.spacing + 1, self.spacing)
        states = (self.state_at(index, count + self.number(first)) for count, index in sources)
        return self.fold.normalized(merge_in_loop(self.fold, states, self.run.tile.tile.lanes.width))
