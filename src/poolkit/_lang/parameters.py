"""The numbers in a kernel's description: those that are compiled in, and those that each launch supplies.

Small windows are compiled in. Extents, strides and large windows are parameters, so that a stream of images
of different sizes does not keep compiling.
"""

from typing import Any, NamedTuple

import numpy as np

from poolkit._lang.builder import current
from poolkit._lang.conversions import convert
from poolkit._lang.types import BFLOAT16, INT64, Type, signed
from poolkit._lang.values import Value, bitcast
from poolkit._recording import apply


class Constant(NamedTuple):
    """An integer that is compiled in, where a Parameter could also stand."""

    value: int

    def get(self) -> int:
        return self.value


class Parameter:
    """A number that a kernel takes as an argument, so that one kernel serves all its values.

    Parameters of one type are equal, so kernels that differ in nothing else share their code. For that reason
    tracing must never look at `argument`.
    """

    __slots__ = ("argument", "element")

    def __init__(self, number: float, element: Type = INT64) -> None:
        if type(number) is int and 0 <= number < 2**63 and element.kind == "int":  # A plan makes dozens.
            self.argument, self.element = number, element
            return
        self.argument, self.element = apply(_argument, number, element), element

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameter) and other.element == self.element

    def __hash__(self) -> int:
        return self.element.bits

    def __repr__(self) -> str:
        return f"Parameter({self.argument})"

    def get(self, element: Type | None = None) -> Value:
        """Returns the traced number, in its own type or as an integer of another."""
        names, element = current().parameters, element or self.element
        word = Value(INT64, 1, names.setdefault(id(self), f"%parameter{len(names)}"))
        return bitcast(convert(word, signed(element.bits)), element)


def _argument(number: float, element: Type) -> int:
    """Gives the int64 that holds a number's bits in this type."""
    bits = rounded_to(element, number).view(f"int{element.bits}") if element.is_float else number
    return (int(bits) + 2**63) % 2**64 - 2**63


def rounded_to(element: Type, number: float) -> np.ndarray:
    """Rounds a number to the nearest float of this type."""
    dtype: Any = f"float{element.bits}"
    if element == BFLOAT16:
        import ml_dtypes  # It takes longer to import than all the rest.

        dtype = ml_dtypes.bfloat16
    with np.errstate(over="ignore"):
        return np.array(float(number)).astype(dtype)
