"""First- and second-order gradients, for callers without autograd, and unpooling."""

from typing import Any

from poolkit._buffers import Array
from poolkit._geometry import Pooling, with_extents
from poolkit._ops.arrays import Argument, float_array, real_array
from poolkit._ops.axes import Integers, pooled_axes
from poolkit._ops.scalars import parse_divisor, parse_nodata
from poolkit._ops.windows import Padding, parse_pooling
from poolkit._problem import Extremum, Gather, Pick, Scatter, SpreadPick, SpreadTotal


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
    """The gradient of `max_pool(x, ...)`: each element of `dy` is added to its window's winner.

    >>> max_pool_grad(np.array([1.0, 5.0, 2.0, 2.0]), np.array([10.0, 20.0]), 2)
    array([ 0., 10., 20.,  0.])
    """
    source = float_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    gradient = source.gradient("dy", dy, pooling.output_shape(source.shape))
    source.check_spared_by(out)
    size = tuple([source.shape[axis] for axis in pooling.axes])
    return gradient.apply(SpreadPick(pooling, size, source.order), _winners(source, pooling, nodata), out=out)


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
    """The second-order gradient of `max_pool(x, ...)`: `ddx` at each window's winner, 0 if it has none.

    >>> max_pool_grad_grad(np.array([1.0, 5.0, 2.0, 2.0]), np.array([10.0, 20.0, 30.0, 40.0]), 2)
    array([20., 30.])
    """
    source = float_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, window, stride, padding, dilation, ceil_mode)
    gradient = source.gradient("ddx", ddx, source.shape)
    source.check_spared_by(out)
    return gradient.apply(Pick(pooling, source.order), _winners(source, pooling, nodata), out=out)


def max_pool_grad_from_indices(
    dy: Array,
    indices: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of a max or min pool, from the indices that it returned.

    >>> max_pool_grad_from_indices(np.array([10.0, 20.0]), np.array([1, 1]), 3)
    array([ 0., 30.,  0.])

    `size` is the input's shape, or the extents of its pooled axes. Repeated indices add up in row-major
    order, and -1 is skipped. Any other index out of range is an IndexError on the CPU and skipped on a GPU.
    """
    return _scatter(float_array("dy", dy), indices, size, layout, axes, out, adds=True)


def max_unpool(
    y: Array,
    indices: Array,
    size: Integers,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """Zeros, with each element of `y` put back at its index. The last of repeated indices wins.

    >>> max_unpool(np.array([5, 4]), np.array([1, 5]), 6)
    array([0, 5, 0, 0, 0, 4])

    `size` and indices out of range are as in `max_pool_grad_from_indices`.
    """
    return _scatter(real_array("y", y), indices, size, layout, axes, out, adds=False)


def max_pool_grad_grad_from_indices(
    ddx: Array,
    indices: Array,
    *,
    layout: str | None = None,
    axes: Integers | None = None,
    out: Array | None = None,
) -> Array:
    """`ddx` read at each index, 0 at -1: the second-order gradient of a max or min pool.

    >>> max_pool_grad_grad_from_indices(np.array([10.0, 20.0, 30.0]), np.array([2, -1]))
    array([30.,  0.])
    """
    gradient = float_array("ddx", ddx)
    positions = gradient.indices(indices)
    pooled = pooled_axes(gradient.shape, layout, axes)
    pooled.check_indexable()
    if len(positions.shape) != len(gradient.shape):
        raise ValueError(
            f"indices has shape {positions.shape}; give it as many axes as ddx, {gradient.shape}"
        )
    if 0 in [gradient.shape[axis] for axis in pooled.axes]:
        raise ValueError(
            f"ddx has shape {gradient.shape}, with an empty pooled axis; pool only axes with elements"
        )
    counts = [positions.shape[axis] for axis in pooled.axes]
    positions.check_shape(with_extents(gradient.shape, pooled.axes, counts))
    return gradient.apply(Gather(pooled.ascending, gradient.order), positions.array, out=out)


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
    """The gradient of `avg_pool`, or with `divisor=1` of `sum_pool`.

    `size` is the input's shape, or the extents of its pooled axes.

    >>> avg_pool_grad(np.array([6.0, 60.0, 600.0]), 3, 3, 1, "same")
    array([ 23., 323., 320.])
    """
    gradient = float_array("dy", dy)
    pooled = pooled_axes(gradient.shape, layout, axes)
    extents = pooled.size(size, "dy", gradient.shape)
    shape = with_extents(gradient.shape, pooled.ascending, extents)
    pooling = parse_pooling(shape, pooled, window, stride, padding, dilation, ceil_mode)
    if pooling.output_shape(shape) != gradient.shape:
        raise ValueError(
            f"size {size!r} pools to shape {pooling.output_shape(shape)}, but dy has shape {gradient.shape}; "
            "give the size and windows of the forward call"
        )
    divided_by = parse_divisor(count_include_pad, divisor)
    return gradient.apply(SpreadTotal(pooling, divided_by, extents, gradient.dtype, gradient.order), out=out)


def _scatter(
    source: Argument, indices: Any, size: Any, layout: Any, axes: Any, out: Any, *, adds: bool
) -> Array:
    positions = source.indices(indices)
    positions.check_shape(source.shape)
    pooled = pooled_axes(source.shape, layout, axes)
    pooled.check_indexable()
    extents = pooled.size(size, source.name, source.shape)
    return source.apply(Scatter(pooled.ascending, extents, source.order, adds), positions.array, out=out)


def _winners(source: Argument, pooling: Pooling, nodata: object) -> Array:
    skipped = parse_nodata(nodata, source.dtype, source.dtype)
    return source.apply(Extremum(pooling, True, skipped, ("taps",), source.order))
