"""The primitive's forward derivative and its transpose. JAX builds every mode and order from these two."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from poolkit._arrays import TensorMeta
from poolkit._backends.jax.arrays import JAX
from poolkit._backends.jax.primitive import bind
from poolkit._ops.base import Operation
from poolkit._ops.jacobian import pull_back, push_forward


def jvp(
    inputs: Sequence[jax.Array], tangents: Sequence[Any], *, operation: Operation
) -> tuple[list[jax.Array], list[Any]]:
    x, tangent = inputs[0], tangents[0]
    if type(tangent) is ad.Zero or not jnp.issubdtype(x.dtype, jnp.inexact) or not operation.is_continuous:
        results = bind(operation, *inputs)
        return results, _zeros(results)
    training = operation.for_training(any_extent=True)
    results = bind(training, *inputs)
    with _with_float64(operation, x, results[0]):
        terms = training.jacobian(JAX, _meta(x), training.residuals(JAX, inputs, results))
        pushed = push_forward(JAX, terms, tangent, JAX.dtype(results[0]))
    results = results[: len(operation.result_dtypes())]
    return results, [pushed, *_zeros(results[1:])]


def transpose(
    cotangents: Sequence[Any], linear: Any, *positions: jax.Array, operation: Operation
) -> list[Any]:
    if not operation.is_linear:
        raise NotImplementedError(f"poolkit's {operation.name} is not linear")
    (cotangent,), x, untouched = cotangents, _meta(linear.aval), [None] * len(positions)
    if type(cotangent) is ad.Zero:
        return [None, *untouched]
    with _with_float64(operation, linear.aval, cotangent):
        return [pull_back(JAX, operation.jacobian(JAX, x, positions), cotangent, x), *untouched]


def _with_float64(operation: Operation, *arrays: Any) -> contextlib.AbstractContextManager[Any]:
    """Switches 64-bit dtypes on for a derivative that needs them, and for the derivatives of its parts."""
    is_needed = operation.derivative_needs_float64 or any(array.dtype == jnp.float64 for array in arrays)
    return jax.enable_x64() if is_needed else contextlib.nullcontext()


def _meta(x: Any) -> TensorMeta:
    return TensorMeta("x", x.shape, JAX.dtype(x))


def _zeros(results: Sequence[jax.Array]) -> list[ad.Zero]:
    return [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
