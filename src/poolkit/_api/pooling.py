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
    """Returns the largest element of each window.

    >>> max_pool(np.array([1, 5, 2, 0, 3, 4]), 3, return_indices=True)
    (array([5, 4]), array([1, 5]))

    The first of equal elements wins, and a NaN beats every number.

    These arguments place the windows:

    - `window` is an integer, or one for each pooled axis. It may also be a footprint: a bool array with an
      axis for each pooled axis, whose true elements are the window's taps.
    - `stride` is the step between windows, and defaults to `window`. `dilation` is the step between a
      window's taps. Each is an integer, or one for each pooled axis.
    - `padding` is an integer, an integer or a `(before, after)` pair for each pooled axis, or one of
      `"valid"`, `"same"` and `"same_lower"`.
    - `ceil_mode` rounds the number of windows up, so that the last may reach past the padding.
    - `layout` (such as `"NCHW"` or `"HWC"`) or `axes` says which axes are pooled. With neither, all are.

    These say which elements count:

    - `nodata` is a value to skip, and may be NaN.
    - `where` is a bool array that broadcasts to `x`. Elements are skipped where it is false, and also where
      the mask of a `numpy.ma` array hides them.
    - `min_count` is the fewest elements that a window needs. With fewer, it is treated as empty.
    - `fill` is the result of an empty window. It defaults to `nodata`, or else NaN.
    - `boundary` says what the padding holds. By default the padding is skipped. `"reflect"`, `"symmetric"`,
      `"edge"`, `"wrap"` or a number fill it as `numpy.pad` would.

    The rest shape the result:

    - `heights` is an array of the window's shape, which is added to the taps before they are compared.
      Integers saturate.
    - `return_indices` returns `(values, indices)`. An index is the maximum's row-major position among the
      pooled axes, or -1 for an empty window.
    - `out` is an array to fill and return, or a pair of them with `return_indices`.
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
    """Returns the smallest element of each window.

    >>> min_pool(np.array([1, 5, 2, 0, 3, 4]), 3)
    array([1, 0])

    The first of equal elements wins, and a NaN beats every number. `return_indices` also returns each
    minimum's position, and `heights` is added to the taps before they are compared. All arguments are as in
    `max_pool`.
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
    """Returns the mean of each window.

    >>> avg_pool(np.array([1.0, 3.0, np.nan, 7.0]), 2, nodata=np.nan)
    array([2., 7.])

    A window's sum is divided by the number of its elements that count. Integer means round half to even. A
    mean that would equal `nodata` moves to the nearest other value of its dtype.

    - `weights` is an array of the window's shape, or a tuple of one vector for each pooled axis. The weighted
      sum is divided by the sum of the weights of the elements that count, so holes and edges are
      interpolated.
    - `count_include_pad` adds the padding to the divisor, but not the overhang of `ceil_mode`.
    - `divisor` is a non-zero integer to divide every sum by instead.
    - `dtype` is the result's dtype, and defaults to the input's.

    The other arguments are as in `max_pool`.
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
    """Returns the sum of each window.

    >>> sum_pool(np.array([200, 100, 1, 2], np.uint8), 2)
    array([300,   3])

    - `weights` is an array of the window's shape, or a tuple of one vector for each pooled axis. It makes the
      sum a correlation, for which integers give float64.
    - `dtype` is the result's dtype. By default floats keep theirs, and integers and bool give int64 (uint64
      gives uint64).

    An integer sum that does not fit the default dtype raises `OverflowError`. On a GPU, under a tracer, or in
    a `dtype` that you name, it saturates instead. The other arguments are as in `max_pool`.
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
    """Returns the variance of each window, as `numpy.var` defines it.

    >>> var_pool(np.array([1, 3, 5, 5]), 2)
    array([1., 0.])

    - `weights` are given as in `avg_pool`. The variance is then taken about the weighted mean, and `ddof`
      must be 0.
    - `ddof` is subtracted from the number of elements before dividing. A window with `ddof` or fewer elements
      gives NaN.
    - `dtype` is the result's dtype. By default floats keep theirs, and integers give float64.

    The other arguments are as in `max_pool`.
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
    """Returns the standard deviation of each window: the square root of `var_pool`.

    >>> std_pool(np.array([1.0, 7.0, 5.0, 5.0]), 2)
    array([3., 0.])

    The gradient is 0 in a window of equal elements. `weights`, `ddof` and `dtype` are as in `var_pool`, and
    the other arguments as in `max_pool`.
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
    """Returns the median of each window, which is `quantile_pool` with `q=0.5`.

    >>> median_pool(np.array([1, 90, 2, 4, 3]), 3, 1, "same", boundary="edge")
    array([1, 2, 4, 3, 3])

    - `method` decides between the two middle elements of an even number: `"linear"` takes their mean, and
      `"lower"` or `"higher"` takes one of them.
    - `dtype` is the result's dtype, and defaults to the input's. An integer mean rounds half to even.

    The other arguments are as in `max_pool`.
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
    """Returns a quantile of each window, as `numpy.quantile` defines it.

    >>> quantile_pool(np.array([4.0, 1.0, 2.0, 8.0, 8.0, 0.0]), 3, q=0.25)
    array([1.5, 4. ])

    - `q` is one number from 0 to 1.
    - `method` says what to do when the quantile lies between two elements: `"linear"` interpolates, and
      `"lower"` or `"higher"` takes one of them.
    - `dtype` is the result's dtype, and defaults to the input's. An interpolated integer rounds half to even.

    The gradient goes to the one or two elements that were chosen. The other arguments are as in `max_pool`.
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
    """Returns how many elements of each window count. It is not public, and serves the xarray drop-ins."""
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
    """Returns the Lp norm of each window of floats: `sum(abs(x) ** p) ** (1 / p)`.

    >>> lp_pool(np.array([3.0, -4.0, 0.0, 0.0]), 2)
    array([5., 0.])

    `p` is above 0, and infinity gives the largest magnitude. The other arguments are as in `max_pool`.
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
    """Returns the most frequent label of each window.

    >>> mode_pool(np.array([7, 3, 7, 2, 9, 5]), 3)
    array([7, 2])

    `ties` decides between labels that are equally frequent. `"smallest"` takes the smallest. `"first"` takes
    the one that comes first in row-major order, which favours no label. The other arguments are as in
    `max_pool`.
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
    """Returns the maxima of windows that are chosen to give a result of the extents `size`.

    >>> adaptive_max_pool(np.array([1, 2, 9, 4, 5]), 2)
    array([9, 9])

    `size` is an integer, one for each pooled axis, or the result's whole shape. Along an axis of `n` inputs
    and `m` outputs, output `i` covers the inputs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`. The
    other arguments are as in `max_pool`.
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
    """Returns the means of windows that are chosen to give a result of the extents `size`.

    >>> adaptive_avg_pool(np.array([[1.0, 2.0], [3.0, 6.0]]), 1)
    array([[3.]])

    `size` places the windows as in `adaptive_max_pool`, and `size=1` is global average pooling. `dtype` is
    the result's dtype, and defaults to the input's. The other arguments are as in `max_pool`.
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
    """Returns the shape that pooling an array of `shape` would give.

    >>> output_shape((8, 64, 112, 112), 3, 2, 1, layout="NCHW")
    (8, 64, 56, 56)

    The other arguments are as in `max_pool`.
    """
    given = shape if is_sequence(shape) else [shape]
    check_length("shape", given)
    extents = tuple([integer("shape", extent, least=0) for extent in given])
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return parse_geometry(extents, *geometry).output_shape(extents)
