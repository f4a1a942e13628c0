"""Element types."""

import math
from typing import NamedTuple

from poolkit._dtypes import STORAGE, integer_range


class Type(NamedTuple):
    kind: str  # "float", "bfloat", "int", "uint", "bool" or "mask"
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def name(self) -> str:
        """The name of the dtype that is stored as this type."""
        return "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat")

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def lowest(self) -> float:
        return -math.inf if self.is_float else integer_range(self.kind, self.bits)[0]

    @property
    def highest(self) -> float:
        return math.inf if self.is_float else integer_range(self.kind, self.bits)[1]


def signed(bits: int) -> Type:
    return Type("int", bits)


def unsigned(bits: int) -> Type:
    return Type("uint", bits)


MASK = Type("mask", 1)
BOOL = Type("bool", 8)  # true unless 0: some libraries store 255
INT32, INT64 = signed(32), signed(64)
UINT32, UINT64 = unsigned(32), unsigned(64)
FLOAT16, FLOAT32, FLOAT64 = Type("float", 16), Type("float", 32), Type("float", 64)
BFLOAT16 = Type("bfloat", 16)

_BY_DTYPE = {name: Type(*storage) for name, storage in STORAGE.items()}


def type_of(dtype: str) -> Type:
    """Returns the type in which a dtype's elements are stored."""
    return _BY_DTYPE[dtype]
