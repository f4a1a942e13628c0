"""Detects the mask or the unit that an array may carry, by its attributes alone."""

import inspect
import numbers
import os
import sys
import warnings
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def may_carry_extras(array: object) -> bool:
    """Whether arrays of this class can have a mask or a unit, and so must each be checked."""
    return any(hasattr(array, name) for name in ("mask", "unit", "units"))


def check_extras(name: str, *layers: Any) -> str | None:
    """Checks an array and those that it wraps. It refuses a mask, and warns of a unit, which it returns."""
    for layer in layers:
        refuse_mask(name, layer)
    unit = next(filter(None, map(unit_of, layers)), None)
    if unit:
        warn(f"{name} has the unit {unit}, which a new result does not keep; pass its bare values")
    return unit


def refuse_mask(name: str, array: Any) -> None:
    if _has_mask(array) or _has_missing_values(array):
        raise TypeError(
            f"{name} is a masked array or holds one ({type(array).__name__}), whose mask would be lost; "
            "fill what is missing with one value, and pass that as nodata"
        )


def computed(name: str, constant: Any) -> Any:
    """Computes lazy weights or heights, and refuses a mask, which `numpy.asarray` would drop in silence."""
    constant = constant.compute() if hasattr(type(constant), "__dask_graph__") else constant
    refuse_mask(name, constant)
    return constant


def refuse_unit(name: str, constant: Any) -> None:
    """Refuses weights or heights that are a quantity.

    An array whose unit is only a label passes, since it cannot be converted.
    """
    if hasattr(type(constant), "to") and (unit := unit_of(constant)):
        raise TypeError(
            f"{name} has the unit {unit}, which would be disregarded; convert it, and pass its bare values"
        )


def unit_of(array: Any) -> str | None:
    for name in ("unit", "units"):
        unit = getattr(array, name, None)
        # A table answers with its column or entry of that name.
        if not (unit is None or isinstance(unit, numbers.Number) or getattr(unit, "ndim", None) is not None):
            return None if str(unit) in ("", "1", "dimensionless") else str(unit)
    return None


def warn(message: str) -> None:
    """Issues a warning at the line that called poolkit."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def _has_mask(array: Any) -> bool:
    # A static look-up, since a table or a DataArray would offer a column of that name.
    if inspect.getattr_static(array, "mask", None) is None:
        return hasattr(type(array), "get_mask")
    # pandas has a method of that name, and netCDF a flag that says whether reading gives a masked array.
    return not (array.mask is None or array.mask is False or callable(array.mask))


def _has_missing_values(array: Any) -> bool:
    """Whether a pandas or Arrow array has missing values, which NumPy would see as NaN or None."""
    if hasattr(type(array), "null_count"):
        return bool(
            np.any(np.asarray(array.null_count() if callable(array.null_count) else array.null_count))
        )
    if not hasattr(type(array), "isna"):
        return False
    dtypes = [array.dtype] if hasattr(type(array), "dtype") else array.dtypes
    return any(hasattr(dtype, "na_value") for dtype in dtypes) and bool(np.asarray(array.isna()).any())
