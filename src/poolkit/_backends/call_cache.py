"""Caches what a call worked out, for the next call with the same arguments and kinds of array.

Checking arguments and planning take many times as long as pooling a small array.
"""

import enum
import math
import sys
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.extras import may_carry_extras
from poolkit._runtime import override

# Takes the inputs, and then any `out` arrays.
Call = Callable[..., Sequence[Array]]

# By an array's exact type: all that a call depends on, or None if it must take the long way every time.
TRAITS: dict[type, Callable[[Array], Hashable | None]] = {}

# Arguments of these types can be keys as they are. A backend may add its own.
PLAIN_ARGUMENTS: set[type] = {type(None), bool, int, str, type}

_MOST_CALLS = 1024

# An entry whose key is new is dropped after this many more of its kind, and stays only if it is made again.
# Shapes that never recur then evict no others, and are freed before Python's collector has to visit them.
_MOST_NEWCOMERS, _MOST_SEEN = 32, 1 << 14

# The most elements of an argument that is kept in a key. Beside pooling by a larger footprint, parsing is
# quick.
_LONGEST_ARGUMENT = 1 << 14

Entry = TypeVar("Entry")

# Most entries are of type `Call`.
_calls: dict[Hashable, Any] = {}
get = _calls.get
_newcomers: deque[Hashable] = deque()
_seen: set[int] = set()  # the hashes of keys


def put(key: Hashable, call: Entry) -> Entry:
    """Stores an entry, and returns it. A full cache is emptied first, which costs no compilation."""
    if len(_calls) >= _MOST_CALLS:
        _calls.clear()
    _calls[key] = call
    if (number := hash(key)) not in _seen:
        if len(_seen) >= _MOST_SEEN:
            _seen.clear()
        _seen.add(number)
        _newcomers.append(key)
        if len(_newcomers) > _MOST_NEWCOMERS:
            _calls.pop(_newcomers.popleft(), None)
    return call


def key_of(function: object, arrays: Sequence[Array], arguments: Sequence[Any] = ()) -> Hashable | None:
    """Returns a call's key in the cache, or None if the call cannot be cached."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return None
    if (key := typed_key(arguments) if arguments else ()) is None:
        return None
    for array in arrays:
        if (traits := TRAITS.get(type(array), _traits_of_other)(array)) is None:
            return None
        key = key, traits
    return function, override(), key


def remembered(parse: Callable[..., Entry], arrays: Sequence[Array], *arguments: Any) -> Entry:
    """Returns `parse(*arrays, *arguments)`, from the cache if it can. The result must hold no array."""
    key = key_of(parse, arrays, arguments)
    if key is None:
        return parse(*arrays, *arguments)
    return get(key) or put(key, parse(*arrays, *arguments))


def _traits_of_other(array: object) -> Hashable | None:
    """Returns the traits of a subclass of `ndarray`, such as a memory map.

    The key holds the class, so each is checked once, and may be refused then.
    """
    kind: Any = type(array)
    return (
        (kind, TRAITS[np.ndarray](array))
        if isinstance(array, np.ndarray) and not may_carry_extras(array)
        else None
    )


def typed_key(values: Sequence[Any], depth: int = 2) -> Hashable | None:
    """Returns a key of the values together with their types, since 2.0 equals 2 and yet is no window."""
    types = tuple(map(type, values))
    if PLAIN_ARGUMENTS.issuperset(types):
        return tuple(values), types
    parts = list(values)
    for place, value in enumerate(values):
        if types[place] in PLAIN_ARGUMENTS:
            continue
        if depth and isinstance(value, (tuple, list, range)) and not value[_LONGEST_ARGUMENT:]:
            parts[place] = typed_key(value, depth - 1)
        elif isinstance(value, (float, np.number, np.bool_, np.str_, np.dtype, enum.Enum)):
            parts[place] = value if value == value else math.nan  # One NaN object is found again.
        elif types[place] is np.ndarray and value.size <= _LONGEST_ARGUMENT and value.dtype.kind in "biuf":
            parts[place] = value.shape, value.dtype, value.tobytes()
        else:
            parts[place] = None
        if parts[place] is None:
            return None
    return tuple(parts), types
