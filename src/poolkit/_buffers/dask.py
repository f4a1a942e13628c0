"""Dask arrays and their chunks. Imported only once the caller has imported dask.array."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import math

import numpy as np
from dask.array.utils import meta_from_array

from poolkit._buffers import Array
from poolkit._buffers.deferred import Deferred
from poolkit._buffers.numpy import NumPy
from poolkit._targets.serial import serial_for


class Dask(Deferred):
    name = "Dask array"

    def check(self, name: str, array: Array) -> None:
        if any(math.isnan(extent) for extent in array.shape):
            raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
        CHUNK.check(name, meta_from_array(array))


class Chunk(NumPy):
    """A NumPy array inside a task. Dask already runs one task per core, so a kernel keeps to its thread."""

    def check(self, name: str, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"{name} has chunks of type {type(array).__name__}; make them NumPy arrays with map_blocks"
            )
        super().check(name, array)

    def queue(self, array: Array) -> int:
        return serial_for()


DASK = Dask()
CHUNK = Chunk()
