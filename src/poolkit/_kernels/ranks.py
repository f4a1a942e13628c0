"""Reducers that pick elements by their rank, which vectors find by a sorting network or by bisection."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from poolkit._frozen import frozen
from poolkit._kernels.comparators import greater, lesser, sorted_bits
from poolkit._kernels.radix_sort import Column
from poolkit._kernels.reducer import (
    PLAIN,
    QUADRATIC,
    Element,
    Fold,
    Loadable,
    OutputVector,
    Reducer,
    State,
    Traits,
    Wrapper,
    add,
    counting,
)
from poolkit._kernels.selection import Selector, selected
from poolkit._kernels.selection_network import merge_sorted
from poolkit._kernels.window_tiles import Tiles
from poolkit._lang import (
    MASK,
    Condition,
    Integer,
    Parameter,
    Type,
    Value,
    Variable,
    any_lane,
    as_type,
    as_value,
    bitcast,
    constant,
    convert,
    isa,
    repeat_while,
    select,
    signed,
    splat,
    unsigned,
    when,
)


class Ranks(Protocol):
    """Access by rank to the elements that count in some windows. Answers are valid only where `wanted`."""

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        """Returns the keys at `rank` and at the next rank."""

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        """Returns the tap of the element at `rank`, which has this key.

        Equal keys rank in row-major order.
        """


@frozen
class KeyReducer(Reducer):
    """A reducer that compares a window's elements with each other. Its fold only counts them."""

    key: Type  # what they are compared as
    counter: Type
    selector: Selector | None

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.counter,)

    def read(self, element: Loadable) -> tuple[Value, Condition]:
        """Returns an element's key, and whether it counts."""
        return selected(self.selector, element, self.key)

    def fold(self) -> Fold:
        return counting(self.counter, lambda element: self.read(element)[1])


@frozen
class RankReducer(KeyReducer):
    """A reducer whose `results` are made from the elements at ranks that depend on the window's count."""

    network: int  # the highest rank that a sorting network must give, plus one; 0 to use bisection
    unrolled: int  # the most taps whose code is written out
    shares_rows: bool
    lanes_across_taps: bool

    @abstractmethod
    def results(self, count: Value, has_nan: Condition, ranks: Ranks) -> Sequence[Value]: ...

    @property
    def fixed_ranks(self) -> range | None:
        """The one or two ranks that `results` asks for, if they are constants and it needs no taps."""
        return None

    @property
    def traits(self) -> Traits:
        is_shared = self.network and self.shares_rows
        return QUADRATIC._replace(
            splittable=self.lanes_across_taps,
            shares_taps=self.shares_rows,
            drops_absent_taps=self.network > 0,
            unrolled_taps=self.unrolled,
            merges_per_tap=2 if is_shared else 1 if self.lanes_across_taps else None,
        )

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


@frozen
class RanksOfBools(Wrapper):
    """Finds the ranks of bools from a sum, since counting the true ones sorts them."""

    reducer: RankReducer
    taps: Parameter | None  # if they all count in every window

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(invertible=True)

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.reducer.counter,) * (1 if self.taps else 2)

    def fold(self) -> Fold:
        counter = self.reducer.counter

        def lift(element: Element) -> State:
            key, kept = self.reducer.read(element)
            fields = (select(kept, convert(key, counter), 0), splat(as_type(kept, counter), key.lanes))
            return fields[: len(self.state)]

        return Fold(tuple(constant(each, 0) for each in self.state), lift, add, exact=True)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        trues, count = state[0], self.taps.get(self.reducer.counter) if self.taps else state[1]
        ranks = ValueRanks(lambda rank: convert(count - trues <= rank, self.reducer.key))
        return self.reducer.results(count, False, ranks)


class ValueRanks(NamedTuple):
    """The `Ranks` of a reducer that asks for no taps. `key_at` must be safe to call for any rank."""

    key_at: Callable[[Integer], Value]

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        lower = self.key_at(rank)
        if not isinstance(needs_next, Value) or needs_next.lanes > 1 or isa().is_gpu:
            return lower, lower if needs_next is False else self.key_at(rank + 1)
        upper = Variable(lower)
        for _ in when(needs_next):
            upper.set(self.key_at(rank + 1))
        return lower, upper.get()

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        raise AssertionError("these ranks have no taps")


class SlotRanks:
    """The `Ranks` of the window that begins at slot `first` of a sorted tile.

    `slot_at` finds the slot of the element at a rank, and is asked only for ranks that the window has.
    """

    def __init__(
        self,
        reducer: RankReducer,
        tiles: Tiles,
        keys: Column,
        first: Value,
        slot_at: Callable[[Integer], Value],
    ) -> None:
        self._key, self._tiles, self._keys, self._first, self._slot_at = (
            reducer.key,
            tiles,
            keys,
            first,
            slot_at,
        )
        self._slots: dict[Value, Value] = {}  # where each key that was given out came from

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        lower = self._key_at(rank, wanted)
        return lower, lower if needs_next is False else self._key_at(rank + 1, needs_next & wanted)

    def tap_at(self, rank: Integer, key: Value, wanted: Condition, last_tap: Value) -> Value:
        return self._tiles.tap(convert(self._slots[key] - self._first, self._tiles.position))

    def _key_at(self, rank: Integer, wanted: Condition) -> Value:
        slot = Variable(self._first)
        for _ in when(wanted):
            slot.set(convert(self._slot_at(rank), self._first.type))
        key = from_order(self._keys[slot.get()], self._key)
        self._slots[key] = slot.get()
        return key


class _VectorRanks(NamedTuple):
    output: OutputVector
    read: Callable[[Element], tuple[Value, Condition]]
    key: Type
    counter: Type
    network: int

    def neighbours(self, rank: Integer, wanted: Condition, needs_next: Condition) -> tuple[Value, Value]:
        return self._by_network(rank) if self.network else self._by_bisection(rank, wanted)

    def _by_network(self, rank: Integer) -> tuple[Value, Value]:
        """Finds the keys with a sorting network, for a window whose taps are all written out.

        The state is the sorted keys, so neighbouring windows share their sorted rows. LLVM then drops every
        comparison that the wanted ranks do not depend on.
        """

        def lift(element: Element) -> State:
            if element.is_valid() is False:
                return ()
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
        """Finds the keys by bisection, which suits any window and needs no memory.

        Each round counts the keys up to the middle of a range.
        """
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
        """Counts the elements that are kept and satisfy `holds(key, tap)`."""

        def counts(element: Element) -> Condition:
            key, kept = self.read(element)
            return holds(key, element.tap()) & kept

        return self.output.fold(counting(self.counter, counts)._replace(sequential=True, reads_taps=True))[0]

    def _is_up_to(self, place: Value) -> Callable[[Value, Integer], Value]:
        limit = from_order(place, self.key)
        return lambda key, _: key <= limit

    def _extremes(self, *among: Callable[[Value], Condition]) -> Sequence[Value]:
        """Returns the least key that satisfies the first condition, and the greatest for the second."""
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
        """Bisects for the least limit up to which more than `rank` elements lie.

        Unless `exactly`, it may stop at any limit with just `rank + 1` elements.
        """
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
    """Maps a key to an unsigned integer of the same order."""
    bits = bitcast(key, signed(key.type.bits))
    if key.type.is_float:
        bits = sorted_bits(bits)
    return bitcast(bits if key.type.kind == "uint" else bits ^ int(bits.type.lowest), unsigned(key.type.bits))


def sort_key(key: Value) -> Value:
    """Acts like `in_order`, but gives the two zeros of a float the same number."""
    return in_order(key + 0.0 if key.type.is_float else key)


def from_order(place: Value, key: Type) -> Value:
    bits = bitcast(place, signed(key.bits))
    bits = bits if key.kind == "uint" else bits ^ int(bits.type.lowest)
    return bitcast(sorted_bits(bits) if key.is_float else bits, key)
