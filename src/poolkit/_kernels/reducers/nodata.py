"""The value that marks missing elements. Kernels take its bits as parameters, so one serves every value."""

from typing import Literal

from poolkit._lang import Type, Value, bitcast, parameter, signed

Skipping = Literal["nothing", "nan", "value"]


def nodata_value(element: Type) -> Value:
    return bitcast(parameter(("nodata", element), signed(element.bits)), element)


def is_data(value: Value, skipping: Skipping) -> Value:
    """`value` may be wider than it was stored, since the plan rounds nodata to the stored type first."""
    return value.equals(value) if skipping == "nan" else value.differs(nodata_value(value.type))
