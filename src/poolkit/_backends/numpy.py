"""NumPy arrays, and what CuPy's share with them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from ctypes import c_size_t
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.base import numpy_dtype
from poolkit._backends.call_cache import TRAITS
from poolkit._backends.capacity import check_capacity
from poolkit._backends.extras import refuse_mask
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.numpy_memory import ArrayBuffer, aligned, by_default
from poolkit._backends.pages import HUGE_PAGE
from poolkit._backends.recycling import recycling
from poolkit._geometry import Order, Shape, dense_strides
from poolkit._ops.base import Operation

# In NumPy's ABI, the data pointer follows the object's header.
_HEADER_BYTES = object.__basicsize__

# Unlike `empty`, it takes strides, so that a result in any order owns its memory.
_new_array: Callable[..., Array] = np.ndarray


def converted(array: Array, dtype: object) -> Array:
    """Copies an array into another dtype, in the same memory order. A broadcast axis stays broadcast."""
    distinct = array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]
    return np.broadcast_to(distinct.astype(dtype), array.shape)


class NumPy(MemoryBackend):
    name = "NumPy array"
    namespace: Any = np
    traits = operator.attrgetter("shape", "strides", "dtype")  # type: ignore[assignment]

    def check(self, name: str, array: Array) -> None:
        if type(array) is not np.ndarray:
            refuse_mask(name, array)
        if array.dtype.hasobject:
            raise TypeError(f"{name} has dtype {array.dtype}, which holds references; convert it with astype")

    def apply_together(self, operations: Sequence[Operation], array: Array) -> Sequence[Array]:
        """Runs the operations in one pass over the array, which it can since nothing records them."""
        return self.launch(tuple(operations), (array,), ())

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def address(self, array: Array) -> int:
        # `array.ctypes.data` takes ten times as long: a third of a small call.
        return c_size_t.from_address(id(array) + _HEADER_BYTES).value

    def device(self, array: Array) -> int | None:
        return None

    def queue(self, array: Array) -> int:
        return 0

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        element = numpy_dtype(dtype) if dtype else like.dtype
        strides, size = dense_strides(shape, order, element.itemsize), math.prod(shape) * element.itemsize
        empty = functools.partial(_new_array, shape, element, None, 0, strides if size else None)
        if size < HUGE_PAGE:
            return lambda first: empty()
        check_capacity(shape, element.itemsize)
        return by_default(self.large_allocator(size, empty), empty)

    def large_allocator(self, size: int, empty: Callable[[], Array]) -> Callable[[Array], Array]:
        return recycling(ArrayBuffer, size, lambda _: aligned(empty), lambda _, buffer: buffer.lend(empty))

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


NUMPY = NumPy()
TRAITS[np.ndarray] = NUMPY.traits
