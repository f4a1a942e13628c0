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

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._kernels.peeled_row import PeeledRow
from poolkit._kernels.prefetch import prefetch_tile
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import ALIASING_PITCH, groups_of
from poolkit._lang import (
    CACHE_LINE,
    Condition,
    Isa,
    Value,
    constant,
    maximum,
    minimum,
    when,
)
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, merge_rows, with_channels
from poolkit._plan.schedule import require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.base import CpuSchedule, launch
from poolkit._schedules.cpu.block_scan import block_scan_lanes, scanning_stencil
from poolkit._schedules.cpu.code_size import MOST_CODE, shorter_stencils

# Each vector near an end of a row is a copy of the kernel's code, and costs its time to compile.
_EDGE_VECTORS = 4

# In a row this many times as long as its ends, they can do without tiles, to leave more code for the rest.
_LONG_ROW_ENDS = 3

# The most vectors that one row of a window may shuffle together, before they no longer fit in registers.
_ROW_VECTORS = 32

# Above `_BUSY_COST`, arithmetic is the limit. Half vectors are then used if they cut the lanes that are
# computed to `_WORTHWHILE_SHARE`.
_BUSY_COST, _WORTHWHILE_SHARE = 2, 0.85

# Up to this overlap, a kernel does little but move memory.
_IDLE_OVERLAP = 4


@schedule("AlongRow", reads_boundaries=True)
def along_row(plan: PlanBuilder, nest: LoopNest) -> None:
    lanes = operands.row_lanes(plan.isa, nest)
    pooled, channels = nest.dimensions[-2].reduced, nest.dimensions[-1].results
    strided = operands.is_strided(nest, along_row=True)
    lanes = min(lanes, operands.STRIDED_LANES) if strided else lanes
    filling = operands.filling_pixels(lanes, channels)
    vectors = ceil_divide(filling * channels, 2 if strided else lanes)
    vectors *= operands.loads_per_vector(nest, along_row=True)
    require(stencils.can_unroll(nest, pooled, along_row=True), "the window is too long to write out")
    reach = max(pooled.window.size, pooled.window.stride) if pooled else 0
    require(reach * vectors <= _ROW_VECTORS, "a window's row would not fit in registers")

    nest = with_channels(merge_rows(nest))
    if scan_pixels := block_scan_lanes(nest, lanes, -2) // channels:
        stencil = scanning_stencil(plan.isa, nest, scan_pixels * channels, along_row=True)
        kernel = peeled_kernel(AlongRow, plan.isa, nest, stencil, _row_pixels(nest, scan_pixels))
    else:
        # A reducer that is not splittable may need its taps written out to sort them. It takes fewer pixels.
        rolled = stencils.rolled_axes(nest, row=False, vectors=vectors if nest.traits.splittable else 1)
        kernel = _short_kernel(plan.isa, nest, rolled, _row_pixels(nest, filling))
        if kernel:
            kernel = tuned_for_stores(plan, nest, kernel)
    require(kernel, "too much of the row meets padding, or the code would be too long")
    assert kernel
    launch(plan, nest, kernel, None if kernel.groups else kernel.pixels)


def _short_kernel(isa: Isa, nest: LoopNest, rolled: set[int], pixels: int) -> "AlongRow | None":
    """Returns the quickest kernel whose code is short enough. It may halve a step of several vectors."""
    kernel = None
    for stencil in shorter_stencils(isa, nest, rolled, -2, along_row=True):
        kernel = peeled_kernel(AlongRow, isa, nest, stencil, pixels)
        if not kernel or kernel.code_size(isa) <= MOST_CODE:
            return kernel
    widest = max(field.size for field in nest.reducer.state)
    while kernel and kernel.code_size(isa) > MOST_CODE:
        if kernel.pixels == 1 or kernel.pixels * kernel.channels * widest <= isa.vector_bytes:
            # What is left to a reducer that cannot be split is a lane at a time.
            return None if nest.traits.splittable else kernel
        kernel = peeled_kernel(AlongRow, isa, nest, kernel.stencil, kernel.pixels // 2)
    return kernel


def tuned_for_stores(plan: PlanBuilder, nest: LoopNest, kernel: "AlongRow") -> "AlongRow":
    """Adapts a kernel's width and stores to the size and the row pitch of its result."""
    # A tile may write several rows at once. They share cache sets if they lie a multiple of 1 KiB apart.
    axes = zip(nest.dimensions[:-2], kernel.stencil.axes, strict=False)
    pitches = [each.strides[nest.sources] for each, axis in axes if axis.tile * axis.result_step > 1]
    aliases = any(pitch % ALIASING_PITCH == 0 for pitch in pitches)
    is_busy = nest.overlap > _IDLE_OVERLAP

    wide = _filling_cache_line(plan.isa, nest, kernel) if pitches or is_busy else None
    if wide and aliases:
        kernel = wide

    # Nontemporal stores depend on the result's address, so they choose only among kernels that round alike.
    widths = [wide, kernel] if wide and kernel.stencil.axes[-2].source_step == 1 else [kernel]
    candidates = (each for width in widths for each in _nontemporal_kernels(plan, nest, width))
    # A kernel that takes long over each store must fill a whole line with it, if that goes past the caches.
    if aliases or is_busy:
        candidates = (each for each in candidates if each.stored_bytes >= CACHE_LINE)
    kernel = next(candidates, kernel)
    return replace(kernel, stencil=kernel.stencil._replace(stores_last=aliases))


def _filling_cache_line(isa: Isa, nest: LoopNest, kernel: "AlongRow") -> "AlongRow | None":
    """Doubles the width of a kernel that stores half a cache line at a step, if registers and code allow."""
    has_registers = len(nest.reducer.state) <= 2 and nest.traits.splittable
    if not has_registers or 2 * kernel.stored_bytes != CACHE_LINE or kernel.groups:
        return None
    wide = peeled_kernel(type(kernel), isa, nest, kernel.stencil, 2 * kernel.pixels)
    return wide if wide and wide.code_size(isa) <= MOST_CODE else None


def _row_pixels(nest: LoopNest, most: int) -> int:
    groups = stencils.groups(nest, nest.dimensions[-2])
    pixels = power_of_two_within(min(most, 2 * groups - 1))
    if pixels < 16 or nest.relative_cost <= _BUSY_COST:
        return pixels
    share = ceil_divide(groups, pixels // 2) / (2 * ceil_divide(groups, pixels))
    return pixels // 2 if share <= _WORTHWHILE_SHARE else pixels


def peeled_kernel(
    kind: "type[AlongRow]", isa: Isa, nest: LoopNest, stencil: Stencil, pixels: int
) -> "AlongRow | None":
    """Returns the kernel for vectors of this many pixels, or None if too much of the row meets padding."""
    groups = stencils.groups(nest, nest.dimensions[-2])
    left, right = stencil.axes[-2].margins(complete=nest.traits.has_scale)
    head, tail = (ceil_divide(margin, pixels) * pixels for margin in (left, right))
    short = groups < max(head + right, left + tail, left + right + pixels)
    if (ceil_divide(groups, pixels) if short else (head + tail) // pixels) > _EDGE_VECTORS:
        return None
    kernel = kind(stencil, pixels, nest.dimensions[-1].results, (left, right), groups if short else None)
    is_long = groups >= _LONG_ROW_ENDS * (head + tail) > 0 and any(axis.tile > 1 for axis in stencil.axes)
    return replace(kernel, tiles_ends=False) if is_long and kernel.code_size(isa) > MOST_CODE else kernel


def _nontemporal_kernels(plan: PlanBuilder, nest: LoopNest, kernel: "AlongRow") -> Iterator["AlongRow"]:
    """Yields the variants of a kernel that can store past the caches.

    A backward pass with little else to do also tries shorter vectors, which may divide the row.
    """
    divisors = [1]
    if nest.transposed and nest.overlap <= _IDLE_OVERLAP:
        divisors = [1, 2] if nest.overlap > 1 else [1, 2, 4]
    for pixels in filter(None, (kernel.pixels // divisor for divisor in divisors)):
        elements = pixels * kernel.channels * kernel.stencil.axes[-2].result_step
        stencil = operands.with_nontemporal_stores(plan, nest, kernel.stencil, elements, along_row=True)
        if stencil and (nontemporal := peeled_kernel(type(kernel), plan.isa, nest, stencil, pixels)):
            yield nontemporal


@frozen
class AlongRow(CpuSchedule):
    layout: ClassVar[type[PeeledRow]] = PeeledRow  # the lane layout of the row's ends

    margins: tuple[int, int]  # the groups at each end that meet padding
    # The groups of a row so short that one vector could touch both margins. Such a row is written out.
    groups: int | None
    tiles_ends: bool = True

    @property
    def stored_bytes(self) -> int:
        """The bytes that each step stores in one row of the first result."""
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
        return middle + copies * self.tile_code_size(isa, ends)

    def sweep(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        def trace_end(group: Value, left: int | None, right: int | None) -> None:
            self.prefetch(tiles, group)
            own = self if self.tiles_ends else replace(self, stencil=self.stencil.untiled())
            for place in [tiles] if self.tiles_ends else groups_of(self.stencil, tiles):
                own.trace_vector(
                    place, self.layout(own.stencil, group, self.pixels, self.channels, left, right)
                )

        def at(flag: Value) -> Condition:
            return not self.segment or flag

        if self.groups is not None:
            for unshifted in range(0, self.groups, self.pixels):
                left = max(min(unshifted, self.groups - self.pixels), 0)
                trace_end(constant(start.type, left), left, self.groups - left)
            return
        head, tail = (ceil_divide(margin, self.pixels) * self.pixels for margin in self.margins)
        for _ in when(at(start.equals(0))):
            for left in range(0, head, self.pixels):
                trace_end(constant(start.type, left), left, None)
        self.sweep_middle(tiles, maximum(start, head), minimum(stop, self.extent() - tail))
        for _ in when(at(stop.equals(self.extent()))):
            for right in range(tail, 0, -self.pixels):
                trace_end(self.extent() - right, None, right)

    def sweep_middle(self, tiles: Sequence[Value], start: Value, stop: Value) -> None:
        for group in self.steps(start, stop, self.pixels, self.margins[1]):
            self.prefetch(tiles, group)
            self.trace_vector(tiles, PeeledRow(self.stencil, group, self.pixels, self.channels, None, None))

    def prefetch(self, tiles: Sequence[Value], group: Value) -> None:
        prefetch_tile(self.stencil, tiles, group * self.channels, self.pixels * self.channels)
