"""Frozen dataclasses that are quick to define."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: Class) -> Class:
    """Makes a frozen dataclass that shares three methods with the others.

    `dataclass` would compile those for each class, and importing poolkit would take a fifth longer.
    """
    described: Any = kind
    described.__doc__ = kind.__doc__ or kind.__name__  # Or else one is made from the signature.
    described.__repr__ = _repr
    if described.__eq__ is object.__eq__:
        described.__eq__, described.__hash__ = _equals, _hash
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(described)
    return kind


def _equals(one: object, other: object) -> bool:
    return type(one) is type(other) and vars(one) == vars(other)


def _hash(instance: object) -> int:
    return hash(tuple(vars(instance).values()))


def _repr(instance: object) -> str:
    fields = ", ".join(f"{name}={value!r}" for name, value in vars(instance).items())
    return f"{type(instance).__name__}({fields})"
