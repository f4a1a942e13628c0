"""Division by a number that each launch supplies. A GPU has no divider, and a CPU none for vectors."""

from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._lang import UINT32, UINT64, Parameter, Value, convert

# Below this, multiplying by a rounded-up reciprocal gives the exact quotient.
LARGEST_DIVIDEND = 2**31


class Reciprocal(NamedTuple):
    factor: Parameter
    shift: Parameter

    @staticmethod
    def of(divisor: int) -> "Reciprocal":
        shift = 31 + (divisor - 1).bit_length()
        return Reciprocal(Parameter(ceil_divide(1 << shift, divisor), UINT32), Parameter(shift, UINT64))

    def divide(self, dividend: Value) -> Value:
        factors = (convert(dividend, UINT32), self.factor.get())
        product = convert(factors[0], UINT64) * convert(factors[1], UINT64)
        return convert(product >> self.shift.get(), dividend.type)
