"""Runs a public function that is one operation on one array."""

from collections.abc import Callable
from typing import Any

from poolkit._frameworks.repeats import key_of, recall, remember
from poolkit._ops.arrays import Argument
from poolkit._problem import Extremum, Operation

Described = tuple[Argument, Operation]


def call(describe: Callable[..., Described], x: Any, out: Any, *arguments: Any) -> Any:
    """`describe(x, *arguments)` checks them, and is skipped when they have been seen before."""
    key = key_of(describe, x, arguments) if out is None else None
    known = None if key is None else recall(key)
    if known is None:
        source, operation = describe(x, *arguments)
        if key is None or source.array is not x:
            if isinstance(operation, Extremum) and len(operation.results) == 2:
                return source.apply_for_pair(operation, out)
            return source.apply(operation, out=out)
        known = remember(key, operation, x)
    results = known(x)
    return results[0] if len(results) == 1 else results
