"""Van Herk's scan (see `block_scan.py`) along the row, for windows of hundreds of taps or more.

Each vector is scanned in registers. A window may be longer than the buffers, so a block is taken in runs, and
a first pass stores a checkpoint for each run: the fold of all that lies between it and the pivot.

for block in row, no longer than a window:
    for run in reversed(the first window), as much as a buffer holds:
        checkpoints[run], suffix = suffix, merge(fold(run), suffix)
    for run in block:
        suffixes = those of the run where these windows start, merged with checkpoints[run]
        prefixes = those of the run where they stop, merged with the last prefix
        result[run] = finish(merge(suffixes, prefixes))
"""

from collections.abc import Sequence
from functools import partial

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import Accumulator
from poolkit._kernels.tiles import OutputCoord, first_coords
from poolkit._lang import Parameter, Value, lane_numbers, loop, maximum, minimum, shuffle, splat
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import launch
from poolkit._schedules.cpu.block_scan import first_source, renumbered
from poolkit._schedules.cpu.lines import (
    LineSchedule,
    lifted_pixels,
    overlaps_much,
    scanned_row,
    with_short_stride,
)

# A run's suffixes and prefixes should stay in the first-level cache together.
_RUN_BYTES = 8 << 10


@schedule("LongScan", "separable")
def long_scan(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    *_, row, last = nest.dimensions
    pooled, channels, state = scanned_row(nest), last.results, nest.reducer.state
    require(len(nest.reduced) == pooled.window.dilation == 1, "it takes undilated windows along one axis")
    prefer(nest, overlaps_much(pooled), "the windows overlap too little")
    window, filling = pooled.window, operands.filling_pixels(lanes, channels)
    spread, skip = (window.stride, 1) if nest.transposed else (1, window.stride)
    lifted = lifted_pixels(spread, min(filling, row.sources))
    slack = 5 * filling * channels
    run = max(_RUN_BYTES // (sum(each.size for each in state) * channels * filling), 1) * filling
    checkpoints = (capacity(state, 1) - 2 * (run * channels + 2 * slack)) // (filling * channels)
    require(checkpoints > 1, "the states do not fit the buffers")
    most = (min(window.size, checkpoints * run) - 1) // skip + 1
    block = ceil_divide(row.results, ceil_divide(row.results, most))
    stencil = operands.make_stencil(plan.isa, nest, {len(nest.dimensions) - 2}, along_row=True)
    stencil, results = with_short_stride(stencil, pooled), Parameter(block, stencil.position)
    launch(plan, nest, LongScan(stencil, filling, channels, lifted, slack, run, checkpoints, results), block)


@frozen
class LongScan(LineSchedule):
    """The kernel. It numbers taps from the block's first position, and renumbers each finished window."""

    slack: int  # elements that a vector may reach past an end of a line
    run: int  # positions
    checkpoints: int
    block: Parameter  # results

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for first in loop(start, stop, self.block.get()):
            self._scan(first_coords(self.stencil, tiles), first, minimum(self.block.get(), stop - first))

    def _scan(self, coords: Sequence[OutputCoord], first: Value, results: Value) -> None:
        """Computes the block of `results` from `first` on. Positions count from its first window's start."""
        row, reducer, pixels, run = self.stencil.axes[-2], self.stencil.reducer, self.pixels, self.run
        fold, lanes, skip = reducer.fold(), pixels * self.channels, self.skip()
        assert row.spec
        start = first_source(row, first)
        pivot = row.spec.size.get() - 1  # Every window of the block holds this position.
        suffixes = Buffer(reducer.state, run * self.channels + 2 * self.slack)
        past_pivot = Buffer(reducer.state, run * self.channels + 2 * self.slack)
        checkpoints = Buffer(reducer.state, self.checkpoints * lanes)
        suffix, prefix = Accumulator(fold, lanes), Accumulator(fold, lanes)

        def along(position: Value) -> Value:
            return position + lane_numbers(position.type, pixels, repeat=self.channels)

        def element(position: Value) -> Value:
            return self.slack + position * self.channels

        def numbered(line: Buffer, origin: Value, position: Value) -> State:
            return renumbered(fold, row, line.get(element(position), lanes), along(origin + position))

        def store_checkpoints() -> None:
            """Folds the runs before the pivot from last to first, and stores the suffix after each."""
            runs = (pivot + (run - 1)) // run
            checkpoints.put(minimum(runs, self.checkpoints - 1) * lanes, lanes, fold.identity)
            for done in loop(0, runs):
                number = runs - 1 - done
                checkpoints.put(minimum(number, self.checkpoints - 1) * lanes, lanes, suffix.get())
                origin = number * run
                # No checkpoint includes the first run, so that one is given a length of 0.
                length = minimum(minimum(pivot - origin, run), origin)
                self._lift(coords, suffixes, start + origin, length, length)
                total = Accumulator(fold, lanes)
                for position in loop(0, length, pixels):
                    total.set(fold.merge(total.get(), numbered(suffixes, origin, position)))
                unordered = fold._replace(merge=fold.merge_unordered or fold.merge)
                joined = self._scanned(unordered, total.get(), 1)
                suffix.set(fold.merge(self._repeated(joined, pixels - 1), suffix.get()))

        def store_suffixes(origin: Value, length: Value) -> None:
            """Stores, for each position of a run, the fold from there up to the pivot."""
            before_pivot = minimum(pivot - origin, run)
            self._lift(coords, suffixes, start + origin, before_pivot, maximum(before_pivot, length))
            suffix.set(checkpoints.get(origin // run * lanes, lanes))
            vectors = (maximum(before_pivot, length) + (pixels - 1)) // pixels
            for done in loop(0, vectors):
                position = (vectors - 1 - done) * pixels
                scanned = self._scanned(fold, numbered(suffixes, origin, position), -1)
                suffixes.put(element(position), lanes, fold.merge(scanned, suffix.get()))
                suffix.set(fold.merge(self._repeated(scanned, 0), suffix.get()))

        def merge_prefixes(origin: Value, length: Value) -> None:
            """Merges each suffix with the prefix that completes its window, in place."""
            self._lift(coords, past_pivot, start + pivot + origin, length, length)
            for position in loop(0, length, pixels):
                scanned = self._scanned(fold, numbered(past_pivot, pivot + origin, position), 1)
                state = fold.merge(suffixes.get(element(position), lanes), fold.merge(prefix.get(), scanned))
                suffixes.put(
                    element(position), lanes, renumbered(fold, row, state, -along(origin + position))
                )
                prefix.set(fold.merge(prefix.get(), self._repeated(scanned, pixels - 1)))

        def finish_run(origin: Value, length: Value) -> None:
            """Finishes the windows that start in a run: whole vectors first, and then single pixels."""
            low, high = ((place + (skip - 1)) // skip for place in (origin, origin + length))
            whole = high - (high - low) % pixels
            for begin, stop, step in ((low, whole, pixels), (whole, high, 1)):
                for result in loop(begin, stop, step):
                    read = partial(suffixes.get, past=element(result * skip - origin))
                    self.finish(coords, first + result, step, read)

        store_checkpoints()
        positions = (results - 1) * skip + 1
        for origin in loop(0, positions, run):
            length = minimum(positions - origin, run)
            store_suffixes(origin, length)
            merge_prefixes(origin, length)
            finish_run(origin, length)

    def _lift(
        self, coords: Sequence[OutputCoord], line: Buffer, start: Value, length: Value, cleared: Value
    ) -> None:
        """Lifts `length` positions into a line, and pads it with the identity to a vector past `cleared`."""
        lanes = self.pixels * self.channels
        self.clear_padding(line, self.slack, start, length, lanes)
        for source, element, inside in self.source_vectors(start, length):
            self.put_sources(line, self.slack + element, self.lift(coords, source, inside=inside))
        self.clear(line, self.slack, length, cleared + self.pixels, lanes)

    def _scanned(self, fold: Fold, state: State, direction: int) -> State:
        """Scans a vector: each pixel is merged with all that come before it in this direction."""
        lanes, distance = self.pixels * self.channels, self.channels
        while distance < lanes:
            places = range(-direction * distance, lanes - direction * distance)
            picks = [place if 0 <= place < lanes else lanes + lane for lane, place in enumerate(places)]
            moved = tuple(
                shuffle(value, picks, splat(nothing, lanes))
                for value, nothing in zip(state, fold.identity, strict=True)
            )
            state, distance = (
                fold.merge(moved, state) if direction > 0 else fold.merge(state, moved),
                2 * distance,
            )
        return state

    def _repeated(self, state: State, pixel: int) -> State:
        picks = [*range(pixel * self.channels, (pixel + 1) * self.channels)] * self.pixels
        return tuple(shuffle(value, picks) for value in state)
