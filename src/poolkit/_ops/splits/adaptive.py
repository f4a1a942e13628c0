"""The split of a reduction with adaptive windows.

These windows repeat with a period, so a piece of whole periods is an adaptive pool too, and so is a piece of
one window. Any other piece copies its windows side by side into equal slots, and masks the spare places.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from poolkit._arrays import Array
from poolkit._geometry import adaptive_window, ceil_divide, tiling
from poolkit._ops.splits.base import Apply, Piece, along
from poolkit._ops.splits.windows import ReductionSplit


class AdaptiveSplit(ReductionSplit):
    def halo(self, axis: int) -> int:
        return 0

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        extent, bins = self.shapes[0][axis], self.result_shape[axis]
        step = self._period(axis) if math.gcd(extent, bins) >= len(edges) - 1 else 1
        return [ceil_divide(edge * bins, extent * step) * step for edge in edges]

    def _piece(self, axis: int, wanted: range) -> Piece:
        elements = range(*self._bounds(axis, wanted.start, wanted.stop))
        return Piece(wanted, wanted, [[elements]], adaptive_window(len(elements), len(wanted)))

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        (x,), axes = parts, self.operation.pooling.axes
        if all(self._is_adaptive(axis, pieces[axis].wanted) for axis in axes):
            return super()._run(apply, pieces, parts)
        sizes, origins, masks = [], [], []
        for axis in axes:
            windows = np.array(pieces[axis].wanted)[:, None]
            starts, stops = self._bounds(axis, windows, windows + 1)
            sizes.append(int((stops - starts).max()))
            slots = starts + np.arange(sizes[-1])
            origins.append(np.minimum(slots, stops - 1).ravel())
            masks.append((slots < stops).reshape([-1 if each == axis else 1 for each in range(x.ndim)]))
            x = x[along(axis, origins[-1] - starts[0])]
        selection = self.operation.selection._replace(mask=True)
        local = self.operation.replace(pooling=tiling(axes, sizes), selection=selection)
        return self._run_on_copies(apply, local, [x, functools.reduce(operator.and_, masks)], origins)

    def _bounds(self, axis: int, first: Array, end: Array) -> tuple[Array, Array]:
        """Returns where window `first` starts, and where the window before `end` stops."""
        extent, bins = self.shapes[0][axis], self.result_shape[axis]
        return first * extent // bins, ceil_divide(end * extent, bins)

    def _period(self, axis: int) -> int:
        return self.result_shape[axis] // math.gcd(self.shapes[0][axis], self.result_shape[axis])

    def _is_adaptive(self, axis: int, wanted: range) -> bool:
        return len(wanted) == 1 or wanted.start % self._period(axis) == wanted.stop % self._period(axis) == 0
