"""SciPy's `output`: a dtype, or an array of any dtype, which may be the input itself."""

from typing import Any, NamedTuple

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit._backends.base import Backend
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.outputs import overlap
from poolkit._ops.checks import check_shape


class Output(NamedTuple):
    backend: Backend
    dtype: str
    array: Array = None

    def out_for(self, source: Argument, dtype: str) -> Array:
        """The array, if a kernel that reads `source` can write a result of this dtype straight into it."""
        memory = self.backend
        if self.array is None or memory.dtype(self.array) != dtype:
            return None
        assert isinstance(memory, MemoryBackend)
        read, written = [(memory.layout(each), memory.address(each)) for each in (source.array, self.array)]
        return None if overlap(*read, *written) else self.array

    def deliver(self, result: Array) -> Array:
        if self.array is None:
            return self.backend.astype(result, self.dtype)
        if result is not self.array:
            # A view, since an array with a unit would convert or refuse bare values.
            (np.asarray(self.array) if isinstance(self.array, np.ndarray) else self.array)[...] = result
        return self.array


def parse_output(source: Argument, output: Any) -> Output:
    backend = source.backend
    if output is None:
        return Output(backend, source.dtype)
    if backend_of(output) is None:
        dtype = backend.dtype_name(output)
        if dtype is None:
            raise TypeError(f"output is {output!r}; give a dtype or a {backend.name}")
        return Output(backend, backend.available_dtype(dtype))
    given = source.same_backend("output", output)
    if not isinstance(backend, MemoryBackend):
        raise TypeError(f"output is a {backend.name}, which cannot be written in place; give its dtype")
    check_shape(given.meta, source.shape)
    if given.unit not in (None, source.unit):
        raise ValueError(f"output has the unit {given.unit}, and the result has not; pass a plain array")
    if not backend.is_writable(output):
        raise ValueError("output is read-only; pass a writable array")
    return Output(backend, backend.dtype_name(output.dtype) or given.dtype, output)
