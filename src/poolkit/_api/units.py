"""Pools the quantities of astropy and Pint: their numbers are pooled, and the result gets the right unit."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit._backends.array_likes import first_read

Describer = TypeVar("Describer", bound=Callable[..., Any])

# Maps a quantity of 1 in the input's unit to a quantity in the result's unit.
UnitRule = Callable[[Any], Any]

_RULES: dict[object, UnitRule] = {}


def same(one: Any) -> Any:
    return one


def difference(one: Any) -> Any:
    """Gives the unit of a difference.

    It is the input's, unless that has an offset (degrees Celsius) or is logarithmic (magnitudes).
    """
    return one - one


def squared_difference(one: Any) -> Any:
    return (one - one) ** 2


def total(one: Any) -> Any:
    """Refuses a unit that addition changes. Pint itself refuses to add temperatures with an offset."""
    if _unit(one + one) != _unit(one):
        raise TypeError(f"x has the unit {_unit(one)}, which a sum does not keep; convert it to a linear one")
    return one


def gives_unit(rule: UnitRule) -> Callable[[Describer], Describer]:
    """Marks the function that describes a call, if its result's unit is not simply the input's."""

    def mark(describe: Describer) -> Describer:
        _RULES[describe] = rule
        return describe

    return mark


def rule_of(describe: object) -> UnitRule:
    return _RULES.get(describe, same)


def carries_unit(x: Any, out: Any = None) -> bool:
    """Whether `x` is or reads a quantity, and its result is to be one. A plain `out` takes only numbers."""
    return _is_quantity(_like(x)) and (out is None or _is_quantity(_first(out)))


def magnitude(x: Any) -> Array:
    """Returns the numbers of a quantity, without a copy. Anything else is returned as it is."""
    if _is_pint(x):
        return x.magnitude
    if _is_quantity(x):
        return x.value
    return x if (like := _like(x)) is x else _Magnitudes(x, _unit(like))


class _Magnitudes:
    """Wraps a store that reads quantities, so that it reads their bare numbers."""

    def __init__(self, source: Any, unit: Any) -> None:
        self.source, self.unit_read = source, unit
        self.shape, self.dtype, self.chunks = source.shape, source.dtype, getattr(source, "chunks", None)

    def __getitem__(self, region: Any) -> Array:
        part = self.source[region]
        return magnitude(part if _unit(part) == self.unit_read else part.to(self.unit_read))


def _like(x: Any) -> Any:
    """Returns an empty quantity for a store that reads quantities, and anything else as it is."""
    if backend_of(x) is not None or not ("pint" in sys.modules or "astropy.units" in sys.modules):
        return x
    read = first_read(x, empty=True)
    return read if _is_quantity(read) else x


def with_unit(pool: Callable[[Array, Any], Any], x: Any, out: Any, rule: UnitRule = same) -> Any:
    """Calls `pool(x, out)` on the bare numbers, and gives the result its unit.

    Every array of a list gets the unit, but only the first of a tuple, whose second holds indices.
    """
    like = _like(x)
    unit = _unit(rule(_quantity(like, 1.0, _unit(like))))
    if out is None:
        result = pool(magnitude(x), None)
        if isinstance(result, list):
            return [_quantity(like, level, unit) for level in result]
        return _with_first(result, _quantity(like, _first(result), unit))
    given = _first(out)
    if _is_pint(given) != _is_pint(like) or _unit(given) != unit:
        raise ValueError(f"out has the unit {_unit(given)}, but the result has {unit}; pass an out in that")
    return _with_first(pool(magnitude(x), _with_first(out, magnitude(given))), given)


def in_unit_of_result(x: Any, rule: UnitRule) -> Any:
    """Gives a quantity's numbers the unit that the rule makes of theirs. A store is returned as it is."""
    return with_unit(lambda numbers, _: numbers, x, None, rule) if _is_quantity(x) else x


def _first(arrays: Any) -> Any:
    return arrays[0] if isinstance(arrays, (tuple, list)) and arrays else arrays


def _with_first(arrays: Any, first: Any) -> Any:
    return (first, *arrays[1:]) if isinstance(arrays, (tuple, list)) else first


def _is_pint(x: Any) -> bool:
    pint = sys.modules.get("pint")
    return pint is not None and isinstance(x, pint.facets.plain.PlainQuantity)


def _is_quantity(x: Any) -> bool:
    astropy = sys.modules.get("astropy.units")
    return _is_pint(x) or (astropy is not None and isinstance(x, astropy.Quantity))


def _unit(quantity: Any) -> Any:
    return quantity.units if _is_pint(quantity) else quantity.unit


def _quantity(like: Any, numbers: Any, unit: Any) -> Any:
    """Wraps numbers, without a copy, in a quantity of the same library and registry as `like`."""
    if _is_pint(like):
        return type(like)(numbers, unit)
    astropy = sys.modules["astropy.units"]
    return astropy.Quantity(numbers, unit, dtype=None, copy=isinstance(numbers, float), subok=True)
