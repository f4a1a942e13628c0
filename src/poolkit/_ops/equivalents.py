"""Helpers with which an operation is stated without a kernel, for programs that run without poolkit."""

from collections.abc import Callable, Sequence
from typing import Protocol

from poolkit._arrays import Array
from poolkit._geometry import Pooling, Shape, Window, ceil_divide, extents_of, product, with_extents
from poolkit._ops.jacobian import Algebra, along, count_taps
from poolkit._plan.loop_nest import SHORT_CHAIN

Arrays = Sequence[Array]


class WindowAlgebra(Algebra, Protocol):
    """An array library's own operations on windows and indices. It has the 64-bit dtypes."""

    def fold(
        self,
        merge: Callable[[Arrays, Arrays], Arrays],
        states: Arrays,
        identity: Sequence[float],
        pooling: Pooling,
        weigh: Callable[[Arrays, Array], Arrays] | None = None,
    ) -> Arrays:
        """Merges the states of each window, in any order. `weigh` applies a tap's weight or height."""

    def total(self, array: Array, pooling: Pooling) -> Array:
        """Sums each window. Floats are multiplied by the window's weights, and integers are not."""

    def spread(self, array: Array, pooling: Pooling, shape: Shape) -> Array:
        """Applies the transpose of `total`, which gives an array of this shape."""

    def taps(self, array: Array, pooling: Pooling) -> Array:
        """Lays each window's elements along a new last axis.

        Padding gives 0, and absent taps are left out.
        """

    def gather(self, array: Array, indices: Array, axes: Sequence[int]) -> Array:
        """Reads the array at each index. An index out of range gives 0."""

    def scatter(
        self, values: Array, indices: Array, axes: Sequence[int], size: Shape, *, adds: bool
    ) -> Array:
        """Writes the values into zeros at their indices.

        Repeated ones give their sum or else their maximum.
        """


def check_summable(dtype: str) -> None:
    if dtype in ("int64", "uint64"):
        raise NotImplementedError(
            f"a sum, mean, variance or height of {dtype} cannot be exported, since it needs 128 bits; "
            "convert x to float64 or to a narrower integer"
        )


def summing_dtype(terms: int, *dtypes: str) -> str:
    """Returns the dtype in which to add up this many floats. A symbolic count is assumed to be large."""
    return "float32" if type(terms) is int and terms <= SHORT_CHAIN and "float64" not in dtypes else "float64"


def numbered(xp: Algebra, array: Array, axes: Sequence[int]) -> Array:
    """Returns each element's row-major index among these axes."""
    extents = extents_of(array.shape, axes)
    plane = xp.arange(product(extents), array).reshape(with_extents([1] * array.ndim, axes, extents))
    return xp.namespace.broadcast_to(plane, array.shape)


def window_bounds(xp: Algebra, window: Window, extent: int, count: int, like: Array) -> tuple[Array, Array]:
    """Returns, along one axis, each window's first position and the position after its last."""
    numbers = xp.arange(count, like)
    if window.bins:
        return numbers * extent // count, ceil_divide((numbers + 1) * extent, count)
    starts = numbers * window.stride - window.before
    return starts, starts + window.span


def count_elements(
    xp: Algebra, pooling: Pooling, shape: Shape, like: Array, *, padded: bool = False
) -> Array:
    """Acts like `count_taps`, but also takes adaptive windows."""
    if not pooling.is_adaptive:
        return count_taps(xp, pooling, shape, like, padded=padded)
    count: Array = 1
    for axis, window in zip(pooling.axes, pooling.windows, strict=True):
        starts, stops = window_bounds(xp, window, shape[axis], window.bins, like)
        count = count * along(stops - starts, axis, len(shape))
    return count


def sum_weights(xp: WindowAlgebra, pooling: Pooling, shape: Shape, dtype: str, *, padded: bool) -> Array:
    """Counts a footprint's real taps, or adds their weights. If `padded`, declared padding counts too."""
    plane = [shape[axis] if axis in pooling.axes else 1 for axis in range(len(shape))]
    boundary = ("edge" if padded else "skip",) * len(pooling.axes)
    counted, extents = pooling._replace(boundary=boundary).on_padded(plane)
    totals = xp.total(xp.namespace.ones(extents, dtype), counted)
    return totals[tuple(map(slice, pooling.output_shape(plane)))]


def taps_at(xp: Algebra, pooling: Pooling, shape: Shape, indices: Array) -> Array:
    """Converts each window's index to its tap number within that window. -1 stays -1."""
    taps, rest, step = 0, indices, 1
    for axis, window in reversed(list(zip(pooling.axes, pooling.windows, strict=True))):
        starts, _ = window_bounds(xp, window, shape[axis], indices.shape[axis], indices)
        taps = taps + (rest % shape[axis] - along(starts, axis, len(shape))) // window.dilation * step
        rest, step = rest // shape[axis], step * window.size
    return xp.namespace.where(indices < 0, -1, taps)


def indices_at(xp: Algebra, pooling: Pooling, shape: Shape, taps: Array) -> Array:
    """Converts tap numbers of any dtype to indices: the inverse of `taps_at`."""
    indices, rest, step = 0, xp.astype(taps, "int64"), 1
    for axis, window in reversed(list(zip(pooling.axes, pooling.windows, strict=True))):
        starts, _ = window_bounds(xp, window, shape[axis], taps.shape[axis], taps)
        indices = indices + (along(starts, axis, len(shape)) + rest % window.size * window.dilation) * step
        rest, step = rest // window.size, step * shape[axis]
    return xp.namespace.where(~taps == 0, -1, indices)
