"""The primitive's forward derivative and its transpose. JAX builds every mode and order from these two."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from poolkit._buffers.jax import JAX
from poolkit._frameworks.jax.composed import norm_tangent, skipping_total_tangent
from poolkit._frameworks.jax.primitive import bind
from poolkit._primitives import rules
from poolkit._problem import Extremum, Gather, Norm, Operation, Scatter, Total


def push_forward(
    inputs: Sequence[jax.Array], tangents: Sequence[Any], *, kind: type, operation: Operation
) -> tuple[list[jax.Array], list[Any]]:
    x, tangent = inputs[0], tangents[0]
    has_values = not isinstance(operation, Extremum) or "values" in operation.results
    if type(tangent) is ad.Zero or not jnp.issubdtype(x.dtype, jnp.inexact) or not has_values:
        results = bind(operation, *inputs)
        return results, _zeros(results)
    if isinstance(operation, Extremum):
        saving = rules.saving_taps(operation)
        results = bind(saving, x)
        (pushed,) = bind(rules.derivative(operation), tangent, results[saving.results.index("taps")])
        results = results[: len(operation.results)]
    else:
        results = bind(operation, *inputs)
        if isinstance(operation, Norm):
            pushed = norm_tangent(operation, x, results[0], tangent)
        elif isinstance(operation, Total) and operation.nodata is not None:
            pushed = skipping_total_tangent(operation, x, tangent)
        else:
            (pushed,) = bind(rules.derivative(operation), tangent, *inputs[1:])
    return results, [pushed, *_zeros(results[1:])]


def pull_back(
    cotangents: Sequence[Any], linear: Any, *positions: jax.Array, kind: type, operation: Operation
) -> list[Any]:
    (cotangent,) = cotangents
    untouched = [None] * len(positions)
    if type(cotangent) is ad.Zero:
        return [None, *untouched]
    if isinstance(operation, Scatter) and not operation.adds:
        positions = (_last_of_repeated(operation, *positions),)
    transposed = rules.transpose(operation, linear.aval.shape, JAX.dtype(linear.aval), operation.order)
    return [*bind(transposed, cotangent, *positions), *untouched]


def _zeros(results: Sequence[jax.Array]) -> list[ad.Zero]:
    return [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


def _last_of_repeated(scatter: Scatter, indices: jax.Array) -> jax.Array:
    """The indices, with -1 for each that a later one overwrites."""
    plane = [extent if axis in scatter.axes else 1 for axis, extent in enumerate(indices.shape)]
    writers = jnp.zeros_like(indices, dtype=int) + jnp.arange(math.prod(plane)).reshape(plane)
    (written,) = bind(scatter, writers, indices)
    (winners,) = bind(Gather(scatter.axes, scatter.order), written, indices)
    return jnp.where(winners == writers, indices.astype(int), -1)
