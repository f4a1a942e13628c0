"""CuPy arrays. Imported only once the caller has imported CuPy."""

import cupy

from poolkit._buffers import Array
from poolkit._buffers.numpy import NumPy, empty_in_order
from poolkit._geometry import Shape
from poolkit._problem import Order


class CuPy(NumPy):
    name = "CuPy array"

    def check(self, name: str, array: Array) -> None:
        if cupy.cuda.runtime.is_hip:
            raise ValueError(f"{name} is on an AMD GPU, and poolkit runs on NVIDIA's; pass {name}.get()")

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def device(self, array: Array) -> int | None:
        return int(array.device.id)

    def queue(self, array: Array) -> int:
        with array.device:
            return int(cupy.cuda.get_current_stream().ptr)

    def empty(self, like: Array, shape: Shape, dtype: str | None, order: Order) -> Array:
        with like.device:
            return empty_in_order(cupy.empty, shape, dtype or like.dtype, order)

    def is_writable(self, array: Array) -> bool:
        return True


CUPY = CuPy()
