"""Reductions over windows."""

from collections.abc import Sequence
from typing import Any

from poolkit._buffers import Array
from poolkit._geometry import Shape
from poolkit._ops import reductions
from poolkit._ops.axes import Integers, pooled_axes
from poolkit._ops.calls import call
from poolkit._ops.scalars import integer, is_sequence
from poolkit._ops.windows import Padding, parse_pooling


def max_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest element of each window, and with `return_indices` its position among the pooled axes.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    `layout` ("NCHW", "HWC", ...) or `axes` says which axes are pooled. `window`, `stride` (by default the
    window) and `dilation` take an integer or one per pooled axis; `padding` also takes (before, after)
    pairs, "valid", "same" and "same_lower". Padding and elements equal to `nodata` are skipped. The first
    of equal elements wins, and NaN beats everything.
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.extremum, x, out, True, nodata, return_indices, *windows)


def min_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The smallest element of each window. Arguments, ties and NaN are as in `max_pool`.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.extremum, x, out, False, nodata, return_indices, *windows)


def avg_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    count_include_pad: bool = False,
    divisor: int | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The mean of each window, in `dtype` or else the input's. Windows are given as in `max_pool`.

    >>> avg_pool(np.array([1.0, 3.0, np.nan, 7.0]), 2, nodata=np.nan)
    array([2., 7.])

    The sum is divided by the number of real elements; `count_include_pad` adds declared padding, and
    `divisor` overrides both. Integer means round half to even.
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.mean, x, out, nodata, count_include_pad, divisor, dtype, *windows)


def sum_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The sum of each window. Windows are given as in `max_pool`.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    Integers and bool sum to int64 (uint64 to uint64) unless `dtype` says otherwise, and saturate.
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.total, x, out, nodata, dtype, *windows)


def lp_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    p: float = 2,
    out: Array | None = None,
) -> Array:
    """The Lp norm of each window, for `p` above 0 or infinite. Windows are given as in `max_pool`.

    >>> lp_pool(np.array([3.0, -4.0, 0.0, 0.0]), 2)
    array([5., 0.])
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.norm, x, out, p, *windows)


def mode_pool(
    x: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: int | None = None,
    out: Array | None = None,
) -> Array:
    """The most frequent label of each window, the smallest in a tie. Windows are given as in `max_pool`.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])
    """
    windows = (window, stride, padding, dilation, ceil_mode, layout, axes)
    return call(reductions.mode, x, out, nodata, *windows)


def adaptive_max_pool(
    x: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """`max_pool` to the extents `size`: output i of m covers inputs floor(i*n/m) up to ceil((i+1)*n/m).

    >>> adaptive_max_pool(np.array([1, 2, 9, 4, 5]), 2)
    array([9, 9])
    """
    return call(reductions.adaptive_maximum, x, out, size, layout, axes, return_indices)


def adaptive_avg_pool(
    x: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """`avg_pool` over the windows of `adaptive_max_pool`. With `size=1` it is global pooling.

    >>> adaptive_avg_pool(np.array([[1.0, 2.0], [3.0, 6.0]]), 1)
    array([[3.]])
    """
    return call(reductions.adaptive_mean, x, out, size, layout, axes, dtype)


def output_shape(
    shape: Sequence[int],
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
) -> Shape:
    """The shape that pooling an array of `shape` gives.

    >>> output_shape((8, 64, 112, 112), 3, 2, 1, layout="NCHW")
    (8, 64, 56, 56)
    """
    extents = tuple(
        [integer("shape", extent, least=0) for extent in (shape if is_sequence(shape) else [shape])]
    )
    pooled = pooled_axes(extents, layout, axes)
    return parse_pooling(extents, pooled, window, stride, padding, dilation, ceil_mode).output_shape(extents)
