"""Wrappers that give any reducer a footprint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.reducer import Element, Fold, OutputVector, State, Traits, Wrapper
from poolkit._kernels.table import Table
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    INT64,
    Condition,
    Integer,
    Parameter,
    Pointer,
    Type,
    Value,
    as_type,
    clamp,
    constant,
    multiply_add,
    select,
)


@frozen
class OverFootprint(Wrapper):
    """Visits every tap of the box, and looks up whether the footprint has it, and with what weight."""

    present: Table | None
    weights: Table | None
    last_tap: Parameter
    known: tuple[bool, ...] = ()  # `present` again, if it is compiled in where a tap is written out

    @property
    def traits(self) -> Traits:
        return self.reducer.traits._replace(separable=False, has_nnan_merge=False, has_costly_lift=False)

    def fold(self) -> Fold:
        return self.restricted(self.reducer.fold(), self.weights)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self.reducer.finish(state, _RestrictedOutput(output, self))

    def restricted(self, fold: Fold, weights: Table | None = None) -> Fold:
        """Returns a fold that treats absent taps as padding."""

        def lift(element: Element) -> State:
            tap = element.tap()
            if isinstance(tap, Value) and tap.lanes > 1:
                tap = clamp(tap, 0, self.last_tap.get(tap.type))  # Spare lanes may lie outside the window.
            if self.known and isinstance(tap, int):
                is_present: Condition = self.known[tap]
            else:
                is_present = not self.present or self.present[tap].differs(0)
            state = fold.lift(_RestrictedElement(element, is_present))
            if weights:
                assert fold.merge_weighted
                state = fold.merge_weighted(fold.identity, state, weights[tap])
            return fold.masked(is_present, state)

        return fold._replace(lift=lift, reads_taps=True)


class _RestrictedElement(NamedTuple):
    element: Element
    is_present: Condition

    @property
    def output(self) -> OutputVector:
        return self.element.output

    def load(self, operand: int) -> Value:
        return self.element.load(operand)

    def tap(self) -> Integer:
        return self.element.tap()

    def is_valid(self) -> Condition:
        return self.is_present is not False and self.is_present & self.element.is_valid()


class _RestrictedOutput(NamedTuple):
    """Applies the footprint to the folds with which a reducer reads its window again."""

    output: OutputVector
    reducer: OverFootprint

    @property
    def is_unrolled(self) -> bool:
        return self.output.is_unrolled

    def fold(self, fold: Fold) -> State:
        return self.output.fold(self.reducer.restricted(fold))

    def bounds(self) -> Sequence[WindowBounds]:
        return self.output.bounds()

    def load(self, result: int) -> Value:
        return self.output.load(result)

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        return self.output.anchor(operand)


@frozen
class CountingFootprint(Wrapper):
    """Makes a reducer count a footprint's taps, where its window's bounds would count the whole box.

    A last field of the state counts the real taps, or adds up their weights, if any window lacks some.
    """

    counter: Type | None
    # The count, or the weights' sum, of a window with its declared padding. There is one for each subset of
    # the `overhanging` axes: bit `n` of its position says that the window reaches past the padding of the
    # `n`th.
    padded: tuple[Parameter, ...]
    overhanging: tuple[int, ...]  # by rank

    @property
    def traits(self) -> Traits:
        return self.reducer.traits._replace(
            needs_bounds=bool(self.overhanging), counts_taps=False, idempotent=False
        )

    @property
    def state(self) -> tuple[Type, ...]:
        return (*self.reducer.state, self.counter) if self.counter else self.reducer.state

    def fold(self) -> Fold:
        fold, counter = self.reducer.fold(), self.counter
        if not counter:
            return fold

        def merge_weighted(earlier: State, later: State, weight: Value) -> State:
            assert fold.merge_weighted
            return (
                *fold.merge_weighted(earlier[:-1], later[:-1], weight),
                multiply_add(later[-1], weight, earlier[-1]),
            )

        return Fold(
            (*fold.identity, constant(counter, 0)),
            lambda element: (*fold.lift(element), constant(counter, 1)),
            lambda earlier, later: (*fold.merge(earlier[:-1], later[:-1]), earlier[-1] + later[-1]),
            merge_weighted=merge_weighted if fold.merge_weighted else None,
        )

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        totals = [each.get() for each in self.padded]
        by_rank = {bounds.spec.rank: bounds for bounds in output.bounds()} if self.overhanging else {}
        for rank in self.overhanging:
            is_cut = as_type(by_rank[rank].padded, INT64) < as_type(by_rank[rank].spec.size.get(), INT64)
            totals = [
                select(is_cut, cut, whole) for whole, cut in zip(totals[::2], totals[1::2], strict=True)
            ]
        real = state[-1] if self.counter else totals[0]
        counted: Any = _TapCounts(real, totals[0])
        return self.reducer.finish(state[: len(self.reducer.state)], counted)


class _TapCounts(NamedTuple):
    """Stands in for an `OutputVector`, and reports these tap counts as the bounds of its one axis."""

    real: Value
    padded: Value

    def bounds(self) -> Sequence["_TapCounts"]:
        return [self]

    def counted(self, divisor: str) -> Value:
        return self.padded if divisor == "padded" else self.real
