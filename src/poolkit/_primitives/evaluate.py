"""Runs one operation on arrays in memory: allocate, plan, launch."""

import math
from collections.abc import Sequence

from poolkit import _targets
from poolkit._buffers import Array, Library
from poolkit._buffers.overlap import overlap, overlaps_itself
from poolkit._geometry import Shape
from poolkit._plan import plan_for
from poolkit._primitives.rules import result_dtypes, result_shape
from poolkit._problem import Gather, Layout, Operation, Problem, Scatter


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
        _check_indices(library, inputs[1], math.prod(pooled[axis] for axis in operation.axes))
    if out is None:
        out = [library.empty(first, shape, dtype, operation.order) for dtype in dtypes]
    if 0 in shape:
        return tuple(out)

    arrays = [*inputs, *out]
    addresses = [library.address(array) for array in arrays]
    layouts = tuple(
        _layout(library, array, target.alignment(address))
        for array, address in zip(arrays, addresses, strict=True)
    )
    plan = plan_for(
        Problem(type(operation), operation, layouts[: len(inputs)], layouts[len(inputs) :]), target
    )
    for size in plan.scratch:
        arrays.append(library.empty(first, (size,), "uint8", (0,)))
        addresses.append(library.address(arrays[-1]))
    target.run(plan.launches, addresses, library.queue(first), arrays)
    return tuple(out)


def _layout(library: Library, array: Array, alignment: int) -> Layout:
    return Layout(tuple(array.shape), library.strides(array), library.dtype(array), array.itemsize, alignment)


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
                f"{name} overlaps itself (byte strides {library.strides(array)}); pass a newly allocated array"
            )
        if any(overlap(library, array, other) for other in (*inputs, *out[:number])):
            raise ValueError(f"{name} shares memory with another argument; pass a separate array")


def _check_indices(library: Library, indices: Array, positions: int) -> None:
    if 0 in indices.shape:
        return
    for index in library.extremes(indices):
        if not -1 <= index < positions:
            raise IndexError(
                f"indices holds {index}, but the pooled axes have {positions} positions; "
                f"use 0 to {positions - 1}, or -1 for none"
            )
