"""CuPy arrays."""

from collections.abc import Callable, Hashable

import cupy

from poolkit._arrays import Array
from poolkit._backends.base import numpy_dtype
from poolkit._backends.call_cache import TRAITS
from poolkit._backends.numpy import NumPy
from poolkit._geometry import Order, Shape, extents_of


class CuPy(NumPy):
    name = "CuPy array"
    namespace = cupy

    def traits(self, array: Array) -> Hashable:  # type: ignore[override]
        return array.shape, array.strides, array.dtype, array.device.id, array.data.ptr % 16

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

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        element, stored = numpy_dtype(dtype) if dtype else like.dtype, extents_of(shape, order)
        axes = tuple(map(order.index, range(len(order))))

        def allocate(first: Array) -> Array:
            with first.device:
                array = cupy.empty(stored, element)
            return array if order == tuple(range(len(order))) else array.transpose(axes)

        return allocate

    def is_writable(self, array: Array) -> bool:
        return True


CUPY = CuPy()
TRAITS[cupy.ndarray] = CUPY.traits
