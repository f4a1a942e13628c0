"""From the primitive to a custom call of XLA, planned for the part of the arrays that each device holds."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from poolkit._backends.jax.exporting import equivalent
from poolkit._backends.jax.handlers import handler_for
from poolkit._backends.jax.primitive import PRIMITIVE, result_structures
from poolkit._ops.base import Operation


def register() -> None:
    for platform in ("cpu", "cuda", None):
        mlir.register_lowering(PRIMITIVE, functools.partial(_lower, platform), platform=platform)
    # custom_partitioning needs this of a primitive that lowers to it, and JAX has no public way to say so.
    prim_requires_devices_during_lowering.add(PRIMITIVE)


def _lower(platform: str | None, context: Any, *operands: Any, operation: Operation) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export:
        function: Any = equivalent
        # That has 64-bit extents. JAX's cache would give them to the caller's code too, or the reverse.
        context = context.replace(module_context=module.replace(lowering_cache={}))
    elif platform:
        function = functools.partial(_partitioned, platform)
    else:
        raise NotImplementedError(f"poolkit runs on CPUs and NVIDIA GPUs, not on {module.platforms[0]}")
    return mlir.lower_fun(function, multiple_results=True)(context, *operands, operation=operation)


def _partitioned(platform: str, *inputs: jax.Array, operation: Operation) -> Any:
    def on_one_device(*parts: jax.Array) -> tuple[jax.Array, ...]:
        return _call(platform, operation, parts)

    # Each array keeps whole the coupled axes, and any along which it is broadcast.
    arrays: list[Any] = [*inputs, *result_structures(operation, inputs)]
    coupled = operation.coupled_axes
    whole = [
        [axis in coupled or extent != inputs[0].shape[axis] for axis, extent in enumerate(array.shape)]
        for array in arrays
    ]
    call: Any = custom_partitioning(on_one_device)
    call.def_partition(
        functools.partial(_partition, on_one_device, whole), sharding_rule=_sharding_rule(whole, len(inputs))
    )
    return call(*inputs)


def _call(platform: str, operation: Operation, inputs: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    results = result_structures(operation, inputs)
    if 0 in results[0].shape:
        return tuple(jnp.zeros(result.shape, result.dtype) for result in results)
    handler = handler_for(platform, operation, inputs, results)
    scratch = [jax.ShapeDtypeStruct((size,), jnp.uint8) for size in handler.scratch]
    return tuple(jax.ffi.ffi_call(handler.name, [*results, *scratch])(*inputs)[: len(results)])


def _sharding_rule(whole: Sequence[Sequence[bool]], inputs: int) -> SdyShardingRule:
    """All arrays share a factor along each free axis. Along one that is kept whole, each has its own."""
    factors = [
        [f"whole{array}_{axis}" if is_whole else f"free{axis}" for axis, is_whole in enumerate(axes)]
        for array, axes in enumerate(whole)
    ]
    kept = tuple(name for names in factors for name in names if name.startswith("whole"))
    mappings = tuple(ArrayMapping(*names) for names in factors)
    return SdyShardingRule(mappings[:inputs], mappings[inputs:], need_replication_factors=kept)


def _partition(
    on_one_device: Callable[..., Any], whole: Sequence[Sequence[bool]], mesh: Any, inputs: Any, results: Any
) -> tuple[Any, ...]:
    spec = inputs[0].sharding.spec
    shardings = tuple(
        NamedSharding(
            mesh, PartitionSpec(*[None if axes[axis] else names for axis, names in enumerate(spec)])
        )
        for axes in whole
    )
    return mesh, on_one_device, shardings[len(inputs) :], shardings[: len(inputs)]
