"""poolkit's public functions on JAX arrays, under `jit`, timed exactly as JAX's own."""

from functools import partial

import jax

from ..cases import Case
from .adapter import Step
from .on_jax import Jax
from .on_poolkit import public_function


class OnJaxArrays(Jax):
    version = f"from this checkout, on JAX {jax.__version__}"

    def prepare(self, case: Case, x: jax.Array, dy: jax.Array | None) -> list[Step]:
        layer = public_function(case.row, channels_last=case.channels_last)

        def both_passes(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
            y, backward = jax.vjp(layer, x)
            return (y, *backward(dy))

        if dy is None:
            return [Step(partial(jax.jit(lambda x: (layer(x),)), x))]
        return [Step(partial(jax.jit(both_passes), x, dy))]
