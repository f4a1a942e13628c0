"""The primitive, with its types, its eager evaluation and its batching.

Its parameters are the operation and its `kind`: named tuples of different classes compare equal when their
fields do, and JAX's caches go by the parameters.
"""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching
from jax.sharding import PartitionSpec

from poolkit._buffers.jax import JAX
from poolkit._primitives import rules
from poolkit._problem import Gather, Move, Operation, Scatter

PRIMITIVE = Primitive("poolkit")
PRIMITIVE.multiple_results = True


def bind(operation: Operation, *inputs: jax.Array) -> list[jax.Array]:
    if len(inputs) > 1:
        inputs = _varying_alike(inputs)
    return list(PRIMITIVE.bind(*inputs, kind=type(operation), operation=operation))


def coupled_axes(operation: Operation) -> tuple[int, ...]:
    """The axes along which elements meet. Any other can be split among devices."""
    if isinstance(operation, Move):
        lanes = (len(operation.order) - 1,) if operation.packed else ()
        return (operation.channel_axis, *operation.axes, *lanes)
    return operation.axes if isinstance(operation, (Gather, Scatter)) else operation.pooling.axes


def result_structures(operation: Operation, inputs: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    shape = rules.result_shape(operation, [array.shape for array in inputs])
    return [
        jax.ShapeDtypeStruct(shape, JAX.available_dtype(dtype) if dtype else inputs[0].dtype)
        for dtype in rules.result_dtypes(operation)
    ]


def _varying_alike(inputs: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    """Inside shard_map, an input that all devices share must be marked, or its gradient is not summed."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in inputs]
    anywhere = frozenset().union(*varying)
    return tuple(
        array if own == anywhere else jax.lax.pcast(array, tuple(anywhere - own), to="varying")
        for array, own in zip(inputs, varying, strict=True)
    )


def _result_types(*inputs: Any, kind: type, operation: Operation) -> list[Any]:
    for array in inputs:
        spec: PartitionSpec = array.sharding.spec
        if any(spec[axis] is not None for axis in coupled_axes(operation)):
            raise ValueError(
                f"an array is explicitly sharded as {spec}, but axes {coupled_axes(operation)} must be whole "
                "on each device; reshard it over its other axes"
            )
    return [
        inputs[0].update(shape=result.shape, dtype=result.dtype, weak_type=False)
        for result in result_structures(operation, inputs)
    ]


@functools.partial(jax.jit, static_argnames=("kind", "operation"))
def _compiled(*inputs: jax.Array, kind: type, operation: Operation) -> list[jax.Array]:
    return bind(operation, *inputs)


def _evaluate(*inputs: jax.Array, kind: type, operation: Operation) -> Any:
    # Only XLA can call a handler, even while the caller has jit switched off.
    with jax.disable_jit(False):
        return _compiled(*inputs, kind=kind, operation=operation)


def _batch(
    mapped: Any, inputs: Sequence[jax.Array], axes: Sequence[int | None], *, kind: type, operation: Operation
) -> tuple[list[jax.Array], list[int | None]]:
    if all(axis is None for axis in axes):
        results = bind(operation, *inputs)
        return results, [None] * len(results)
    leading = [
        batching.bdim_at_front(array, axis, mapped.size, mapped.explicit_mesh_axis)
        for array, axis in zip(inputs, axes, strict=True)
    ]
    results = bind(rules.batched(operation), *leading)
    return results, [0] * len(results)


PRIMITIVE.def_abstract_eval(_result_types)
PRIMITIVE.def_impl(_evaluate)
batching.fancy_primitive_batchers[PRIMITIVE] = _batch
