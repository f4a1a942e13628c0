"""Runs one operation on arrays in memory: allocate, plan, launch."""

import math
from collections.abc import Callable, Sequence

from poolkit import _targets
from poolkit._buffers import Array, Library
from poolkit._buffers.overlap import overlap, overlaps_itself
from poolkit._geometry import Shape
from poolkit._plan import Plan, plan_for
from poolkit._primitives.rules import result_dtypes, result_shape
from poolkit._problem import Gather, Layout, Operation, Problem, Scatter
from poolkit._targets.base import Target


def evaluate(
    library: Library, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] | None = None
) -> tuple[Array, ...]:
    """The results of `operation`. The inputs must suit it and share one device; `out` is checked here."""
    first = inputs[0]
    target = _targets.for_device(library.device(first))
    shape = result_shape(operation, [tuple(array.shape) for array in inputs])
    dtypes = result_dtypes(operation)
    if out is not None:
        _check_out(library, out, inputs, shape, dtypes)
    if isinstance(operation, (Gather, Scatter)) and not target.is_gpu:
        pooled = shape if isinstance(operation, Scatter) else first.shape
        check_indices(library, inputs[1], math.prod(pooled[axis] for axis in operation.axes))
    if out is None:
        out = [library.empty(first, shape, dtype, operation.order) for dtype in dtypes]
    if 0 in shape:
        return tuple(out)

    arrays = [*inputs, *out]
    plan = _plan(library, target, operation, inputs, out)
    arrays += [library.empty(first, (size,), "uint8", (0,)) for size in plan.scratch]
    target.run(plan.launches, list(map(library.address, arrays)), library.queue(first), arrays)
    return tuple(out)


def prepare(
    library: Library, operation: Operation, inputs: Sequence[Array]
) -> Callable[..., tuple[Array, ...]]:
    """`evaluate`, for any inputs of these shapes, strides, dtypes and device, with its planning done."""
    first = inputs[0]
    device = library.device(first)
    shape = result_shape(operation, [tuple(array.shape) for array in inputs])
    # A GPU's plan depends on the addresses, and the caller's indices must be checked every time.
    if device is not None or isinstance(operation, (Gather, Scatter)) or 0 in shape:
        return lambda *arrays: evaluate(library, operation, arrays)
    target = _targets.for_device(device)
    allocators = [
        library.allocator(first, shape, dtype, operation.order) for dtype in result_dtypes(operation)
    ]
    plan = _plan(library, target, operation, inputs, [allocate(first) for allocate in allocators])
    scratch = [library.allocator(first, (size,), "uint8", (0,)) for size in plan.scratch]
    launches, queue, address = plan.launches, library.queue(first), library.address

    def call(*arrays: Array) -> tuple[Array, ...]:
        results = tuple([allocate(arrays[0]) for allocate in allocators])
        arrays += results
        for allocate in scratch:
            arrays += (allocate(arrays[0]),)
        target.run(launches, [*map(address, arrays)], queue, arrays)
        return results

    return call


def _plan(
    library: Library, target: Target, operation: Operation, inputs: Sequence[Array], results: Sequence[Array]
) -> Plan:
    def layout(array: Array) -> Layout:
        alignment = target.alignment(library.address(array)) if target.is_gpu else 1
        return Layout(
            tuple(array.shape), library.strides(array), library.dtype(array), array.itemsize, alignment
        )

    return plan_for(
        Problem(type(operation), operation, (*map(layout, inputs),), (*map(layout, results),)), target
    )


def _check_out(
    library: Library,
    out: Sequence[Array],
    inputs: Sequence[Array],
    shape: Shape,
    dtypes: Sequence[str | None],
) -> None:
    for number, (array, dtype) in enumerate(zip(out, dtypes, strict=True)):
        name = "out" if len(out) == 1 else f"out[{number}]"
        dtype = dtype or library.dtype(inputs[0])
        if tuple(array.shape) != shape:
            raise ValueError(f"{name} has shape {tuple(array.shape)}; pass an array of shape {shape}")
        if library.dtype(array) != dtype:
            raise TypeError(f"{name} has dtype {library.dtype(array)}; pass an array of dtype {dtype}")
        if not library.is_writable(array):
            raise ValueError(f"{name} is read-only; pass a writable array")
        if overlaps_itself(library, array):
            raise ValueError(
                f"{name} overlaps itself (byte strides {library.strides(array)}); pass a new array"
            )
        if any(overlap(library, array, other) for other in (*inputs, *out[:number])):
            raise ValueError(f"{name} shares memory with another argument; pass a separate array")


def check_indices(library: Library, indices: Array, positions: int) -> None:
    if 0 in indices.shape:
        return
    for index in library.extremes(indices):
        if not -1 <= index < positions:
            raise IndexError(
                f"indices holds {index}, but the pooled axes have {positions} positions; "
                f"use 0 to {positions - 1}, or -1 for none"
            )
