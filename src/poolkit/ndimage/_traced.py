"""Ranks under `torch.jit.trace`, where they follow a size that is worked out from the input's shape."""

# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import torch
from torch import Tensor

from poolkit._backends.torch.traced import TracedInt, as_operand


def percentile_rank(share: float, taps: int) -> int:
    count = as_operand(taps)
    assert isinstance(count, Tensor)
    return TracedInt((count.double() * share / 100).long().minimum(count - 1))


def connect_rank(result: Tensor, rank: int, taps: int) -> None:
    """Makes `q` follow the rank and the taps, in the traced call of a quantile that gave `result`."""
    aim, last = [_as_float(each) for each in (2 * rank + 1, 2 * (taps - 1))]
    q = (aim / last).clamp(max=1)
    graph, call = torch._C._get_tracing_state().graph(), torch._C._get_value_trace(result).node()
    number = graph.insertNode(graph.create("aten::Float", [torch._C._get_value_trace(q)], 1))
    call.moveAfter(number)
    names = [each.name for each in torch._C.parse_schema(call.schema()).arguments]
    call.replaceInput(names.index("q"), number.output().setType(torch._C.FloatType.get()))


def _as_float(number: int) -> Tensor:
    return torch.zeros((), dtype=torch.float64) + as_operand(number)
