"""Builds a plan step by step."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from poolkit._arrays import Layout
from poolkit._geometry import Order, Shape, ceil_divide, dense_strides, memory_order, with_extents
from poolkit._kernels.grid import Grid
from poolkit._kernels.table import WORDS_PER_LAUNCH, Table, WriteTable
from poolkit._lang import INT32, INT64, Isa, Parameter, Type, type_of, unsigned
from poolkit._recording import gcd, greatest
from poolkit._runtime.base import BLOCK_THREADS, Choice, Kernel, Mending, Plan, Step

# Kernels add a few positions together, so 32 bits must leave room. 64 bits halve the lanes that hold them.
_MOST_NARROW_POSITIONS = 2**29


class View(NamedTuple):
    """One of a plan's arrays, as a kernel takes it. Strides and alignment are in bytes."""

    number: int
    type: Type
    shape: Shape
    strides: tuple[int, ...]
    alignment: int
    offset: int = 0

    @property
    def order(self) -> Order:
        return memory_order(self.shape, self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.type.size

    def sliced(self, box: Sequence[range]) -> "View":
        offset = sum(along.start * stride for along, stride in zip(box, self.strides, strict=True))
        return self.moved(offset)._replace(shape=tuple(map(len, box)))

    def moved(self, offset: int) -> "View":
        """Returns the same array, starting this many bytes further on."""
        return self._replace(alignment=gcd(self.alignment, offset), offset=self.offset + offset)

    def broadcast_to(self, shape: Shape) -> "View":
        return self.anchored([axis for axis, extent in enumerate(shape) if self.shape[axis] != extent], shape)

    def anchored(self, axes: Sequence[int], shape: Shape) -> "View":
        """Returns a view of another shape, which repeats the first position along `axes`."""
        return self._replace(shape=shape, strides=with_extents(self.strides, axes, [0] * len(axes)))


def position_type(*largest: int) -> Type:
    return INT32 if greatest(*largest) < _MOST_NARROW_POSITIONS else INT64


def alignment_of(*offsets: int) -> int:
    """Returns the largest power of two, up to a GPU's widest access, that divides all the offsets."""
    return gcd(16, *offsets)


class PlanBuilder:
    """Collects the steps for these arrays: the inputs, and then the results."""

    def __init__(self, isa: Isa, layouts: Sequence[Layout]) -> None:
        self.isa, self.layouts = isa, layouts
        self._steps: list[Step] = []
        self._scratch: list[int] = []
        self._scratch_in_use = 0
        self._tables: tuple[View, ...] = ()  # the latest first
        self.choices: tuple[Choice, ...] = ()  # since the last step

    def array(self, number: int, element: Type | None = None) -> View:
        shape, strides, dtype, itemsize, alignment = self.layouts[number]
        element = element or type_of(dtype)
        used = [stride for stride, extent in zip(strides, shape, strict=True) if extent > 1]
        if self.isa.is_gpu and alignment_of(alignment, *used) < element.size:
            raise ValueError(
                f"an array on the GPU is not aligned to its {itemsize}-byte elements; pass a copy"
            )
        return View(number, element, shape, strides, alignment)

    def arrays(self) -> list[View]:
        return [self.array(number) for number in range(len(self.layouts))]

    def bits(self, number: int) -> View:
        """Views an array as unsigned integers, so that one kernel moves all dtypes of the same size."""
        return self.array(number, unsigned(8 * self.layouts[number].itemsize))

    def temporary(self, element: Type, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        strides = dense_strides(shape, order or range(len(shape)), element.size)
        array = View(len(self.layouts) + self._scratch_in_use, element, tuple(shape), strides, 16)
        slot = slice(self._scratch_in_use, self._scratch_in_use + 1)
        self._scratch[slot] = [max([array.size, *self._scratch[slot]])]
        self._scratch_in_use += 1
        return array

    @contextmanager
    def reusing_scratch(self) -> Iterator[None]:
        """Frees the temporaries that are made within this block at its end, for later steps to reuse."""
        before = self._scratch_in_use
        yield
        self._scratch_in_use = before

    @contextmanager
    def tables(self, *columns: np.ndarray) -> Iterator[list[Table]]:
        """Gives a `Table` of each column's numbers, for the kernels that are launched within this."""
        parts = [column.tobytes().ljust(ceil_divide(column.nbytes, 16) * 16, b"\0") for column in columns]
        *starts, size = itertools.accumulate(map(len, parts), initial=0)
        words = np.zeros((ceil_divide(size, 8 * WORDS_PER_LAUNCH), WORDS_PER_LAUNCH), np.int64)
        words.reshape(-1)[: size // 8] = np.frombuffer(b"".join(parts), np.int64)
        scratch, earlier = self.temporary(INT64, words.shape), self._tables
        for number, row in enumerate(words.tolist()):
            kernel = WriteTable(tuple(map(Parameter, row)), Parameter(number * scratch.strides[0]))
            self._steps.append(Step(kernel, (scratch.number,), 1, 1, scratch.strides[0]))
        self._tables = (scratch, *earlier)
        try:
            yield [
                Table(-len(self._tables), Parameter(start), type_of(column.dtype.name))
                for start, column in zip(starts, columns, strict=True)
            ]
        finally:
            self._tables = earlier

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that drops every step, temporary and choice that is added from now on."""
        steps, saved = len(self._steps), (list(self._scratch), self._scratch_in_use, self.choices)

        def roll_back() -> None:
            del self._steps[steps:]
            self._scratch[:], self._scratch_in_use, self.choices = saved

        return roll_back

    def launch(
        self, kernel: Kernel, grid: Grid, arrays: Sequence[View], *, lanes: int, relative_cost: float = 1
    ) -> None:
        """Adds a step that runs a kernel. `relative_cost` is its time as a multiple of copying its arrays."""
        units, arrays = grid.units.argument, (*arrays, *self._tables)
        work = ceil_divide(units * grid.team, BLOCK_THREADS) if self.isa.is_gpu else units
        cost = min(math.floor(relative_cost * sum(array.size for array in arrays)), 2**62)
        offsets = (
            tuple(Parameter(each.offset) for each in arrays) if any(each.offset for each in arrays) else ()
        )
        numbers = tuple(array.number for array in arrays)
        self._steps.append(Step(kernel, numbers, lanes, work, cost, offsets, self.choices))
        self.choices = ()

    def finish(self) -> Plan:
        return Plan(tuple(self._steps), tuple(self._scratch))


def together(plans: Sequence[Plan]) -> Plan:
    """Combines plans that each make one result of the same input. Its results are theirs, in order."""
    steps: list[Step] = []
    scratch: list[int] = []
    mendings: list[Mending] = []
    for number, plan in enumerate(plans):
        first = 1 + len(plans) + len(scratch)
        renumbered = (0, 1 + number, *range(first, first + len(plan.scratch)))
        steps += [
            step._replace(arrays=tuple(renumbered[each] for each in step.arrays)) for step in plan.steps
        ]
        scratch += plan.scratch
        mendings += [each._replace(arrays=(0, 1 + number)) for each in plan.mendings]
    return Plan(tuple(steps), tuple(scratch), all(len(plan.steps) == 1 for plan in plans), tuple(mendings))
