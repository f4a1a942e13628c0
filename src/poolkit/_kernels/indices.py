"""Converts taps to indices, and indices to addresses. An index is a row-major pooled position."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import Strided, coalesce, extents_of
from poolkit._kernels.reducer import OutputVector
from poolkit._lang import INT64, UINT64, Integer, Parameter, Type, Value, as_type, constant, convert


def index_of(tap: Value, output: OutputVector, element: Type) -> Value:
    index: Integer = 0
    for bounds in output.bounds():
        index = index + bounds.position(tap) * bounds.spec.index_stride.get()
    return as_type(index, element)


class FlatAxis(NamedTuple):
    """An array's pooled axes, taken as one."""

    length: Parameter
    dims: tuple[tuple[Parameter, Parameter], ...]  # the extent and stride of each that cannot be merged

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> "FlatAxis":
        long = [Strided(shape[axis], (strides[axis],)) for axis in axes if shape[axis] > 1]
        dims = coalesce(long, Strided.joined) or [Strided(1, (0,))]
        parameters = tuple((Parameter(extent), Parameter(stride)) for extent, (stride,) in dims)
        return FlatAxis(Parameter(math.prod(extents_of(shape, axes))), parameters)

    def holds(self, index: Value) -> Value:
        """Whether an index of any type names one of the positions."""
        return convert(index, UINT64) < self.length.get(UINT64)

    def offset(self, index: Value) -> Value:
        """Returns the distance in bytes from the first position to this one."""
        rest, offset = convert(index, INT64), constant(INT64, 0)
        for extent, stride in reversed(self.dims[1:]):
            offset, rest = offset + rest % extent.get() * stride.get(), rest // extent.get()
        return offset + rest * self.dims[0][1].get()
