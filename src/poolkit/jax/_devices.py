"""Lowers a function so that each device runs it on its own part of the arrays."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.mlir import lower_with_sharding_in_types
from jax._src.sharding_impls import GSPMDSharding
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.interpreters import mlir
from jaxlib.xla_client import HloSharding, OpSharding


def lower_per_device(
    context: Any, function: Callable[..., Any], whole: tuple[int, ...], *operands: Any
) -> Any:
    """A lowering rule's results. Arrays share one rank or are scalars; any axis but `whole` may be split."""
    module = context.module_context
    # custom_partitioning wants the devices, though only to count them. Asking JAX for the real ones would
    # make it refuse programs with an abstract mesh, or with two meshes.
    if isinstance(module.axis_context, mlir.ShardingContext):
        count = module.axis_context.num_devices
        module = module.replace(axis_context=mlir.ShardingContext(count, (_any_device(),) * count))
    plain = [jax.core.ShapedArray(array.shape, array.dtype) for array in context.avals_in]

    call: Any = custom_partitioning(lambda *parts: tuple(jax.tree.leaves(function(*parts))))
    call.def_partition(
        functools.partial(_partition, call.fun, whole),
        infer_sharding_from_operands=lambda *arguments: _partition(call.fun, whole, *arguments)[2],
        sharding_rule=_sharding_rule(plain, context.avals_out, whole),
        decode_shardings=False,
    )
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        results = mlir.lower_fun(call)(context.replace(module_context=module, avals_in=plain), *operands)
    return [
        lower_with_sharding_in_types(context, *pair) for pair in zip(results, context.avals_out, strict=True)
    ]


def _any_device() -> Any:
    return jax.local_devices()[0]


def _sharding_rule(inputs: Any, results: Any, whole: tuple[int, ...]) -> SdyShardingRule:
    """All arrays share a factor along each free axis. Along any other, each has its own, kept whole."""
    factors = [
        [f"whole{number}_{axis}" if axis in whole else f"free{axis}" for axis in range(array.ndim)]
        for number, array in enumerate((*inputs, *results))
    ]
    kept = tuple(name for names in factors for name in names if name.startswith("whole"))
    mappings = tuple(ArrayMapping(*names) for names in factors)
    return SdyShardingRule(mappings[: len(inputs)], mappings[len(inputs) :], need_replication_factors=kept)


def _partition(
    function: Callable[..., Any], whole: tuple[int, ...], _: Any, inputs: Any, results: Any
) -> Any:
    first = inputs[0].sharding
    split = _gathered(first._to_xla_hlo_sharding(inputs[0].ndim), inputs[0].ndim, whole)

    def shardings(arrays: Any) -> tuple[GSPMDSharding, ...]:
        tilings = [split if array.ndim else HloSharding.replicate() for array in arrays]
        return tuple(GSPMDSharding(first._device_assignment, tiling) for tiling in tilings)

    # The function uses no collective, so any mesh will do.
    return jax.sharding.Mesh([_any_device()], ("part",)), function, shardings(results), shardings(inputs)


def _gathered(tiling: Any, rank: int, whole: tuple[int, ...]) -> Any:
    """The same split of the other axes. Devices that split `whole` hold copies instead."""
    if not tiling.is_tiled():
        return HloSharding.replicate()
    parts = tiling.tile_assignment_dimensions()
    if all(parts[axis] == 1 for axis in whole):
        return tiling
    devices = np.moveaxis(np.reshape(tiling.tile_assignment_devices(), parts), whole, range(-len(whole), 0))
    kept = [1 if axis in whole else parts[axis] for axis in range(rank)]
    return HloSharding.subgroup_with_device_ordering(devices.reshape(*kept, -1), [OpSharding.Type.REPLICATED])
