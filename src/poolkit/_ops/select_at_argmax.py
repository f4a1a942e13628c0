"""Reads each window at its winning tap. The transpose of that is a max pool's gradient."""

from collections.abc import Sequence

from poolkit._arrays import TensorMeta
from poolkit._dtypes import tap_dtype
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Shape, extents_of
from poolkit._kernels.reducer import OutputVector, State
from poolkit._kernels.winners import AtTaps, WinnersGradient
from poolkit._lang import (
    INT64,
    Value,
    convert,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_float, check_shape
from poolkit._ops.equivalents import Arrays, WindowAlgebra, indices_at, summing_dtype
from poolkit._ops.windowed import Backward, WindowOperation
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import make_loop_nest, windows_by_axis
from poolkit._schedules import dispatch


@operation("pick", ("x", "taps"))
class SelectAtArgmax(WindowOperation):
    """Gives the element at one tap of each window. `Traits` describes the guarantee `box_extremes`."""

    pooling: Pooling
    order: Order
    box_extremes: bool = False

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        check_float(inputs[0])
        check_shape(inputs[1], self.pooling.output_shape(inputs[0].shape))
        _check_taps(inputs[1], self.pooling)

    def schedule(self, plan: PlanBuilder) -> None:
        source, taps, result = plan.bits(0), plan.array(1), plan.bits(2)
        windows = windows_by_axis(self.pooling, source.shape)
        for axis, pooled in windows.items():
            windows[axis] = pooled._replace(byte_stride=source.strides[axis])
        anchor = source.anchored([axis for axis in windows if not windows[axis].trivial], result.shape)
        dispatch.run_pointwise(plan, ElementAtTap(taps.type, result.type), [taps, anchor], result, windows)

    def linearized(self) -> Operation:
        return self

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return MaxPoolBackward(
            self.pooling, extents_of(shape, self.pooling.axes), self.order, self.box_extremes
        )

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        x, taps = inputs
        return [xp.gather(x, indices_at(xp, self.pooling, x.shape, taps), self.pooling.axes)]


@operation("spread_pick", ("dy", "taps"))
class MaxPoolBackward(Backward):
    """Adds each window's gradient to the element at its tap."""

    pooling: Pooling
    size: Shape
    order: Order
    box_extremes: bool = False

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        _check_taps(inputs[1], self.pooling)

    def schedule(self, plan: PlanBuilder) -> None:
        gradient, taps, result = plan.arrays()
        # A tap is numbered within the box, whatever the footprint.
        windows = windows_by_axis(self.pooling._replace(footprint=None), result.shape)
        chain = max(pooled.most_covering for pooled in windows.values())
        accumulator = precision.float_accumulator(result.type, result.type, chain)
        apart = all(
            not each.window.bins and each.window.span <= each.window.stride for each in windows.values()
        )
        reducer = WinnersGradient(
            result.type, None if apart else accumulator, self.box_extremes and not self.pooling.footprint
        )
        dispatch.run(plan, make_loop_nest(reducer, [gradient, taps], [result], windows, transposed=True))

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return SelectAtArgmax(self.pooling, self.order, self.box_extremes)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (dy, taps), dtype = inputs, xp.dtype(inputs[0])
        indices = indices_at(xp, self.pooling, self.result_shape([dy.shape]), taps)
        wide = xp.astype(
            dy, "float64" if self.pooling.is_adaptive else summing_dtype(self.pooling.taps, dtype)
        )
        return [xp.astype(xp.scatter(wide, indices, self.pooling.axes, self.size, adds=True), dtype)]


def _check_taps(taps: TensorMeta, pooling: Pooling) -> None:
    if taps.dtype != tap_dtype(pooling.taps):
        raise TypeError(f"taps has dtype {taps.dtype}; this window's are {tap_dtype(pooling.taps)}")


@frozen
class ElementAtTap(AtTaps):
    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        pointer, offsets = output.anchor(1)
        for bounds in output.bounds():
            offsets = offsets + convert(bounds.position(state[0]), INT64) * bounds.spec.byte_stride.get()
        return [pointer.gather(self.result, offsets, self.is_valid(state[0], output))]
