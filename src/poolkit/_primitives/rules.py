"""Shape, derivative, transpose and batching rules.

Every operation is differentiable in its first input alone; a second input holds taps or indices.
"""

from collections.abc import Sequence

from poolkit._dtypes import tap_dtype
from poolkit._geometry import Pooling, Shape, with_extents
from poolkit._problem import (
    Extremum,
    Gather,
    Mode,
    Move,
    Norm,
    Operation,
    Order,
    Pick,
    Scatter,
    SpreadPick,
    SpreadTotal,
    Total,
)


def result_shape(operation: Operation, shapes: Sequence[Shape]) -> Shape:
    """The shape that all results of the operation share."""
    if isinstance(operation, (Extremum, Pick, Total, Norm, Mode)):
        return operation.pooling.output_shape(shapes[0])
    if isinstance(operation, (SpreadPick, SpreadTotal)):
        return with_extents(shapes[0], operation.pooling.axes, operation.size)
    if isinstance(operation, Scatter):
        return with_extents(shapes[0], operation.axes, operation.size)
    if isinstance(operation, Gather):
        return tuple(shapes[1])
    shape = list(shapes[0])
    for rank, axis in enumerate(operation.axes):
        grows, shrinks = (
            (axis, operation.channel_axis) if operation.to_space else (operation.channel_axis, axis)
        )
        shape[grows] = shape[grows] * operation.blocks[rank]
        shape[shrinks] = shape[shrinks] // operation.blocks[rank]
    return tuple(shape)


def result_dtypes(operation: Operation) -> tuple[str | None, ...]:
    """The dtype of each result; None stands for the first input's."""
    if isinstance(operation, Extremum):
        # Asking for the taps' dtype would pin a symbolic window, so it is done only when they are wanted.
        taps = tap_dtype(operation.pooling.taps) if "taps" in operation.results else None
        return tuple([{"values": None, "indices": "int64", "taps": taps}[name] for name in operation.results])
    if isinstance(operation, (Total, SpreadTotal)):
        return (operation.dtype,)
    return (None,)


def saving_taps(operation: Extremum) -> Extremum:
    """The same operation with one more, last, result: the taps that its derivative needs."""
    if "taps" in operation.results:
        return operation
    return operation._replace(results=(*operation.results, "taps"))


def derivative(operation: Operation) -> Operation:
    """The linear operation that takes a tangent of the first input to one of the first result.

    An Extremum's also reads the taps it saved. A Total with nodata has none here: which elements it skips
    depends on the data, so frameworks compose it from their own masking and the Total without nodata.
    A Norm's is composed likewise, and a Mode has none.
    """
    if isinstance(operation, Extremum):
        return Pick(operation.pooling, operation.order)
    if isinstance(operation, (Norm, Mode)) or (isinstance(operation, Total) and operation.nodata is not None):
        raise NotImplementedError(f"{operation} is not linear")
    return operation


def transpose(linear: Operation, shape: Shape, dtype: str, order: Order) -> Operation:
    """The transpose of a linear operation whose first input has this shape, dtype and memory order.

    For a Scatter that does not add, the Gather needs -1 in place of every index that a later one repeats.
    """
    match linear:
        case Pick(pooling):
            return SpreadPick(pooling, _extents(shape, pooling.axes), order)
        case SpreadPick(pooling):
            return Pick(pooling, order)
        case Total(pooling, divisor, None):
            return SpreadTotal(pooling, divisor, _extents(shape, pooling.axes), dtype, order)
        case SpreadTotal(pooling, divisor):
            return Total(pooling, divisor, None, dtype, order)
        case Gather(axes):
            return Scatter(axes, _extents(shape, axes), order)
        case Scatter(axes):
            return Gather(axes, order)
        case Move():
            return linear._replace(to_space=not linear.to_space, order=order)
    raise NotImplementedError(f"{linear} is not linear")


def batched(operation: Operation) -> Operation:
    """The same operation on arrays that all have one more axis in front."""
    order = (0, *_shifted(operation.order))
    if isinstance(operation, Move):
        return operation._replace(
            channel_axis=operation.channel_axis + 1, axes=_shifted(operation.axes), order=order
        )
    if isinstance(operation, (Gather, Scatter)):
        return operation._replace(axes=_shifted(operation.axes), order=order)
    axes, windows, ceil_mode = operation.pooling
    return operation._replace(pooling=Pooling(_shifted(axes), windows, ceil_mode), order=order)


def _extents(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _shifted(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)
