"""The value that marks missing elements. Kernels take its bits as parameters, so one serves every value."""

import math
from typing import NamedTuple

from poolkit._lang import Parameter, Type, Value, rounded_to


class NodataMarker(NamedTuple):
    is_nan: bool
    values: tuple[Parameter, ...]  # in each type that the reducer holds it in

    def value(self, element: Type) -> Value:
        return next(value for value in self.values if value.element == element).get()

    def is_data(self, value: Value) -> Value:
        """`value` may be wider than it was stored, since the marker is rounded to the stored type first."""
        return value.equals(value) if self.is_nan else value.differs(self.value(value.type))


def nodata_marker(nodata: float | None, stored: Type, *others: Type) -> NodataMarker | None:
    if nodata is None:
        return None
    number = float(rounded_to(stored, nodata)) if stored.is_float else nodata
    return NodataMarker(math.isnan(number), tuple(Parameter(number, each) for each in (stored, *others)))
