"""How many results a GPU's thread takes. More share more work, but their registers leave fewer threads."""

import math
from collections.abc import Collection
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.row_view import power_of_two_within
from poolkit._plan import stencils
from poolkit._plan.loop_nest import LoopNest
from poolkit._recording import gcd
from poolkit._schedules.gpu.operands import ACCESS_BYTES, element_size, state_size

# Neighbouring results share a window's partial folds. This many bytes of them may wait in registers.
_HELD_BYTES = 256

# The same for the states of a tile's results, where all are held at once.
STATE_BYTES = 128

# The most results along one axis. More would save few loads, and take longer to compile.
_DEEPEST = 8

# A thread's index arithmetic and the wait for its loads cost as much as moving about this much.
_LEAST_BYTES = 32


class Tiling(NamedTuple):
    """The choices for a nest whose `rolled` axes are folded by loops. Axes go by their numbers."""

    nest: LoopNest
    rolled: Collection[int]

    @property
    def row(self) -> int:
        return len(self.nest.dimensions) - 2

    def groups(self, axis: int) -> int:
        return stencils.groups(self.nest, self.nest.dimensions[axis], rolled=axis in self.rolled)

    def stride(self, axis: int) -> int:
        """Returns how many unpooled positions a stride group has."""
        pooled = self.nest.dimensions[axis].reduced
        return pooled.window.stride if pooled and axis not in self.rolled else 1

    def most_elements(self) -> int:
        """Returns how many elements side by side the registers allow."""
        reducer, size = self.nest.reducer, state_size(self.nest)
        by_axis = [each for each in map(self._sharers, range(self.row + 1)) if each > 1] or [2]
        sharers = max(by_axis)
        if not reducer.traits.splittable:
            return 2
        if not reducer.traits.separable:
            return max(STATE_BYTES // (size * power_of_two_within(min(sharers, _DEEPEST))), 1)
        # A scale takes as many registers again, and several axes nearly their sum.
        held = max(sharers * (1 + reducer.traits.has_scale), sum(by_axis) * 4 // 5)
        return max(_HELD_BYTES // (size * held), 1)

    def run_length(self) -> int:
        """Returns how many stride groups along the row a thread takes, if it takes whole pixels."""
        nest, stride, groups = self.nest, self.stride(self.row), self.groups(self.row)
        *_, row, last = nest.dimensions
        if not nest.traits.splittable:
            return 1
        # One access of results if the stride allows, but no more than two of the unpooled array. A warp's
        # store should fill whole sectors, so there it is one.
        pixel_bytes = gcd(last.results * element_size(nest), ACCESS_BYTES)
        accesses = 1 if nest.transposed else min(stride, 2)
        most = max(ACCESS_BYTES * accesses // (pixel_bytes * power_of_two_within(stride)), 1)
        if self._sharers(self.row - 1) > 1 or not row.reduced:
            most = min(most, power_of_two_within(max(self.most_elements() // last.results, 1)))
        # A longer run than the row's alignment allows would spread a warp's accesses over more lines. Only
        # what long windows share makes up for that.
        unpooled = row.results if nest.transposed else row.sources
        aligned = gcd(groups, most, unpooled // gcd(unpooled, stride))
        return min(max(aligned, min(power_of_two_within(self._sharers(self.row)) // 2, _DEEPEST)), groups)

    def tiles(self, elements: int, innermost: int) -> dict[int, int]:
        """Chooses the tile's depth along one axis up to `innermost`, for so many elements side by side."""
        nest, reducer = self.nest, self.nest.reducer
        axes = [axis for axis in range(innermost + 1) if self.groups(axis) > 1]
        if not (axes and reducer.traits.splittable and all(map(self._is_covered, self.rolled))):
            return {}
        # The best is one whose results are all alike. Next is the axis above the row, along which threads
        # stay neighbours.
        axes.sort(key=lambda axis: (axis not in self.rolled, axis != self.row - 1, -axis))
        if shared := [axis for axis in axes if self._sharers(axis) > 2]:
            axis, depth = shared[0], _DEEPEST
        else:
            moved = elements * element_size(nest) * (1 + math.prod(map(self.stride, range(self.row + 1))))
            axis, depth = axes[0], min(ceil_divide(_LEAST_BYTES, moved), _DEEPEST)
        if not reducer.traits.separable:
            depth = min(depth, STATE_BYTES // (state_size(nest) * elements))
        if not self.rolled:
            depth = min(depth, _DEEPEST * reducer.traits.unrolled_taps // nest.taps)
        return {axis: self._balanced(axis, depth)}

    def _balanced(self, axis: int, most: int) -> int:
        """Shortens tiles as far as their number allows, so that the shifted last one repeats least."""
        return ceil_divide(self.groups(axis), ceil_divide(self.groups(axis), max(most, 1)))

    def _sharers(self, axis: int) -> int:
        """Returns how many neighbouring results can share a source."""
        pooled = self.nest.dimensions[axis].reduced
        return pooled.most_covering if pooled and axis not in self.rolled else 1

    def _is_covered(self, axis: int) -> bool:
        """Whether one window's gradient is spread over the whole axis."""
        pooled = self.nest.dimensions[axis].reduced
        return self.nest.transposed and pooled is not None and pooled.windows == 1 and pooled.tiles
