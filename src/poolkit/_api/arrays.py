"""Checks of the arguments that are arrays."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._arrays import Array, TensorMeta
from poolkit._backends import backend_of
from poolkit._backends.array_likes import as_numpy
from poolkit._backends.base import Backend
from poolkit._backends.extras import check_extras, refuse_mask, unit_of
from poolkit._backends.masked import apply_masked, fill_value_for
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.numpy import NUMPY, converted
from poolkit._backends.outputs import out_name, overlap
from poolkit._backends.stored import STORED, in_pieces, is_memory_mapped, loaded
from poolkit._geometry import Order, Shape, memory_order
from poolkit._ops.base import Operation
from poolkit._ops.checks import check_float, check_integer, check_real, check_shape


class Argument(NamedTuple):
    """An array that a supported library owns, with the name that errors call it by."""

    name: str
    array: Array
    backend: Backend
    shape: Shape
    dtype: str
    unit: str | None = None  # the unit that the caller's array had

    @property
    def order(self) -> Order:
        return memory_order(self.shape, self.backend.strides(self.array))

    @property
    def meta(self) -> TensorMeta:
        return TensorMeta(self.name, self.shape, self.dtype)

    @property
    def is_masked(self) -> bool:
        return _is_masked_in_memory(self.array) or self.backend.is_masked(self.array)

    def in_native_order(self) -> "Argument":
        """Converts the array to native byte order, which every kernel that looks at values needs."""
        if not self.dtype.startswith(("<", ">")) or self.array.dtype.isnative:
            return self
        array, native = self.array, self.array.dtype.newbyteorder("=")
        if self.backend is STORED:
            return self.holding(array.mapped(np.asarray, native))
        if self.backend is not NUMPY:
            return self.holding(self.backend.astype(array, str(native)))
        stored = in_pieces(self.name, array, native) if is_memory_mapped(array) else None
        return self.holding(converted(array, native) if stored is None else stored)

    def holding(self, array: Array) -> "Argument":
        """Returns an argument with the same name and unit, for another array."""
        return any_array(self.name, array)._replace(unit=self.unit)

    def same_backend(self, name: str, array: Any) -> "Argument":
        """Wraps another array of the same call, which must be of this library and on this device."""
        other = any_array(name, array)
        are_numpy = self.backend in (NUMPY, STORED) and other.backend in (NUMPY, STORED)
        if are_numpy and other.backend is STORED:
            if len(other.shape) != len(self.shape) or _is_masked_in_memory(self.array):
                other = other.holding(loaded(other.array))
        elif other.backend is not self.backend and not are_numpy:
            raise TypeError(
                f"{name} is a {other.backend.name}, but {self.name} is a {self.backend.name}; "
                "convert one of them"
            )
        here, there = self.backend.place(self.array), other.backend.place(other.array)
        if there != here:
            raise ValueError(f"{name} is on {there}, but {self.name} is on {here}; move one of them")
        return other

    def gradient(self, name: str, array: Any, shape: Shape) -> "Argument":
        """Wraps a gradient for this array, which must have its dtype and the given shape."""
        other = self.same_backend(name, array).in_native_order()
        if isinstance(array, (list, tuple)) and other.array.dtype.kind in "iuf":
            # A list has no dtype of its own to disagree with.
            other = other.holding(other.array.astype(self.dtype))
        if other.dtype != self.dtype:
            raise TypeError(
                f"{name} has dtype {other.dtype}; convert it to {self.name}'s dtype, {self.dtype}"
            )
        check_shape(other.meta, shape)
        return other

    def indices(self, array: Any, name: str = "indices") -> "Argument":
        other = self.same_backend(name, array).in_native_order()
        check_integer(other.meta)
        return other

    def output(self, name: str, out: Any, *, may_be_masked: bool = False) -> Array:
        """Checks an array to write to. It is never converted, or the result would go to a copy."""
        if backend_of(out) is None:
            raise TypeError(f"{name} is of type {type(out).__name__}; pass a {self.backend.name}")
        if isinstance(out, np.ndarray) and not (may_be_masked and _is_masked_in_memory(out)):
            refuse_mask(name, out)
        bare = np.asarray(out) if isinstance(out, np.ndarray) else out
        if not isinstance(self.same_backend(name, bare).backend, MemoryBackend):
            raise TypeError(
                f"out is given, but a {self.backend.name} cannot be written in place; use the returned array"
            )
        return out

    def check_no_alias(self, out: Any) -> None:
        """Refuses an `out` that overlaps this array.

        It is needed only if the array is not an input of the operation that writes `out`.
        """
        if out is not None:
            array, memory = self.output("out", out), self.backend
            own = self.array.source if memory is STORED else self.array
            assert isinstance(memory, MemoryBackend)
            if (memory is not STORED or isinstance(own, np.ndarray)) and overlap(
                memory.layout(own), memory.address(own), memory.layout(array), memory.address(array)
            ):
                raise ValueError(f"out shares memory with {self.name}; pass a separate array")


def checked(operation: Operation, inputs: Sequence[Argument], out: Any) -> Sequence[Array]:
    """Checks the operation on these inputs, and gives `out` as one array for each result, or as none."""
    operation.check([each.meta for each in inputs])
    if out is None:
        return ()
    count = len(operation.result_dtypes())
    if count > 1 and (not isinstance(out, (tuple, list)) or len(out) != count):
        raise TypeError("out must be a pair of arrays (values, indices) when return_indices is True")
    arrays = [
        inputs[0].output(out_name(n, count), each, may_be_masked=n == 0 and inputs[0].is_masked)
        for n, each in enumerate(out if count > 1 else [out])
    ]
    for number, array in enumerate(arrays):
        unit = unit_of(array) if isinstance(array, np.ndarray) else None
        if unit and not (number == 0 and operation.keeps_unit and unit == inputs[0].unit):
            raise ValueError(
                f"{out_name(number, count)} has the unit {unit}, and the result has not; "
                "pass a plain array, and convert the result"
            )
    return arrays


def apply(operation: Operation, *inputs: Argument, out: Any = None) -> Any:
    """Checks and runs an operation, and returns its result, or a tuple if it has several."""
    backend = STORED if any(each.backend is STORED for each in inputs) else inputs[0].backend
    results = run(backend, operation, [each.array for each in inputs], checked(operation, inputs, out))
    return results[0] if len(results) == 1 else tuple(results)


def run(
    backend: Backend, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
) -> Sequence[Array]:
    """Runs a checked operation, whose first input may be a masked array, and returns its results."""
    if _is_masked_in_memory(inputs[0]):
        return apply_masked(backend, operation, inputs, out)
    return backend.apply_audited(operation, inputs, out)


def _is_masked_in_memory(array: Any) -> bool:
    masked = sys.modules.get("numpy.ma")
    return masked is not None and isinstance(array, masked.MaskedArray)


def any_array(name: str, array: Any) -> Argument:
    backend, unit = backend_of(array), None
    if backend is None:
        array, unit = as_numpy(name, array)
        backend = NUMPY if isinstance(array, np.ndarray) else STORED
    elif backend is NUMPY and type(array) is not np.ndarray and (unit := check_extras(name, array)):
        array = np.asarray(array)
    backend.check(name, array)
    return Argument(name, array, backend, backend.shape(array), backend.dtype(array), unit)


def real_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    check_real(argument.meta)
    return argument


def maskable_array(name: str, array: Any) -> Argument:
    """Acts like `real_array`, but also takes a `numpy.ma` array, whose mask and fill value it keeps."""
    if not _is_masked_in_memory(array):
        return real_array(name, array)
    data = real_array(name, np.ma.getdata(array))
    values = loaded(data.array)
    masked = np.ma.MaskedArray(values, np.ma.getmask(array), fill_value=fill_value_for(array, values.dtype))
    return data._replace(array=masked, backend=NUMPY)


def float_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    check_float(argument.meta)
    return argument
