"""First- and second-order gradients, for callers without autograd, and unpooling."""

from collections.abc import Callable
from typing import Any

from poolkit._api import units
from poolkit._api.arrays import Argument, any_array, apply, float_array, real_array
from poolkit._api.axes import Integers, pooled_axes
from poolkit._api.calls import Described, call
from poolkit._api.scalars import parse_divisor, parse_nodata
from poolkit._api.windows import Padding, parse_geometry, parse_pooling
from poolkit._arrays import Array
from poolkit._backends import call_cache
from poolkit._backends.stored import STORED, deferred
from poolkit._geometry import Pooling, extents_of, with_extents
from poolkit._ops.base import Operation
from poolkit._ops.indexed import Gather, Scatter
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.select_at_argmax import MaxPoolBackward, SelectAtArgmax
from poolkit._ops.sum_pool import SumPoolBackward


def max_pool_grad(
    x: Array,
    dy: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of `max_pool(x, ...)`: each element of `dy` is added at its window's maximum.

    >>> max_pool_grad(np.array([1.0, 5.0, 2.0, 2.0]), np.array([10.0, 20.0]), 2)
    array([ 0., 10., 20.,  0.])

    `dy` is the gradient of the pooled result, and has its shape and `x`'s dtype. The other arguments are
    those of the forward call. The maxima are found again; `max_pool_grad_from_indices` avoids that.
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return _at_winners(_maximums_gradient, x, dy, out, nodata, *geometry)


def max_pool_grad_grad(
    x: Array,
    ddx: Array,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    nodata: float | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the second-order gradient of `max_pool(x, ...)`: `ddx` read at each window's maximum.

    >>> max_pool_grad_grad(np.array([1.0, 5.0, 2.0, 2.0]), np.array([10.0, 20.0, 30.0, 40.0]), 2)
    array([20., 30.])

    `ddx` has the shape and dtype of `x`. An empty window gives 0. The other arguments are those of the
    forward call.
    """
    geometry = (layout, axes, window, stride, padding, dilation, ceil_mode)
    return _at_winners(_selection, x, ddx, out, nodata, *geometry)


def max_pool_grad_from_indices(
    dy: Array,
    indices: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of a max or min pool, from the indices that it returned.

    >>> max_pool_grad_from_indices(np.array([10.0, 20.0]), np.array([1, 1]), 3)
    array([ 0., 30.,  0.])

    - `dy` is the gradient of the pooled result.
    - `indices` says where each element of `dy` is added. Repeated indices add up in row-major order, and -1
      is skipped.
    - `size` is the shape of the array that was pooled, or the extents of its pooled axes.

    Any other index out of range raises `IndexError` on the CPU. On a CUDA tensor or a CuPy array it fails on
    the device, and under `jax.jit` or on JAX's GPUs it is skipped. `layout`, `axes` and `out` are as in
    `max_pool`.
    """
    return call(_scatter, (dy, indices), out, size, layout, axes, True)


def max_unpool(
    y: Array,
    indices: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """Returns an array of zeros, with each element of `y` put back at its index.

    >>> max_unpool(np.array([5, 4]), np.array([1, 5]), 6)
    array([0, 5, 0, 0, 0, 4])

    `y` and `indices` are what `max_pool` returns with `return_indices`. If an index is repeated, its last
    element wins. `size` is the result's shape, or the extents of its pooled axes. Indices out of range and
    the other arguments are as in `max_pool_grad_from_indices`.
    """
    return call(_scatter, (y, indices), out, size, layout, axes, False)


def max_pool_grad_grad_from_indices(
    ddx: Array,
    indices: Array,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the second-order gradient of a max or min pool: `ddx` read at each of the `indices`.

    >>> max_pool_grad_grad_from_indices(np.array([10.0, 20.0, 30.0]), np.array([2, -1]))
    array([30.,  0.])

    `ddx` has the shape of the array that was pooled, and an index of -1 gives 0. Indices out of range and the
    other arguments are as in `max_pool_grad_from_indices`.
    """
    return call(_gather, (ddx, indices), out, layout, axes)


def avg_pool_grad(
    dy: Array,
    size: Integers,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    axes: Integers | None = None,
    count_include_pad: bool = False,
    divisor: int | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of `avg_pool`, or with `divisor=1` that of `sum_pool`.

    >>> avg_pool_grad(np.array([6.0, 60.0, 600.0]), 3, 3, 1, "same")
    array([ 23., 323., 320.])

    `dy` is the gradient of the pooled result. `size` is the shape of the array that was pooled, or the
    extents of its pooled axes. The other arguments are those of the forward call.
    """
    windows = (window, stride, padding, dilation, ceil_mode)
    return call(_means_gradient, (dy,), out, size, count_include_pad, divisor, layout, axes, *windows)


def _means_gradient(
    dy: Any, size: Any, count_include_pad: Any, divisor: Any, layout: Any, axes: Any, *windows: Any
) -> Described:
    gradient = float_array("dy", dy)
    pooled = pooled_axes(gradient.shape, layout, axes)
    extents = pooled.size(size, "dy", gradient.shape)
    shape = with_extents(gradient.shape, pooled.ascending, extents)
    pooling = parse_pooling(shape, pooled, *windows)
    if pooling.output_shape(shape) != gradient.shape:
        raise ValueError(
            f"size {size!r} pools to shape {pooling.output_shape(shape)}, but dy has shape {gradient.shape}; "
            "give the size and windows of the forward call"
        )
    divided_by = parse_divisor(count_include_pad, divisor)
    return SumPoolBackward(pooling, divided_by, extents, gradient.dtype, gradient.order), [gradient]


def _gather(ddx: Any, indices: Any, layout: Any, axes: Any) -> Described:
    gradient = float_array("ddx", ddx)
    positions, pooled = gradient.indices(indices), pooled_axes(gradient.shape, layout, axes)
    pooled.check_indexable()
    return Gather(pooled.ascending, gradient.order), [gradient, positions]


def _scatter(values: Any, indices: Any, size: Any, layout: Any, axes: Any, adds: bool) -> Described:
    source = float_array("dy", values) if adds else real_array("y", values)
    positions, pooled = source.indices(indices), pooled_axes(source.shape, layout, axes)
    pooled.check_indexable()
    extents = pooled.size(size, source.name, source.shape)
    return Scatter(pooled.ascending, extents, adds, source.order), [source, positions]


def _maximums_gradient(source: Argument, pooling: Pooling, dy: Any) -> tuple[Operation, Argument]:
    gradient = source.gradient("dy", dy, pooling.output_shape(source.shape))
    size = extents_of(source.shape, pooling.axes)
    return MaxPoolBackward(pooling, size, source.order, box_extremes=True), gradient


def _selection(source: Argument, pooling: Pooling, ddx: Any) -> tuple[Operation, Argument]:
    return SelectAtArgmax(pooling, source.order, box_extremes=True), source.gradient("ddx", ddx, source.shape)


def _at_winners(
    describe: Callable[..., tuple[Operation, Argument]], x: Any, given: Any, out: Any, *arguments: Any
) -> Array:
    """Finds the maxima of `x`, and passes their taps to a second operation.

    `arguments` holds nodata and then the geometry.
    """
    key = call_cache.key_of(describe, (x, given), arguments) if out is None else None
    if key is not None and (known := call_cache.get(key)):
        backend, finding, using = known
        return backend.apply(using, (given, *backend.apply(finding, (x,))))[0]
    if units.carries_unit(given, out):
        return units.with_unit(lambda bare, out: _at_winners(describe, x, bare, out, *arguments), given, out)
    source = float_array("x", units.magnitude(x))
    pooling = parse_geometry(source.shape, *arguments[1:])
    using, gradient = describe(source, pooling, given)
    source.check_no_alias(out)
    finding = MinMaxPool(pooling, True, parse_nodata(arguments[0], source.dtype), ("taps",), source.order)
    finding.check([source.meta])
    # The winners of a store are found for one piece at a time, as the second operation reads them.
    taps = deferred("x", finding, source.array) if source.backend is STORED else apply(finding, source)
    result = apply(using, gradient, any_array("taps", taps), out=out)
    if key is not None and source.array is x and gradient.array is given:
        call_cache.put(key, (source.backend, finding, using))
    return result
