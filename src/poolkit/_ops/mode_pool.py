"""The most frequent element of each window."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from poolkit._arrays import TensorMeta
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, add, choose, counting
from poolkit._kernels.selection import Selector, selected
from poolkit._kernels.tally import Tally, TallySpec
from poolkit._lang import (
    MASK,
    Condition,
    Isa,
    Type,
    Value,
    Variable,
    as_type,
    constant,
    convert,
    is_nan,
    select,
)
from poolkit._ops.base import operation
from poolkit._ops.count_pool import all_kept, marked
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import Windows, make_loop_nest
from poolkit._schedules import passes

TIES = ("smallest", "first")

# Counting an element in a table takes about as long as comparing it with this many vectors.
_COMPARISONS_PER_TALLY = 10

# The most taps whose every pair is worth writing out, and the longest stride that is worth shuffling apart.
_UNROLLED_TAPS, _UNROLLED_STRIDE = 16, 4


@operation("mode")
class ModePool(Reduction):
    pooling: Pooling
    nodata: Nodata
    order: Order
    selection: Selection = EVERYTHING
    ties: str = "smallest"

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if self.ties not in TIES:
            raise ValueError(f"ties is {self.ties!r}; use one of {TIES}")

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> "MostFrequent":
        label, by_tap = precision.compared_type(types[0], isa), self.ties == "first"
        counter = precision.counter_type((self.pooling.taps if by_tap else windows.terms) + 1, label)
        return MostFrequent(types[0], label, counter, self.selector(windows, types[0], label), by_tap)

    def reduce(
        self, plan: PlanBuilder, sources: Sequence[View], results: Sequence[View], windows: Windows
    ) -> None:
        reducer = self.reducer(plan.isa, [sources[0].type], windows)
        nest = make_loop_nest(reducer, sources, results, windows)
        lanes = plan.isa.vector_bytes // reducer.counter.size
        row = next((each.reduced for each in reversed(nest.dimensions) if each.reduced), None)
        if row and (
            row.window.size > _UNROLLED_TAPS or row.window.stride > _UNROLLED_STRIDE or row.windows == 1
        ):
            lanes = min(lanes, nest.dimensions[-1].results if nest.dimensions[-1].is_batch else 1)
        if plan.isa.is_gpu or windows.terms <= max(_COMPARISONS_PER_TALLY * lanes, _UNROLLED_TAPS):
            passes.run(plan, nest)
        else:
            tallied = Tallied(**vars(reducer), table=TallySpec.of(reducer.label, windows.terms))
            from poolkit._schedules.cpu import across_channels

            across_channels.one_by_one(plan, nest._replace(reducer=tallied))

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        where, labels = xp.namespace.where, xp.taps(inputs[0], self.pooling)
        kept = xp.taps(all_kept(xp, self, inputs), self.pooling)
        counts = ((labels[..., None] == labels[..., None, :]) & kept[..., None, :]).sum(-1)
        counts = where(kept, where(labels == labels, counts, self.pooling.taps + 1), 0)
        is_tied = counts == counts.max(-1, keepdims=True)
        modes = xp.namespace.take_along_axis(labels, is_tied.argmax(-1, keepdims=True), -1)
        modes = where(is_tied, labels, modes).min(-1) if self.ties == "smallest" else modes[..., 0]
        return [marked(xp, self, inputs, where(kept.any(-1), modes, xp.scalar(0, modes)))]


@frozen
class MostFrequent(Reducer):
    """Each element counts its equals. That is quadratic in the taps, and free of branches and tables.

    The fold only counts the elements, for the selector.
    """

    splittable: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    stored: Type
    label: Type
    counter: Type
    selector: Selector | None
    by_tap: bool  # are ties settled; or else by label

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.counter,)

    @property
    def unrolled_taps(self) -> int:
        return _UNROLLED_TAPS

    def read(self, element: Element) -> tuple[Value, Condition]:
        return selected(self.selector, element, self.label)

    def fold(self) -> Fold:
        return self._counting(lambda _: True)

    def _counting(self, holds: Callable[[Value], Condition]) -> Fold:
        def counts(element: Element) -> Condition:
            label, kept = self.read(element)
            return holds(label) & kept

        return counting(self.counter, counts)

    def electing(self, votes: Callable[[Value], Value]) -> Fold:
        """Its state is a label, its `votes`, and what settles a tie."""
        identity = tuple(
            constant(each, 0)
            for each in (self.label, self.counter, self.counter if self.by_tap else self.label)
        )

        def lift(element: Element) -> State:
            label, kept = self.read(element)
            count = select(is_nan(label), self.counter.highest, votes(label))
            return choose(
                kept, (label, count, as_type(element.tap(), self.counter) if self.by_tap else label), identity
            )

        def merge(one: State, other: State) -> State:
            return choose((other[1] > one[1]) | (other[1].equals(one[1]) & (other[2] < one[2])), other, one)

        return Fold(identity, lift, merge)

    def mode(self, output: OutputVector) -> Value:
        return output.fold(self.electing(lambda label: output.fold(self._counting(label.equals))[0]))[0]

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        mode = convert(self.mode(output), self.stored)
        return [self.selector.marked(self.selector.lacks(state[0]), mode) if self.selector else mode]


@frozen
class Tallied(MostFrequent):
    """One window at a time: a first pass counts its labels in a table, and a second looks their votes up."""

    table: TallySpec

    @property
    def unrolled_taps(self) -> int:
        return 1

    def mode(self, output: OutputVector) -> Value:
        tally, has_nan = Tally(self.table, self.counter), Variable(constant(MASK, 0))

        def enter(element: Element) -> State:
            label, kept = self.read(element)
            tally.add(label, element.is_valid() & kept)
            has_nan.set(has_nan.get() | (is_nan(label) & element.is_valid() & kept))
            return ()

        def lift(element: Element) -> State:
            label, kept = self.read(element)
            is_top = tally.count(label).equals(tally.most()) & kept
            tie = as_type(element.tap(), self.counter) if self.by_tap else label
            return choose(is_top, (label, tie), last)

        # Among the labels with the most votes, one comparison settles the tie.
        election = self.electing(tally.count)
        last = tuple(constant(each.type, each.type.highest) for each in election.identity[::2])
        tying = Fold(last, lift, lambda one, other: choose(other[1] < one[1], other, one))
        best = [Variable(field) for field in election.identity]
        for _ in tally.shares(lambda: output.fold(Fold((), enter, add, masks=True))):
            label, tie = output.fold(tying)
            state = election.merge(tuple(field.get() for field in best), (label, tally.most(), tie))
            for field, value in zip(best, state, strict=True):
                field.set(value)
        label, votes, _ = (field.get() for field in best)
        label = select(votes > 0, label, 0)
        return select(has_nan.get(), math.nan, label) if self.label.is_float else label
