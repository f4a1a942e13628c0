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
    elif platform:
        function = functools.partial(_partitioned, platform)
    else:
        raise NotImplementedError(f"poolkit runs on CPUs and NVIDIA GPUs, not on {module.platforms[0]}")
    return mlir.lower_fun(function, multiple_results=True)(context, *operands, operation=operation)


def _partitioned(platform: str, *inputs: jax.Array, operation: Operation) -> Any:
    def on_one_device(*parts: jax.Array) -> tuple[jax.Array, ...]:
        return _call(platform, operation, parts)

    coupled = operation.coupled_axes
    count = len(result_structures(operation, inputs))
    call: Any = custom_partitioning(on_one_device)
    call.def_partition(
        functools.partial(_partition, on_one_device, coupled),
        sharding_rule=_sharding_rule(inputs[0].ndim, coupled, len(inputs), count),
    )
    return call(*inputs)


def _call(platform: str, operation: Operation, inputs: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    results = result_structures(operation, inputs)
    if 0 in results[0].shape:
        return tuple(jnp.zeros(result.shape, result.dtype) for result in results)
    handler = handler_for(platform, operation, inputs, results)
    scratch = [jax.ShapeDtypeStruct((size,), jnp.uint8) for size in handler.scratch]
    return tuple(jax.ffi.ffi_call(handler.name, [*results, *scratch])(*inputs)[: len(results)])


def _sharding_rule(rank: int, coupled: tuple[int, ...], inputs: int, results: int) -> SdyShardingRule:
    """All arrays share a factor along each free axis. Along a coupled one, each has its own, kept whole."""
    factors = [
        tuple(f"whole{array}_{axis}" if axis in coupled else f"free{axis}" for axis in range(rank))
        for array in range(inputs + results)
    ]
    whole = tuple(names[axis] for names in factors for axis in sorted(coupled))
    mappings = tuple(ArrayMapping(*names) for names in factors)
    return SdyShardingRule(mappings[:inputs], mappings[inputs:], need_replication_factors=whole)


def _partition(
    on_one_device: Callable[..., Any], coupled: tuple[int, ...], mesh: Any, inputs: Any, results: Any
) -> tuple[Any, ...]:
    spec = inputs[0].sharding.spec
    free = [None if axis in coupled else names for axis, names in enumerate(spec)]
    sharding = NamedSharding(mesh, PartitionSpec(*free))
    return mesh, on_one_device, (sharding,) * len(results), (sharding,) * len(inputs)
