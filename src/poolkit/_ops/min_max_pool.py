"""The largest or smallest element of each window, and where it is."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, Self

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import INTEGER_RANGES, tap_dtype
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling
from poolkit._kernels.comparators import (
    Comparator,
    KeyComparator,
    NaNSkippingComparator,
    NoNaNComparator,
    PairComparator,
    RaisingComparator,
)
from poolkit._kernels.indices import index_of
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._kernels.selection import Selector
from poolkit._lang import (
    BOOL,
    Condition,
    Integer,
    Isa,
    Type,
    Value,
    as_type,
    constant,
    convert,
    select,
    signed,
)
from poolkit._ops.base import Operation, operation
from poolkit._ops.checks import check_heights
from poolkit._ops.count_pool import all_kept, marked
from poolkit._ops.equivalents import Arrays, WindowAlgebra, check_summable, numbered, taps_at
from poolkit._ops.indexed import Gather
from poolkit._ops.jacobian import Algebra
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows


@operation("extremum")
class MinMaxPool(Reduction):
    may_be_adaptive: ClassVar[bool] = True
    returns_list: ClassVar[bool] = True
    tap_numbers: ClassVar[tuple[str, ...]] = ("heights",)

    pooling: Pooling
    largest: bool
    nodata: Nodata
    results: tuple[str, ...]  # any of "values", "indices" and "taps", in that order
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        if not self.results:
            raise ValueError("values, indices and taps are all False; ask for at least one")
        super().check(inputs)
        check_heights(self.pooling.footprint.heights if self.pooling.footprint else (), inputs[0].dtype)

    def result_dtypes(self) -> tuple[str | None, ...]:
        # Asking for the taps' dtype would pin a symbolic window, so it is done only when they are wanted.
        taps = tap_dtype(self.pooling.taps) if "taps" in self.results else None
        return tuple([{"values": None, "indices": "int64", "taps": taps}[name] for name in self.results])

    @property
    def indices_result(self) -> int | None:
        return self.results.index("indices") if "indices" in self.results else None

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        stored, results = types[0], types[-len(self.results) :]
        compared = precision.compared_type(stored, isa)
        has_heights = bool(windows.footprint and windows.footprint.heights)
        if has_heights:
            compared = (
                precision.float_accumulator(stored, stored) if stored.is_float else signed(2 * stored.bits)
            )
        selector = self.selector(windows, stored, compared)
        comparator = Comparator(stored, compared, self.largest)
        # A footprint's elements are lifted once and merged many times, which repays making keys of floats.
        wants_keys = (
            compared != stored
            if stored.is_half
            else stored.is_float and windows.footprint and isa.family == "x86"
        )
        if has_heights:
            comparator = RaisingComparator(stored, compared, self.largest)
        elif wants_keys and self.nodata is None:
            comparator = KeyComparator(stored, signed(stored.bits), self.largest)
        elif stored.is_half and isa.packs_half and not selector:
            comparator = PairComparator(stored, compared, self.largest)
        elif selector and selector.nodata_is_nan and isa.family == "x86":
            if self.results == ("values",) and not (selector.least or selector.fill):
                masking = None if selector.mask is None else selector._replace(nodata=(), nodata_is_nan=False)
                return MinMax(NaNSkippingComparator(stored, compared, self.largest), masking, None)
            comparator = NoNaNComparator(stored, compared, self.largest)
        # Counts are as wide as what decides them: the values, or else only a mask.
        beside = BOOL if self.nodata is None else comparator.compared
        counter = precision.counter_type(windows.terms + 1 if selector and selector.least else 1, beside)
        if self.results == ("values",):
            return MinMax(comparator, selector, counter if selector and selector.marks(stored) else None)
        # A scan numbers the taps of two windows in a row.
        tap = precision.counter_type(2 * self.pooling.taps, comparator.compared)
        return ArgMinMax(
            comparator,
            selector,
            counter if selector and selector.least else None,
            tap,
            tuple(zip(self.results, results, strict=True)),
            marks_empty=bool(selector or windows.footprint),
        )

    def for_training(self, *, any_extent: bool = False) -> Self:
        """Taps take the least memory, but their dtype depends on the window, and so may on the extents."""
        if "taps" in self.results:
            return self
        if any_extent and type(self.pooling.taps) is not int:
            return self.replace(results=("values", "indices"))
        return self.replace(results=(*self.results, "taps"))

    def residuals(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        return results[-1:]

    def linearized(self) -> Operation | None:
        if "taps" in self.results:
            return SelectAtArgmax(self.pooling, self.order, box_extremes=True)
        return Gather(self.pooling.axes, self.order) if "indices" in self.results else None

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        x, where = inputs[0], xp.namespace.where
        worst = INTEGER_RANGES.get(xp.dtype(x), (-math.inf, math.inf))[not self.largest]
        has_heights = self.pooling.footprint and self.pooling.footprint.heights
        if (
            self.results == ("values",)
            and self.nodata is None
            and self.selection == EVERYTHING
            and not has_heights
        ):
            better = xp.namespace.maximum if self.largest else xp.namespace.minimum
            return xp.fold(lambda one, other: [better(*one, *other)], [x], [worst], self.pooling)

        def merge(one: Arrays, other: Arrays) -> Arrays:
            (held, at), (value, index) = one, other
            beats = (value > held if self.largest else value < held) | (value == held) & (index < at)
            beats = where(value != value, (held == held) | (index > at), beats)
            wins = (at < 0) | (index >= 0) & beats
            return where(wins, value, held), where(wins, index, at)

        def raised(one: Arrays, height: Array) -> Arrays:
            (value, index), dtype = one, xp.dtype(x)
            if dtype in INTEGER_RANGES:
                check_summable(dtype)
            total = xp.astype(value, "float64") + height
            return [xp.astype(total.clip(*INTEGER_RANGES.get(dtype, (None, None))), dtype), index]

        indices = where(all_kept(xp, self, inputs), numbered(xp, x, self.pooling.axes), -1)
        values, indices = xp.fold(
            merge, [x, indices], [worst, -1], self.pooling, raised if has_heights else None
        )
        values = marked(xp, self, inputs, where(indices < 0, xp.scalar(worst, x), values))
        indices = marked(xp, self, inputs, indices, -1)
        results = {"values": values, "indices": indices}
        if "taps" in self.results:
            results["taps"] = xp.astype(
                taps_at(xp, self.pooling, x.shape, indices), tap_dtype(self.pooling.taps)
            )
        return [results[name] for name in self.results]


@frozen
class MinMax(Reducer):
    """The value alone. A `counter` in the state says whether any element counted or, if need be, how many."""

    comparator: Comparator
    selector: Selector | None
    counter: Type | None

    @property
    def state(self) -> tuple[Type, ...]:
        return tuple(filter(None, (self.comparator.compared, self.counter)))

    @property
    def traits(self) -> Traits:
        may_meet_nan = self.comparator.compared.is_float and not isinstance(
            self.comparator, (NoNaNComparator, RaisingComparator)
        )
        counts = bool(self.counter and self.selector and self.selector.least)
        return PLAIN._replace(
            idempotent=not counts, weight=self.comparator.height, has_nnan_merge=may_meet_nan
        )

    def fold(self) -> Fold:
        fold, comparator = self._fold(), self.comparator
        if isinstance(comparator, RaisingComparator):

            def merge_raised(earlier: State, later: State, height: Value) -> State:
                key = comparator.raised(later[0], height, settles_ties=not self.traits.commutes)
                return fold.merge(earlier, (key, *later[1:]))

            return fold._replace(merge_weighted=merge_raised)
        if not self.traits.has_nnan_merge:
            return fold
        without_nan = NoNaNComparator(comparator.stored, comparator.compared, comparator.largest)
        return fold._replace(merge_nnan=dataclasses.replace(self, comparator=without_nan).fold().merge)

    def _fold(self) -> Fold:
        identity = (self.comparator.identity(), *(constant(element, 0) for element in self.state[1:]))

        counts = not self.traits.idempotent

        def lift(element: Element) -> State:
            return self._lifted(
                element, identity, *[constant(each, 1 if counts else -1) for each in self.state[1:]]
            )

        def merge(earlier: State, later: State) -> State:
            seen = [earlier[1] + later[1] if counts else earlier[1] | later[1]] if self.counter else []
            return (self.comparator.better(earlier[0], later[0]), *seen)

        return Fold(identity, lift, merge, idempotent=not counts, exact=True)

    def _lifted(self, element: Element, identity: State, *others: Value) -> State:
        state = (self.comparator.key(element.load(0)), *others)
        compared = element.load(0) if state[0].type.bits > 64 else state[0]
        return choose(self.selector.keeps(element, compared), state, identity) if self.selector else state

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [
            self.narrowed(
                state[0], self.selector.lacks(state[1]) if self.selector and self.counter else False
            )
        ]

    def narrowed(self, key: Value, empty: Condition) -> Value:
        value = self.comparator.value(key)
        return self.selector.marked(empty, value) if self.selector else value


@frozen
class ArgMinMax(MinMax):
    """The first best element and its tap."""

    tap: Type
    results: tuple[tuple[str, Type], ...]
    marks_empty: (
        bool  # by the tap -1. Otherwise only padding is skipped, which `finish` can tell by the bounds.
    )

    @property
    def state(self) -> tuple[Type, ...]:
        return tuple(filter(None, (self.comparator.compared, self.tap, self.counter)))

    @property
    def traits(self) -> Traits:
        gives_indices = any(name == "indices" for name, _ in self.results)
        return super().traits._replace(commutes=False, needs_bounds=True, gives_indices=gives_indices)

    def _fold(self) -> Fold:
        skips, counters = self.marks_empty, self.state[2:]
        identity = (
            self.comparator.identity(),
            constant(self.tap, -1 if skips else 0),
            *(constant(each, 0) for each in counters),
        )

        def lift(element: Element) -> State:
            return self._lifted(
                element, identity, constant(self.tap, 0), *(constant(each, 1) for each in counters)
            )

        def merge(earlier: State, later: State) -> State:
            beaten = self.comparator.beats(later[0], earlier[0]) | (skips and earlier[1].equals(-1))
            return (*choose(beaten, later[:2], earlier[:2]), *add(earlier[2:], later[2:]))

        def merge_unordered(one: State, other: State) -> State:
            in_order = one[1] < other[1]
            return merge(choose(in_order, one, other), choose(in_order, other, one))

        def offset_index(state: State, taps: Integer) -> State:
            moved = state[1] + as_type(taps, self.tap)
            return (state[0], select(state[1].equals(-1), -1, moved) if skips else moved, *state[2:])

        return Fold(identity, lift, merge, merge_unordered=merge_unordered, offset_index=offset_index)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        value, tap, *count = state
        empty: Condition = False
        if self.marks_empty:
            empty = self.selector.lacks(*count) if self.selector and count else tap.equals(-1)
        else:
            # The worst value ties with padding. Then all real elements hold it, and the first one wins.
            first: Integer = 0
            for bounds in output.bounds():
                first = first + bounds.first * bounds.spec.tap_stride.get()
                if bounds.spec.may_be_empty and isinstance(bounds.first, Value):
                    empty = bounds.first.equals(bounds.stop) | empty
            tap = select(value.equals(self.comparator.identity()), as_type(first, self.tap), tap)

        def result(name: str, element: Type) -> Value:
            if name == "values":
                return self.narrowed(value, empty)
            found = convert(tap, element) if name == "taps" else index_of(tap, output, element)
            return select(empty, -1, found)

        return [result(*wanted) for wanted in self.results]
