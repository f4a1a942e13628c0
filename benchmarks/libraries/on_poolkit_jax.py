"""poolkit's public functions on JAX arrays, under `jit`, timed exactly as JAX's own."""

from collections.abc import Callable
from functools import partial

import jax

import poolkit as pk

from ..cases import Case
from .adapter import Step
from .on_jax import Jax


class OnJaxArrays(Jax):
    version = f"from this checkout, on JAX {jax.__version__}"

    def prepare(self, case: Case, x: jax.Array, dy: jax.Array | None) -> list[Step]:
        layer = _layer(case)

        def both_passes(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
            y, backward = jax.vjp(layer, x)
            return (y, *backward(dy))

        if dy is None:
            return [Step(partial(jax.jit(lambda x: (layer(x),)), x))]
        return [Step(partial(jax.jit(both_passes), x, dy))]


def _layer(case: Case) -> Callable[[jax.Array], jax.Array]:
    row = case.row
    pooled = {1: "L", 2: "HW", 3: "DHW"}[row.rank]
    layout = f"N{pooled}C" if case.channels_last else f"NC{pooled}"
    if row.moves_blocks:
        return partial(getattr(pk, row.op), block=row.block, layout=layout, order="CRD")
    pool = getattr(pk, f"{row.op}_pool")
    return lambda x: pool(x, row.window, row.stride, row.padding, dilation=row.dilation, layout=layout)
