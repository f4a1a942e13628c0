"""Lowers a function so that each device runs it on its own part of the arrays.

Where the arrays' types say how they are sharded, that is a `shard_map`. On an automatic mesh XLA decides
while it compiles, and then calls back through `custom_partitioning`.
"""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.mlir import lower_with_sharding_in_types
from jax._src.sharding_impls import GSPMDSharding
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from jaxlib.xla_client import HloSharding, OpSharding

Function = Callable[..., Any]

# For each input and then each result, the axes that no device may split.
Whole = Sequence[tuple[int, ...]]

NO_MESH = AbstractMesh((), ())


def spans_devices(context: Any) -> bool:
    """Whether a lowering rule's arrays may lie on several devices. Inside a whole `shard_map` they do not."""
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        # In JAX 0.10.0, only the types know the axes of the outer shard_maps.
        return {*axes.manual_axes, *_mesh(context).manual_axes} != set(axes.mesh.axis_names)
    return isinstance(axes, mlir.ShardingContext) and axes.num_devices > 1


def is_in_shard_map(context: Any) -> bool:
    return isinstance(context.module_context.axis_context, mlir.SPMDAxisContext)


def is_sharded_by_xla(context: Any) -> bool:
    """Whether the arrays' parts are unknown until XLA compiles the program."""
    is_explicit = _mesh(context).are_all_axes_explicit
    return spans_devices(context) and not is_explicit and not is_in_shard_map(context)


def lower_per_device(
    context: Any, function: Function, coupled: Collection[int], *operands: Any, splits_again: bool = False
) -> Any:
    """Lowers a function to run on each device's part of the arrays, which share one rank or are scalars.

    Each is kept whole along the `coupled` axes, and along any where it is broadcast against the first. With
    `splits_again`, results are then sharded along a coupled axis that XLA had split, as its own pools' are.
    """

    def flat(*parts: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(jax.tree.leaves(function(*parts)))

    shape = context.avals_in[0].shape
    whole = [
        tuple(axis for axis, extent in enumerate(array.shape) if axis in coupled or extent != shape[axis])
        for array in (*context.avals_in, *context.avals_out)
    ]
    # JAX's cache of lowerings goes by types, which will no longer tell a whole array from a part.
    inner = context.replace(
        module_context=context.module_context.replace(lowering_cache={}),
        avals_in=[jax.core.ShapedArray(array.shape, array.dtype) for array in context.avals_in],
    )
    if is_sharded_by_xla(context):
        results = _lower_partitioned(inner, flat, whole, operands)
        rule = _sharding_rule(context, whole, coupled if splits_again else ())
        results[0].owner.attributes["sdy.sharding_rule"] = rule
    elif spans_devices(context):
        results = _lower_mapped(inner, _mesh(context), flat, whole, operands)
    else:
        alone = inner.module_context.replace(axis_context=mlir.ShardingContext(1))
        results = _lower_on(NO_MESH, inner.replace(module_context=alone), flat, operands)
    return [
        lower_with_sharding_in_types(context, *pair) for pair in zip(results, context.avals_out, strict=True)
    ]


def _mesh(context: Any) -> Any:
    """Returns the mesh in the arrays' types. A constant's type may have none."""
    meshes = [array.sharding.mesh for array in (*context.avals_out, *context.avals_in)]
    return next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())


def _lower_on(mesh: AbstractMesh, context: Any, function: Function, operands: Sequence[Any]) -> Any:
    with jax.sharding.use_abstract_mesh(mesh):
        return mlir.lower_fun(function)(context, *operands)


def _lower_mapped(context: Any, mesh: Any, function: Function, whole: Whole, operands: Sequence[Any]) -> Any:
    """Lowers by `shard_map`.

    Every array is split as the first result's type says, except along the axes that it keeps whole.
    """
    split, count = context.avals_out[0].sharding.spec, len(operands)
    specs = tuple(
        PartitionSpec(*[None if axis in kept else split[axis] for axis in range(array.ndim)])
        for array, kept in zip((*context.avals_in, *context.avals_out), whole, strict=True)
    )
    mapped = jax.shard_map(
        function,
        mesh=mesh,
        in_specs=specs[:count],
        out_specs=specs[count:],
        axis_names=set(mesh.axis_names) - set(mesh.manual_axes),
        check_vma=False,
    )
    inputs = [
        array.update(sharding=NamedSharding(mesh, spec))
        for array, spec in zip(context.avals_in, specs[:count], strict=True)
    ]
    return _lower_on(mesh, context.replace(avals_in=inputs), mapped, operands)


def _lower_partitioned(context: Any, function: Function, whole: Whole, operands: Sequence[Any]) -> Any:
    # custom_partitioning wants the devices, though only to count them. Asking JAX for the real ones would
    # make it refuse programs with an abstract mesh, or with two meshes.
    count = context.module_context.axis_context.num_devices
    axes = mlir.ShardingContext(count, (_any_device(),) * count)
    call: Any = custom_partitioning(function)
    partition = functools.partial(_partition, function, whole)
    # The older partitioner, GSPMD, asks for the results' shardings. Shardy reads a rule instead.
    infer = None if jax.config.values["jax_use_shardy_partitioner"] else lambda *given: partition(*given)[2]
    call.def_partition(partition, infer_sharding_from_operands=infer, decode_shardings=False)
    module = context.module_context.replace(axis_context=axes)
    return _lower_on(NO_MESH, context.replace(module_context=module), call, operands)


def _any_device() -> Any:
    return jax.local_devices()[0]


def _sharding_rule(context: Any, whole: Whole, permuted: Collection[int]) -> Any:
    """Builds the rule by which Shardy propagates shardings: axes that share a factor are split alike.

    All arrays share a factor along each free or `permuted` axis. Along any other, each has its own. JAX's
    way to write a rule would refuse a shared factor whose extents differ.
    """
    sizes, unsplit, mappings = list(context.avals_out[0].shape), [], []
    for array, kept in zip((*context.avals_in, *context.avals_out), whole, strict=True):
        factors = list(range(array.ndim))
        for axis in sorted({*kept} - {*permuted}):
            factors[axis] = len(sizes)
            unsplit.append(len(sizes))
            sizes.append(array.shape[axis])
        mappings.append(factors)
    # Shardy refuses a factor that no array has.
    used = sorted({factor for factors in mappings for factor in factors})
    tensors = [
        sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([used.index(factor)]) for factor in factors])
        for factors in mappings
    ]
    return sdy.OpShardingRuleAttr.get(
        factor_sizes=[sizes[factor] for factor in used],
        operand_mappings=tensors[: len(context.avals_in)],
        result_mappings=tensors[len(context.avals_in) :],
        need_replication_factors=[used.index(factor) for factor in unsplit],
        permutation_factors=[used.index(axis) for axis in sorted(permuted)],
        is_custom=True,
    )


def _partition(function: Function, whole: Whole, _: Any, inputs: Any, results: Any) -> Any:
    """Answers `custom_partitioning`.

    Every array is split as XLA has split the first input, except along the axes that it keeps whole.
    """
    first = inputs[0].sharding
    tiling = first._to_xla_hlo_sharding(inputs[0].ndim)
    shardings = tuple(
        GSPMDSharding(first._device_assignment, _gathered(tiling, array.ndim, kept))
        for array, kept in zip((*inputs, *results), whole, strict=True)
    )
    # The function uses no collective, so any mesh will do.
    mesh = jax.sharding.Mesh([_any_device()], ("part",))
    return mesh, function, shardings[len(inputs) :], shardings[: len(inputs)]


def _gathered(tiling: Any, rank: int, whole: tuple[int, ...]) -> Any:
    """Returns a sharding that splits the other axes alike, and replicates along the `whole` ones."""
    if rank == 0 or not tiling.is_tiled():
        return HloSharding.replicate()
    parts = tiling.tile_assignment_dimensions()
    if all(parts[axis] == 1 for axis in whole):
        return tiling
    devices = np.moveaxis(np.reshape(tiling.tile_assignment_devices(), parts), whole, range(-len(whole), 0))
    kept = [1 if axis in whole else parts[axis] for axis in range(rank)]
    return HloSharding.subgroup_with_device_ordering(devices.reshape(*kept, -1), [OpSharding.Type.REPLICATED])
