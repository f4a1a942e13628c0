"""The primitive, whose one parameter is the operation, with its types, eager evaluation and batching."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching
from jax.sharding import PartitionSpec

from poolkit import _runtime
from poolkit._backends.jax.handlers import plan_on
from poolkit._ops.base import Operation

PRIMITIVE = Primitive("poolkit")
PRIMITIVE.multiple_results = True


def bind(operation: Operation, *inputs: jax.Array) -> list[jax.Array]:
    if len(inputs) > 1:
        inputs = _varying_alike(inputs)
    return list(PRIMITIVE.bind(*inputs, operation=operation))


def result_structures(operation: Operation, inputs: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    """Returns the results' shapes and dtypes.

    It never narrows float64, since an operation asks for that only if it was available where the operation
    was made.
    """
    shape = operation.result_shape([array.shape for array in inputs])
    kept = {None: inputs[0].dtype, "float64": "float64"}
    return [
        jax.ShapeDtypeStruct(shape, kept[each] if each in kept else jax.dtypes.canonicalize_dtype(each))
        for each in operation.result_dtypes()
    ]


def _varying_alike(inputs: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    """Marks all inputs as varying over the same axes of a `shard_map`.

    Otherwise the gradient of an input that all devices share would not be summed.
    """
    varying = [jax.typeof(array).manual_axis_type.varying for array in inputs]
    anywhere = frozenset().union(*varying)
    return tuple(
        array if own == anywhere else jax.lax.pcast(array, tuple(anywhere - own), to="varying")
        for array, own in zip(inputs, varying, strict=True)
    )


def _result_types(*inputs: Any, operation: Operation) -> list[Any]:
    for array in inputs:
        spec: PartitionSpec = array.sharding.spec
        if any(spec[axis] is not None for axis in operation.coupled_axes):
            raise ValueError(
                f"an array is explicitly sharded as {spec}, but axes {operation.coupled_axes} must be whole "
                "on each device; reshard it over its other axes"
            )
    return [
        inputs[0].update(shape=result.shape, dtype=result.dtype, weak_type=False)
        for result in result_structures(operation, inputs)
    ]


@functools.partial(jax.jit, static_argnames="operation")
def _compiled(*inputs: jax.Array, operation: Operation) -> list[jax.Array]:
    return bind(operation, *inputs)


def _evaluate(*inputs: jax.Array, operation: Operation) -> Any:
    if dry_run := _runtime.override().dry_run:
        results, device = result_structures(operation, inputs), next(iter(inputs[0].devices()))
        target = _runtime.for_device(None if device.platform == "cpu" else device.local_hardware_id)
        dry_run(plan_on(target, operation, [*inputs, *results]), target)
        return [jax.numpy.zeros(result.shape, result.dtype) for result in results]
    # Only XLA can call a handler, even while the caller has jit switched off.
    with jax.disable_jit(False):
        return _compiled(*inputs, operation=operation)


def _batch(
    mapped: Any, inputs: Sequence[jax.Array], axes: Sequence[int | None], *, operation: Operation
) -> tuple[list[jax.Array], list[int | None]]:
    if all(axis is None for axis in axes):
        results = bind(operation, *inputs)
        return results, [None] * len(results)
    leading = [
        batching.bdim_at_front(array, axis, mapped.size, mapped.explicit_mesh_axis)
        for array, axis in zip(inputs, axes, strict=True)
    ]
    results = bind(operation.batched(), *leading)
    return results, [0] * len(results)


PRIMITIVE.def_abstract_eval(_result_types)
PRIMITIVE.def_impl(_evaluate)
batching.fancy_primitive_batchers[PRIMITIVE] = _batch
