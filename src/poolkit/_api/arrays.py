"""Checks of the arguments that are arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._arrays import Array, TensorMeta
from poolkit._backends import backend_of
from poolkit._backends.array_likes import as_numpy
from poolkit._backends.base import Backend
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.numpy import NUMPY, converted
from poolkit._backends.outputs import out_name, overlap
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

    @property
    def order(self) -> Order:
        return memory_order(self.shape, self.backend.strides(self.array))

    @property
    def meta(self) -> TensorMeta:
        return TensorMeta(self.name, self.shape, self.dtype)

    def in_native_order(self) -> "Argument":
        """Kernels that look at values need this; those that only move bytes do not."""
        if self.backend is not NUMPY or self.array.dtype.isnative:
            return self
        return any_array(self.name, converted(self.array, self.array.dtype.newbyteorder("=")))

    def same_backend(self, name: str, array: Any) -> "Argument":
        """Another argument of the same call, which must be of this library and on this device."""
        other = any_array(name, array)
        if other.backend is not self.backend:
            raise TypeError(
                f"{name} is a {other.backend.name}, but {self.name} is a {self.backend.name}; "
                "convert one of them"
            )
        here, there = self.backend.place(self.array), self.backend.place(other.array)
        if there != here:
            raise ValueError(f"{name} is on {there}, but {self.name} is on {here}; move one of them")
        return other

    def gradient(self, name: str, array: Any, shape: Shape) -> "Argument":
        other = self.same_backend(name, array).in_native_order()
        if isinstance(array, (list, tuple)) and other.array.dtype.kind in "iuf":
            # A list has no dtype of its own to disagree with.
            other = any_array(name, other.array.astype(self.dtype))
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

    def output(self, name: str, out: Any) -> Array:
        """An array to write to. It is never converted, or the result would go to a copy."""
        if backend_of(out) is None:
            raise TypeError(f"{name} is of type {type(out).__name__}; pass a {self.backend.name}")
        if not isinstance(self.same_backend(name, out).backend, MemoryBackend):
            raise TypeError(
                f"out is given, but a {self.backend.name} cannot be written in place; use the returned array"
            )
        return out

    def check_no_alias(self, out: Any) -> None:
        """For an array that is not an input of the operation which writes `out`."""
        if out is not None:
            array, memory = self.output("out", out), self.backend
            assert isinstance(memory, MemoryBackend)
            if overlap(
                memory.layout(self.array),
                memory.address(self.array),
                memory.layout(array),
                memory.address(array),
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
    return [inputs[0].output(out_name(n, count), each) for n, each in enumerate(out if count > 1 else [out])]


def apply(operation: Operation, *inputs: Argument, out: Any = None) -> Any:
    """The operation's result, or a tuple of them if it has several."""
    results = inputs[0].backend.apply(
        operation, [each.array for each in inputs], checked(operation, inputs, out)
    )
    return results[0] if len(results) == 1 else tuple(results)


def any_array(name: str, array: Any) -> Argument:
    backend = backend_of(array)
    if backend is None:
        backend, array = NUMPY, as_numpy(name, array)
    backend.check(name, array)
    return Argument(name, array, backend, backend.shape(array), backend.dtype(array))


def real_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    check_real(argument.meta)
    return argument


def float_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    check_float(argument.meta)
    return argument
