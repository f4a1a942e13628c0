"""The gradient of overlapping maxima, in which each element asks the windows that cover it whether it won.

Where many do, it asks along one axis at a time:

for axis in pooled axes, from the first:
    gradient = sum(gradient of the windows whose winner lies at this position along axis)
    taps = where that winner lies along the remaining axes

Windows that chose the same row of elements also chose the same element of it, so one tap serves them all.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from poolkit._frozen import frozen
from poolkit._geometry import with_extents
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State
from poolkit._lang import MASK, Type, Value, as_type, bitcast, constant, convert, minimum, select, unsigned
from poolkit._lang.nvptx import opaque
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import LoopNest, Windows, make_loop_nest

# Up to this many windows over an element, asking them all beats the extra trip through memory.
_ASKED_AT_ONCE = 64


def nests(plan: PlanBuilder, windows: Windows, arrays: Sequence[View], total: Type) -> Iterator[LoopNest]:
    """The passes from the gradient and the taps to the result, with sums of the type `total`."""
    *sources, result = arrays
    axes = sorted(axis for axis in windows if not windows[axis].trivial)
    is_direct = windows.overlap <= _ASKED_AT_ONCE or any(each.window.bins for each in windows.values())
    for axis in [] if is_direct else axes[:-1]:
        shape, row = with_extents(sources[0].shape, [axis], [result.shape[axis]]), windows[axis].tap_stride
        types = (total, unsigned(next(bits for bits in (8, 16, 32, 64) if row < 2**bits)))
        partial = [plan.temporary(element, shape, result.order) for element in types]
        reducer = AskedWindows(total, sources[1].type, types, row)
        yield make_loop_nest(reducer, sources, partial, {axis: windows[axis]}, transposed=True)
        sources, windows = partial, Windows({each: windows[each] for each in axes if each > axis})
    reducer = AskedWindows(total, sources[1].type, (result.type,), 1)
    yield make_loop_nest(reducer, sources, [result], windows, transposed=True)


@frozen
class AskedWindows(Reducer):
    """The state says whether its gradient counts, so a window costs one comparison and a predicated add."""

    separable: ClassVar[bool] = False

    total: Type
    tap: Type
    results: tuple[Type, ...]  # the gradient, and but for the last pass the winner's tap within its row
    row: int  # taps along the remaining axes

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

        return Fold(identity, lift, merge, masks=True, sequential=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        """A row that no window chose gets a tap past its end."""
        fields = [select(state[0], state[1], 0), *(minimum(within, self.row) for within in state[2:])]
        return list(map(convert, fields, self.results))
