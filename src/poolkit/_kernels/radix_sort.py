"""A stable sort of slots by their keys, on one CPU thread."""

from poolkit._frozen import frozen
from poolkit._lang import (
    INT64,
    UINT32,
    UINT64,
    Integer,
    Pointer,
    Type,
    Value,
    Variable,
    constant,
    convert,
    local,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    when,
)

# A digit should have no more values than there are keys, since each value costs about as much as a key.
_SHORT_DIGIT, _LONG_DIGIT = 8, 11

# The leading bits of the keys' range nearly sort them, and insertion does the rest. If that takes more moves
# per key than this, they are clustered, and all bits are sorted after all.
_LEADING_BITS, _MOST_MOVES = 22, 4


@frozen
class Column:
    """An array of scalars in memory that the kernel writes."""

    start: Pointer
    type: Type

    def past(self, place: Integer) -> "Column":
        """Returns the same array, indexed from this position on."""
        return Column(self.start.advance(place, self.type.size), self.type)

    def __getitem__(self, place: Integer) -> Value:
        return self.start.advance(place, self.type.size).reload(self.type)

    def __setitem__(self, place: Integer, value: Value) -> None:
        self.start.advance(place, self.type.size).store(convert(value, self.type))


@frozen
class _Digit:
    """The digit from bit `shift` of each key's distance to `base`."""

    keys: Column
    base: Value
    shift: Value
    values: Value  # how many it has

    def of(self, slot: Value) -> Value:
        distance = convert(self.keys[slot], UINT64) - self.base
        return convert(distance >> convert(self.shift, UINT64), INT64) & (self.values - 1)


def sort_slots(keys: Column, slots: Column, spare: Column, count: Value) -> Column:
    """Sorts the first `count` slots by their unsigned keys.

    Returns whichever of `slots` and `spare` holds the outcome.
    """
    lowest, highest = Variable(constant(UINT64, -1)), Variable(constant(UINT64, 0))
    for place in loop(0, count):
        key = convert(keys[slots[place]], UINT64)
        lowest.set(minimum(lowest.get(), key))
        highest.set(maximum(highest.get(), key))
    top, base = Variable(constant(INT64, 0)), lowest.get()
    rest = Variable(select(count > 0, highest.get() - base, 0))
    for _ in repeat_while(lambda: rest.get() > 0):
        top.set(top.get() + 1)
        rest.set(rest.get() >> 1)

    turns, bottom = Variable(constant(INT64, 0)), Variable(maximum(top.get() - _LEADING_BITS, 0))
    starts = Column(local(UINT32.size << _LONG_DIGIT), UINT32)
    is_long = (count >= 1 << _LONG_DIGIT) & (top.get() > _SHORT_DIGIT)
    bits = select(is_long, _LONG_DIGIT, constant(INT64, _SHORT_DIGIT))

    def column(turn: Value) -> Column:
        return Column(slots.start.where((turn & 1).equals(0), spare.start), slots.type)

    for _ in repeat_while(lambda: bottom.get() >= 0):
        for shift in loop(bottom.get(), top.get(), bits):
            digit = _Digit(keys, base, shift, constant(INT64, 1) << minimum(bits, top.get() - shift))
            _distribute(digit, column(turns.get()), column(turns.get() + 1), count, starts)
            turns.set(turns.get() + 1)
        is_partial = bottom.get() > 0
        bottom.set(-1)
        for _ in when(is_partial):
            bottom.set(select(_insert_all(keys, column(turns.get()), count), constant(INT64, -1), 0))
    return column(turns.get())


def _distribute(digit: _Digit, source: Column, target: Column, count: Value, starts: Column) -> None:
    """Copies slots from `source` to `target` by a counting sort on one digit."""
    total = Variable(constant(UINT32, 0))
    for each in loop(0, digit.values):
        starts[each] = constant(UINT32, 0)
    for place in loop(0, count):
        own = digit.of(source[place])
        starts[own] = starts[own] + 1
    for each in loop(0, digit.values):
        before = total.get()
        total.set(before + starts[each])
        starts[each] = before
    for place in loop(0, count):
        slot = source[place]
        own = digit.of(slot)
        start = starts[own]
        target[start], starts[own] = slot, start + 1


def _insert_all(keys: Column, slots: Column, count: Value) -> Value:
    """Runs an insertion sort that gives up after too many moves. Returns whether it finished."""
    place, budget = Variable(constant(INT64, 1)), Variable(count * _MOST_MOVES)
    for _ in repeat_while(lambda: (place.get() < count) & (budget.get() > 0)):
        slot, hole = slots[place.get()], Variable(place.get())
        key = keys[slot]
        for _ in repeat_while(lambda: (keys[slots[maximum(hole.get() - 1, 0)]] > key) & (hole.get() > 0)):  # noqa: B023
            slots[hole.get()] = slots[hole.get() - 1]
            hole.set(hole.get() - 1)
        slots[hole.get()] = slot
        budget.set(budget.get() - (place.get() - hole.get()))
        place.set(place.get() + 1)
    return place.get() >= count
