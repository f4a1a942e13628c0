"""Lanes along a row that is folded last, from parts of 2, 4, 8, ... taps that neighbouring windows share.

A part that ends before a vector's own sources comes from the vector before. Every lane merges its parts in
one order, wherever it lies, so vectors that overlap round alike.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.peeled_row import PeeledRow
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import AxisReduction, Tap, Visit
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import Value, Variable, gather_lanes, splat

# How many taps a part has, and the offset of the last.
_Part = tuple[int, int]

# Takes a part's states for one vector, and gives them for the vector before.
_Exchange = Callable[[_Part, State], State]


class Carry(dict[_Part, list[Variable]]):
    """The parts that one result of a tile passes on to its next vector."""

    def begin(self, part: _Part, state: State) -> State:
        self[part] = [*map(Variable, state)]
        return state

    def exchange(self, part: _Part, state: State) -> State:
        earlier = tuple(variable.get() for variable in self[part])
        for variable, value in zip(self[part], state, strict=True):
            variable.set(value)
        return earlier


class DoubledRow(PeeledRow):
    """Computes one vector without a carry, by working out the previous vector's parts itself.

    No window may reach past that previous vector.

    The row has at least a vector of sources beyond the group, on each side whose end is not near.

    The row has at least a vector of sources beyond the group, on each side that has no end in sight.
    """

    def __init__(
        self, stencil: Stencil, group: Value, pixels: int, channels: int, left: int | None, right: int | None
    ) -> None:
        super().__init__(stencil, group, pixels, channels, left, right)
        # Runs are whole vectors, however few of their pixels the windows hold.
        low, high = self.readable.start, self.readable.stop
        self.readable = (
            range(low, max(high, low + pixels)) if right is None else range(min(low, high - pixels), high)
        )
        self.origin = self.row.reach.stop - self.row.source_step

    def folds_row_last(self, fold: Fold) -> bool:
        return True

    def reductions(self) -> Sequence[AxisReduction | None]:
        def fold_row(fold: Fold, visit: Visit) -> State:
            carry = Carry()
            self.windows(fold, visit, carry.begin, back=True)
            return self.windows(fold, visit, carry.exchange)

        return [_RowReduction(fold_row, self.bounds)]

    def carry_into(self, coords: Sequence[OutputCoord]) -> Carry:
        """Computes the parts that the previous vector would have passed on."""
        carry = Carry()
        before = _RowReduction(functools.partial(self.windows, exchange=carry.begin, back=True), self.bounds)
        OutputVector(self.stencil, coords, self, before).fold(self.stencil.reducer.fold())
        return carry

    def windows(self, fold: Fold, visit: Visit, exchange: _Exchange, *, back: bool = False) -> State:
        """Returns the windows' states, merged from their parts.

        With `back`, it works on the previous vector instead, and only the lanes that this vector needs from
        it are valid.
        """
        window, step = self.row.window, self.row.source_step
        pick = self.deinterleaving(fold, visit)

        @functools.cache
        def earlier(taps: int, last: int) -> State:
            return exchange((taps, last), part(taps, last))

        @functools.cache
        def part(taps: int, last: int) -> State:
            if last < self.origin:
                lag = ceil_divide(self.origin - last, step)
                return self._lagging(earlier(taps, last + lag * step), part(taps, last + lag * step), lag)
            if taps == 1:
                offset = last - back * self.pixels * step
                return pick(Tap(offset, 0, self.inside or self.valid(offset, fold)))
            most = power_of_two_within(taps - 1)
            rest = most if fold.idempotent else taps - most
            return fold.merge(part(most, last - (taps - most) * window.dilation), part(rest, last))

        return part(window.size, window.lead)

    def _lagging(self, earlier: State, later: State, groups: int) -> State:
        """Joins two consecutive vectors into the one that begins `groups` before the later."""
        places = [
            (pixel >= groups, self.order.index((pixel - groups) % self.pixels) * self.channels + channel)
            for pixel in self.order
            for channel in range(self.channels)
        ]
        pairs = [[splat(value, self.lanes) for value in pair] for pair in zip(earlier, later, strict=True)]
        return tuple(gather_lanes([(pair[is_later], lane) for is_later, lane in places]) for pair in pairs)


class CarriedRow(DoubledRow):
    """A vector that meets no padding. Each result of a tile takes the next of the `carries`."""

    def __init__(
        self, stencil: Stencil, group: Value, pixels: int, channels: int, carries: Iterator[Carry]
    ) -> None:
        super().__init__(stencil, group, pixels, channels, None, None)
        self._carries = carries

    def reductions(self) -> Sequence[AxisReduction | None]:
        fold_row = functools.partial(self.windows, exchange=next(self._carries).exchange)
        return [_RowReduction(fold_row, self.bounds)]


class _RowReduction(NamedTuple):
    fold_row: Callable[[Fold, Visit], State]
    windows: Callable[[], WindowBounds]

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        return self.fold_row(fold, visit)

    def bounds(self) -> WindowBounds:
        return self.windows()
