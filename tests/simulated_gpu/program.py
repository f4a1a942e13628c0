"""Parses the PTX of one kernel into basic blocks."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from . import comparisons, floats, integers, meetings, transfers  # noqa: F401  (they fill the table)
from .faults import Fault
from .opcodes import semantics_of
from .threads import CARRY, SPECIAL_REGISTERS, Register

BRANCHES = ("bra", "bra.uni")
EXITS = ("ret", "exit")
MOST_SHARED_BYTES = 48 << 10

_VARIABLE = re.compile(r"\.(shared|local)\s+\.align (\d+) \.b8\s+(\S+)\[(\d+)\]")
_DECLARATION = re.compile(r"\.reg\s+\.(?:pred|b?[bfsu](\d+)(x2)?)\s+(.*)")
_STATEMENT = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")


class Address(NamedTuple):
    base: Register | int
    offset: int


@dataclass(slots=True)
class Instruction:
    text: str
    opcode: str
    guard: Register | None
    operands: list
    execute: Callable | None  # None for branches and exits, which are the scheduler's
    last_uses: list[str] = field(default_factory=list)

    def registers(self):
        """The names of those that it reads, and of those that it writes."""
        results = 0 if self.opcode.startswith(("st.", "bar")) else 1
        read, written = _names([self.guard, self.operands[results:]]), _names(self.operands[:results])
        if self.opcode.startswith(("addc", "subc", "madc")):
            read.append(CARRY.name)
        if ".cc." in self.opcode:
            written.append(CARRY.name)
        return read + written if self.guard else read, written


def _names(operand):
    if isinstance(operand, Register):
        return [operand.name]
    if isinstance(operand, list | Address):
        return [name for part in operand for name in _names(part)]
    return []


class Program:
    """A block ends at a branch, and starts at a label or where threads must meet."""

    def __init__(self, text):
        self.text = text
        text = re.sub(r"//.*", "", text)
        self.architecture = int(re.search(r"\.target sm_(\d+)", text)[1])
        head, body = text.split(".entry", 1)[1].split("{", 1)
        self.name = head.partition("(")[0].strip()
        self.most_threads = int(found[1]) if (found := re.search(r"\.maxntid (\d+)", head)) else 1024
        parameters = re.findall(r"\.param \.[bsu](\d+) [^,)]*?(\w+)\s*[,)]", head)
        if any(bits != "64" for bits, _ in parameters):
            raise Fault("a parameter that is not of 64 bits")
        self.parameters = len(parameters)
        self._operands = {name: 8 * place for place, (_, name) in enumerate(parameters)}
        self._operands |= {name: Register(name, 32) for name in SPECIAL_REGISTERS} | {"_": None}
        self._lay_out_variables(text)
        self.blocks, self.labels = [[]], {}
        for statement in re.sub(r"(\$\w+):", r"\1:;", body).split(";"):
            if statement := statement.lstrip("{} \t\n"):
                self._parse(statement)
        self._find_lifetimes()

    def _lay_out_variables(self, text):
        self.sizes = {"shared": 0, "local": 0}
        for space, alignment, name, size in _VARIABLE.findall(text):
            self._operands[name] = self.sizes[space] + -self.sizes[space] % int(alignment)
            self.sizes[space] = self._operands[name] + int(size)
        if self.sizes["shared"] > MOST_SHARED_BYTES:
            raise Fault(f"{self.sizes['shared']} bytes of shared memory")

    def _start_block(self):
        if self.blocks[-1]:
            self.blocks.append([])

    def _parse(self, statement):
        if declaration := _DECLARATION.fullmatch(statement):
            self._declare(*declaration.groups())
        elif statement.endswith(":"):
            self._start_block()
            self.labels[statement[:-1]] = len(self.blocks) - 1
        elif not (_VARIABLE.fullmatch(statement) or statement.startswith(".pragma")):
            guard, opcode, rest = _STATEMENT.fullmatch(statement).groups()
            execute = None if opcode in BRANCHES + EXITS else semantics_of(opcode)
            operands = [self._operand(each.strip()) for each in _OPERAND.findall(rest)]
            if meetings.is_meeting(opcode):
                if guard:
                    raise Fault(f"unknown instruction: a predicated {opcode}")
                self._start_block()
            guard = guard and self._operand(guard)
            self.blocks[-1].append(Instruction(statement, opcode, guard, operands, execute))
            if execute is None:
                self._start_block()

    def _declare(self, bits, paired, names):
        bits = int(bits or 1) * (2 if paired else 1)
        for entry in names.split(","):
            stem, _, count = entry.strip().rstrip(">").partition("<")
            for name in [f"{stem}{number}" for number in range(int(count))] if count else [stem]:
                # Nested scopes use a name again, perhaps for another width.
                self._operands[name] = Register(f"{name}:{bits}", bits)

    def _operand(self, text):
        if text in self._operands:
            return self._operands[text]
        if text[0] == "{" or "|" in text:
            return [self._operand(part.strip()) for part in re.split("[,|]", text.strip("{}"))]
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            return Address(self._operand(base), int(offset or 0))
        if text[0] == "!":
            return self._operand(text[1:])._replace(negated=True)
        if text[0] == "$":
            return text
        if text[:2] in ("0f", "0d"):
            return int(text[2:], 16)
        if text[0] in "-0123456789":
            return int(text.rstrip("U"), 0)
        raise Fault(f"unknown operand {text}")

    def _find_lifetimes(self):
        """Most registers live within one block. Dropping each after its last use keeps memory small."""
        self.lasting, last_uses = set(), []
        for block in self.blocks:
            known, last = set(), {}
            for each in block:
                read, written = each.registers()
                self.lasting.update(name for name in read if name not in known)
                known.update(written)
                last.update(dict.fromkeys(read + written, each))
            last_uses += last.items()
        for name, each in last_uses:
            if name not in self.lasting:
                each.last_uses.append(name)
