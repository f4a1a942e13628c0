"""JAX, under `jit`."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..cases import Case
from ..reference import real_taps
from ..timing import elapsed, time_on_host
from .adapter import GPU_FLUSH_BYTES, GPU_REPEATS, Adapter, Step


class Jax(Adapter):
    version = jax.__version__

    def __init__(self, device: str) -> None:
        super().__init__(device)
        # With one platform named, a missing GPU is an error and not a quiet run on the CPU.
        jax.config.update("jax_platforms", device)
        if device == "cuda":
            self._flushed = jnp.zeros(GPU_FLUSH_BYTES // 4, jnp.int32)

    def load(self, samples: np.ndarray, batch: int) -> jax.Array:
        return _repeat(samples, batch)

    def prepare(self, case: Case, x: jax.Array, dy: jax.Array | None) -> list[Step]:
        layer = partial(_move_blocks if case.row.moves_blocks else _pool, case)

        def forward(x: jax.Array) -> tuple[jax.Array, ...]:
            return (layer(x),)

        def both_passes(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
            y, backward = jax.vjp(layer, x)
            return (y, *backward(dy))

        return [Step(partial(jax.jit(forward), x) if dy is None else partial(jax.jit(both_passes), x, dy))]

    def unload(self, case: Case, result: jax.Array) -> jax.Array:
        return result

    def complete(self, step: Step) -> None:
        jax.block_until_ready(step.call())

    def time(self, step: Step, budget: float) -> list[float]:
        if self.device == "cpu":
            return time_on_host(partial(self.complete, step), budget)
        # JAX does not expose its stream, so no event can be recorded on it. What the calls add to a queue
        # of flushes is the same quantity: device time, from a cold cache, with the host's work hidden.
        self._run_queue(step.call)
        with_calls = elapsed(lambda: self._run_queue(step.call))
        without_calls = elapsed(lambda: self._run_queue(lambda: None))
        return [(with_calls - without_calls) / GPU_REPEATS]

    def _run_queue(self, call: Callable[[], object]) -> None:
        # One stream runs these in order, so waiting for the last flush waits for every call.
        self._flushed = _flush(self._flushed)
        for _ in range(GPU_REPEATS):
            call()
            self._flushed = _flush(self._flushed)
        self._flushed.block_until_ready()


@partial(jax.jit, donate_argnums=0)
def _flush(buffer: jax.Array) -> jax.Array:
    return buffer + 1


@partial(jax.jit, static_argnums=1)
def _repeat(samples: jax.Array, batch: int) -> jax.Array:
    return samples[jnp.arange(batch) % len(samples)]


def _pool(case: Case, x: jax.Array) -> jax.Array:
    row = case.row
    pooled = tuple(axis + (1 if case.channels_last else 2) for axis in range(row.rank))
    if row.is_global_average:
        return x.mean(pooled, keepdims=True)

    def per_axis(value: int, elsewhere: int) -> tuple[int, ...]:
        return tuple(value if axis in pooled else elsewhere for axis in range(x.ndim))

    reduce_window = partial(
        lax.reduce_window,
        window_dimensions=per_axis(row.window, 1),
        window_strides=per_axis(row.stride, 1),
        padding=[(padding, padding) for padding in per_axis(row.padding, 0)],
        window_dilation=per_axis(row.dilation, 1),
    )
    if row.op == "max":
        return reduce_window(x, -math.inf, lax.max)
    if row.padding == 0:
        return reduce_window(x, 0.0, lax.add) / row.taps
    divisor = real_taps(row).astype(x.dtype)
    return reduce_window(x, 0.0, lax.add) / (divisor[..., None] if case.channels_last else divisor)


def _move_blocks(case: Case, x: jax.Array) -> jax.Array:
    row = case.row
    to_space = row.op == "depth_to_space"
    deep_shape = row.shape if to_space else row.output_shape
    # Row i and column j of the block at (h, w), in channel c of the wide array.
    extents = {"n": row.batch, "c": deep_shape[0] // row.block**2, "h": deep_shape[1], "w": deep_shape[2]}
    extents |= {"i": row.block, "j": row.block}
    deep, wide = ("nhwcij", "nhiwjc") if case.channels_last else ("ncijhw", "nchiwj")
    source, target = (deep, wide) if to_space else (wide, deep)
    moved = x.reshape([extents[axis] for axis in source]).transpose([source.index(axis) for axis in target])
    channels, *spatial = row.output_shape
    return moved.reshape(row.batch, *((*spatial, channels) if case.channels_last else (channels, *spatial)))
