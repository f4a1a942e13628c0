"""Derivatives of the operations that are not linear, from linear ones and JAX's own arithmetic."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from poolkit._buffers.jax import JAX
from poolkit._frameworks.jax.primitive import bind
from poolkit._geometry import Pooling, ceil_divide
from poolkit._problem import Extremum, Norm, Pick, SpreadTotal, Total


def skipping_total_tangent(total: Total, x: jax.Array, tangent: jax.Array) -> jax.Array:
    assert total.nodata is not None
    present = ~jnp.isnan(x) if math.isnan(total.nodata) else x != jnp.asarray(total.nodata, x.dtype)
    tangent = jnp.where(present, tangent, 0)
    plain = total._replace(nodata=None)
    if isinstance(total.divisor, int):
        return bind(plain, tangent)[0]
    wide = "float64" if "float64" in (total.dtype, JAX.dtype(x)) else "float32"
    (sums,) = bind(plain._replace(divisor=1, dtype=wide), tangent)
    return (sums / jnp.maximum(_divisors(total, present), 1).astype(wide)).astype(total.dtype)


def _divisors(total: Total, present: jax.Array) -> jax.Array:
    pooling, shape = total.pooling, total.pooling.output_shape(present.shape)
    if total.divisor == "padded":
        # Declared padding counts as elements do, so it is made real.
        widths = [(0, 0)] * present.ndim
        for axis, window in zip(pooling.axes, pooling.windows, strict=True):
            widths[axis] = (window.before, window.after)
        present = jnp.pad(present, widths, constant_values=True)
        pooling = pooling._replace(
            windows=tuple(window._replace(before=0, after=0) for window in pooling.windows)
        )
    (counts,) = bind(Total(pooling, 1, None, JAX.widest_integer(), total.order), present)
    # With ceil_mode, a last window that starts in the padding was dropped, and has now come back.
    return counts[tuple(map(slice, shape))]


def norm_tangent(norm: Norm, x: jax.Array, y: jax.Array, tangent: jax.Array) -> jax.Array:
    """Each window's sum of `sign(x) * (abs(x) / y) ** (power - 1) * tangent`.

    Dividing first keeps the powers in range. For that an element must know its window's `y`, so overlapping
    windows take turns, in groups that do not overlap.
    """
    if norm.power == math.inf:
        (taps,) = bind(Extremum(norm.pooling, True, None, ("taps",), norm.order), jnp.abs(x))
        return bind(Pick(norm.pooling, norm.order), jnp.sign(x) * tangent, taps)[0]
    if x.dtype.itemsize < 4:
        wide = x.astype(jnp.float32)
        return norm_tangent(norm, wide, bind(norm, wide)[0], tangent.astype(jnp.float32)).astype(x.dtype)
    total = Total(norm.pooling, 1, None, JAX.dtype(x), norm.order)
    spread = SpreadTotal(
        norm.pooling, 1, tuple(x.shape[axis] for axis in norm.pooling.axes), total.dtype, norm.order
    )
    if norm.power == 1:
        return bind(total, jnp.sign(x) * tangent)[0]
    groups = _disjoint_groups(norm.pooling, y.shape)

    def add_group(pushed: jax.Array, group: jax.Array | int) -> tuple[jax.Array, None]:
        (norms,) = bind(spread, jnp.where(groups == group, y, 0))
        (sums,) = bind(total, _slopes(x, norms, norm.power) * tangent)
        return pushed + jnp.where(groups == group, sums, 0), None

    count = int(groups.max()) + 1
    if count == 1:
        return add_group(jnp.zeros_like(y), 0)[0]
    # Without the checkpoint, a backward pass would keep an array the size of x for each group.
    return jax.lax.scan(jax.checkpoint(add_group), jnp.zeros_like(y), jnp.arange(count))[0]


def _slopes(x: jax.Array, norms: jax.Array, power: float) -> jax.Array:
    # Each zero is replaced before it is used, or the next derivative would be NaN even where it is masked.
    ratios = jnp.where(norms == 0, 0, x / jnp.where(norms == 0, 1, norms))
    if power == 2:
        return ratios
    return jnp.sign(ratios) * jnp.abs(jnp.where(ratios == 0, 1, ratios)) ** (power - 1)


def _disjoint_groups(pooling: Pooling, shape: tuple[int, ...]) -> "np.typing.NDArray[np.int32]":
    """A number from 0 for each window, such that windows with the same number share no element."""
    groups = np.zeros([1] * len(shape), np.int32)
    for axis, window in zip(pooling.axes, pooling.windows, strict=True):
        period = min(ceil_divide(window.span, window.stride), shape[axis])
        along = [extent if other == axis else 1 for other, extent in enumerate(shape)]
        groups = groups * period + (np.arange(shape[axis], dtype=np.int32) % period).reshape(along)
    return groups
