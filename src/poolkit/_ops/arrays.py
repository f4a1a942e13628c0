"""Checks of the arguments that are arrays."""

from typing import Any, NamedTuple

from poolkit._buffers import Array, Library
from poolkit._buffers.array_likes import as_numpy
from poolkit._buffers.numpy import NUMPY, converted
from poolkit._buffers.overlap import overlap
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._frameworks import apply, library_of
from poolkit._geometry import Shape, memory_order
from poolkit._problem import Operation, Order


class Argument(NamedTuple):
    """An array that a supported library owns, with the name that errors call it by."""

    name: str
    array: Array
    library: Library
    shape: Shape
    dtype: str

    @property
    def order(self) -> Order:
        return memory_order(self.shape, self.library.strides(self.array))

    def in_native_order(self) -> "Argument":
        """Kernels that look at values need this; those that only move bytes do not."""
        if self.library is not NUMPY or self.array.dtype.isnative:
            return self
        return any_array(self.name, converted(self.array, self.array.dtype.newbyteorder("=")))

    def companion(self, name: str, array: Any) -> "Argument":
        """Another argument of the same call, which must be of this library and on this device."""
        other = any_array(name, array)
        if other.library is not self.library:
            raise TypeError(
                f"{name} is a {other.library.name}, but {self.name} is a {self.library.name}; "
                "convert one of them"
            )
        here, there = self.library.place(self.array), self.library.place(other.array)
        if there != here:
            raise ValueError(f"{name} is on {there}, but {self.name} is on {here}; move one of them")
        return other

    def gradient(self, name: str, array: Any, shape: Shape) -> "Argument":
        other = self.companion(name, array).in_native_order()
        if isinstance(array, (list, tuple)) and other.array.dtype.kind in "iuf":
            # A list has no dtype of its own to disagree with.
            other = any_array(name, other.array.astype(self.dtype))
        if other.dtype != self.dtype:
            raise TypeError(
                f"{name} has dtype {other.dtype}; convert it to {self.name}'s dtype, {self.dtype}"
            )
        other.check_shape(shape)
        return other

    def indices(self, array: Any, name: str = "indices") -> "Argument":
        other = self.companion(name, array).in_native_order()
        if other.dtype not in INTEGER_RANGES or other.dtype == "bool":
            raise TypeError(f"{name} has dtype {other.dtype}; use an integer dtype")
        return other

    def output(self, name: str, out: Any) -> Array:
        """Never converted: the result would be written to a copy."""
        if library_of(out) is None:
            raise TypeError(f"{name} is of type {type(out).__name__}; pass a {self.library.name}")
        return self.companion(name, out).array

    def check_shape(self, shape: Shape) -> None:
        if self.shape != shape:
            raise ValueError(
                f"{self.name} has shape {self.shape}; the other arguments call for shape {shape}"
            )

    def check_spared_by(self, out: Any) -> None:
        """For an array that is not an input of the operation which writes `out`."""
        if out is not None and overlap(self.library, self.array, self.output("out", out)):
            raise ValueError(f"out shares memory with {self.name}; pass a separate array")

    def apply(self, operation: Operation, *others: Array, out: Any = None) -> Array:
        """The one result of `operation` on this array and any others."""
        outs = None if out is None else (self.output("out", out),)
        return apply(self.library, operation, (self.array, *others), outs)[0]

    def apply_for_pair(self, operation: Operation, out: Any) -> tuple[Array, ...]:
        if out is not None:
            if not isinstance(out, (tuple, list)) or len(out) != 2:
                raise TypeError("out must be a pair of arrays (values, indices) when return_indices is True")
            out = (self.output("out[0]", out[0]), self.output("out[1]", out[1]))
        return apply(self.library, operation, (self.array,), out)


def any_array(name: str, array: Any) -> Argument:
    library = library_of(array)
    if library is None:
        library, array = NUMPY, as_numpy(name, array)
    library.check(name, array)
    return Argument(name, array, library, library.shape(array), library.dtype(array))


def real_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    if argument.dtype not in FLOAT_BITS and argument.dtype not in INTEGER_RANGES:
        raise TypeError(
            f"{name} has dtype {argument.dtype}; convert it to a float of 16 to 64 bits, an integer or bool"
        )
    return argument


def float_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array).in_native_order()
    if argument.dtype not in FLOAT_BITS:
        raise TypeError(
            f"{name} has dtype {argument.dtype}; convert it to float16, bfloat16, float32 or float64"
        )
    return argument
