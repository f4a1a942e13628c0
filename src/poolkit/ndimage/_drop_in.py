"""What every drop-in does around its filter: errors of SciPy's classes, units, and `torch.compile`."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from poolkit._api.units import carries_unit, with_unit

Parameters = ParamSpec("Parameters")

# The arguments whose elements the filters read with NumPy.
_TABLES = ("footprint", "structure", "weights")


class ArgumentError(ValueError, TypeError, RuntimeError):
    """A bad argument. SciPy raises one of these three classes, by no rule that a caller could follow."""


class AxisError(ArgumentError, np.exceptions.AxisError):
    """An axis that the input does not have."""


def drop_in(function: Callable[Parameters, Any], *, is_binary: bool = False) -> Callable[Parameters, Any]:
    """Makes the errors of poolkit's checks `ArgumentError`s, and gives a new result its input's unit.

    A call with a table runs outside the graph of `torch.compile`, which cannot see an array's numbers. A
    binary function always has a table, and its result has no unit.
    """
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Any:
        given, torch, filter = (
            dict(zip(names, arguments, strict=False)) | keywords,
            sys.modules.get("torch"),
            function,
        )
        if torch is not None and torch.compiler.is_dynamo_compiling():
            has_table = is_binary or any(given.get(name) is not None for name in _TABLES)
            filter = torch.compiler.disable(function) if has_table else function
        try:
            result = filter(*arguments, **keywords)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            raise ArgumentError(*error.args).with_traceback(error.__traceback__) from error.__cause__
        if is_binary or not carries_unit(given["input"]) or result is given.get("output"):
            return result
        return with_unit(lambda *_: result, given["input"], None)

    return call


def binary_drop_in(function: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    return drop_in(function, is_binary=True)
