"""A plan while it is being made."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from poolkit._geometry import Shape, ceil_divide, dense_strides, memory_order
from poolkit._kernels.schedules.grids import grid_parameters
from poolkit._lang import INT32, INT64, Type, type_of
from poolkit._problem import Layout
from poolkit._targets.base import BLOCK_THREADS, CpuKernel, GpuKernel, Launch, Target

Parameters = dict[Hashable, int]


class Plan(NamedTuple):
    """Launches name arrays by number: the inputs, the results, and then scratch arrays of these sizes."""

    launches: tuple[Launch, ...]
    scratch: tuple[int, ...]


class Array(NamedTuple):
    number: int
    type: Type
    shape: Shape
    strides: tuple[int, ...]
    alignment: int

    @property
    def order(self) -> tuple[int, ...]:
        return memory_order(self.shape, self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.type.size


def position_type(*largest: int) -> Type:
    """Kernels add a few positions together, so 32 bits must leave room."""
    return INT32 if max(largest) < 2**29 else INT64


def alignment_of(*offsets: int) -> int:
    """The largest power of two, up to a GPU's widest access, that divides them all."""
    return math.gcd(16, *offsets)


class Draft:
    def __init__(self, target: Target, layouts: Sequence[Layout]) -> None:
        self.target, self.layouts = target, layouts
        self.launches: list[Launch] = []
        self.scratch: list[int] = []

    def array(self, number: int, element: Type | None = None) -> Array:
        shape, strides, dtype, itemsize, alignment = self.layouts[number]
        element = element or type_of(dtype)
        used = [stride for stride, extent in zip(strides, shape, strict=True) if extent > 1]
        if self.target.is_gpu and alignment_of(alignment, *used) < element.size:
            raise ValueError(
                f"an array on the GPU is not aligned to its {itemsize}-byte elements; pass a copy"
            )
        return Array(number, element, shape, strides, alignment)

    def temporary(self, element: Type, shape: Sequence[int], order: Sequence[int] | None = None) -> Array:
        strides = dense_strides(shape, order or range(len(shape)), element.size)
        array = Array(len(self.layouts) + len(self.scratch), element, tuple(shape), strides, 16)
        self.scratch.append(array.size)
        return array

    def launch(
        self,
        kernel: CpuKernel | GpuKernel,
        arrays: Sequence[Array],
        parameters: Mapping[Hashable, int],
        grid: Sequence[int],
        *,
        effort: float = 1,
        team: int = 1,
    ) -> None:
        """`effort` is the kernel's time as a multiple of copying its arrays."""
        compiled = self.target.compile(kernel)
        known = {**parameters, **grid_parameters(grid)}
        values = tuple((known[key] + 2**63) % 2**64 - 2**63 for key in compiled.parameters)
        work = ceil_divide(math.prod(grid) * team, BLOCK_THREADS) if self.target.is_gpu else math.prod(grid)
        numbers = tuple(array.number for array in arrays[: compiled.arrays])
        cost = min(int(effort * sum(array.size for array in arrays)), 2**62)
        self.launches.append(Launch(compiled, numbers, values, work, cost))
