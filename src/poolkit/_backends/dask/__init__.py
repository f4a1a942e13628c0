"""Dask: an operation as a graph, with one task for each chunk of the result."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import functools
import math
from collections.abc import Sequence

import dask.array
from dask.array.utils import meta_from_array

from poolkit._arrays import Array
from poolkit._backends.base import Backend
from poolkit._backends.dask.graph import lazy_results
from poolkit._backends.dask.tasks import CHUNK
from poolkit._ops.base import Operation


class Dask(Backend):
    name = "Dask array"
    namespace = dask.array

    def check(self, name: str, array: Array) -> None:
        if any(math.isnan(extent) for extent in array.shape):
            raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
        CHUNK.check(name, meta_from_array(array))

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        return operation.on_padded_copies(self, inputs, functools.partial(lazy_results, like=inputs[0]))


DASK = Dask()
