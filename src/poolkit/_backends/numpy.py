"""NumPy arrays, and what CuPy's share with them."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._arrays import LARGE_RESULT_BYTES, Array
from poolkit._backends.base import numpy_dtype
from poolkit._backends.call_cache import TRAITS
from poolkit._backends.capacity import check_capacity
from poolkit._backends.memory import MemoryBackend
from poolkit._geometry import Order, Shape, extents_of
from poolkit._lang import CACHE_LINE
from poolkit._ops.base import Operation


def converted(array: Array, dtype: object) -> Array:
    """A copy in another dtype, in the same memory order. A broadcast axis is not written out."""
    distinct = array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]
    return np.broadcast_to(distinct.astype(dtype), array.shape)


def _aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """NumPy's large arrays start 16 bytes into a cache line, which would rule out streaming stores."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE_RESULT_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def empty_in_order(empty: Callable[..., Array], shape: Shape, dtype: object, order: Order) -> Array:
    axes = tuple(range(len(order)))
    if order == axes:
        return empty(shape, dtype)
    return empty(extents_of(shape, order), dtype).transpose([*map(order.index, axes)])


class NumPy(MemoryBackend):
    name = "NumPy array"
    namespace: Any = np
    traits = operator.attrgetter("shape", "strides", "dtype")  # type: ignore[assignment]

    def check(self, name: str, array: Array) -> None:
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(array, masked.MaskedArray):
            raise TypeError(
                f"{name} is a masked array, whose mask would be lost; "
                f"pass {name}.filled(value) and nodata=value"
            )
        if array.dtype.hasobject:
            raise TypeError(f"{name} has dtype {array.dtype}, which holds references; convert it with astype")

    def apply_together(self, operations: Sequence[Operation], array: Array) -> Sequence[Array]:
        """Nothing records the operations, so they can share one pass over the array."""
        return self.launch(tuple(operations), (array,), ())

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def device(self, array: Array) -> int | None:
        return None

    def queue(self, array: Array) -> int:
        return 0

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        element = numpy_dtype(dtype) if dtype else like.dtype
        if self.device(like) is None:
            check_capacity(shape, element.itemsize)
        return lambda first: self.empty(first, shape, element, order)

    def empty(self, like: Array, shape: Shape, dtype: np.dtype[Any], order: Order) -> Array:
        return empty_in_order(_aligned_empty, shape, dtype, order)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


NUMPY = NumPy()
TRAITS[np.ndarray] = NUMPY.traits
