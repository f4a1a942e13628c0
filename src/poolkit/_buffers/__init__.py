"""What poolkit needs from each array library: pointers, strides, queues and allocation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from poolkit._geometry import Shape
from poolkit._problem import Order

# Arrays of all libraries share `shape` and `itemsize`, and no base class.
Array = Any


class Library(ABC):
    name: str

    @abstractmethod
    def check(self, name: str, array: Array) -> None:
        """Refuse an array of this library whose elements cannot be reached by pointer and strides."""

    @abstractmethod
    def dtype(self, array: Array) -> str:
        """The dtype's name. Two dtypes that differ in any way have different names."""

    @abstractmethod
    def dtype_name(self, dtype: object) -> str | None:
        """The name of a dtype that the caller gave, or None if it is not one."""

    @abstractmethod
    def strides(self, array: Array) -> tuple[int, ...]:
        """In bytes."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def device(self, array: Array) -> int | None:
        """The CUDA device's number, or None for the CPU."""

    @abstractmethod
    def queue(self, array: Array) -> int:
        """Where work goes: a CUDA stream, or the address of a parallel-for (0 for poolkit's own threads)."""

    @abstractmethod
    def empty(self, like: Array, shape: Shape, dtype: str | None, order: Order) -> Array:
        """A new array on the device of `like`, and of its dtype if none is given."""

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        """`empty`, for first arguments of the same dtype and device as `like`."""
        return lambda first: self.empty(first, shape, dtype, order)

    def shape(self, array: Array) -> Shape:
        return tuple(array.shape)

    def place(self, array: Array) -> object:
        """What all arrays of one call must have in common: as a rule, their device."""
        return getattr(array, "device", None)

    def widest_integer(self) -> str:
        return "int64"

    def is_writable(self, array: Array) -> bool:
        return True

    def extremes(self, array: Array) -> tuple[int, int]:
        """The smallest and largest element of an integer array on the CPU."""
        return int(array.min()), int(array.max())
