"""Runs one operation on arrays in memory: allocate, plan, launch."""

import math
from collections.abc import Callable, Sequence

from poolkit import _targets
from poolkit._buffers import Array, Library
from poolkit._buffers.overlap import overlap, overlaps_itself
from poolkit._geometry import Shape
from poolkit._lang import CACHE_LINE
from poolkit._plan import Plan, plan_for, together
from poolkit._primitives.rules import result_dtypes, result_shape
from poolkit._problem import LARGE_RESULT_BYTES, Gather, Layout, Operation, Problem, Scatter, Total
from poolkit._targets.base import Target

Call = Callable[..., tuple[Array, ...]]

_MOST_CALLS = 1024


class Calls(dict[object, Call]):
    """Calls by everything that they depend on. Emptied when full, which costs no compilation."""

    def keep(self, key: object, call: Call) -> Call:
        if len(self) >= _MOST_CALLS:
            self.clear()
        self[key] = call
        return call


_calls = Calls()


def evaluate(
    library: Library, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] | None = None
) -> tuple[Array, ...]:
    """The results of `operation`. The inputs must suit it and share one device; `out` is checked here."""
    target = _targets.for_device(library.device(inputs[0]))
    if isinstance(operation, (Gather, Scatter)) and not target.is_gpu:
        pooled = (
            operation.size
            if isinstance(operation, Scatter)
            else [inputs[0].shape[axis] for axis in operation.axes]
        )
        check_indices(library, inputs[1], math.prod(pooled))
    if out is not None:
        shape = result_shape(operation, [tuple(array.shape) for array in inputs])
        _check_out(library, out, inputs, shape, result_dtypes(operation))
        return _run(library, target, (operation,), inputs, out)
    key = (
        library,
        target,
        type(operation),
        operation,
        *[_describe(library, target, array) for array in inputs],
    )
    call = _calls.get(key) or _calls.keep(key, _bind(library, target, (operation,), inputs))
    return call(*inputs)


def evaluate_together(library: Library, totals: tuple[Total, ...], array: Array) -> tuple[Array, ...]:
    """The result of each, where possible in one pass over the array."""
    target = _targets.for_device(library.device(array))
    key = (library, target, totals, _describe(library, target, array))
    call = _calls.get(key) or _calls.keep(key, _bind(library, target, totals, (array,)))
    return call(array)


def prepare(library: Library, operation: Operation, inputs: Sequence[Array]) -> Call:
    """`evaluate`, for any inputs of these shapes, strides, dtypes and device."""
    target = _targets.for_device(library.device(inputs[0]))
    # A GPU's plan depends on the addresses, and the caller's indices must be checked every time.
    if target.is_gpu or isinstance(operation, (Gather, Scatter)):
        return lambda *arrays: evaluate(library, operation, arrays)
    return _bind(library, target, (operation,), inputs)


def _bind(library: Library, target: Target, operations: Sequence[Operation], inputs: Sequence[Array]) -> Call:
    address, queue, shapes = library.address, library.queue, [tuple(array.shape) for array in inputs]
    allocators = [
        library.allocator(inputs[0], result_shape(operation, shapes), dtype, operation.order)
        for operation in operations
        for dtype in result_dtypes(operation)
    ]
    # Every allocator aligns new arrays alike, as far as a plan asks, so these can stand for later ones.
    samples = [allocate(inputs[0]) for allocate in allocators]
    plan = _plan(library, target, operations, inputs, samples)
    run, results = target.bind(plan.launches), slice(len(inputs), len(inputs) + len(samples))
    allocators += [library.allocator(inputs[0], (size,), "uint8", (0,)) for size in plan.scratch]
    # But a streaming store to an address that is less aligned would be a crash.
    streamed = [number for number, array in enumerate(samples, len(inputs)) if _is_large(array)]

    def call(*arrays: Array) -> tuple[Array, ...]:
        first = arrays[0]
        for allocate in allocators:
            arrays += (allocate(first),)
        addresses = [*map(address, arrays)]
        for number in streamed:
            if addresses[number] % CACHE_LINE:
                return _run(library, target, operations, arrays[: results.start], arrays[results])
        run(addresses, queue(first), arrays)
        return arrays[results]

    return call


def _run(
    library: Library,
    target: Target,
    operations: Sequence[Operation],
    inputs: Sequence[Array],
    out: Sequence[Array],
) -> tuple[Array, ...]:
    plan = _plan(library, target, operations, inputs, out)
    arrays = [*inputs, *out, *(library.empty(inputs[0], (size,), "uint8", (0,)) for size in plan.scratch)]
    target.bind(plan.launches)([*map(library.address, arrays)], library.queue(inputs[0]), arrays)
    return tuple(out)


def _is_large(array: Array) -> bool:
    return bool(math.prod(array.shape) * array.itemsize >= LARGE_RESULT_BYTES)


def _describe(
    library: Library, target: Target, array: Array, *, is_large: bool = False
) -> tuple[Shape, Shape, str, int, int]:
    """The fields of a Layout."""
    alignment = target.alignment(library.address(array)) if target.is_gpu or is_large else 1
    return tuple(array.shape), library.strides(array), library.dtype(array), array.itemsize, alignment


def _plan(
    library: Library,
    target: Target,
    operations: Sequence[Operation],
    inputs: Sequence[Array],
    results: Sequence[Array],
) -> Plan:
    operation, *others = operations
    if others:
        pairs = zip(operations, results, strict=True)
        return together([_plan(library, target, [each], inputs, [result]) for each, result in pairs], target)
    if 0 in results[0].shape:
        return Plan((), ())
    read = tuple(Layout(*_describe(library, target, array)) for array in inputs)
    written = tuple(
        Layout(*_describe(library, target, array, is_large=_is_large(array))) for array in results
    )
    return plan_for(Problem(type(operation), operation, read, written), target)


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
