"""Typed scalars and vectors, and their operators. Scalars and Python numbers widen to the other operand."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TypeAlias

from poolkit._lang.builder import current, isa, padded
from poolkit._lang.types import MASK, Type

Integer: TypeAlias = "Value | int"
Number: TypeAlias = "Value | float"
Condition: TypeAlias = "Value | bool"


class Value:
    """A traced vector, or a scalar if it has one lane.

    Integer arithmetic wraps, and `//` and `%` take only operands that are not negative.
    """

    __slots__ = ("lanes", "text", "type")

    def __init__(self, element: Type, lanes: int, text: str) -> None:
        self.type = element
        self.lanes = lanes
        self.text = text

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.text}"

    @property
    def llvm_type(self) -> str:
        return isa().llvm_type(self.type, self.lanes)

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth at trace time; use select or when")

    def _is_integer(self, other: Number, number: int) -> bool:
        return not isinstance(other, Value) and other == number and not self.type.is_float

    def _arithmetic(self, operation: str, other: Number, *, swap: bool = False) -> Value:
        left, right = unify(other, self) if swap else unify(self, other)
        if operation in ("udiv", "urem") and padded(right.lanes) > right.lanes and right.text.startswith("%"):
            # Whatever the spare lanes hold, dividing by it could trap.
            used = constant(MASK, [lane < right.lanes for lane in range(padded(right.lanes))])
            right = instruction(right.type, right.lanes, f"select {used}, {right}, {unify(right, 1)[1]}")
        prefix = "f" if self.type.is_float else ""
        return instruction(left.type, left.lanes, f"{prefix}{operation} {left}, {right.text}")

    def _compare(self, relation: str, other: Number) -> Value:
        left, right = unify(self, other)
        if self.type.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if self.type.kind == "int" else "u"
            test = f"icmp {sign}{relation}"
        return instruction(MASK, left.lanes, f"{test} {left}, {right.text}")

    def __add__(self, other: Number) -> Value:
        return self if self._is_integer(other, 0) else self._arithmetic("add", other)

    def __sub__(self, other: Number) -> Value:
        return self if self._is_integer(other, 0) else self._arithmetic("sub", other)

    def __rsub__(self, other: Number) -> Value:
        return self._arithmetic("sub", other, swap=True)

    def __neg__(self) -> Value:
        return instruction(self.type, self.lanes, f"fneg {self}") if self.type.is_float else 0 - self

    def __mul__(self, other: Number) -> Value:
        return self if self._is_integer(other, 1) else self._arithmetic("mul", other)

    def __truediv__(self, other: Number) -> Value:
        return self._arithmetic("div", other)

    def __rtruediv__(self, other: Number) -> Value:
        return self._arithmetic("div", other, swap=True)

    def __floordiv__(self, other: Integer) -> Value:
        return self if self._is_integer(other, 1) else self._arithmetic("udiv", other)

    def __rfloordiv__(self, other: int) -> Value:
        return self._arithmetic("udiv", other, swap=True)

    def __mod__(self, other: Integer) -> Value:
        return self._arithmetic("urem", other)

    def __lshift__(self, other: Integer) -> Value:
        return self._arithmetic("shl", other)

    def __rshift__(self, other: Integer) -> Value:
        return self._arithmetic("ashr" if self.type.kind == "int" else "lshr", other)

    def __and__(self, other: Integer) -> Value:
        return self if other is True else self._arithmetic("and", other)

    def __or__(self, other: Integer) -> Value:
        return self if other is False else self._arithmetic("or", other)

    def __xor__(self, other: Integer) -> Value:
        return self._arithmetic("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __lt__(self, other: Number) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Number) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Number) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Number) -> Value:
        return self._compare("ge", other)

    def equals(self, other: Number) -> Value:
        return self._compare("eq", other)

    def differs(self, other: Number) -> Value:
        return self._compare("ne", other)


def instruction(element: Type, lanes: int, text: str) -> Value:
    return Value(element, lanes, current().pure(text))


def intrinsic(name: str, *operands: Value) -> Value:
    """Calls an LLVM intrinsic whose result and operands share one type."""
    first = operands[0]
    scalar = isa().llvm_type(first.type)
    suffix = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}.get(scalar, scalar)
    function = (
        f"{first.llvm_type} @llvm.{name}.{f'v{padded(first.lanes)}' if first.lanes > 1 else ''}{suffix}"
    )
    current().declarations[f"declare {function}({', '.join(first.llvm_type for _ in operands)})"] = None
    return instruction(first.type, first.lanes, f"call {function}({', '.join(map(str, operands))})")


def literal(element: Type, number: float) -> str:
    if element.is_half:
        # Only numbers that the type holds exactly are written, so cutting a float32 short is enough.
        packed = struct.pack(">e" if element.kind == "float" else ">f", number)[:2]
        if isa().packs_half:
            return f"0x{'H' if element.kind == 'float' else 'R'}{packed.hex().upper()}"
        return str(int.from_bytes(packed, "big", signed=True))
    if element.is_float:
        rounded = struct.unpack("f", struct.pack("f", number))[0] if element.bits == 32 else number
        return f"0x{struct.pack('>d', rounded).hex().upper()}"
    if element == MASK:
        return "true" if number else "false"
    half = 1 << (element.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


def constant(element: Type, numbers: float | Sequence[float]) -> Value:
    if not isinstance(numbers, Sequence):
        return Value(element, 1, literal(element, numbers))
    if len(numbers) == 1:
        return constant(element, numbers[0])
    name, spare = isa().llvm_type(element), [numbers[-1]] * (padded(len(numbers)) - len(numbers))
    return Value(
        element,
        len(numbers),
        f"<{', '.join(f'{name} {literal(element, each)}' for each in (*numbers, *spare))}>",
    )


def splat(value: Value, lanes: int) -> Value:
    if value.lanes == lanes:
        return value
    if value.lanes != 1:
        raise TypeError(f"cannot widen {value} to {lanes} lanes")
    if not value.text.startswith("%"):
        return Value(value.type, lanes, f"splat ({value})")
    spelled = isa().llvm_type(value.type, lanes)
    first = instruction(value.type, lanes, f"insertelement {spelled} poison, {value}, i32 0")
    return instruction(
        value.type, lanes, f"shufflevector {first}, {spelled} poison, <{padded(lanes)} x i32> zeroinitializer"
    )


def as_value(number: Number, element: Type) -> Value:
    return number if isinstance(number, Value) else constant(element, number)


def unify(first: Number, second: Number) -> tuple[Value, Value]:
    """Converts two numbers to values of one type and lane count. At least one must be a value already."""
    element = next(operand.type for operand in (first, second) if isinstance(operand, Value))
    left, right = as_value(first, element), as_value(second, element)
    if left.type != right.type:
        raise TypeError(f"operands have the types {left.type} and {right.type}")
    lanes = max(left.lanes, right.lanes)
    return splat(left, lanes), splat(right, lanes)


def cast(operation: str, value: Value, element: Type) -> Value:
    spelled = isa().llvm_type(element, value.lanes)
    if spelled == value.llvm_type:
        return Value(element, value.lanes, value.text)
    return instruction(element, value.lanes, f"{operation} {value} to {spelled}")


def bitcast(value: Value, element: Type) -> Value:
    return cast("bitcast", value, element)
