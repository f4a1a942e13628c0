"""What every drop-in does around its filter: the call cache, errors, units, and `torch.compile`."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._api.units import carries_unit, difference, in_unit_of_result, rule_of, with_unit
from poolkit._arrays import Array
from poolkit._backends import call_cache
from poolkit.ndimage._bands import Filter, run
from poolkit.ndimage._elements import PARTS
from poolkit.ndimage._errors import ArgumentError
from poolkit.ndimage._output import Output, source_of

Parameters = ParamSpec("Parameters")

# The arguments whose elements the filters read with NumPy.
_TABLES = ("footprint", "structure", "weights")


class Task(NamedTuple):
    """What a drop-in makes of its arguments. The filter holds on to no input."""

    filter: Filter
    target: Output
    source: Argument
    masks: Sequence[Argument] = ()


def drop_in(parse: Callable[Parameters, Task], *, is_binary: bool = False) -> Callable[Parameters, Array]:
    """Makes a public function of one that parses its arguments.

    It raises `ArgumentError`s for poolkit's own checks, and gives a quantity's result its unit. A call with
    a table runs outside the graph of `torch.compile`, which cannot see an array's numbers. A binary function
    always has a table, and its result has no unit.
    """
    signature = inspect.signature(parse)
    names = list(signature.parameters)

    def perform(given: dict[str, Any], *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Array:
        x, others = given.get("input"), [each for name, each in given.items() if name != "input"]
        key = call_cache.key_of((parse, len(arguments), *keywords), [x], others)
        if key is not None and (known := call_cache.get(key)):
            return known(x)
        filter, target, source, masks = parse(*arguments, **keywords)
        # These two warn, and must do so every time.
        may_warn = target.dtype in PARTS or all(given.get(name) is not None for name in ("size", "footprint"))
        if key is not None and source.array is x and target.array is None and not (masks or may_warn):
            call_cache.put(key, _repeatable(filter, target, source))
        return run(filter, target, source, *masks)

    @functools.wraps(parse)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Array:
        given: dict[str, Any] = dict(zip(names, arguments, strict=False)) | keywords
        torch = sys.modules.get("torch")
        runner: Callable[..., Array] = perform
        if torch is not None and torch.compiler.is_dynamo_compiling():
            has_table = is_binary or any(given.get(name) is not None for name in _TABLES)
            runner = torch.compiler.disable(perform) if has_table else perform
        try:
            if not is_binary and carries_unit(given.get("input")):
                # A Gaussian with an `order` is a derivative. `output` is checked against the result's unit.
                rule = difference if np.any(given.get("order", 0)) else rule_of(parse)
                given = signature.bind(*arguments, **keywords).arguments
                given["input"] = in_unit_of_result(given["input"], rule)
                result = runner(given, **given)
                is_new = result is not given.get("output")
                return with_unit(lambda *_: result, given["input"], None, rule) if is_new else result
            return runner(given, *arguments, **keywords)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            raise ArgumentError(*error.args).with_traceback(error.__traceback__) from error.__cause__

    call.__signature__ = signature.replace(return_annotation=Array)  # type: ignore[attr-defined]
    return call


def binary_drop_in(parse: Callable[Parameters, Task]) -> Callable[Parameters, Array]:
    return drop_in(parse, is_binary=True)


def _repeatable(filter: Filter, target: Output, source: Argument) -> Callable[[Array], Array]:
    """Returns the call for any input with the source's traits, to be cached.

    Parsing takes longer than filtering a small image.
    """
    if filter.takes_out and source.order == tuple(range(len(source.shape))) and 0 not in source.shape:
        return filter.apply
    return lambda x: run(filter, target, source_of(x))
