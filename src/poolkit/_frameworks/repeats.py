"""Remembers what a call worked out, for the next one with the same arguments and the same kind of array.

Checking and translating arguments takes several times as long as pooling a small array.
"""

import functools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._buffers import Array
from poolkit._buffers.numpy import NUMPY
from poolkit._primitives.evaluate import Call, Calls, prepare
from poolkit._problem import Operation
from poolkit._targets import host_override


class Kind(NamedTuple):
    traits: Callable[[Array], Hashable | None]  # all that a prepared call depends on, if one may be used
    prepare: Callable[[Operation, Sequence[Array]], Call]


# By the array's exact type. PyTorch's are added along with the rest of its support.
KINDS: dict[type, Kind] = {
    np.ndarray: Kind(operator.attrgetter("shape", "strides", "dtype"), functools.partial(prepare, NUMPY))
}

_IMMUTABLE = frozenset({type(None), bool, int, float, str, type})

_calls = Calls()
recall = _calls.get


def key_of(function: Hashable, x: Array, arguments: tuple[Any, ...]) -> Hashable | None:
    """None for a call that must take the long way every time."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return None
    kind = KINDS.get(type(x))
    traits = kind and kind.traits(x)
    spelled = traits and _spelled(arguments, 2)
    return spelled and (function, traits, spelled, host_override())


def remember(key: Hashable, operation: Operation, x: Array) -> Call:
    return _calls.keep(key, KINDS[type(x)].prepare(operation, (x,)))


def _spelled(values: Sequence[Any], depth: int) -> Hashable | None:
    """With their types, since 2.0 equals 2 and yet is no window."""
    types = tuple(map(type, values))
    if _IMMUTABLE.issuperset(types):
        return tuple(values), types
    parts = list(values)
    for place, value in enumerate(values):
        if types[place] not in _IMMUTABLE:
            parts[place] = _spelled(value, depth - 1) if depth and isinstance(value, (tuple, list)) else None
            if parts[place] is None:
                return None
    return tuple(parts), types
