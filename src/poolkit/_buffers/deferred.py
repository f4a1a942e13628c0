"""Libraries whose arrays stand for a computation, and get their memory only when the library runs it."""

from typing import NoReturn

from poolkit._buffers import Array
from poolkit._buffers.numpy import NumPy
from poolkit._geometry import Shape, dense_strides
from poolkit._problem import Order


class Deferred(NumPy):
    """NumPy's dtypes, on arrays that count as row-major and cannot be written to."""

    def strides(self, array: Array) -> tuple[int, ...]:
        return dense_strides(array.shape, range(array.ndim), array.dtype.itemsize)

    def place(self, array: Array) -> object:
        """The library itself brings the arrays of a call together, or says why it cannot."""
        return None

    def address(self, array: Array) -> int:
        self.refuse_out()

    def empty(self, like: Array, shape: Shape, dtype: str | None, order: Order) -> Array:
        self.refuse_out()

    def refuse_out(self) -> NoReturn:
        raise TypeError(f"out is given, but a {self.name} cannot be written in place; use the returned array")
