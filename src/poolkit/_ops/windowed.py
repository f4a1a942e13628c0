"""What operations on windows inherit: their checks, shapes, batching, scheduling and halos."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from poolkit._arrays import TensorMeta
from poolkit._geometry import Pooling, Shape, with_extents
from poolkit._kernels.reducer import Reducer
from poolkit._lang import Isa, Type
from poolkit._ops.base import Operation, shifted
from poolkit._ops.checks import check_axes, check_float, check_pooling, check_real, check_shape
from poolkit._ops.pieces import Piece, chunk_by_chunk, window_pieces
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import Windows, make_loop_nest, windows_by_axis
from poolkit._schedules import passes

# NaN is always the `math.nan` object, so that equal operations compare equal.
Nodata = int | float | None


class WindowOperation(Operation):
    """From an unpooled array to one element per window."""

    pooling: Pooling

    @property
    def coupled_axes(self) -> tuple[int, ...]:
        return self.pooling.axes

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_real(inputs[0])
        check_axes(inputs[0].shape, self.pooling.axes, self.order)
        check_pooling(self.pooling, inputs[0].shape)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.pooling.output_shape(shapes[0])

    def batched(self) -> Self:
        pooling = self.pooling._replace(axes=shifted(self.pooling.axes))
        return self.replace(pooling=pooling, order=(0, *shifted(self.order)))


class Reduction(WindowOperation):
    """An operation that is its reducer. Every schedule of every device then serves it, and so does Dask."""

    may_be_adaptive: ClassVar[bool] = False

    @abstractmethod
    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        """The reducer for inputs and results of these types."""

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if self.pooling.is_adaptive and not (self.may_be_adaptive and getattr(self, "nodata", None) is None):
            raise ValueError(f"bins is given, but this {self.name} takes only fixed windows; use 0")

    def windows(self, shape: Shape) -> Windows:
        return windows_by_axis(self.pooling, shape)

    def schedule(self, plan: PlanBuilder) -> None:
        arrays, count = plan.arrays(), len(self.operands)
        windows = self.windows(arrays[0].shape)
        reducer = self.reducer(plan.isa, [array.type for array in arrays], windows)
        passes.run(plan, make_loop_nest(reducer, arrays[:count], arrays[count:], windows))

    def pieces(self, edges: Sequence[Sequence[int]]) -> list[list[Piece]]:
        pieces = chunk_by_chunk(edges)
        for axis, window in zip(self.pooling.axes, self.pooling.windows, strict=True):
            if window.bins and len(pieces[axis]) > 1:
                raise ValueError(
                    f"x has {len(pieces[axis])} chunks along axis {axis}, and adaptive pooling is not "
                    f"offered across chunks; pass x.rechunk({{{axis}: -1}}), or use a fixed window"
                )
            pieces[axis] = window_pieces(window, self.pooling.ceil_mode, edges[axis])
        return pieces

    def on_pieces(self, pieces: Sequence[Piece], shape: Shape) -> Operation:
        windows = tuple(pieces[axis].window for axis in self.pooling.axes)
        return self.replace(pooling=self.pooling._replace(windows=windows))


class Backward(WindowOperation):
    """A linear operation from one gradient per window to the unpooled array."""

    size: Shape

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_float(inputs[0])
        check_axes(inputs[0].shape, self.pooling.axes, self.order, self.size)
        shape = self.result_shape([inputs[0].shape])
        check_pooling(self.pooling, shape)
        for each in inputs:
            check_shape(each, self.pooling.output_shape(shape))

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return with_extents(shapes[0], self.pooling.axes, self.size)

    def linearized(self) -> Operation:
        return self
