"""What poolkit needs from an array library. The defaults are for one that follows NumPy."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._geometry import Shape, dense_strides
from poolkit._ops.base import Operation
from poolkit._runtime import override


@functools.lru_cache(maxsize=256)
def _name(dtype: np.dtype[Any]) -> str:
    # Cached because NumPy builds the name in Python, which takes microseconds.
    return str(dtype)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (teaches NumPy the name, and takes longer to import than all the rest)
    return np.dtype(dtype)  # type: ignore[no-any-return]


class Backend(ABC):
    """An array library. It is also the `Algebra` in which operations state their derivatives."""

    name: str
    namespace: Any

    @abstractmethod
    def check(self, name: str, array: Array) -> None:
        """Refuses an array of this library that poolkit cannot serve."""

    @abstractmethod
    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        """Runs a checked operation, with the library's autograd and tracing kept informed."""

    def apply_audited(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        return self.audited(operation, inputs, self.apply(operation, inputs, out))

    def audited(
        self, operation: Operation, inputs: Sequence[Array], results: Sequence[Array]
    ) -> Sequence[Array]:
        """Returns the results, after letting the operation audit them if their values can be seen."""
        if operation.is_audited and self.shows_values(results[0]) and not override().dry_run:
            operation.audit(self, inputs, results)
        return results

    def shows_values(self, array: Array) -> bool:
        """Whether the array is in host memory, and no tracer hides it."""
        return isinstance(array, np.ndarray)

    def is_masked(self, array: Array) -> bool:
        """Whether the array, or each of its pieces, is a `numpy.ma` array."""
        return False

    def apply_together(self, operations: Sequence[Operation], array: Array) -> Sequence[Array]:
        """Runs several operations on the same array, and returns the one result of each."""
        return [self.apply(operation, (array,))[0] for operation in operations]

    def shape(self, array: Array) -> Shape:
        return tuple(array.shape)

    def strides(self, array: Array) -> tuple[int, ...]:
        """Returns the strides in bytes. An array that only stands for a computation counts as row-major."""
        return dense_strides(array.shape, range(array.ndim), array.dtype.itemsize)

    def place(self, array: Array) -> object:
        """Returns the device that all arrays of a call must share, or None if the library sees to that."""
        return None

    def dtype(self, array: Array) -> str:
        """Returns the dtype's name. Two dtypes that differ in any way have different names."""
        return _name(array.dtype)

    def dtype_name(self, dtype: object) -> str | None:
        """Returns the name of a dtype that the caller gave, or None if it is not one."""
        try:
            return _name(numpy_dtype(dtype).newbyteorder("="))
        except (TypeError, ValueError):
            return None

    def available_dtype(self, dtype: str) -> str:
        return dtype

    def astype(self, array: Array, dtype: str) -> Array:
        return array if self.dtype(array) == dtype else array.astype(numpy_dtype(dtype))

    def map(self, function: Callable[[Array], Array], array: Array, dtype: str) -> Array:
        """Applies an element-wise function whose results have this dtype. It may wait until they are read."""
        return function(array)

    def arange(self, count: int, like: Array) -> Array:
        return self.namespace.arange(count)

    def scalar(self, number: float, like: Array) -> Array:
        return like.dtype.type(number)

    def sum_over(self, count: int, function: Callable[[Any], Array]) -> Array:
        return sum(map(function, range(1, count)), function(0))

    def extremes(self, array: Array) -> tuple[int, int]:
        """Returns the smallest and largest element of an integer array in host memory."""
        host = np.asarray(array)
        return int(host.min()), int(host.max())

    def check_indices(self, indices: Array, positions: int) -> None:
        for index in () if 0 in indices.shape else self.extremes(indices):
            if not -1 <= index < positions:
                raise IndexError(
                    f"indices holds {index}, but the pooled axes have {positions} positions; "
                    f"use 0 to {positions - 1}, or -1 for none"
                )
