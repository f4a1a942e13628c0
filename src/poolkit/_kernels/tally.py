"""A table on a thread's stack that counts how often each label occurs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import (
    UINT64,
    Condition,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    bitcast,
    constant,
    convert,
    local,
    loop,
    maximum,
    repeat_while,
    select,
    splat,
    unless,
    unsigned,
    when,
)

_CLEARED_SLOTS = 32

# 2**64 over the golden ratio. The top bits of a product with it spread neighbouring labels evenly.
_SPREAD = 0x9E37_79B9_7F4A_7C15


class TallySpec(NamedTuple):
    label: Type
    slot_bits: Parameter
    most_slots: int

    @staticmethod
    def of(label: Type, elements: int, most_slots: int) -> "TallySpec":
        """Sizes the table. A byte is its own slot, and other labels are hashed into a sparse table."""
        slots = max(min(power_of_two_within(4 * elements), most_slots), _CLEARED_SLOTS)
        if label.bits == 8:
            slots = most_slots = 256
        return TallySpec(label, Parameter(slots.bit_length() - 1, UINT64), most_slots)


class Tally:
    """A hash table of counts.

    If the labels are too many, it takes several rounds, each for one share of their hashes.
    """

    def __init__(self, spec: TallySpec, counter: Type) -> None:
        self._spec, self._counter, self._bits = spec, counter, unsigned(spec.label.bits)
        self._slots = constant(UINT64, 1) << spec.slot_bits.get()
        self._counts, self._labels = (local(spec.most_slots * each.size) for each in (counter, self._bits))
        self._share, self._shares, self._used = (Variable(constant(UINT64, first)) for first in (0, 1, 0))
        self._most = Variable(constant(counter, 0))

    def shares(self, add_all: Callable[[], object]) -> Iterator[None]:
        """Loops over the rounds. In each, `add_all` fills the table with one share's complete counts."""
        for _ in repeat_while(lambda: self._share.get() < self._shares.get()):
            self._used.set(0)
            self._most.set(0)
            for slot in loop(0, self._slots, _CLEARED_SLOTS):
                self._count_at(slot).store(splat(constant(self._counter, 0), _CLEARED_SLOTS))
            add_all()
            overflowed = self._is_full()
            for _ in unless(overflowed):
                yield
            self._share.set(select(overflowed, 0, self._share.get() + 1))
            self._shares.set(select(overflowed, self._shares.get() * 2, self._shares.get()))

    def add(self, label: Value, wanted: Condition) -> None:
        bits = self._canonical(label)
        if self._bits.bits > 8:
            hashed = convert(bits, UINT64) * _SPREAD
            is_own = ((hashed ^ (hashed >> 32)) & (self._shares.get() - 1)).equals(self._share.get())
            wanted = is_own & ~self._is_full() & wanted
        for _ in when(wanted):
            slot = self._slot(bits)
            count = self._count_at(slot).reload(self._counter)
            self._count_at(slot).store(count + 1)
            self._most.set(maximum(self._most.get(), count + 1))
            if self._bits.bits > 8:
                self._labels.advance(slot, self._bits.size).store(bits)
                self._used.set(self._used.get() + convert(count.equals(0), UINT64))

    def count(self, label: Value) -> Value:
        """Returns how often a label occurs, or 0 if it belongs to another round's share."""
        return self._count_at(self._slot(self._canonical(label))).reload(self._counter)

    def most(self) -> Value:
        return self._most.get()

    def _is_full(self) -> Value:
        return self._used.get() > self._slots - (self._slots >> 2)

    def _canonical(self, label: Value) -> Value:
        return bitcast(label + 0.0 if label.type.is_float else label, self._bits)  # The two zeros are one.

    def _count_at(self, slot: Value) -> Pointer:
        return self._counts.advance(slot, self._counter.size)

    def _slot(self, bits: Value) -> Value:
        """Returns the label's slot, or else the free one that it would take."""
        if self._bits.bits == 8:
            return convert(bits, UINT64)
        slot = Variable(convert(bits, UINT64) * _SPREAD >> (64 - self._spec.slot_bits.get()))

        def is_taken() -> Value:
            is_used = self._count_at(slot.get()).reload(self._counter).differs(0)
            held = self._labels.advance(slot.get(), self._bits.size).reload(self._bits)
            return select(is_used, held.differs(bits), is_used)

        for _ in repeat_while(is_taken):
            slot.set((slot.get() + 1) & (self._slots - 1))
        return slot.get()
