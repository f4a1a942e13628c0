"""JAX: one primitive for all operations, with its derivative and its lowering to XLA handlers."""

from jax.interpreters import ad

from poolkit._backends.jax import derivatives, lowering
from poolkit._backends.jax.arrays import JAX
from poolkit._backends.jax.primitive import PRIMITIVE

__all__ = ["JAX"]

ad.primitive_jvps[PRIMITIVE] = derivatives.jvp
ad.primitive_transposes[PRIMITIVE] = derivatives.transpose
lowering.register()
