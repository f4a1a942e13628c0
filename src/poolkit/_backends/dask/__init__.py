"""Dask: an operation as a graph, with one task for each chunk of the result."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Sequence

import dask.array
from dask.array.utils import meta_from_array

from poolkit._arrays import Array, TensorMeta
from poolkit._backends.base import Backend, numpy_dtype
from poolkit._backends.dask.graph import lazy_results, without_masks
from poolkit._backends.dask.tasks import CHUNK, as_declared
from poolkit._backends.extras import refuse_mask
from poolkit._backends.pieces.parts import is_masked
from poolkit._ops.base import Operation
from poolkit._ops.splits.stages import stages_of


class Dask(Backend):
    name = "Dask array"
    namespace = dask.array

    def check(self, name: str, array: Array) -> None:
        if any(math.isnan(extent) for extent in array.shape):
            raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
        CHUNK.check(name, meta_from_array(array))

    def is_masked(self, array: Array) -> bool:
        return is_masked(array._meta)

    def astype(self, array: Array, dtype: str) -> Array:
        """Casts an array.

        A change of byte order also checks each chunk, since a plain cast would hide one of the wrong dtype.
        """
        wanted = numpy_dtype(dtype)
        if array.dtype == wanted or array.dtype.newbyteorder() != wanted:
            return super().astype(array, dtype)
        return array.map_blocks(as_declared, wanted, meta=as_declared(array._meta, wanted))

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        x = inputs[0]
        for array in inputs[operation.takes_mask :]:
            refuse_mask("x" if array is x else "an array after the first", array._meta)
        # Any chunk may turn out to be masked, whatever the array declares.
        meta = TensorMeta("x", x.shape, self.dtype(x))
        stages = stages_of(operation, meta, x.chunksize, is_masked=operation.takes_mask)
        if stages is None:
            return lazy_results(operation, inputs)
        x = x if operation.takes_mask else without_masks(x)
        result, *others = (
            lazy_results(stages.of_plane, lazy_results(each, [x]))[0] for each in stages.of_tiles
        )
        return [result.map_blocks(stages.finished, *others, meta=result._meta)]


DASK = Dask()
