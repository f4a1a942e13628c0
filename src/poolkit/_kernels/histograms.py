"""Histograms in a CPU's memory, which are added, subtracted and searched a vector at a time."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

from poolkit._frozen import frozen
from poolkit._kernels.radix_sort import Column
from poolkit._lang import (
    INT64,
    Integer,
    Pointer,
    Type,
    Value,
    Variable,
    as_type,
    constant,
    convert,
    isa,
    lane_numbers,
    loop,
    maximum,
    minimum,
    select,
    shuffle,
    splat,
    unsigned,
)

# The bins of a histogram that is searched by rank.
RANK_BINS = 256

# The vectors of running sums that such a search compares. More would not stay in registers.
_CHECKPOINTS = 8


class Bin(NamedTuple):
    """The bin that holds a rank."""

    number: Value
    before: Value  # the count in all earlier bins
    own: Value


@frozen
class Bins:
    """The layout of a histogram. A *code* is the position of a bin's counter in memory."""

    counter: Type
    vectors: Integer  # of bins
    reserved: int  # the vectors before those: one if an element may be a NaN, or may not count

    # The codes of those elements.
    uncounted: ClassVar[int] = 0
    nan: ClassVar[int] = 1

    @staticmethod
    def for_ranks(counter: Type, reserved: bool) -> "Bins":
        return Bins(counter, RANK_BINS * counter.size // isa().vector_bytes, int(reserved))

    @property
    def lanes(self) -> int:
        return isa().vector_bytes // self.counter.size

    @property
    def first_code(self) -> int:
        return self.reserved * self.lanes

    def code(self, number: Value) -> Value:
        """Returns a bin's code in the layout `for_ranks`.

        Consecutive bins share a lane, so that adding vectors gives running sums.
        """
        return (number % self.vectors) * self.lanes + number // self.vectors + self.first_code

    def histogram(self, start: Pointer, number: Integer = 0) -> "Histogram":
        """Returns one of the histograms that follow each other from `start` on."""
        return Histogram(self, start.advance(number, (self.vectors + self.reserved) * isa().vector_bytes))


class Histogram(NamedTuple):
    bins: Bins
    start: Pointer

    def count_of(self, code: Integer) -> Value:
        return Column(self.start, self.bins.counter)[code]

    def change(self, code: Value, sign: int) -> None:
        Column(self.start, self.bins.counter)[code] = self.count_of(code) + sign

    def clear(self) -> None:
        for number in self._each_vector(0):
            self._address(number).store(splat(constant(self.bins.counter, 0), self.bins.lanes))

    def add(self, entering: "Histogram", leaving: "Histogram | None" = None) -> None:
        for number in self._each_vector(0):
            change = entering._vector(number) - (leaving._vector(number) if leaving else 0)
            self._address(number).store(self._vector(number) + change)

    def counted(self, taps: Value) -> Value:
        return taps - convert(self.count_of(self.bins.uncounted), taps.type)

    def nans(self) -> Value:
        return self.count_of(self.bins.nan)

    def bin_at(self, rank: Integer) -> Bin:
        """Finds the bin that holds a rank: first its group, by running sums, and then the bin within that."""
        counter, wanted = self.bins.counter, as_type(rank, self.bins.counter)
        vectors = [self._vector(number) for number in self._each_vector(self.bins.reserved)]
        length = max(len(vectors) // _CHECKPOINTS, 1)
        ends = list(itertools.accumulate(vectors))[length - 1 :: length]
        earlier_lanes = _running_sums(ends[-1]) - ends[-1]
        passed = before = constant(counter, 0)
        for end in ends:
            passed += convert(earlier_lanes + end > wanted, counter)
            before = maximum(before, select(earlier_lanes + end > wanted, 0, earlier_lanes + end))
        # Of all 256 bins, those of the stretches that pass the rank are left out.
        first = convert(convert(-_across_lanes(operator.add, passed) * length, unsigned(8)), INT64)
        number, code = first, self.bins.code(first)
        before = running = _across_lanes(maximum, before)
        for step in range(length - 1):
            running += self.count_of(code + step * self.bins.lanes)
            number, before = (
                number + convert(running <= wanted, INT64),
                select(running <= wanted, running, before),
            )
        return Bin(number, before, self.count_of(code + (number - first) * self.bins.lanes))

    def fullest(self) -> tuple[Value, Value, Value]:
        """Gives the highest count, the first code that has it, and how many have it."""
        counter, lanes = self.bins.counter, self.bins.lanes
        highest, first, tied = (
            Variable(splat(constant(counter, each), lanes)) for each in (0, counter.highest, 0)
        )
        for number in self._each_vector(self.bins.reserved):
            highest.set(maximum(highest.get(), self._vector(number)))
        most = _across_lanes(maximum, highest.get())
        for number in self._each_vector(self.bins.reserved):
            is_tied = self._vector(number).equals(most)
            codes = lane_numbers(counter, lanes) + as_type(number * lanes, counter)
            first.set(minimum(first.get(), select(is_tied, codes, counter.highest)))
            tied.set(tied.get() + convert(is_tied, counter))
        return most, _across_lanes(minimum, first.get()), _across_lanes(operator.add, tied.get())

    def _each_vector(self, first: int) -> Iterator[Integer]:
        stop = self.bins.vectors + self.bins.reserved
        return loop(first, stop) if isinstance(stop, Value) else iter(range(first, stop))

    def _address(self, number: Integer) -> Pointer:
        return self.start.advance(number, isa().vector_bytes)

    def _vector(self, number: Integer) -> Value:
        return self._address(number).reload(self.bins.counter, self.bins.lanes)


def _running_sums(vector: Value) -> Value:
    """Gives each lane the sum of the lanes up to itself."""
    zeros, distance = splat(constant(vector.type, 0), vector.lanes), 1
    while distance < vector.lanes:
        vector += shuffle(zeros, range(vector.lanes - distance, 2 * vector.lanes - distance), vector)
        distance *= 2
    return vector


def _across_lanes(merge: Callable[[Value, Value], Value], vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = merge(shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    return vector
