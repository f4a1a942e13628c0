"""A part is what a piece reads of one input: a NumPy array, which may be masked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.base import Backend
from poolkit._backends.extras import refuse_mask
from poolkit._backends.masked import apply_masked, fill_value_for
from poolkit._geometry import Shape, memory_order
from poolkit._ops.base import Operation
from poolkit._ops.splits.base import Piece, Split

Region = tuple[slice, ...]


def region_of(box: Sequence[range]) -> Region:
    return tuple(slice(each.start, each.stop) for each in box)


def is_masked(part: Any) -> bool:
    return type(part) is not np.ndarray and isinstance(part, np.ma.MaskedArray)


def bare(name: str, part: Any) -> Array:
    """Converts what a source gave to a plain array, or a masked one of `numpy.ma`.

    Other masks are refused.
    """
    if type(part) is np.ndarray:
        return part
    if hasattr(type(part), "__dask_graph__") and part.__dask_graph__() is not None:
        part = part.compute()
    part = part.magnitude if hasattr(type(part), "magnitude") else part
    array = np.asanyarray(part)
    if is_masked(array):
        return with_mask(np.asarray(array), array)
    refuse_mask(name, part)
    refuse_mask(name, array)
    return np.asarray(array)


def with_mask(data: Array, like: Array) -> Array:
    """Gives the data the mask and the fill value of `like`, if that has them."""
    if not is_masked(like):
        return data
    return np.ma.MaskedArray(data, np.ma.getmask(like), fill_value=fill_value_for(like, data.dtype))


def in_dtype(name: str, part: Array, dtype: np.dtype[Any]) -> Array:
    """Casts a part to the dtype that its source declares, which must hold its values."""
    if part.dtype == dtype:
        return part
    # NumPy calls it safe to round a 64-bit integer to a float.
    rounds = part.dtype.kind in "iu" and dtype.kind == "f" and part.dtype.itemsize >= dtype.itemsize
    if rounds or not np.can_cast(part.dtype, dtype):
        raise TypeError(
            f"{name} seems to have dtype {dtype}, but a part of it is read as {part.dtype}, as when a file "
            "scales what it stores; make all parts of one dtype, as "
            f"{name}.astype('{part.dtype.name}') does for a Dask array"
        )
    return with_mask(np.asarray(part).astype(dtype), part)


def fill_bearer(parts: Sequence[Array]) -> Array | None:
    """Picks the masked part whose fill value stands for all.

    Under netCDF4, only a part with a masked element has that value.
    """
    masked = [*filter(is_masked, parts)]
    return next(filter(np.ma.is_masked, masked), masked[0]) if masked else None


def joined(shape: Shape, parts: Sequence[Array], places: Sequence[Region]) -> Array:
    """Assembles parts into one array, in the memory order of the largest."""
    if len(parts) == 1:
        return parts[0]
    whole = np.empty_like(np.asarray(max(parts, key=np.size)), shape=shape)
    if (bearer := fill_bearer(parts)) is not None:
        whole = np.ma.MaskedArray(whole, fill_value=fill_value_for(bearer, whole.dtype))
    for part, place in zip(parts, places, strict=True):
        whole[place] = part
    return whole


def run_piece(backend: Backend, split: Split, pieces: Sequence[Piece], parts: Sequence[Array]) -> list[Array]:
    """Computes the results of one box of pieces. The first result is masked if the first part is."""

    def apply(operation: Operation, inputs: Sequence[Array]) -> Sequence[Array]:
        local = operation.replace(order=memory_order(inputs[0].shape, inputs[0].strides))
        return (
            apply_masked(backend, local, inputs)
            if is_masked(inputs[0])
            else backend.apply_audited(local, inputs)
        )

    if not split.operation.takes_mask:
        refuse_mask("x", parts[0])
    for part in parts[1:]:
        refuse_mask("an array after the first", part)
    return split.run(apply, pieces, parts)


def plan_largest(
    backend: Backend, split: Split, pieces: Sequence[Sequence[Piece]], dtypes: Sequence[np.dtype[Any]]
) -> None:
    """Plans the largest piece along each axis on uninitialised arrays, for `explain`."""
    largest = [max(along, key=lambda piece: piece.extent(0)) for along in pieces]
    parts = [np.empty([piece.extent(n) for piece in largest], dtype) for n, dtype in enumerate(dtypes)]
    run_piece(backend, split, largest, parts)
