"""The public pooling functions: their signatures and documentation. `describe.py` parses their arguments.

Pickles name a function by its module, so a released function must stay in this one.
"""

from collections.abc import Sequence
from typing import Any

from poolkit._api import describe
from poolkit._api.axes import Integers
from poolkit._api.calls import call
from poolkit._api.scalars import (
    check_length,
    integer,
    is_sequence,
)
from poolkit._api.selection import reduce
from poolkit._api.windows import Boundaries, Padding, WindowShape, parse_geometry
from poolkit._arrays import Array
from poolkit._geometry import Shape


def max_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    heights: Array | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The largest element of each window, and with `return_indices` its position among the pooled axes.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    `layout` ("NCHW", "HWC", ...) or `axes` says which axes are pooled. `window`, `stride` (by default the
    window) and `dilation` take an integer or one per pooled axis; `padding` also takes (before, after)
    pairs, "valid", "same" and "same_lower". The first of equal elements wins, and NaN beats everything.

    `window` may also be a footprint: a bool array with one axis per pooled axis, whose true elements are the
    taps. `heights` has the window's shape, and is added to the taps first; integers saturate.

    Elements are skipped if they equal `nodata`, if `where` is false, or if a masked array hides them. A
    window with none left, or fewer than `min_count`, gives `fill`, or else `nodata`, or else NaN. Padding is
    skipped too, unless `boundary` fills it as `numpy.pad` would: by "reflect", "symmetric", "edge", "wrap"
    or a number.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.extremum, x, where, out, *shared, heights, True, return_indices)


def min_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    heights: Array | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """The smallest element of each window. Arguments, ties and NaN are as in `max_pool`.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.extremum, x, where, out, *shared, heights, False, return_indices)


def avg_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    count_include_pad: bool = False,
    divisor: int | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The mean of each window, in `dtype` or else the input's. Windows are given as in `max_pool`.

    >>> avg_pool(np.array([1.0, 3.0, np.nan, 7.0]), 2, nodata=np.nan)
    array([2., 7.])

    The sum is divided by the number of real elements; `count_include_pad` adds declared padding, and
    `divisor` overrides both. Integer means round half to even. A mean that would equal `nodata` moves to the
    nearest other value of its dtype.

    `weights` is an array of the window's shape, or a tuple of one vector per pooled axis. The weighted sum is
    divided by the sum of the weights of the elements that count, so holes and edges are interpolated.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.mean, x, where, out, *shared, weights, count_include_pad, divisor, dtype)


def sum_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The sum of each window. Windows are given as in `max_pool`.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    With `weights`, given as in `avg_pool`, this is a correlation, and integers give float64. Otherwise
    integers and bool sum to int64 (uint64 to uint64), and a sum that this cannot hold is an OverflowError. On
    a GPU, under a tracer, and in a `dtype` that is named, it saturates.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.total, x, where, out, *shared, weights, dtype)


def var_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The variance of each window, as `numpy.var`. Windows are given as in `max_pool`.

    >>> var_pool(np.array([1, 3, 5, 5]), 2)
    array([1., 0.])

    Integers give float64 unless `dtype` says otherwise. A window of `ddof` or fewer elements gives NaN.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.variance, x, where, out, *shared, weights, ddof, dtype)


def std_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    weights: Array | None = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The square root of `var_pool`. Its gradient is 0 in a window of equal elements.

    >>> std_pool(np.array([1.0, 7.0, 5.0, 5.0]), 2)
    array([3., 0.])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.deviation, x, where, out, *shared, weights, ddof, dtype)


def median_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    method: str = "linear",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The median of each window: `quantile_pool` with `q=0.5`.

    >>> median_pool(np.array([1, 90, 2, 4, 3]), 3, 1, "same", boundary="edge")
    array([1, 2, 4, 3, 3])
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.quantile, x, where, out, *shared, 0.5, method, dtype)


def quantile_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    q: float,
    method: str = "linear",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The quantile `q` of each window, as `numpy.quantile`. Windows are given as in `max_pool`.

    >>> quantile_pool(np.array([4.0, 1.0, 2.0, 8.0, 8.0, 0.0]), 3, q=0.25)
    array([1.5, 4. ])

    `method` is "linear", "lower" or "higher". The dtype is kept unless `dtype` is given, and an integer
    between two elements rounds half to even. The gradient goes to the one or two elements chosen.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.quantile, x, where, out, *shared, q, method, dtype)


def count_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    boundary: Boundaries = "skip",
    dtype: Any = None,
) -> Array:
    """How many elements of each window count. For the drop-ins."""
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, None, boundary, None)
    return reduce(describe.count, x, where, None, *shared, dtype)


def lp_pool(
    x: Array,
    window: WindowShape,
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
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return call(describe.norm, (x,), out, p, *geometry)


def mode_pool(
    x: Array,
    window: WindowShape,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    where: Array | None = None,
    min_count: int | None = None,
    boundary: Boundaries = "skip",
    fill: float | None = None,
    ties: str = "smallest",
    out: Array | None = None,
) -> Array:
    """The most frequent label of each window. Windows are given as in `max_pool`.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])

    Of tied labels, `ties` takes the "smallest", or the "first" in row-major order, which favours none.
    """
    shared = (window, stride, padding, dilation, ceil_mode, layout, axes, nodata, min_count, boundary, fill)
    return reduce(describe.mode, x, where, out, *shared, ties)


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
    return call(describe.adaptive_maximum, (x,), out, size, layout, axes, return_indices)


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
    return call(describe.adaptive_mean, (x,), out, size, layout, axes, dtype)


def output_shape(
    shape: Sequence[int],
    window: WindowShape,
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
    given = shape if is_sequence(shape) else [shape]
    check_length("shape", given)
    extents = tuple([integer("shape", extent, least=0) for extent in given])
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return parse_geometry(extents, *geometry).output_shape(extents)
