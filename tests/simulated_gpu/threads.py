"""Threads that run in step, and their registers.

A value is an array with one element per thread, or with a single element if all threads agree.
"""

import functools
from typing import NamedTuple

import numpy as np

from .bits import DTYPES, UNSIGNED, pack, poison, raw, unpack

WARP = 32
SPECIAL_REGISTERS = ("%tid.x", "%ctaid.x", "%ntid.x", "%nctaid.x", "%laneid")


class Register(NamedTuple):
    name: str
    bits: int
    negated: bool = False


CARRY = Register("carry", 1)


@functools.lru_cache(maxsize=4096)
def _constant(number, kind):
    if kind == "pred":
        return np.array([bool(number)])
    bits = 8 * DTYPES[kind].itemsize
    return np.array([number % 2**bits], UNSIGNED[bits]).view(DTYPES[kind])


class Threads:
    """Those of a batch that are at one instruction. They keep the registers in use until they part."""

    def __init__(self, batch, numbers):
        self.batch, self.numbers = batch, numbers
        self.values, self._changed = {}, {}

    def load(self, register):
        if register.name not in self.values:
            saved = self._saved(register)
            self.values[register.name] = saved if len(saved) == 1 else saved[self.numbers]
        return self.values[register.name]

    def store(self, register, values):
        self.values[register.name] = values
        self._changed[register.name] = register

    def _saved(self, register):
        if register.name not in self.batch.registers:
            self.batch.registers[register.name] = poison(1, UNSIGNED.get(register.bits, bool))
        return self.batch.registers[register.name]

    def save(self):
        """Hands the registers that later blocks read back to the batch."""
        for name in self._changed.keys() & self.batch.program.lasting:
            if len(self.numbers) == self.batch.size:
                self.batch.registers[name] = self.values[name].copy()
                continue
            saved = self._saved(self._changed[name])
            if len(saved) == 1:
                saved = self.batch.registers[name] = saved.repeat(self.batch.size)
            saved[self.numbers] = self.values[name]

    def read(self, operand, kind):
        """A register that is wider than `kind` gives its low bits."""
        if type(operand) is int:
            return _constant(operand, kind)
        values, dtype = self.load(operand), DTYPES[kind]
        if values.dtype is dtype:
            return ~values if operand.negated else values
        if values.itemsize > dtype.itemsize:
            values = values.astype(UNSIGNED[8 * dtype.itemsize])
        return values.view(dtype)

    def write(self, register, values):
        """A value that is narrower than its register is extended, with its sign if it is a signed integer."""
        if register is None:
            return
        if register.bits > 1 and values.dtype is not (dtype := UNSIGNED[register.bits]):
            if values.itemsize == dtype.itemsize:
                values = values.view(dtype)
            else:
                values = (values if values.dtype.kind == "i" else raw(values)).astype(dtype)
        self.store(register, values)

    def read_lanes(self, operand, kind):
        """Both halves for a kind such as f16x2, and otherwise the one value."""
        if not kind.endswith("x2"):
            return [self.read(operand, kind)]
        dtype = DTYPES[kind[:-2]]
        return unpack(self.read(operand, f"b{16 * dtype.itemsize}"), dtype)

    def apply(self, function, kind, result, *operands):
        """Writes `function` of the operands, lane by lane."""
        if kind.endswith("x2"):
            lanes = [self.read_lanes(operand, kind) for operand in operands]
            self.write(result, pack(list(map(function, *lanes))))
        else:
            self.write(result, function(*[self.read(operand, kind) for operand in operands]))

    def each(self, values):
        """One element per thread, even where all agree."""
        return values if len(values) == len(self.numbers) else values.repeat(len(self.numbers))


class Predicated(Threads):
    """Those among some threads whose guard holds, for one instruction."""

    def __init__(self, threads, guard):
        super().__init__(threads.batch, threads.numbers[guard])
        self._all, self._guard = threads, guard

    def load(self, register):
        return self._all.each(self._all.load(register))[self._guard]

    def store(self, register, values):
        merged = self._all.each(self._all.load(register)).copy()
        merged[self._guard] = values
        self._all.store(register, merged)
