"""Translates JAX's window primitives to the native functions, or declines where results would differ."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend.core import Primitive, primitives

from poolkit._api.pooling import max_pool, min_pool, sum_pool
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit.jax._extreme_gradient import extreme_gradient, has_plain_winners

Function = Callable[..., jax.Array]

_REAL_DTYPES = (*FLOAT_BITS, *INTEGER_RANGES)
_EXTREMES: dict[Primitive, Function] = {
    primitives.max_p: max_pool,
    primitives.ge_p: max_pool,
    primitives.min_p: min_pool,
    primitives.le_p: min_pool,
}

# A 16-bit gradient that adds up no more terms than this differs from JAX's only in its last places.
_MOST_HALF_TERMS = 4


class Declined(Exception):
    """The reason why JAX's own kernel is to run."""


class Server(NamedTuple):
    """How poolkit would serve one call of a primitive."""

    run: Any  # takes the primitive's operands
    geometry: dict[str, Any]  # as the native functions take it
    elements: int  # of the array that is pooled
    reads: int  # of all windows together

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that are pooled."""
        return tuple(self.geometry["axes"])


def _bound(
    pool: Function,
    x: Any,
    dtypes: Sequence[str],
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] = (),
    window_dilation: Sequence[int] = (),
) -> Server:
    """Binds `pool` to the primitive's geometry, or declines a geometry that poolkit does not serve."""
    dilations = window_dilation or (1,) * x.ndim
    if str(x.dtype) not in dtypes:
        raise Declined(f"dtype {x.dtype}")
    if any(dilation != 1 for dilation in base_dilation):
        raise Declined("base dilation")
    if any(pad < 0 for pair in padding for pad in pair):
        raise Declined("negative padding")
    along = list(zip(window_dimensions, window_strides, padding, dilations, strict=True))
    axes = tuple(
        axis for axis, (size, stride, pads, _) in enumerate(along) if (size, stride, *pads) != (1, 1, 0, 0)
    )
    if not axes:
        raise Declined("no axis is pooled")
    window, stride, pads, dilation = zip(*(along[axis] for axis in axes), strict=True)
    # This is how cumsum and cummax are lowered, and XLA turns it into a scan.
    if len(axes) == 1 and sorted(pads[0]) == [0, window[0] - 1] and window[0] >= x.shape[axes[0]]:
        raise Declined("a cumulative reduction")
    shape = lax.reduce_window_shape_tuple(
        x.shape, window_dimensions, window_strides, padding, None, dilations
    )
    if x.size == 0 or 0 in shape:
        raise Declined("a small array")
    geometry = {"window": window, "stride": stride, "padding": pads, "dilation": dilation, "axes": axes}
    return Server(functools.partial(pool, **geometry), geometry, x.size, math.prod(shape) * math.prod(window))


def _reduction(pool: Function, dtypes: Sequence[str], stock: Function, x: Any, **geometry: Any) -> Server:
    return _bound(pool, x, dtypes, **geometry)


def _general(stock: Function, *operands: Any, jaxpr: Any, consts: Any, **geometry: Any) -> Server:
    """Serves the general `reduce_window`.

    JAX uses it for `jnp.maximum` as the reducer, and for an initial value other than the identity.
    """
    merge = jaxpr.eqns[0].primitive if jaxpr.eqns else None
    is_one_step = [(step.invars, step.outvars) for step in jaxpr.eqns] == [(jaxpr.invars, jaxpr.outvars)]
    if not is_one_step or merge not in (primitives.max_p, primitives.min_p):
        raise Declined("a reducer or an initial value of its own")
    pool = _bound(_EXTREMES[merge], operands[0], _REAL_DTYPES, **geometry)
    return pool._replace(run=lambda x, initial: merge.bind(pool.run(x), initial))


def _scatter(stock: Function, dy: Any, x: Any, *, select_prim: Primitive, **geometry: Any) -> Server:
    """Serves the gradient of a max or min."""
    pool = _bound(_EXTREMES[select_prim], x, tuple(FLOAT_BITS), **geometry)
    largest = select_prim is primitives.ge_p
    return pool._replace(run=functools.partial(extreme_gradient, largest=largest, **pool.geometry))


def _gather(stock: Function, tangent: Any, x: Any, *, select_prim: Primitive, **geometry: Any) -> Server:
    """Serves the forward derivative of a max or min, and its second-order gradient."""
    pool = _bound(_EXTREMES[select_prim], x, tuple(FLOAT_BITS), **geometry)

    def run(tangent: jax.Array, x: jax.Array) -> Any:
        y, pick = jax.linearize(pool.run, x)
        is_plain = has_plain_winners(y, select_prim is primitives.ge_p)
        return lax.cond(is_plain, lambda: pick(tangent), lambda: stock(tangent, x))

    return pool._replace(run=run)


def why_values_differ(platform: str, primitive: Primitive, dtype: str, server: Server) -> str | None:
    """Returns why JAX's result would differ from poolkit's by more than rounding, or None."""
    # XLA rounds to 16 bits after every term, so that a long sum stalls: a thousand ones in bfloat16 are 256.
    if FLOAT_BITS.get(dtype) == 16:
        sizes = zip(server.geometry["window"], server.geometry["stride"], strict=True)
        covering = math.prod(math.ceil(window / stride) for window, stride in sizes)
        adds_many = primitive is primitives.select_and_scatter_add_p and covering > _MOST_HALF_TERMS
        if primitive is primitives.reduce_window_sum_p or adds_many:
            return "a sum in 16 bits"
    # There JAX packs each value and its tangent into 64 bits, and so compares only their upper halves.
    if (platform, primitive, dtype) == ("cuda", primitives.select_and_gather_add_p, "float64"):
        return f"dtype {dtype}"
    return None


# Each takes the stock operation, and the types of the primitive's operands with its parameters.
SERVERS: dict[Primitive, Callable[..., Server]] = {
    primitives.reduce_window_max_p: functools.partial(_reduction, max_pool, _REAL_DTYPES),
    primitives.reduce_window_min_p: functools.partial(_reduction, min_pool, _REAL_DTYPES),
    # JAX's integer sums wrap around, where poolkit's saturate.
    primitives.reduce_window_sum_p: functools.partial(_reduction, sum_pool, tuple(FLOAT_BITS)),
    primitives.reduce_window_p: _general,
    primitives.select_and_scatter_add_p: _scatter,
    primitives.select_and_gather_add_p: _gather,
}
