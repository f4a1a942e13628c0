"""Runs a public function that is one operation."""

from collections.abc import Callable, Sequence
from typing import Any

from poolkit._api.arrays import Argument, apply, checked
from poolkit._api.units import carries_unit, rule_of, with_unit
from poolkit._backends import call_cache
from poolkit._backends.memory import MemoryBackend
from poolkit._ops.base import Operation

Described = tuple[Operation, Sequence[Argument]]


def call(describe: Callable[..., Described], arrays: tuple[Any, ...], out: Any, *arguments: Any) -> Any:
    """Runs the operation that `describe(*arrays, *arguments)` returns, and gives its result.

    The parsing and planning are skipped if the call cache has seen the same arguments and kinds of array.
    """
    given = arrays if out is None else (*arrays, *out) if isinstance(out, (tuple, list)) else (*arrays, out)
    key = call_cache.key_of(describe if out is None else (describe, type(out)), given, arguments)
    known = None if key is None else call_cache.get(key)
    if known is None:
        if carries_unit(arrays[0], out):
            return _call_with_unit(describe, arrays, out, arguments)
        operation, inputs = describe(*arrays, *arguments)
        backend = inputs[0].backend
        if key is None or not all(each.array is array for each, array in zip(inputs, arrays, strict=True)):
            return apply(operation, *inputs, out=out)
        assert isinstance(backend, MemoryBackend)
        prepared = backend.prepare(operation, arrays, checked(operation, inputs, out))
        if operation.is_audited:
            prepared = _audited(prepared, backend, operation, len(arrays))
        known = call_cache.put(key, prepared)
    results = known(*given)
    return results[0] if len(results) == 1 else results


def _call_with_unit(
    describe: Callable[..., Described], arrays: tuple[Any, ...], out: Any, arguments: Sequence[Any]
) -> Any:
    def pool(x: Any, out: Any) -> Any:
        return call(describe, (x, *arrays[1:]), out, *arguments)

    return with_unit(pool, arrays[0], out, rule_of(describe))


def _audited(
    prepared: call_cache.Call, backend: MemoryBackend, operation: Operation, inputs: int
) -> call_cache.Call:
    return lambda *arrays: backend.audited(operation, arrays[:inputs], prepared(*arrays))
