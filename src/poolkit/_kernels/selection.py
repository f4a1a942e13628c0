"""Which elements of a window count, and what a window gives when too few do."""

import math
from typing import NamedTuple

from poolkit._kernels.reducer import Loadable
from poolkit._lang import Condition, Parameter, Type, Value, convert, rounded_to, select


class Selector(NamedTuple):
    """Kernels take the bits of nodata as parameters, so one serves every value."""

    nodata: tuple[Parameter, ...]  # in each type that the reducer holds it in, if there is one
    nodata_is_nan: bool
    mask: bool | None  # what the second operand, if there is one, holds where an element counts
    least: Parameter | None  # the fewest elements that give a result, if that is more than 1

    @staticmethod
    def of(nodata: float | None, mask: bool | None, least: int, stored: Type, *others: Type) -> "Selector":
        number = float(rounded_to(stored, nodata)) if nodata is not None and stored.is_float else nodata
        values = () if number is None else tuple(Parameter(number, each) for each in (stored, *others))
        return Selector(values, number != number, mask, Parameter(least) if least > 1 else None)

    def keeps(self, element: Loadable, value: Value) -> Condition:
        """`value` may be wider than it was stored, since nodata is rounded to the stored type first."""
        kept: Condition = True
        if self.nodata:
            kept = value.equals(value) if self.nodata_is_nan else value.differs(self._nodata(value.type))
        if self.mask is not None:
            kept = (element.load(1).differs(0) if self.mask else element.load(1).equals(0)) & kept
        return kept

    def lacks(self, count: Value) -> Value:
        """Whether a window of this many elements has no result."""
        return count < convert(self.least.get(), count.type) if self.least else count.equals(0)

    def marks(self, result: Type) -> bool:
        """Whether a window without a result can be told from one of padding alone."""
        return bool(self.nodata) or result.is_float

    def marked(self, lacking: Condition, result: Value) -> Value:
        if not self.marks(result.type):
            return result
        return select(lacking, self._nodata(result.type) if self.nodata else math.nan, result)

    def _nodata(self, element: Type) -> Value:
        return next(value for value in self.nodata if value.element == element).get()


def selected(selector: Selector | None, element: Loadable, compared: Type) -> tuple[Value, Condition]:
    """An element in the type that it is compared in, and whether it counts."""
    value = convert(element.load(0), compared)
    return value, not selector or selector.keeps(element, value)
