"""The gradient of a max or min, with JAX's winners.

JAX starts afresh after a NaN, and lets padding win a tie at infinity. Its own kernel is not asked in those
cases, since XLA would reserve eight times the input for that branch, and map it anew in every run.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from poolkit._api.pooling import max_pool, min_pool
from poolkit._api.windows import parse_geometry
from poolkit._backends.jax import JAX
from poolkit._geometry import Pooling, extents_of
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.select_at_argmax import MaxPoolBackward


def extreme_gradient(dy: Array, x: Array, *, largest: bool, **geometry: Any) -> Any:
    arguments = [geometry[name] for name in ("axes", "window", "stride", "padding", "dilation")]
    pooling, order = parse_geometry(x.shape, None, *arguments, False), tuple(range(x.ndim))
    y, taps = JAX.apply(MinMaxPool(pooling, largest, None, ("values", "taps"), order), (x,))
    is_plain = has_plain_winners(y, largest)
    winners = lax.cond(is_plain, lambda: taps, lambda: _jax_taps(x, pooling, largest, taps))
    # By JAX's rule too, the winner within a row does not depend on the window's other rows.
    backward = MaxPoolBackward(pooling, extents_of(x.shape, pooling.axes), order, box_extremes=True)
    return JAX.apply(backward, (dy, winners))[0]


def has_plain_winners(y: Array, largest: bool) -> Array:
    """Whether every window has the same winner for JAX as for poolkit."""
    worst = (min_pool if largest else max_pool)(y.ravel(), y.size)[0]
    return jnp.asarray(worst > -jnp.inf if largest else worst < jnp.inf)


def _jax_taps(x: Array, pooling: Pooling, largest: bool, like: Array) -> Any:
    """Finds the winners by JAX's rule: each tap wins unless the winner so far is at least as good.

    Padding is numbered as no tap.
    """
    axes, front = pooling.axes, range(len(pooling.axes))
    sizes, moved = [window.size for window in pooling.windows], jnp.moveaxis(x, axes, front)

    def step(tap: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        places, is_real = [], jnp.ones([1] * x.ndim, bool)
        for axis, window, offset in zip(axes, pooling.windows, jnp.unravel_index(tap, sizes), strict=True):
            place = jnp.arange(like.shape[axis]) * window.stride - window.before + offset
            is_inside = (place >= 0) & (place < x.shape[axis])
            is_real = is_real & jnp.expand_dims(is_inside, [n for n in range(x.ndim) if n != axis])
            places.append(place)
        read = jnp.moveaxis(moved.at[jnp.ix_(*places)].get(mode="clip"), front, axes)
        element = jnp.where(is_real, read, -np.inf if largest else np.inf)
        number = jnp.where(is_real, tap, -1).astype(like.dtype)
        best, winner = state
        stays = best >= element if largest else best <= element
        return jnp.where(stays, best, element), jnp.where(stays, winner, number)

    # Anything displaces a NaN.
    start = jnp.full(like.shape, np.nan, x.dtype), jnp.zeros(like.shape, like.dtype)
    return lax.fori_loop(0, pooling.taps, step, start)[1]
