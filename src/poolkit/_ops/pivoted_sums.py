"""Weighted sums of distances from a pivot, from which a float64 variance's gradient loses no digits.

That gradient is the sum of `share * (x - mean)` over the windows that cover an element. As two sums, of
`share * x` and of `share * mean`, it cancels. So both the means and that sum are taken about a *pivot*: the
term with the greatest weight, from which the other terms cannot be far without weighing little.
"""

from collections.abc import Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Shape
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, choose
from poolkit._lang import FLOAT64, Type, Value, absolute, constant, multiply_add
from poolkit._ops.windowed import WindowOperation
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import make_loop_nest, windows_by_axis
from poolkit._schedules import dispatch


@frozen
class AboutPivot(Reducer):
    """Keeps the weights' sum, the weighted sum of the distances from the pivot, the pivot, and its weight.

    A term is read from three sources: its weight, and two numbers whose exact sum is its value.
    """

    is_weighted: bool  # whether the taps have weights too, none of them negative

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(weight=FLOAT64 if self.is_weighted else None, unrolled_taps=9)

    @property
    def state(self) -> tuple[Type, ...]:
        return (FLOAT64,) * 4

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            weight, value, rest = map(element.load, range(3))
            return weight, weight * rest, value, absolute(weight)

        def merge(earlier: State, later: State) -> State:
            is_heavier = later[3] > earlier[3]
            heavy, light = choose(is_heavier, later, earlier), choose(is_heavier, earlier, later)
            distances = multiply_add(light[0], light[2] - heavy[2], earlier[1] + later[1])
            return earlier[0] + later[0], distances, *heavy[2:]

        def merge_weighted(earlier: State, later: State, weight: Value) -> State:
            return merge(earlier, (later[0] * weight, later[1] * weight, later[2], later[3] * weight))

        return Fold((constant(FLOAT64, 0),) * 4, lift, merge, merge_weighted=merge_weighted)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return state[:3]


@frozen
class PivotedSums(WindowOperation):
    """Gives the first three fields of `AboutPivot` for each window. It is not registered as an operator.

    With a `size`, it gives them for each element of an array of that shape, over the windows that cover it.
    """

    name: ClassVar[str] = "pivoted_sums"

    pooling: Pooling  # without a boundary
    order: Order
    size: Shape = ()

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.size or super().result_shape(shapes)

    def result_dtypes(self) -> tuple[str | None, ...]:
        return ("float64",) * 3

    def schedule(self, plan: PlanBuilder) -> None:
        arrays, footprint = plan.arrays(), self.pooling.footprint
        sources, results = [each.broadcast_to(arrays[0].shape) for each in arrays[:3]], arrays[3:]
        windows = windows_by_axis(self.pooling, self.size or sources[0].shape)
        reducer = AboutPivot(bool(footprint and footprint.weights))
        dispatch.run(plan, make_loop_nest(reducer, sources, results, windows, transposed=bool(self.size)))
