"""Checks of the arguments that are arrays."""

from typing import Any, NamedTuple

from poolkit._buffers import Array, Library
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

    def companion(self, name: str, array: Any) -> "Argument":
        """Another argument of the same call, which must be of this library and on this device."""
        other = any_array(name, array)
        if other.library is not self.library:
            raise TypeError(
                f"{name} is a {other.library.name}, but {self.name} is a {self.library.name}; convert one of them"
            )
        if getattr(array, "device", None) != getattr(self.array, "device", None):
            raise ValueError(
                f"{name} is on {array.device}, but {self.name} is on {self.array.device}; move one of them"
            )
        return other

    def gradient(self, name: str, array: Any, shape: Shape) -> "Argument":
        other = self.companion(name, array)
        if other.dtype != self.dtype:
            raise TypeError(f"{name} has dtype {other.dtype}; convert it to {self.name}'s dtype, {self.dtype}")
        other.check_shape(shape)
        return other

    def indices(self, array: Any) -> "Argument":
        other = self.companion("indices", array)
        if other.dtype not in INTEGER_RANGES or other.dtype == "bool":
            raise TypeError(f"indices has dtype {other.dtype}; use an integer dtype in native byte order")
        return other

    def check_shape(self, shape: Shape) -> None:
        if self.shape != shape:
            raise ValueError(f"{self.name} has shape {self.shape}; the other arguments call for shape {shape}")

    def check_spared_by(self, out: Any) -> None:
        """For an array that is not an input of the operation which writes `out`."""
        if out is not None and overlap(self.library, self.array, self.companion("out", out).array):
            raise ValueError(f"out shares memory with {self.name}; pass a separate array")

    def apply(self, operation: Operation, *others: Array, out: Any = None) -> Array:
        """The one result of `operation` on this array and any others."""
        outs = None if out is None else (self.companion("out", out).array,)
        return apply(self.library, operation, (self.array, *others), outs)[0]

    def apply_for_pair(self, operation: Operation, out: Any) -> tuple[Array, ...]:
        if out is not None:
            if not isinstance(out, (tuple, list)) or len(out) != 2:
                raise TypeError("out must be a pair of arrays (values, indices) when return_indices is True")
            out = (self.companion("out[0]", out[0]).array, self.companion("out[1]", out[1]).array)
        return apply(self.library, operation, (self.array,), out)


def any_array(name: str, array: Any) -> Argument:
    library = library_of(array)
    if library is None:
        raise TypeError(
            f"{name} is of type {type(array).__name__}; pass a NumPy array, a PyTorch tensor or a CuPy array"
        )
    library.check(name, array)
    return Argument(name, array, library, tuple(array.shape), library.dtype(array))


def real_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array)
    if argument.dtype not in FLOAT_BITS and argument.dtype not in INTEGER_RANGES:
        raise TypeError(
            f"{name} has dtype {argument.dtype}; convert it to a float of 16 to 64 bits, an integer or bool, "
            "in native byte order"
        )
    return argument


def float_array(name: str, array: Any) -> Argument:
    argument = any_array(name, array)
    if argument.dtype not in FLOAT_BITS:
        raise TypeError(
            f"{name} has dtype {argument.dtype}; gradients take float16, bfloat16, float32 or float64, "
            "in native byte order"
        )
    return argument
