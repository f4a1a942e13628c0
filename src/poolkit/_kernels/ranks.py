"""Reducers that pick elements by their rank, which vectors find by a sorting network or by bisection."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from poolkit._frozen import frozen
from poolkit._kernels.comparators import greater, lesser, sorted_bits
from poolkit._kernels.reducer import (
    QUADRATIC,
    Element,
    Fold,
    Loadable,
    OutputVector,
    Reducer,
    State,
    Traits,
    counting,
)
from poolkit._kernels.selection import Selector, selected
from poolkit._lang import (
    MASK,
    Condition,
    Integer,
    Type,
    Value,
    Variable,
    any_lane,
    as_type,
    as_value,
    bitcast,
    constant,
    repeat_while,
    select,
    signed,
    splat,
    unsigned,
)


class Ranks(Protocol):
    """The elements that count in some windows, in rising order. Answers hold only where `wanted`."""

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        """The keys at `rank` and at the next."""

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        """The tap of the element at `rank`, which has this key. Equal keys rank in row-major order."""


@frozen
class RankReducer(Reducer):
    """The fold counts the elements. `results` then asks for those at the ranks which that count calls for."""

    key: Type
    counter: Type
    selector: Selector | None
    network: int  # the highest rank that a sorting network must give, plus one; 0 to use bisection
    unrolled: int  # taps
    shares_rows: bool
    lanes_across_taps: bool

    @abstractmethod
    def results(self, count: Value, has_nan: Condition, ranks: Ranks) -> Sequence[Value]: ...

    @property
    def traits(self) -> Traits:
        is_shared = self.network and self.shares_rows
        return QUADRATIC._replace(
            splittable=self.lanes_across_taps,
            shares_taps=self.shares_rows,
            unrolled_taps=self.unrolled,
            merges_per_tap=2 if is_shared else 1 if self.lanes_across_taps else None,
        )

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.counter,)

    def read(self, element: Loadable) -> tuple[Value, Condition]:
        """An element's key, and whether it counts."""
        return selected(self.selector, element, self.key)

    def fold(self) -> Fold:
        return counting(self.counter, lambda element: self.read(element)[1])

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        ranks = _VectorRanks(output, self.read, self.key, self.counter, self.network * output.is_unrolled)
        return self.results(state[0], self._has_nan(output), ranks)

    def _has_nan(self, output: OutputVector) -> Condition:
        def lift(element: Element) -> State:
            key, kept = self.read(element)
            return (key.differs(key) & kept,)

        if not self.key.is_float or (self.selector and self.selector.nodata_is_nan):
            return False
        return output.fold(Fold((constant(MASK, 0),), lift, lambda a, b: (a[0] | b[0],), idempotent=True))[0]


def merge_sorted(first: State, second: State) -> State:
    """Batcher's odd-even merge, for any lengths."""
    if not (first and second):
        return first + second
    if len(first) == len(second) == 1:
        return lesser(*first, *second), greater(*first, *second)
    evens, odds = merge_sorted(first[::2], second[::2]), merge_sorted(first[1::2], second[1::2])
    pairs = [merge_sorted((odd,), (even,)) for odd, even in zip(odds, evens[1:], strict=False)]
    return (
        evens[0],
        *(each for pair in pairs for each in pair),
        *odds[len(pairs) :],
        *evens[len(pairs) + 1 :],
    )


class _VectorRanks(NamedTuple):
    output: OutputVector
    read: Callable[[Element], tuple[Value, Condition]]
    key: Type
    counter: Type
    network: int

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        return self._by_network(rank) if self.network else self._by_bisection(rank, wanted)

    def _by_network(self, rank: Integer) -> tuple[Value, Value]:
        """For a window that is written out.

        The state is the sorted keys, so neighbouring windows share their sorted rows. LLVM then drops every
        comparison that the wanted ranks do not depend on.
        """

        def lift(element: Element) -> State:
            key, kept = self.read(element)
            return (select(element.is_valid() & kept, key, self.key.highest),)

        keys = self.output.fold(Fold((), lift, merge_sorted, masks=True, exact=True))
        keys += (constant(self.key, self.key.highest),) * 2
        if not isinstance(rank, Value):
            return keys[rank], keys[rank + 1]
        lower, upper = keys[:2]
        for place in range(1, min(self.network, len(keys) - 1)):
            lower, upper = (
                select(rank >= place, keys[place], lower),
                select(rank >= place, keys[place + 1], upper),
            )
        return lower, upper

    def _by_bisection(self, rank: Integer, wanted: Condition) -> tuple[Value, Value]:
        """For any window, with no memory: each round counts the keys up to the middle of a range."""
        lowest, highest = self._extremes(lambda _: True, lambda _: True)
        limit = self._least_holding(in_order(lowest), in_order(highest), rank, wanted, self._is_up_to)
        is_up_to = self._is_up_to(limit)
        upper, lower = self._extremes(lambda key: ~is_up_to(key, 0), lambda key: is_up_to(key, 0))
        return lower, select(self._count(is_up_to) > rank + 1, lower, upper)

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        def is_up_to(tap: Value) -> Callable[[Value, Integer], Value]:
            return lambda other, number: (
                (other < key) | (other.equals(key) & (tap >= as_type(number, self.counter)))
            )

        first = splat(constant(self.counter, 0), key.lanes)
        return self._least_holding(first, splat(last_tap, key.lanes), rank, wanted, is_up_to, exactly=True)

    def _count(self, holds: Callable[[Value, Integer], Value]) -> Value:
        """How many elements count and satisfy `holds(key, tap)`."""

        def counts(element: Element) -> Condition:
            key, kept = self.read(element)
            return holds(key, element.tap()) & kept

        return self.output.fold(counting(self.counter, counts)._replace(sequential=True, reads_taps=True))[0]

    def _is_up_to(self, place: Value) -> Callable[[Value, Integer], Value]:
        limit = from_order(place, self.key)
        return lambda key, _: key <= limit

    def _extremes(self, *among: Callable[[Value], Condition]) -> Sequence[Value]:
        """The least key that satisfies the first condition, and the greatest that satisfies the second."""
        identity = (constant(self.key, self.key.highest), constant(self.key, self.key.lowest))

        def lift(element: Element) -> State:
            key, kept = self.read(element)
            return tuple(
                select(holds(key) & kept, key, none) for holds, none in zip(among, identity, strict=True)
            )

        def merge(one: State, other: State) -> State:
            return lesser(one[0], other[0]), greater(one[1], other[1])

        return self.output.fold(Fold(identity, lift, merge))

    def _least_holding(
        self,
        start: Value,
        stop: Value,
        rank: Integer,
        wanted: Condition,
        is_up_to: Callable[[Value], Callable[[Value, Integer], Value]],
        *,
        exactly: bool = False,
    ) -> Value:
        """The least limit up to which more than `rank` elements lie or, unless `exactly`, any with as few."""
        low = Variable(select(wanted, start, stop))
        high = Variable(splat(stop, low.get().lanes))
        for _ in repeat_while(lambda: any_lane(low.get() < high.get())):
            first, last = low.get(), high.get()
            middle, is_open = first + ((last - first) >> 1), first < last
            count = self._count(is_up_to(middle))
            is_enough = count > as_value(rank, self.counter)
            kept = first if exactly else select(count.equals(rank + 1), middle, first)
            low.set(select(is_open, select(is_enough, kept, middle + 1), first))
            high.set(select(is_open & is_enough, middle, last))
        return high.get()


def in_order(key: Value) -> Value:
    """An unsigned integer that rises with the key."""
    bits = bitcast(key, signed(key.type.bits))
    if key.type.is_float:
        bits = sorted_bits(bits)
    return bitcast(bits if key.type.kind == "uint" else bits ^ int(bits.type.lowest), unsigned(key.type.bits))


def from_order(place: Value, key: Type) -> Value:
    bits = bitcast(place, signed(key.bits))
    bits = bits if key.kind == "uint" else bits ^ int(bits.type.lowest)
    return bitcast(sorted_bits(bits) if key.is_float else bits, key)
