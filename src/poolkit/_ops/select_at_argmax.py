"""Reading each window at the tap that won it, and the transpose of that: a max pool's gradient."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from poolkit._arrays import TensorMeta
from poolkit._dtypes import tap_dtype
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Shape, extents_of
from poolkit._kernels.indices import index_of
from poolkit._kernels.pointwise import Pointwise
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State
from poolkit._lang import (
    INT64,
    Condition,
    Type,
    Value,
    as_type,
    bitcast,
    constant,
    convert,
    isa,
    minimum,
    select,
    signed,
    unsigned,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_float, check_shape
from poolkit._ops.equivalents import Arrays, WindowAlgebra, indices_at, summing_dtype
from poolkit._ops.windowed import Backward, WindowOperation
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder, View, position_type
from poolkit._plan.loop_nest import Windows, make_loop_nest, windows_by_axis
from poolkit._plan.stencils import UNROLLED_STRIDE
from poolkit._schedules import passes

# A CPU sends each gradient to its winner for about the price of asking this many windows who won.
_SCATTERED_TAPS = 25

# Along a row, asking is still the cheaper up to this overlap, however large the window.
_ASKED_OVERLAP = 8


@operation("pick", ("x", "taps"))
class SelectAtArgmax(WindowOperation):
    pooling: Pooling
    order: Order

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
        passes.run_pointwise(plan, ElementAtTap(taps.type, result.type), [taps, anchor], result, windows)

    def linearized(self) -> Operation:
        return self

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return MaxPoolBackward(self.pooling, extents_of(shape, self.pooling.axes), self.order)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        x, taps = inputs
        return [xp.gather(x, indices_at(xp, self.pooling, x.shape, taps), self.pooling.axes)]


@operation("spread_pick", ("dy", "taps"))
class MaxPoolBackward(Backward):
    """Each element asks the windows that cover it whether it won, unless a CPU has a cheaper way."""

    pooling: Pooling
    size: Shape
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        _check_taps(inputs[1], self.pooling)

    def schedule(self, plan: PlanBuilder) -> None:
        gradient, taps, result = arrays = plan.arrays()
        windows = windows_by_axis(self.pooling, result.shape)
        chain = max(pooled.most_covering for pooled in windows.values())
        accumulator = precision.float_accumulator(result.type, result.type, chain)
        by_axis = partial(WinningRowsGradient, result.type, accumulator, unsigned(taps.type.bits))
        from poolkit._schedules import scatter
        from poolkit._schedules.cpu import spread_flat

        if not plan.isa.is_gpu and spread_flat.schedule(plan, windows, arrays, by_axis):
            return
        if not plan.isa.is_gpu and _is_scatter_cheaper(plan, windows, result):
            indices = plan.temporary(position_type(math.prod(self.size)), taps.shape, taps.order)
            passes.run_pointwise(plan, IndexAtTap(taps.type, indices.type), [taps], indices, windows)
            scatter.schedule(plan, (gradient, indices, result), self.pooling.axes, adds=True, windows=windows)
            return
        apart = all(
            not each.window.bins and each.window.span <= each.window.stride for each in windows.values()
        )
        if plan.isa.is_gpu and not apart:
            from poolkit._schedules.gpu import max_gradient

            for nest in max_gradient.nests(plan, windows, arrays, accumulator):
                passes.run(plan, nest)
            return
        reducer = WinnersGradient(result.type, None if apart else accumulator)
        passes.run(plan, make_loop_nest(reducer, [gradient, taps], [result], windows, transposed=True))

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return SelectAtArgmax(self.pooling, self.order)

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


def _is_scatter_cheaper(plan: PlanBuilder, windows: Windows, result: View) -> bool:
    """Asking the windows is cheapest across channels and with masks; sending to the winners, along a row."""
    row = next((windows.get(axis) for axis in reversed(result.order) if result.shape[axis] > 1), None)
    if row:
        # Windows that are not written out must be looked up for every vector.
        if row.window.bins or row.window.stride > UNROLLED_STRIDE:
            return True
        return windows.terms >= _SCATTERED_TAPS and windows.overlap > _ASKED_OVERLAP
    return windows.overlap >= _SCATTERED_TAPS + plan.isa.masks_arithmetic


@frozen
class AtTaps(Pointwise):
    """Taps that name no real element count as none, so a wrong one never leads out of the array."""

    @property
    def needs_bounds(self) -> bool:
        return True

    def is_valid(self, tap: Value, output: OutputVector) -> Condition:
        valid = tap.differs(-1) & (tap >= 0)
        for bounds in output.bounds():
            position = bounds.position(tap)
            valid = valid & (position >= 0) & (position < bounds.spec.extent.get())
        return valid


@frozen
class IndexAtTap(AtTaps):
    @property
    def gives_indices(self) -> bool:
        return True

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [select(self.is_valid(state[0], output), index_of(state[0], output, self.result), -1)]


@frozen
class ElementAtTap(AtTaps):
    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        pointer, offsets = output.anchor(1)
        for bounds in output.bounds():
            offsets = offsets + convert(bounds.position(state[0]), INT64) * bounds.spec.byte_stride.get()
        return [pointer.gather(self.result, offsets, self.is_valid(state[0], output))]


@frozen
class WinnersGradient(Reducer):
    """The sum of the gradients of the windows that an element won. Without overlap, it only moves bits."""

    separable: ClassVar[bool] = False

    stored: Type
    accumulator: Type | None

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.accumulator or unsigned(self.stored.bits),)

    def fold(self) -> Fold:
        held = self.state[0]

        def lift(element: Element) -> State:
            taps = element.load(1)
            # A comparison as wide as the gradient gives a mask that selects it without being repacked.
            wide = signed(max(held.bits, taps.type.bits))
            # Masking the taps serves every result that reads them.
            won = convert(select(element.is_valid(), taps, -1), wide).equals(as_type(element.tap(), wide))
            return (self._share(won, element.load(0)),)

        def merge(earlier: State, later: State) -> State:
            return (earlier[0] + later[0] if self.accumulator else earlier[0] | later[0],)

        return Fold((constant(held, 0),), lift, merge, masks=True, sequential=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [self.rounded(state)]

    def rounded(self, state: State) -> Value:
        total = state[0] + 0.0 if self._adds_under_mask else state[0]
        return convert(total, self.stored) if self.accumulator else bitcast(total, self.stored)

    def _share(self, won: Value, gradient: Value) -> Value:
        held = (convert if self.accumulator else bitcast)(gradient, self.state[0])
        # Adding -0 changes no number, so choosing and adding can be one masked instruction.
        return select(won, held, -0.0 if self._adds_under_mask else 0)

    @property
    def _adds_under_mask(self) -> bool:
        return self.accumulator is not None and isa().masks_arithmetic


@frozen
class WinningRowsGradient(WinnersGradient):
    """The gradient along a window's first axis alone: the sum for each row, and its winner's tap within it.

    Windows that chose the same row of elements also chose the same element of it, so one tap serves them all.
    A row that none chose gets a tap past its end.
    """

    tap: Type  # unsigned
    row: int  # taps

    @property
    def state(self) -> tuple[Type, ...]:
        return (*super().state, self.tap)

    def fold(self) -> Fold:
        sums = super().fold()

        def lift(element: Element) -> State:
            within = element.load(1) - as_type(element.tap(), self.tap)
            return (self._share(within < self.row, element.load(0)), within)

        def merge(earlier: State, later: State) -> State:
            return (*sums.merge(earlier, later), minimum(earlier[1], later[1]))

        return Fold((*sums.identity, constant(self.tap, -1)), lift, merge)
