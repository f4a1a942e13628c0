"""Which elements of a window count, and what a window gives when too few do."""

import math
from typing import Any, NamedTuple

import numpy as np

from poolkit._dtypes import FLOAT_BITS, holds
from poolkit._kernels.reducer import Loadable
from poolkit._lang import FLOAT32, Condition, Parameter, Type, Value, convert, rounded_to, select, type_of


class Selector(NamedTuple):
    """Decides which elements count, and fills windows that have too few.

    Nodata is a parameter, so one kernel serves every value of it.
    """

    nodata: tuple[Parameter, ...]  # in each type that the reducer holds it in, if there is one
    nodata_is_nan: bool
    mask: bool | None  # what the second operand, if there is one, holds where an element counts
    least: Parameter | None  # the fewest elements that give a result, if that is more than 1
    fill: Parameter | None = None  # the result of a window with fewer
    beside: tuple[Parameter, ...] = ()  # nodata's `neighbours`, if no real result may equal it

    @staticmethod
    def of(nodata: float | None, mask: bool | None, least: int, stored: Type, *others: Type) -> "Selector":
        number = float(rounded_to(stored, nodata)) if nodata is not None and stored.is_float else nodata
        values = () if number is None else tuple(Parameter(number, each) for each in (stored, *others))
        return Selector(values, number != number, mask, Parameter(least) if least > 1 else None)

    def keeps(self, element: Loadable, value: Value) -> Condition:
        """Whether an element counts.

        Its `value` may have been widened, since nodata is rounded to the stored type first.
        """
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
        """Whether a window with too few elements gets a special result: fill, nodata or NaN."""
        return bool(self.fill or self.nodata) or result.is_float

    def marked(self, lacking: Condition, result: Value) -> Value:
        if not self.marks(result.type):
            return result
        mark = self.fill.get() if self.fill else self._nodata(result.type) if self.nodata else math.nan
        return select(lacking, mark, result)

    def off_nodata(self, result: Value, rounded_up: Condition) -> Value:
        """Moves a result that equals nodata to a neighbour: the lower one if the result was rounded up."""
        if not self.beside:
            return result
        compared = FLOAT32 if result.type.is_half else result.type
        is_nodata = convert(result, compared).equals(convert(self._nodata(result.type), compared))
        return select(is_nodata, select(rounded_up, *(each.get() for each in self.beside)), result)

    def _nodata(self, element: Type) -> Value:
        return next(value for value in self.nodata if value.element == element).get()


def rounded(selector: Selector | None, exact: Value, result: Type) -> Value:
    """Rounds a float to the result's type, and moves it off nodata if the selector asks for that."""
    nearest = convert(exact, result)
    if not (selector and selector.beside):
        return nearest
    return selector.off_nodata(
        nearest, result.bits < exact.type.bits and convert(nearest, exact.type) > exact
    )


def neighbours(nodata: Any, source: str, result: str) -> tuple[float, float]:
    """Returns the values of the result's dtype just below and just above a finite nodata.

    At either end of the dtype's range, the only neighbour is given twice.
    """
    element = type_of(result)
    if element.is_float:
        stored = float(rounded_to(type_of(source), nodata)) if source in FLOAT_BITS else nodata
        number = rounded_to(element, stored)
        with np.errstate(over="ignore"):
            below, above = (
                float(np.nextafter(number, rounded_to(element, end))) for end in (-np.inf, np.inf)
            )
    else:
        below, above = nodata - 1, nodata + 1
    is_held = [abs(each) < math.inf and holds(result, each) for each in (below, above)]
    return below if is_held[0] else above, above if is_held[1] else below


def selected(selector: Selector | None, element: Loadable, compared: Type) -> tuple[Value, Condition]:
    """Returns an element in the type that it is compared in, and whether it counts."""
    value = convert(element.load(0), compared)
    return value, not selector or selector.keeps(element, value)
