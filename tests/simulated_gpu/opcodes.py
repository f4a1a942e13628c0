"""The table of instructions. An opcode must match a pattern in full, so no modifier is ever ignored."""

import functools
import re

from .faults import Fault

_TABLE = []


def instruction(pattern):
    """Registers `function(threads, *operands, **named groups)`. In the pattern, a dot is only a dot."""

    def register(function):
        _TABLE.append((re.compile(pattern.replace(".", r"\.")), function))
        return function

    return register


@functools.cache
def semantics_of(opcode):
    for pattern, function in _TABLE:
        if match := pattern.fullmatch(opcode):
            return functools.partial(function, **match.groupdict())
    raise Fault(f"unknown instruction {opcode}")


@instruction("trap")
def _trap(threads):
    """A GPU reports this at its next call, and its context is then lost."""
    raise RuntimeError("the kernel trapped")
