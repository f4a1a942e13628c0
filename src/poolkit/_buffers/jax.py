"""JAX arrays and tracers. Imported only once the caller has imported JAX."""

import jax
import numpy as np

from poolkit._buffers import Array
from poolkit._buffers.deferred import Deferred


class Jax(Deferred):
    name = "JAX array"

    def check(self, name: str, array: Array) -> None:
        if not isinstance(array.dtype, np.dtype) or jax.dtypes.itemsize_bits(array.dtype) % 8:
            raise TypeError(
                f"{name} has dtype {array.dtype}, which is not whole bytes; convert it to a plain dtype"
            )
        if not all(isinstance(extent, int) for extent in array.shape):
            raise ValueError(f"{name} has the symbolic shape {array.shape}; give it a static one")

    def widest_integer(self) -> str:
        return self.available_dtype("int64")

    def available_dtype(self, dtype: str) -> str:
        """The 32-bit counterpart of a 64-bit dtype, unless jax_enable_x64 is set."""
        return str(jax.dtypes.canonicalize_dtype(dtype))

    def extremes(self, array: Array) -> tuple[int, int]:
        # NumPy sees the same memory, and needs no compilation for each new shape.
        return super().extremes(np.asarray(array))


JAX = Jax()
