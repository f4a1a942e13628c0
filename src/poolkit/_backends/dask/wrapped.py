"""Computes operations on a Dask array that a wrapper holds, such as xarray's, into NumPy results."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import dataclasses
import uuid
from collections.abc import Sequence

import dask.array
import numpy as np
from dask.base import get_scheduler

from poolkit._arrays import Array
from poolkit._backends.dask import DASK
from poolkit._backends.dask.graph import without_masks
from poolkit._backends.pieces.results import Result
from poolkit._backends.pieces.source import StoredArray
from poolkit._ops.base import Operation


def lazy_results_of(
    operations: Sequence[Operation], inputs: Sequence[StoredArray], *, may_be_masked: bool
) -> list[Array]:
    """Returns the results of all the operations as Dask arrays. At least one input must be lazy."""
    like = next(each.source for each in inputs if each.is_lazy)
    x, *others = (_as_dask(each, like) for each in inputs)
    arrays = [x if may_be_masked else without_masks(x), *others]
    return [result for operation in operations for result in DASK.apply(operation, arrays)]


def store(lazy: Sequence[Array], results: Sequence[Result]) -> None:
    if get_scheduler():
        # The caller's own scheduler may hold the chunks, and cannot write to this process.
        for result, values in zip(results, dask.compute(*lazy), strict=True):  # type: ignore[attr-defined]
            result[(slice(None),) * values.ndim] = values
    else:
        # Each further thread would hold further pieces.
        dask.array.store(lazy, results, lock=False, scheduler="synchronous")  # type: ignore[arg-type]


def _as_dask(array: StoredArray, like: Array) -> Array:
    meta = array.converted(np.empty((0,) * array.ndim, array.read_as))
    if array.is_lazy:
        # The tasks must not carry the graph of their own source.
        convert = dataclasses.replace(array, source=None).converted
        return array.source.map_blocks(convert, meta=meta, name=f"convert-{uuid.uuid4().hex}")
    chunks = [
        like.chunks[axis] if extent == like.shape[axis] else "auto" for axis, extent in enumerate(array.shape)
    ]
    return dask.array.from_array(
        array, tuple(chunks), name=False, meta=meta, fancy=False, getitem=StoredArray.read
    )
