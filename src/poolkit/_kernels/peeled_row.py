"""Lanes along a row whose ends have code of their own."""

import functools
from collections.abc import Sequence

from poolkit._boundary import nearby_source
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import Offset, Tap, Visit, repeats_edge
from poolkit._kernels.row_view import chunk_start
from poolkit._kernels.rows import RowLanes
from poolkit._kernels.stencil import Stencil
from poolkit._lang import MASK, Condition, Pointer, Value, constant, gather_lanes, isa, splat


class PeeledRow(RowLanes):
    """Lays lanes along a row at a known distance from its ends, so that no load or store needs a mask.

    `left` groups lie before `group`, and `right` from it on; None means too many to matter.
    """

    def __init__(
        self, stencil: Stencil, group: Value, pixels: int, channels: int, left: int | None, right: int | None
    ) -> None:
        super().__init__(stencil, group, pixels, channels, inside=left is None and right is None)
        row = self.row
        low, high = row.reach.start, (pixels - 1) * row.source_step + row.reach.stop
        if left is not None:
            low = max(low, -left * row.source_step)
        if right is not None:
            high = min(high, right * row.source_step + row.input_tail)
            self.results = min(self.results, right * row.result_step - row.output_tail)
        self.readable, self.boundary = range(low, high), row.spec.boundary if row.spec else "skip"
        self.origin = 0  # the offset from which runs of pixels are counted off
        size = stencil.operands[0].type.size
        is_plain = channels == 1 and stencil.operands[0].dense and stencil.reducer.state[0].size == size
        if isa().vector_bytes == 32 and is_plain and row.source_step in (2, 4):
            # AVX2 is slow to move lanes between the 128-bit halves of a register, so only the results move.
            self.order.sort(key=lambda pixel: (pixel * size // 32, pixel * row.source_step * size // 16 % 2))

    def valid(self, offset: int, fold: Fold) -> Condition:
        valid = [pixel in self.readable or self.boundary != "skip" for pixel in self.sources(offset)]
        if all(valid) or not any(valid):
            return valid[0]
        return repeats_edge(self.row, fold) or constant(
            MASK, [each for each in valid for _ in range(self.channels)]
        )

    def folds_row_last(self, fold: Fold) -> bool:
        """Whether to merge the rows as they lie in memory, and deinterleave only the outcome.

        This changes a sum's rounding, so all the vectors of a row that threads share must agree on it.
        """
        row, step = self.row, self.row.source_step
        overhang = max(-row.reach.start, 0) + row.reach.stop - step - row.input_tail
        if step == 1:
            pays = fold.idempotent and max(overhang, 3) < len(row.reach) <= self.pixels // 2 + 1
        else:
            pays = len(row.reach) == row.window.size >= step and overhang <= self.pixels * (step - 1)
        return (
            pays
            and self.stencil.reducer.traits.separable
            and not fold.offset_index
            and any(axis.spec for axis in self.stencil.axes[:-2])
            and len(self.readable) >= self.pixels
        )

    def deinterleaving(self, fold: Fold, visit: Visit) -> Visit:
        if not self.folds_row_last(fold):
            return visit

        @functools.cache
        def run_at(start: int) -> State:
            run = visit(Tap(range(start, start + self.pixels), 0))
            return tuple(splat(value, self.lanes) for value in run)

        def pick(tap: Tap) -> State:
            assert isinstance(tap.offset, int)
            lanes = []
            for pixel in self._nearest(tap.offset):
                start = chunk_start(pixel, self.pixels, self.origin, self.readable)
                first = (pixel - start) * self.channels
                lanes += [(run_at(start), lane) for lane in range(first, first + self.channels)]
            fields = range(len(fold.identity))
            return fold.masked(
                tap.valid,
                tuple(gather_lanes([(run[field], lane) for run, lane in lanes]) for field in fields),
            )

        return pick

    def _nearest(self, offset: int) -> list[int]:
        low, last = self.readable.start, len(self.readable) - 1
        mode = "edge" if self.boundary == "skip" else self.boundary
        # The spare lanes of a short row can lie any distance outside.
        return [
            low + max(nearby_source(each - low, last, mode, max, min), 0) for each in self.sources(offset)
        ]

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert not isinstance(offset, Value)
        low, high, step = self.readable.start, self.readable.stop, self.row.source_step
        view = self.view(operand, pointer).moved(self.group * step)
        if isinstance(offset, range):
            return view.read(offset, offset, offset.start)
        # Taps within one stride of each other share their loads.
        first = max(min(offset - (offset - self.row.reach.start) % step, high - self.pixels * step), low)
        return view.read(self._nearest(offset), self.readable, first)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).moved(self.group * self.row.result_step).write(self.interleaved(vectors))
