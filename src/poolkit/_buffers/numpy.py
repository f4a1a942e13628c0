"""NumPy arrays, and what CuPy's share with them."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from poolkit._buffers import Array, Library
from poolkit._buffers.capacity import check_capacity
from poolkit._geometry import Shape
from poolkit._lang import CACHE_LINE
from poolkit._problem import LARGE_RESULT_BYTES, Order


@functools.lru_cache(maxsize=256)
def _name(dtype: np.dtype[Any]) -> str:
    # Cached because NumPy builds the name in Python, which takes microseconds.
    return str(dtype)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (teaches NumPy the name, and takes longer to import than all the rest)
    return np.dtype(dtype)  # type: ignore[no-any-return]


def numpy_dtype_name(dtype: Any) -> str | None:
    try:
        return _name(numpy_dtype(dtype).newbyteorder("="))
    except (TypeError, ValueError):
        return None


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
    stored = tuple(shape[axis] for axis in order)
    if all(axis == place for place, axis in enumerate(order)):
        return empty(stored, dtype)
    return empty(stored, dtype).transpose([order.index(axis) for axis in range(len(order))])


class NumPy(Library):
    name = "NumPy array"

    def check(self, name: str, array: Array) -> None:
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(array, masked.MaskedArray):
            raise TypeError(
                f"{name} is a masked array, whose mask would be lost; "
                f"pass {name}.filled(value) and nodata=value"
            )
        if array.dtype.hasobject:
            raise TypeError(f"{name} has dtype {array.dtype}, which holds references; convert it with astype")

    def dtype(self, array: Array) -> str:
        return _name(array.dtype)

    def dtype_name(self, dtype: object) -> str | None:
        return numpy_dtype_name(dtype)

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def device(self, array: Array) -> int | None:
        return None

    def queue(self, array: Array) -> int:
        return 0

    def empty(self, like: Array, shape: Shape, dtype: str | None, order: Order) -> Array:
        element = numpy_dtype(dtype) if dtype else like.dtype
        check_capacity(shape, element.itemsize)
        return empty_in_order(_aligned_empty, shape, element, order)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


NUMPY = NumPy()
