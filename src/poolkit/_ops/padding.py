"""Writes out boundaries with an array library's own operations, for derivatives and exported programs."""

from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._boundary import Boundary, index_in_source, index_of_source, mode_of, source_of
from poolkit._geometry import Pooling, Shape, extents_of
from poolkit._ops.jacobian import Algebra, along


def source_indices(xp: Algebra, pooling: Pooling, shape: Shape, like: Array) -> Array:
    """Returns, for each element of the padded array, the index of the one that it copies, or -1."""
    padded = pooling.on_padded(shape)[1]
    positions = [
        along(xp.arange(length, like) + start, axis, len(shape))
        for axis, (start, length) in zip(pooling.axes, _box(pooling, shape), strict=True)
    ]
    indices = index_of_source(positions, extents_of(shape, pooling.axes), _modes(pooling), xp.namespace.where)
    return xp.namespace.broadcast_to(indices, padded)


def indices_in_source(xp: Algebra, pooling: Pooling, shape: Shape, indices: Array) -> Array:
    """Converts indices into the padded array to indices into the array itself."""
    extents = extents_of(shape, pooling.axes)
    return index_in_source(indices, _box(pooling, shape), extents, _modes(pooling), xp.namespace.where)


def padded_copy(xp: Algebra, pooling: Pooling, array: Array, number: bool | None = None) -> Array:
    """Pads an array as `numpy.pad` would. For a mask, `number` replaces a numeric boundary."""
    for axis, boundary in pooling.filled.items():
        window, extent = pooling.windows[pooling.axes.index(axis)], array.shape[axis]
        filling = boundary if number is None or isinstance(boundary, str) else number
        before, after = (
            [_side(xp, array, axis, first, count, filling)] if type(count) is not int or count else []
            for first, count in ((-window.before, window.before), (extent, window.after))
        )
        array = xp.namespace.concatenate([*before, array, *after], axis)
    return array


def _side(xp: Algebra, array: Array, axis: int, first: int, count: int, boundary: Boundary) -> Array:
    # Positions that are known spare a chunked array from reading all of its chunks.
    library: Any = np if {type(first), type(count), type(array.shape[axis])} == {int} else xp.namespace
    mode = boundary if isinstance(boundary, str) else "edge"
    side = xp.namespace.take(
        array, source_of(library.arange(count) + first, array.shape[axis], mode, library.where), axis
    )
    return side if isinstance(boundary, str) else xp.namespace.full_like(side, xp.scalar(boundary, array))


def _box(pooling: Pooling, shape: Shape) -> list[tuple[int, int]]:
    padded = pooling.on_padded(shape)[1]
    return [
        (-window.before if axis in pooling.filled else 0, padded[axis])
        for axis, window in zip(pooling.axes, pooling.windows, strict=True)
    ]


def _modes(pooling: Pooling) -> list[str]:
    return [mode_of(boundary) for boundary in pooling.boundary]
