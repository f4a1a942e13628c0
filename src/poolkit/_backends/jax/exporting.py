"""States operations in JAX's own for `jax.export`, since a handler exists only in its own process."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from poolkit._arrays import Array
from poolkit._backends.jax.arrays import Jax
from poolkit._backends.jax.primitive import result_structures
from poolkit._footprint import Footprint
from poolkit._geometry import Pooling, Shape, Window, extents_of, is_unbounded, with_extents
from poolkit._ops.base import Operation
from poolkit._ops.equivalents import Arrays, window_bounds
from poolkit._ops.jacobian import along
from poolkit._plan.footprints import present_taps, tap_numbers


def equivalent(*inputs: Array, operation: Operation) -> list[Array]:
    wanted = result_structures(operation, inputs)
    if 0 in wanted[0].shape:
        return [jnp.zeros(each.shape, each.dtype) for each in wanted]
    # Long sums and those of integers need 64 bits, whatever the caller's arrays may have.
    # Inner calls would get symbolic extents: in the wrong width, and where a reducer cannot reach them.
    with jax.enable_x64(), jax.disable_jit():
        results = _OWN.apply(operation, inputs)
        return [_narrowed(result, each.dtype) for result, each in zip(results, wanted, strict=True)]


def _narrowed(result: Array, dtype: Any) -> Array:
    """Casts a result to its 32-bit counterpart if need be. An integer saturates."""
    if result.dtype != dtype and jnp.issubdtype(dtype, jnp.integer):
        result = result.clip(jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return result.astype(dtype)


class _OwnOperations(Jax):
    """The `WindowAlgebra` of JAX's own operations."""

    def apply(self, operation: Operation, inputs: Arrays, out: Arrays = ()) -> Arrays:
        return operation.on_padded_copies(self, inputs, lambda plain, padded: plain.equivalent(self, padded))

    def fold(
        self,
        merge: Callable[..., Any],
        states: Arrays,
        identity: Sequence[float],
        pooling: Pooling,
        weigh: Callable[..., Any] | None = None,
    ) -> Arrays:
        initial = [np.array(number, state.dtype) for number, state in zip(identity, states, strict=True)]
        return list(self._fold(lambda *pair: list(merge(*pair)), list(states), initial, pooling, weigh))

    def total(self, array: Array, pooling: Pooling) -> Array:
        is_weighted = (
            pooling.footprint and pooling.footprint.weights and jnp.issubdtype(array.dtype, jnp.floating)
        )
        weigh = (lambda terms, weight: terms * weight.astype(terms.dtype)) if is_weighted else None
        return self._fold(lax.add, array, np.zeros((), array.dtype), pooling, weigh)

    def spread(self, array: Array, pooling: Pooling, shape: Shape) -> Array:
        return jax.vjp(lambda x: self.total(x, pooling), jnp.zeros_like(array, shape=shape))[1](array)[0]

    def taps(self, array: Array, pooling: Pooling) -> Array:
        rank = array.ndim
        for axis, window in _along_axes(pooling):
            array = jnp.moveaxis(self._unfold(array, axis, window, pooling.ceil_mode, 0), axis + 1, rank)
        array = array.reshape(*array.shape[:rank], pooling.taps)
        return array[..., present_taps(pooling.footprint, pooling.taps)] if pooling.footprint else array

    def gather(self, array: Array, indices: Array, axes: Sequence[int]) -> Array:
        flat = _flat(array, axes)
        places = _within(_flat(indices, axes), flat.shape[-1])
        taken = jnp.take_along_axis(flat, places, -1, mode="fill", fill_value=0)
        return _unflat(taken, axes, extents_of(indices.shape, axes))

    def scatter(
        self, values: Array, indices: Array, axes: Sequence[int], size: Shape, *, adds: bool
    ) -> Array:
        flat, positions = _flat(values, axes), math.prod(size)
        planes = [along(jnp.arange(n), axis, flat.ndim) for axis, n in enumerate(flat.shape[:-1])]
        zeros = jnp.zeros_like(flat, shape=(*flat.shape[:-1], positions))
        places = zeros.at[(*planes, _within(_flat(indices, axes), positions))]
        return _unflat((places.add if adds else places.max)(flat, mode="drop"), axes, size)

    def _fold(
        self, merge: Callable[..., Any], states: Any, initial: Any, pooling: Pooling, weigh: Any
    ) -> Any:
        """Folds the windows one axis at a time, which keeps the chains of a sum short."""
        footprint = pooling.footprint
        if footprint and not footprint.is_by_axis:
            return self._fold_footprint(merge, states, initial, pooling, weigh)
        for axis, window in _along_axes(pooling):
            if footprint:
                vector = Footprint(weights=(footprint.weights[pooling.axes.index(axis)],))
                line = Pooling((axis,), (window,), pooling.ceil_mode, (), vector)
                states = self._fold_footprint(merge, states, initial, line, weigh)
            else:
                states = self._fold_axis(merge, states, initial, axis, window, pooling.ceil_mode)
        return states

    def _fold_footprint(
        self, merge: Callable[..., Any], states: Any, initial: Any, pooling: Pooling, weigh: Any
    ) -> Any:
        """Loops over the taps that are present, each of which reads the states at one offset."""
        assert pooling.footprint
        present = present_taps(pooling.footprint, pooling.taps)
        taps = np.argwhere(present.reshape([window.size for window in pooling.windows]))
        numbers = tap_numbers(pooling.footprint)[present] if weigh else None

        def at(tap: Array, array: Array, fill: Any) -> Array:
            for rank, (axis, window) in enumerate(zip(pooling.axes, pooling.windows, strict=True)):
                extent = array.shape[axis]
                starts, _ = window_bounds(
                    self, window, extent, window.outputs(extent, pooling.ceil_mode), array
                )
                places = _within(starts + tap[rank] * window.dilation, extent)
                array = jnp.take(array, places, axis, mode="fill", fill_value=fill.item())
            return array

        @jax.disable_jit()  # as everywhere in an `equivalent`
        def add_tap(total: Any, term: Any) -> tuple[Any, None]:
            read = jax.tree.map(lambda array, fill: at(term[0], array, fill), states, initial)
            return merge(total, weigh(read, term[1]) if weigh else read), None

        start = jax.tree.map(lambda x, fill: jnp.full(pooling.output_shape(x.shape), fill), states, initial)
        with jax.disable_jit(False):  # Otherwise the loop is written out.
            return lax.scan(add_tap, start, (taps, numbers))[0]

    def _fold_axis(
        self, merge: Callable[..., Any], states: Any, initial: Any, axis: int, window: Window, ceil_mode: bool
    ) -> Any:
        """Folds the windows along one axis.

        It gives `reduce_window` no symbolic number, since few consumers of a program know that form.
        """
        if window.bins or any(map(is_unbounded, window[:3])):
            taps = jax.tree.map(
                lambda x, fill: self._unfold(x, axis, window, ceil_mode, fill), states, initial
            )
            return lax.reduce(taps, initial, merge, [axis + 1])
        rank = jax.tree.leaves(states)[0].ndim
        size, stride, dilation = (with_extents([1] * rank, [axis], [number]) for number in window[:3])
        padding = [(0, 0)] * rank
        padding[axis] = (window.before, window.after + window.overhang(ceil_mode))
        if any(map(is_unbounded, padding[axis])):
            states = jax.tree.map(
                lambda x, fill: lax.pad(x, fill, [(*pair, 0) for pair in padding]), states, initial
            )
            padding = [(0, 0)] * rank
        return lax.reduce_window(states, initial, merge, size, stride, padding, None, dilation)

    def _unfold(self, array: Array, axis: int, window: Window, ceil_mode: bool, fill: Any) -> Array:
        """Expands an axis into two: the windows, and their taps."""
        extent = array.shape[axis]
        starts, stops = window_bounds(self, window, extent, window.outputs(extent, ceil_mode), array)
        places = starts[:, None] + jnp.arange(window.size) * window.dilation
        places = _within(jnp.where(places < stops[:, None], places, -1), extent)
        return jnp.take(array, places, axis, mode="fill", fill_value=np.array(fill, array.dtype).item())


def _along_axes(pooling: Pooling) -> Iterator[tuple[int, Window]]:
    return reversed(list(zip(pooling.axes, pooling.windows, strict=True)))


def _within(indices: Array, positions: int) -> Array:
    """Replaces every index out of range by the one past the end, since JAX would wrap a negative one."""
    wide = indices.astype(np.int64)
    return jnp.where((wide >= 0) & (wide < positions), wide, positions)


def _flat(array: Array, axes: Sequence[int]) -> Array:
    """Moves these axes to the end, and flattens them into one."""
    moved = jnp.moveaxis(array, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: -len(axes)], math.prod(extents_of(array.shape, axes)))


def _unflat(array: Array, axes: Sequence[int], extents: Shape) -> Array:
    return jnp.moveaxis(array.reshape(*array.shape[:-1], *extents), range(-len(axes), 0), axes)


_OWN = _OwnOperations()
