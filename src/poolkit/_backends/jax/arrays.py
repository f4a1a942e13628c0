"""JAX's arrays and tracers."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from poolkit._arrays import Array
from poolkit._backends.base import Backend
from poolkit._backends.jax.primitive import bind
from poolkit._ops.base import Operation
from poolkit._runtime import override


class Jax(Backend):
    name = "JAX array"
    namespace = jnp

    def check(self, name: str, array: Array) -> None:
        if not isinstance(array.dtype, np.dtype) or jax.dtypes.itemsize_bits(array.dtype) % 8:
            raise TypeError(
                f"{name} has dtype {array.dtype}, which is not whole bytes; convert it to a plain dtype"
            )

    def strides(self, array: Array) -> tuple[int, ...]:
        """Returns stand-ins for row-major strides. Only their order matters, and extents may be symbolic."""
        return tuple(range(array.ndim, 0, -1))

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        limit = operation.index_limit([array.shape for array in inputs])
        if limit is not None and all(map(self.shows_values, inputs)) and not override().dry_run:
            self.check_indices(inputs[1], limit)
        return tuple(bind(operation, *inputs))

    def shows_values(self, array: Array) -> bool:
        """Whether the array is in host memory, and no tracer hides it."""
        if isinstance(array, jax.core.Tracer):
            return False
        if not isinstance(array, jax.Array):
            return True  # JAX hands a caller's NumPy tangent to a derivative as it is.
        return array.is_fully_addressable and all(device.platform == "cpu" for device in array.devices())

    def available_dtype(self, dtype: str) -> str:
        """Returns a 64-bit dtype's 32-bit counterpart, unless `jax_enable_x64` is set."""
        return str(jax.dtypes.canonicalize_dtype(dtype))

    def sum_over(self, count: int, function: Callable[[Any], Array]) -> Array:
        if count == 1:
            return function(0)
        # Without the checkpoint, a backward pass would keep the weights of every term.
        add = jax.checkpoint(lambda total, number: (total + function(number), None))
        return jax.lax.scan(add, function(0), jnp.arange(1, count))[0]


JAX = Jax()
