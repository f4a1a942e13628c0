"""CuPy arrays."""

from collections.abc import Hashable
from typing import Any

import cupy
import numpy as np

from poolkit._arrays import Array
from poolkit._backends.call_cache import TRAITS
from poolkit._backends.numpy import NumPy, empty_in_order
from poolkit._geometry import Order, Shape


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

    def empty(self, like: Array, shape: Shape, dtype: np.dtype[Any], order: Order) -> Array:
        with like.device:
            return empty_in_order(cupy.empty, shape, dtype, order)

    def is_writable(self, array: Array) -> bool:
        return True


CUPY = CuPy()
TRAITS[cupy.ndarray] = CUPY.traits
