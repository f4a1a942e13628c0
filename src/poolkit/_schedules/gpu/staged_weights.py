"""Folds a tile with a vector of weights for each axis, so that a window costs by the sum of their lengths.

for axis in pooled axes:    # through shared memory
    thread per run along axis:
        for tap in taps, a few at a time:
            for window in run:    # written out, so that the windows share their loads
                state[window] = merge_weighted(state[window], source[window + tap], weights[tap])
"""

import functools
from collections.abc import Sequence

import numpy as np

from poolkit._frozen import frozen
from poolkit._kernels.reducer import State, choose
from poolkit._kernels.reductions import Accumulator
from poolkit._kernels.table import Table
from poolkit._lang import Integer, Value
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import weight_column
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.gpu import staging
from poolkit._schedules.gpu.shared_memory import Index, Place
from poolkit._schedules.gpu.staged_passes import StagedPasses, order_of
from poolkit._schedules.gpu.staging import Run
from poolkit._schedules.gpu.tile import PlacedTile

# A step of the loop over taps takes this many, for a state of one field.
_TAPS_PER_STEP = 12


@schedule("StagedWeights", "splittable", "separable", reads_boundaries=True, takes_footprints=True)
def staged_weights(plan: PlanBuilder, nest: LoopNest) -> None:
    weights = nest.footprint.weights if nest.footprint else ()
    # A window of one axis has a single vector.
    is_by_axis = len(weights) > 1 or (len(weights) == 1 and len(nest.reduced) == 1)
    require(is_by_axis and nest.reduced and nest.traits.weight, "it takes weights that are given by axis")
    require(not nest.traits.has_scale, "its windows have no scale")
    prefer(nest, nest.overlap > 1 or staging.repays(nest), "the windows do not overlap")
    order = order_of(nest)
    ranks = [nest.windows[number].rank if len(weights) > 1 else 0 for number in order]
    vectors = [np.array(weights[rank]) for rank in ranks]
    # An axis with windows of one tap is not folded, and yet it has a weight.
    vectors[0] = vectors[0] * np.prod([each[0] for rank, each in enumerate(weights) if rank not in ranks])
    staged = staging.stage(nest, order, [nest.reducer.state] * len(order))
    columns = [weight_column(nest, each) for each in vectors]
    with plan.tables(*columns) as tables:
        kernel = StagedWeights(staged, tuple(tables), tuple(not each.all() for each in columns))
        plan.launch(kernel, staged.tile.grid, nest.arrays, lanes=staged.tile.lanes.width)


@frozen
class StagedWeights(StagedPasses):
    weights: tuple[Table, ...]  # for each pass
    has_zeros: tuple[bool, ...]  # A tap of weight 0 is absent, so its NaN must not be read.

    def fold_run(self, step: int, run: Run) -> list[State]:
        fold, windows = self.reducer.fold(), run.windows
        totals = [Accumulator(fold, self.staging.tile.lanes.width) for _ in windows]

        def add(places: slice, first: Index, taps: Integer) -> None:
            """Merges these of each window's taps, as if the run began at `first` and so many `taps` on."""
            assert fold.merge_weighted

            @functools.cache
            def state(offset: int) -> State:
                index = first.moved(offset - run.offsets.start)
                return self.masked(run, index, self.read(step, run, index))

            for total, window in zip(totals, windows, strict=True):
                held = total.get()
                for tap, offset in window[places]:
                    weight = self.weights[step][taps + tap]
                    merged = fold.merge_weighted(held, state(offset), weight)
                    held = choose(not self.has_zeros[step] or weight.differs(0), merged, held)
                total.set(held)

        chunk, start = max(_TAPS_PER_STEP // len(fold.identity), 2), run.source(run.offsets.start)
        steps = min(map(len, windows)) // chunk
        if steps < 2 or self.staging.tile.sides[run.number].is_whole:
            add(slice(None), start, 0)
        else:
            (tap, offset), (next_tap, next_offset) = windows[0][:2]
            for count, first in run.moving(run.offsets.start, steps, chunk * (next_offset - offset)):
                add(slice(chunk), first, count * (chunk * (next_tap - tap)))
            add(slice(steps * chunk, None), start, 0)
        return [total.get() for total in totals]

    def store(self, tile: PlacedTile, place: Place, held: Sequence[Value]) -> None:
        """Stores a result. It is exact, since every tile adds a window's taps in the same order."""
        tile.store(place, held, is_exact=True)
