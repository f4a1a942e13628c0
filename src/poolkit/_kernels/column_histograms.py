"""The histogram of a sliding box, as the sum of one histogram for each of its columns."""

from typing import Protocol, TypeVar

from poolkit._kernels.histograms import RANK_BINS, Bin, Bins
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
    count_lanes,
    local,
    loop,
    shuffle,
    splat,
    unless,
    when,
)

Window_co = TypeVar("Window_co", covariant=True)

# The groups of a two-level histogram, and the bins of each.
_LANES = 16


class Columns(Protocol[Window_co]):
    @property
    def window(self) -> Window_co: ...

    def clear(self, column: Value) -> None: ...

    def replace(self, column: Value, entering: Value, leaving: Value | None) -> None:
        """Adds one code to a column, and drops another."""

    def start_line(self) -> None:
        """Puts the window on the first columns."""

    def move(self, leaving: Value) -> None:
        """Moves the window on by one column."""


class WholeColumns:
    """Column histograms in which every move of the window updates all of its bins."""

    def __init__(self, bins: Bins, columns: Pointer, window: Pointer, width: Value) -> None:
        self._bins, self._columns, self._width = bins, columns, width
        self.window = bins.histogram(window)

    def clear(self, column: Value) -> None:
        self._bins.histogram(self._columns, column).clear()

    def replace(self, column: Value, entering: Value, leaving: Value | None) -> None:
        self._bins.histogram(self._columns, column).change(entering, 1)
        if leaving is not None:
            self._bins.histogram(self._columns, column).change(leaving, -1)

    def start_line(self) -> None:
        self.window.clear()
        for column in loop(0, self._width):
            self.window.add(self._bins.histogram(self._columns, column))

    def move(self, leaving: Value) -> None:
        self.window.add(
            *(self._bins.histogram(self._columns, each) for each in (leaving + self._width, leaving))
        )


class TwoLevels:
    """256 bins in 16 groups, to be searched by rank (after Perreault and Hebert, 2007).

    One vector counts the groups, and one for each group counts its bins. All counts are cumulative, so a
    search is one comparison at each level. A move changes only the first vector: a group's own catches up
    when a search needs it.
    """

    # A bin is its own code. These two form a further group, which is always kept up to date.
    nan, uncounted = RANK_BINS, RANK_BINS + 1
    _EXTRA, _GROUPS = _LANES, _LANES + 1  # the numbers of that group's vector, and of the vector of groups

    COUNTERS = (_GROUPS + 1) * _LANES

    def __init__(self, columns: Column, counter: Type, width: Value) -> None:
        self._columns, self._counter, self._width = columns, counter, width
        self._steps = Column(local(2 * _LANES * columns.type.size), columns.type)
        self._steps.start.store(constant(columns.type, [0] * _LANES + [1] * _LANES))
        # The window's vectors, each after one of zeros; and the first column that each was last made for.
        self._vectors = Column(local(2 * self.COUNTERS * counter.size), counter)
        self._made_for = Column(local(_LANES * INT64.size), INT64)
        for number in loop(constant(INT64, 0), 2 * self.COUNTERS, _LANES):
            self._vectors.past(number).start.store(self._zeros(counter))
        self._first = Variable(constant(INT64, 0))
        self._groups, self._extra = Variable(self._zeros(counter)), Variable(self._zeros(counter))

    @property
    def window(self) -> "TwoLevels":
        return self

    def code(self, number: Value) -> Value:
        return number

    def clear(self, column: Value) -> None:
        for number in range(self._GROUPS + 1):
            self._in_column(column, number).store(self._zeros(self._columns.type))

    def replace(self, column: Value, entering: Value, leaving: Value | None) -> None:
        def step(lane: Value) -> Value:
            """Returns a vector that is 1 from this lane on, and 0 before it."""
            return self._steps.past(_LANES - lane).start.reload(self._columns.type, _LANES)

        def add(number: Integer, change: Value) -> None:
            address = self._in_column(column, number)
            address.store(address.reload(change.type, _LANES) + change)

        code = convert(entering, INT64)
        add(code >> 4, step(code & 15))
        groups = step(code >> 4)
        if leaving is not None:
            code = convert(leaving, INT64)
            add(code >> 4, -step(code & 15))
            groups -= step(code >> 4)
        add(self._GROUPS, groups)

    def start_line(self) -> None:
        self._first.set(0)
        self._groups.set(self._sum(self._GROUPS))
        self._extra.set(self._sum(self._EXTRA))
        self._made_for.start.store(splat(-self._width, _LANES))

    def move(self, leaving: Value) -> None:
        self._first.set(leaving + 1)
        for vector, number in ((self._groups, self._GROUPS), (self._extra, self._EXTRA)):
            vector.set(vector.get() + self._change(leaving, number))

    def counted(self, taps: Value) -> Value:
        return taps - convert(shuffle(self._extra.get(), [1]) - self.nans(), taps.type)

    def nans(self) -> Value:
        return shuffle(self._extra.get(), [0])

    def bin_at(self, rank: Integer) -> Bin:
        wanted = as_type(rank, self._counter)
        group, before_group, _ = self._search(self._GROUPS, self._groups.get(), wanted)
        number, before, through = self._search(group, self._caught_up(group), wanted - before_group)
        return Bin(group * _LANES + number, before_group + before, through - before)

    def _search(self, number: Integer, vector: Value, rank: Value) -> tuple[Value, Value, Value]:
        """Stores one of the window's vectors, and finds its first lane whose count exceeds the rank.

        Returns that lane, with the cumulative counts before it and through it.
        """
        kept = self._kept(number)
        kept.start.store(vector)
        lane = (_LANES - count_lanes(vector > rank)) & (_LANES - 1)  # An empty window has none.
        return lane, kept[lane - 1], kept[lane]

    def _caught_up(self, group: Value) -> Value:
        """Brings one group's vector up to date with the window's position, and returns it."""
        first, made_for = self._first.get(), self._made_for[group]
        self._made_for[group] = first
        vector, is_stale = (
            Variable(self._kept(group).start.reload(self._counter, _LANES)),
            2 * (first - made_for) > self._width,
        )
        for _ in when(is_stale):
            vector.set(self._sum(group))
        for _ in unless(is_stale):
            for leaving in loop(made_for, first):
                vector.set(vector.get() + self._change(leaving, group))
        return vector.get()

    def _sum(self, number: Integer) -> Value:
        """Adds up one vector of all the window's columns."""
        total, first = Variable(self._zeros(self._counter)), self._first.get()
        for column in loop(first, first + self._width):
            total.set(total.get() + self._widened(column, number))
        return total.get()

    def _change(self, leaving: Value, number: Integer) -> Value:
        return self._widened(leaving + self._width, number) - self._widened(leaving, number)

    def _widened(self, column: Value, number: Integer) -> Value:
        return convert(self._in_column(column, number).reload(self._columns.type, _LANES), self._counter)

    def _in_column(self, column: Value, number: Integer) -> Pointer:
        return self._columns.past(column * self.COUNTERS).past(number * _LANES).start

    def _kept(self, number: Integer) -> Column:
        return self._vectors.past((2 * number + 1) * _LANES)

    @staticmethod
    def _zeros(counter: Type) -> Value:
        return splat(constant(counter, 0), _LANES)
