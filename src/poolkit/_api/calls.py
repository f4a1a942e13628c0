"""Runs a public function that is one operation."""

from collections.abc import Callable, Sequence
from typing import Any

from poolkit._api.arrays import Argument, apply, checked
from poolkit._backends import call_cache
from poolkit._backends.memory import MemoryBackend
from poolkit._ops.base import Operation

Described = tuple[Operation, Sequence[Argument]]


def call(describe: Callable[..., Described], arrays: tuple[Any, ...], out: Any, *arguments: Any) -> Any:
    """`describe(*arrays, *arguments)` parses them, and is skipped when they have been seen before."""
    given = arrays if out is None else (*arrays, *out) if isinstance(out, (tuple, list)) else (*arrays, out)
    key = call_cache.key_of(describe if out is None else (describe, type(out)), given, arguments)
    known = None if key is None else call_cache.get(key)
    if known is None:
        operation, inputs = describe(*arrays, *arguments)
        backend = inputs[0].backend
        if key is None or not all(each.array is array for each, array in zip(inputs, arrays, strict=True)):
            return apply(operation, *inputs, out=out)
        assert isinstance(backend, MemoryBackend)
        known = call_cache.put(key, backend.prepare(operation, arrays, checked(operation, inputs, out)))
    results = known(*given)
    return results[0] if len(results) == 1 else results
