"""Gathers elements at the caller's indices, and scatters values to them, which is the transpose."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from poolkit._arrays import TensorMeta
from poolkit._frozen import frozen
from poolkit._geometry import Order, Shape, extents_of, with_extents
from poolkit._kernels.indices import FlatAxis
from poolkit._kernels.pointwise import Pointwise
from poolkit._kernels.reducer import OutputVector, State
from poolkit._lang import Value
from poolkit._ops.base import Operation, operation, shifted
from poolkit._ops.checks import (
    check_axes,
    check_extents,
    check_float,
    check_integer,
    check_range,
    check_real,
    check_shape,
)
from poolkit._ops.equivalents import Arrays, WindowAlgebra, numbered
from poolkit._plan.builder import PlanBuilder
from poolkit._schedules import dispatch, scatter
from poolkit._schedules.scatter.base import trap_if_out_of_range


class _Indexed(Operation):
    traps: ClassVar[bool] = False  # whether a GPU fails at an index out of range, or else skips it

    axes: tuple[int, ...]

    @property
    def coupled_axes(self) -> tuple[int, ...]:
        return self.axes

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_real(inputs[0])
        check_integer(inputs[1])
        check_axes(inputs[0].shape, self.axes, self.order)

    def batched(self) -> Self:
        return self.replace(axes=shifted(self.axes), order=(0, *shifted(self.order)))


@operation("gather", ("x", "indices"))
class Gather(_Indexed):
    axes: tuple[int, ...]
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        x, indices = inputs
        if len(indices.shape) != len(x.shape):
            raise ValueError(
                f"indices has shape {indices.shape}; give it as many axes as {x.name}, {x.shape}"
            )
        check_extents(x.shape, self.axes)
        check_shape(indices, with_extents(x.shape, self.axes, extents_of(indices.shape, self.axes)))

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(shapes[1])

    def index_limit(self, shapes: Sequence[Shape]) -> int | None:
        return math.prod(extents_of(shapes[0], self.axes))

    def schedule(self, plan: PlanBuilder) -> None:
        source, indices, result = plan.bits(0), plan.array(1), plan.bits(2)
        flat = FlatAxis.of(source.shape, source.strides, self.axes)
        reducer = ElementAtIndex(indices.type, result.type, flat, self.traps)
        dispatch.run_pointwise(plan, reducer, [indices, source.anchored(self.axes, result.shape)], result)

    def linearized(self) -> Operation:
        return self

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return Scatter(self.axes, extents_of(shape, self.axes), True, self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        return [xp.gather(inputs[0], inputs[1], self.axes)]


@operation("gather_last", ("x", "indices"))
class GatherLast(Gather):
    """The gradient of an unpool: only the last of repeated indices reads its element, and the rest give 0."""

    def index_limit(self, shapes: Sequence[Shape]) -> None:
        """Returns None, since the unpool has already checked these indices."""

    def schedule(self, plan: PlanBuilder) -> None:
        scatter.schedule_transposed(plan, (plan.bits(2), plan.array(1), plan.bits(0)), self.axes)

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return Scatter(self.axes, extents_of(shape, self.axes), False, self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (x, indices), axes = inputs, self.axes
        numbers = numbered(xp, indices, axes) + 1
        last = xp.scatter(numbers, indices, axes, extents_of(x.shape, axes), adds=False)
        return [xp.namespace.where(xp.gather(last, indices, axes) == numbers, xp.gather(x, indices, axes), 0)]


@operation("scatter", ("dy", "indices"))
class Scatter(_Indexed):
    axes: tuple[int, ...]
    size: Shape
    adds: bool  # or else the last of repeated indices wins
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if self.adds:
            check_float(inputs[0])
        check_axes(inputs[0].shape, self.axes, self.order, self.size)
        check_range("size", *self.size, least=1)
        check_shape(inputs[1], inputs[0].shape)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return with_extents(shapes[0], self.axes, self.size)

    def index_limit(self, shapes: Sequence[Shape]) -> int:
        return math.prod(self.size)

    def schedule(self, plan: PlanBuilder) -> None:
        values, result = map(plan.array if self.adds else plan.bits, (0, 2))
        scatter.schedule(plan, (values, plan.array(1), result), self.axes, adds=self.adds, traps=self.traps)

    def linearized(self) -> Operation:
        return self

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return (Gather if self.adds else GatherLast)(self.axes, self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        values, indices = inputs
        if self.adds:
            sums = xp.scatter(xp.astype(values, "float64"), indices, self.axes, self.size, adds=True)
            return [xp.astype(sums, xp.dtype(values))]
        last = xp.scatter(numbered(xp, values, self.axes) + 1, indices, self.axes, self.size, adds=False)
        return [xp.gather(values, last - 1, self.axes)]


class _TrappingGather(Gather):
    traps = True


class _TrappingScatter(Scatter):
    traps = True


def trapping(indexed: Operation) -> Operation:
    """Returns the same operation with a GPU kernel that fails at an index out of range.

    A check on the host would have to wait for the GPU.
    """
    kinds: dict[str, type[Operation]] = {"gather": _TrappingGather, "scatter": _TrappingScatter}
    return kinds[indexed.name](**vars(indexed))


@frozen
class ElementAtIndex(Pointwise):
    flat: FlatAxis
    traps: bool

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        if self.traps:
            trap_if_out_of_range(state[0], self.flat)
        pointer, offsets = output.anchor(1)
        return [pointer.gather(self.result, offsets + self.flat.offset(state[0]), self.flat.holds(state[0]))]
