"""Lanes along the row, a window each, for small windows and few channels.

for group in the row's first vectors:    # each written out, without its taps in the padding
    ...
for group in range(head, groups - tail, lanes):
    for result in tile:
        result[group : group + lanes] = finish(fold(deinterleaved source at tap for tap in window))
for group in the row's last vectors:     # likewise
    ...
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from poolkit._boundary import nearby_source
from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.prefetch import prefetch_tile
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import Offset, Tap, Visit, repeats_edge
from poolkit._kernels.row_view import chunk_start, power_of_two_within
from poolkit._kernels.rows import RowLanes
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import groups_of
from poolkit._lang import (
    CACHE_LINE,
    MASK,
    Condition,
    Isa,
    Pointer,
    Value,
    constant,
    gather_lanes,
    isa,
    maximum,
    minimum,
    splat,
    when,
)
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, merge_rows, with_channels
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import block_scan_lanes, scanning_stencil
from poolkit._schedules.cpu.code_size import MOST_CODE, shorter_stencils, tile_code_size

# Each vector near an end of a row is a copy of the kernel's code, and costs its time to compile.
_EDGE_VECTORS = 4

# In a row this many times as long as its ends, they can do without tiles, to leave more code for the rest.
_LONG_ROW_ENDS = 3

# The most vectors that one row of a window may shuffle together, before they no longer fit in registers.
_ROW_VECTORS = 32

# Above this relative cost, arithmetic is the limit: half vectors are taken if they cut the lanes to this.
_BUSY_COST, _WORTHWHILE_SHARE = 2, 0.85

# Rows at a multiple of this pitch share cache sets, and a load from one waits for a store to another that is
# at the same place in its page. So each visit should finish a cache line, and slow stores should come last.
_ALIASING_PITCH = 1 << 10


def schedule(plan: PlanBuilder, nest: LoopNest, lanes: int) -> bool:
    pooled, channels = nest.dimensions[-2].reduced, nest.dimensions[-1].results
    strided = operands.is_strided(nest, along_row=True)
    lanes = min(lanes, operands.STRIDED_LANES) if strided else lanes
    filling = operands.filling_pixels(lanes, channels)
    vectors = ceil_divide(filling * channels, 2 if strided else lanes)
    vectors *= operands.loads_per_vector(nest, along_row=True)
    if not stencils.can_unroll(nest, pooled, along_row=True):
        return False
    if pooled and max(pooled.window.size, pooled.window.stride) * vectors > _ROW_VECTORS:
        return False

    nest = with_channels(merge_rows(nest))
    if scan_pixels := block_scan_lanes(nest, lanes, -2) // channels:
        stencil = scanning_stencil(plan.isa, nest, scan_pixels * channels, along_row=True)
        kernel = _kernel(plan.isa, nest, stencil, _row_pixels(nest, scan_pixels))
    else:
        rolled = stencils.rolled_axes(nest, row=False, vectors=vectors)
        kernel = _short_kernel(plan.isa, nest, rolled, _row_pixels(nest, filling))
        if kernel:
            kernel = _for_memory(plan, nest, kernel)
    return kernel is not None and launch(plan, nest, kernel, None if kernel.groups else kernel.pixels)


def _short_kernel(isa: Isa, nest: LoopNest, rolled: set[int], pixels: int) -> "AlongRow | None":
    """The quickest kernel whose code is short enough. Pixels that fill several vectors may be halved."""
    kernel = None
    for stencil in shorter_stencils(isa, nest, rolled, -2, along_row=True):
        kernel = _kernel(isa, nest, stencil, pixels)
        if not kernel or kernel.code_size(isa) <= MOST_CODE:
            return kernel
    widest = max(field.size for field in nest.reducer.state)
    while kernel and kernel.code_size(isa) > MOST_CODE:
        if kernel.pixels == 1 or kernel.pixels * kernel.channels * widest <= isa.vector_bytes:
            # What is left to a reducer that cannot be split is a lane at a time.
            return None if nest.reducer.splittable else kernel
        kernel = _kernel(isa, nest, kernel.stencil, kernel.pixels // 2)
    return kernel


def _for_memory(plan: PlanBuilder, nest: LoopNest, kernel: "AlongRow") -> "AlongRow":
    """The kernel as suits the result's size and pitch."""
    axes = zip(nest.dimensions[:-2], kernel.stencil.axes, strict=False)
    pitches = [each.strides[nest.sources] for each, axis in axes if axis.tile * axis.result_step > 1]
    aliases = any(pitch % _ALIASING_PITCH == 0 for pitch in pitches)
    has_registers = len(nest.reducer.state) <= 2 and nest.reducer.splittable
    can_widen = pitches and has_registers and 2 * kernel.stored_bytes == CACHE_LINE
    wide = (
        _kernel(plan.isa, nest, kernel.stencil, 2 * kernel.pixels)
        if can_widen and not kernel.groups
        else None
    )
    wide = wide if wide and wide.code_size(plan.isa) <= MOST_CODE else None
    kernel = wide if wide and aliases else kernel
    # Nontemporal stores depend on the result's address, so they choose only among kernels that round alike.
    widths = [wide, kernel] if wide and kernel.stencil.axes[-2].source_step == 1 else [kernel]
    nontemporal = (each for width in widths for each in _nontemporal_kernels(plan, nest, width))
    kernel = next((each for each in nontemporal if not aliases or each.stored_bytes >= CACHE_LINE), kernel)
    return replace(kernel, stencil=kernel.stencil._replace(stores_last=aliases))


def _row_pixels(nest: LoopNest, most: int) -> int:
    groups = stencils.groups(nest, nest.dimensions[-2])
    pixels = power_of_two_within(min(most, 2 * groups - 1))
    if pixels < 16 or nest.relative_cost <= _BUSY_COST:
        return pixels
    share = ceil_divide(groups, pixels // 2) / (2 * ceil_divide(groups, pixels))
    return pixels // 2 if share <= _WORTHWHILE_SHARE else pixels


def _kernel(isa: Isa, nest: LoopNest, stencil: Stencil, pixels: int) -> "AlongRow | None":
    """The kernel for vectors of this many pixels, or None if too much of the row meets padding."""
    groups = stencils.groups(nest, nest.dimensions[-2])
    left, right = stencil.axes[-2].margins(complete=nest.reducer.has_scale)
    head, tail = (ceil_divide(margin, pixels) * pixels for margin in (left, right))
    short = groups < max(head + right, left + tail, left + right + pixels)
    if (ceil_divide(groups, pixels) if short else (head + tail) // pixels) > _EDGE_VECTORS:
        return None
    kernel = AlongRow(stencil, pixels, nest.dimensions[-1].results, (left, right), groups if short else None)
    is_long = groups >= _LONG_ROW_ENDS * (head + tail) > 0 and any(axis.tile > 1 for axis in stencil.axes)
    return replace(kernel, tiles_ends=False) if is_long and kernel.code_size(isa) > MOST_CODE else kernel


def _nontemporal_kernels(plan: PlanBuilder, nest: LoopNest, kernel: "AlongRow") -> Iterator["AlongRow"]:
    """A backward pass with little else to do gains from shorter vectors too, if they divide the row."""
    shares = (1,) if not nest.transposed or nest.overlap > 4 else (1, 2) if nest.overlap > 1 else (1, 2, 4)
    for pixels in filter(None, (kernel.pixels // share for share in shares)):
        elements = pixels * kernel.channels * kernel.stencil.axes[-2].result_step
        stencil = operands.with_nontemporal_stores(plan, nest, kernel.stencil, elements, along_row=True)
        if stencil and (nontemporal := _kernel(plan.isa, nest, stencil, pixels)):
            yield nontemporal


@frozen
class AlongRow(CpuSchedule):
    reads_boundaries: ClassVar[bool] = True

    margins: tuple[int, int]  # the groups at each end that meet padding
    groups: int | None  # of a row so short that one vector could touch both margins, which is written out
    tiles_ends: bool = True

    @property
    def stored_bytes(self) -> int:
        """Of a row of the first result, at each step."""
        stencil = self.stencil
        return (
            self.pixels
            * self.channels
            * stencil.axes[-2].result_step
            * stencil.operands[stencil.sources].type.size
        )

    def code_size(self, isa: Isa) -> int:
        lengths = self.margins if self.groups is None else [self.groups]
        ends = self.stencil if self.tiles_ends else self.stencil.untiled()
        copies = sum(ceil_divide(length, self.pixels) for length in lengths)
        middle = super().code_size(isa) if self.groups is None else 0
        return middle + copies * tile_code_size(isa, ends, self.pixels, self.channels)

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        def trace(group: Value, left: int | None, right: int | None) -> None:
            prefetch_tile(self.stencil, tiles, group * self.channels, self.pixels * self.channels)
            is_tiled = self.tiles_ends or (left is None and right is None)
            own = self if is_tiled else replace(self, stencil=self.stencil.untiled())
            for place in [tiles] if is_tiled else groups_of(self.stencil, tiles):
                own.trace_vector(
                    place, PeeledRow(own.stencil, group, self.pixels, self.channels, left, right)
                )

        def at(flag: Value) -> Condition:
            return not self.segment or flag

        if self.groups is not None:
            for unshifted in range(0, self.groups, self.pixels):
                left = max(min(unshifted, self.groups - self.pixels), 0)
                trace(constant(start.type, left), left, self.groups - left)
            return
        head, tail = (ceil_divide(margin, self.pixels) * self.pixels for margin in self.margins)
        for _ in when(at(start.equals(0))):
            for left in range(0, head, self.pixels):
                trace(constant(start.type, left), left, None)
        middle = maximum(start, head), minimum(stop, self.extent() - tail)
        for group in self.steps(*middle, self.pixels, self.margins[1]):
            trace(group, None, None)
        for _ in when(at(stop.equals(self.extent()))):
            for right in range(tail, 0, -self.pixels):
                trace(self.extent() - right, None, right)


class PeeledRow(RowLanes):
    """Near an end of the row, the distance to it is known, so no load or store needs a mask.

    `left` groups lie before `group`, and `right` from it on; None means too many to matter.
    """

    def __init__(
        self, stencil: Stencil, group: Value, pixels: int, channels: int, left: int | None, right: int | None
    ) -> None:
        super().__init__(stencil, group, pixels, channels, inside=left is None and right is None)
        row = self.row
        low, high = row.footprint.start, (pixels - 1) * row.source_step + row.footprint.stop
        if left is not None:
            low = max(low, -left * row.source_step)
        if right is not None:
            high = min(high, right * row.source_step + row.input_tail)
            self.results = min(self.results, right * row.result_step - row.output_tail)
        self.readable, self.boundary = range(low, high), row.spec.boundary if row.spec else "skip"
        size = stencil.operands[0].type.size
        is_plain = channels == 1 and stencil.operands[0].dense and stencil.reducer.state[0].size == size
        if isa().vector_bytes == 32 and is_plain and row.source_step in (2, 4):
            # AVX2 is slow to cross the halves of a register, so only the results do.
            self.order.sort(key=lambda pixel: (pixel * size // 32, pixel * row.source_step * size // 16 % 2))

    def valid(self, offset: int, fold: Fold) -> Condition:
        valid = [pixel in self.readable or self.boundary != "skip" for pixel in self.sources(offset)]
        if all(valid) or not any(valid):
            return valid[0]
        return repeats_edge(self.row, fold) or constant(
            MASK, [each for each in valid for _ in range(self.channels)]
        )

    def folds_row_last(self, fold: Fold) -> bool:
        """Where order does not matter, rows are merged as they lie, and only the outcome is deinterleaved.

        This changes a sum's rounding, so all the vectors of a row that threads share must agree on it.
        """
        row, step = self.row, self.row.source_step
        overhang = max(-row.footprint.start, 0) + row.footprint.stop - step - row.input_tail
        if step == 1:
            pays = fold.idempotent and max(overhang, 3) < len(row.footprint) <= self.pixels // 2 + 1
        else:
            pays = len(row.footprint) == row.window.size >= step and overhang <= self.pixels * (step - 1)
        return (
            pays
            and self.stencil.reducer.separable
            and not fold.offset_index
            and any(axis.spec for axis in self.stencil.axes[:-2])
            and len(self.readable) >= self.pixels
        )

    def deinterleaving(self, fold: Fold, visit: Visit) -> Visit:
        runs: dict[int, State] = {}

        def pick(tap: Tap) -> State:
            assert isinstance(tap.offset, int)
            lanes = []
            for pixel in self._nearest(tap.offset):
                start = chunk_start(pixel, self.pixels, 0, self.readable)
                if start not in runs:
                    run = visit(Tap(range(start, start + self.pixels), 0))
                    runs[start] = tuple(splat(value, self.lanes) for value in run)
                first = (pixel - start) * self.channels
                lanes += [(runs[start], lane) for lane in range(first, first + self.channels)]
            fields = range(len(fold.identity))
            return fold.masked(
                tap.valid,
                tuple(gather_lanes([(run[field], lane) for run, lane in lanes]) for field in fields),
            )

        return pick if self.folds_row_last(fold) else visit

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
        first = max(min(offset - (offset - self.row.footprint.start) % step, high - self.pixels * step), low)
        return view.read(self._nearest(offset), self.readable, first)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).moved(self.group * self.row.result_step).write(self.interleaved(vectors))
