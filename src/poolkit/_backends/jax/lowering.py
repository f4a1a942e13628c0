"""Lowers the primitive to a custom call of XLA, planned for the part of the arrays that each device holds."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from poolkit._backends.jax.devices import lower_per_device, spans_devices
from poolkit._backends.jax.exporting import equivalent
from poolkit._backends.jax.handlers import handler_for
from poolkit._backends.jax.primitive import PRIMITIVE, bind, result_structures
from poolkit._ops.base import Operation


def register() -> None:
    for platform in ("cpu", "cuda", None):
        mlir.register_lowering(PRIMITIVE, functools.partial(_lower, platform), platform=platform)


def _lower(platform: str | None, context: Any, *operands: Any, operation: Operation) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export:
        # It is traced with 64-bit extents. JAX's cache would give them to the caller's code, or the reverse.
        context = context.replace(module_context=module.replace(lowering_cache={}))
        # Lowering must keep the caller's width, in which inner functions are given the symbolic extents.
        return mlir.lower_fun(_in_width_of(context, equivalent))(context, *operands, operation=operation)
    if not platform:
        raise NotImplementedError(f"poolkit runs on CPUs and NVIDIA GPUs, not on {module.platforms[0]}")
    if spans_devices(context):
        on_parts = _in_width_of(context, functools.partial(bind, operation))
        return lower_per_device(context, on_parts, operation.coupled_axes, *operands)
    function = functools.partial(_call, platform)
    return _in_width_of(context, mlir.lower_fun(function))(context, *operands, operation=operation)


def _in_width_of(context: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function to switch 64-bit dtypes on if the call has any.

    They may have been on only while it was traced.
    """
    is_wide = any(
        array.dtype.name.endswith(("int64", "float64")) for array in (*context.avals_in, *context.avals_out)
    )

    def call(*arguments: Any, **keywords: Any) -> Any:
        with jax.enable_x64() if is_wide else contextlib.nullcontext():
            return function(*arguments, **keywords)

    return call


def _call(platform: str, *inputs: jax.Array, operation: Operation) -> tuple[jax.Array, ...]:
    results = result_structures(operation, inputs)
    if 0 in results[0].shape:
        return tuple(jnp.zeros(result.shape, result.dtype) for result in results)
    handler = handler_for(platform, operation, inputs, results)
    scratch = [jax.ShapeDtypeStruct((size,), jnp.uint8) for size in handler.scratch]
    return tuple(jax.ffi.ffi_call(handler.name, [*results, *scratch])(*inputs)[: len(results)])
