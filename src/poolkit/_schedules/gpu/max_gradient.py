"""The gradient of overlapping maxima: each element gathers from the covering windows that it won.

Where many windows cover an element, it gathers along one axis at a time:

for axis in pooled axes, from the first:
    gradient = sum(gradient of the windows whose winner lies at this position along axis)
    taps = where that winner lies along the remaining axes

That needs `box_extremes`, by which one tap serves all the windows that chose a row. Every pass but the last
is a nest with those two results.
"""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._geometry import with_extents
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, Traits
from poolkit._kernels.winners import WinnersGradient
from poolkit._lang import MASK, Type, Value, as_type, bitcast, constant, convert, minimum, select, unsigned
from poolkit._lang.nvptx import opaque
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest, make_loop_nest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules import dispatch

# Up to this many windows over an element, gathering from them all beats the extra trip through memory.
_GATHERED_AT_ONCE = 64


@schedule("WinnersByAxis", "box_extremes", serves=WinnersGradient)
def winners_by_axis(plan: PlanBuilder, nest: LoopNest) -> None:
    (*sources, result), total = nest.views(), _total(nest)
    is_regular = not any(each.window.bins for each in nest.reduced)
    require(len(nest.reduced) > 1 and is_regular, "it takes evenly spaced windows along several axes")
    prefer(nest, nest.overlap > _GATHERED_AT_ONCE, "gathering from all the windows at once is quicker")
    for axis, pooled in reversed(nest.passes):
        shape = with_extents(sources[0].shape, [axis], [result.shape[axis]])
        results = [result]
        if axis != nest.passes[0][0]:
            results = [plan.temporary(element, shape) for element in (total, tap_type(pooled.tap_stride))]
        dispatch.run(plan, make_loop_nest(nest.reducer, sources, results, {axis: pooled}, transposed=True))
        sources = results


@schedule("AskWindows", serves=WinnersGradient)
def ask_windows(plan: PlanBuilder, nest: LoopNest) -> None:
    total, (_, taps, *results) = _total(nest), [each.type for each in nest.arrays]
    row = nest.reduced[0].tap_stride if len(results) > 1 else 1
    dispatch.run(plan, nest._replace(reducer=AskedWindows(total, taps, tuple(results), row)))


def tap_type(taps: int) -> Type:
    """Returns the narrowest type that numbers this many taps, with a number to spare for none."""
    return unsigned(next(bits for bits in (8, 16, 32, 64) if taps < 2**bits))


def _total(nest: LoopNest) -> Type:
    """Gives the type of the sums, or declines windows that do not overlap, whose gradients are only moved."""
    assert isinstance(nest.reducer, WinnersGradient)
    require(nest.reducer.accumulator, "the windows do not overlap")
    return nest.reducer.state[0]


@frozen
class AskedWindows(Reducer):
    """Gathers the gradients of the windows that an element won.

    The state says whether its gradient counts, so a window costs one comparison and a predicated add.
    """

    total: Type
    tap: Type
    results: tuple[Type, ...]  # the gradient, and but for the last pass the winner's tap within its row
    row: int  # taps along the remaining axes

    @property
    def traits(self) -> Traits:
        return Traits(splittable=True, commutes=True)

    @property
    def _wide(self) -> Type:
        return unsigned(max(self.tap.bits, 32))

    @property
    def state(self) -> tuple[Type, ...]:
        return (MASK, self.total, self._wide)[: 1 + len(self.results)]

    def fold(self) -> Fold:
        narrow, wide, fields = unsigned(self.tap.bits), self._wide, len(self.state)
        identity = (constant(MASK, 1), constant(self.total, 0), constant(wide, -1))[:fields]

        def lift(element: Element) -> State:
            # Masking the taps serves every result that reads them, and a register of them at once.
            outside = convert(opaque(select(element.is_valid(), constant(wide, 0), -1)), narrow)
            taps = opaque(convert(bitcast(element.load(1), narrow) | outside, wide))
            within = taps - as_type(element.tap(), wide)
            return (within < self.row, convert(element.load(0), self.total), within)[:fields]

        def merge(earlier: State, later: State) -> State:
            total = select(earlier[0], earlier[1], 0)
            total = select(later[0], opaque(total + later[1]), total)
            return (identity[0], total, *map(minimum, earlier[2:], later[2:]))

        return Fold(identity, lift, merge, masks=True, reads_taps=True, sequential=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        """Returns the gradient, and any tap. A row that no window chose gets a tap past its end."""
        fields = [select(state[0], state[1], 0), *(minimum(within, self.row) for within in state[2:])]
        return list(map(convert, fields, self.results))
