"""Integers that `torch.jit.trace` follows.

The tracer turns each extent into a tensor, so that a trace serves other sizes. Checking arguments needs
integers, so these are both: the checks see the value, and the trace gets the tensor.
"""

# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class TracedInt(int):
    tensor: Tensor

    def __new__(cls, tensor: Tensor) -> "TracedInt":
        # The tracer would warn that the value becomes a constant.
        state = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)
        try:
            number = super().__new__(cls, operator.index(tensor))
        finally:
            torch._C._set_tracing_state(state)
        number.tensor = tensor if tensor.dtype == torch.int64 else tensor.long()
        return number

    def __abs__(self) -> int:
        return TracedInt(self.tensor.abs())


def _traced(name: str) -> Callable[[TracedInt, Any], Any]:
    def method(number: TracedInt, other: Any) -> Any:
        if isinstance(other, int) and torch.jit.is_tracing():
            return TracedInt(getattr(number.tensor, name)(as_operand(other)))
        return getattr(int, name)(number, other)

    return method


for _name in ("add", "sub", "mul", "floordiv", "radd", "rsub", "rmul", "rfloordiv"):
    setattr(TracedInt, f"__{_name}__", _traced(f"__{_name}__"))


def as_integer(value: Any) -> int:
    if isinstance(value, Tensor):
        return TracedInt(value)
    return value if isinstance(value, TracedInt) else operator.index(value)


def as_operand(number: int) -> int | Tensor:
    """Returns a `TracedInt`'s tensor, since arithmetic with tensors would take the integer for a constant."""
    return number.tensor if isinstance(number, TracedInt) else number


def connect(result: Tensor, arguments: Sequence[Any]) -> None:
    """Puts the traced integers in place of their values, in the traced call that gave `result`."""
    call = torch._C._get_value_trace(result).node()
    if call.kind() == "prim::ListUnpack":
        call = call.input().node()
    _connect(call, arguments)


def _connect(node: Any, inputs: Sequence[Any]) -> None:
    for place, given in enumerate(inputs):
        if isinstance(given, (tuple, list)):
            _connect(node.inputsAt(place).node(), given)
        elif isinstance(given, TracedInt):
            graph = torch._C._get_tracing_state().graph()
            number = graph.create("aten::Int", [torch._C._get_value_trace(given.tensor)], 1).insertBefore(
                node
            )
            node.replaceInput(place, number.output().setType(torch._C.IntType.get()))
