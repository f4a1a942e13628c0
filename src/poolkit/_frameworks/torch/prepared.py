"""Operations on plain tensors with all but the addresses worked out beforehand, their gradients too."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit._buffers.torch import TORCH
from poolkit._frameworks.torch.autograd import needs_gradient
from poolkit._frameworks.torch.jacobians import Apply
from poolkit._frameworks.torch.plain import is_plain
from poolkit._primitives.evaluate import Call, Calls, prepare
from poolkit._primitives.rules import derivative, result_dtypes, saving_taps, transpose
from poolkit._problem import Extremum, Move, Operation, Total


def traits_of(x: Tensor) -> Hashable | None:
    return (x.shape, x.stride(), x.dtype, x.get_device(), needs_gradient(x)) if is_plain(x) else None


def prepare_for_tensors(apply: Apply, operation: Operation, inputs: Sequence[Tensor]) -> Call:
    """`apply` serves whatever is left to be worked out call by call."""
    if not needs_gradient(inputs[0]):
        return prepare(TORCH, operation, inputs)
    if isinstance(operation, (Extremum, Move)) or (isinstance(operation, Total) and operation.nodata is None):
        step = _Step(operation, inputs[0], apply)
        return lambda x: _record(x, step)
    return lambda x: apply(operation, (x,))


class _Step:
    """Both passes of an operation whose Jacobian is a single linear operation."""

    def __init__(self, operation: Operation, x: Tensor, apply: Apply) -> None:
        self.returned = len(result_dtypes(operation))
        self.forward = prepare(
            TORCH, saving_taps(operation) if isinstance(operation, Extremum) else operation, (x,)
        )
        self._transposed = transpose(derivative(operation), tuple(x.shape), TORCH.dtype(x), operation.order)
        self._apply = apply
        self._backwards = Calls()

    def backward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        key = tuple(map(traits_of, inputs))
        if None in key or needs_gradient(inputs[0]):
            return self._apply(self._transposed, inputs)
        call = self._backwards.get(key) or self._backwards.keep(key, prepare(TORCH, self._transposed, inputs))
        return call(*inputs)


class PreparedPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, step: _Step) -> tuple[Tensor, ...]:
        results = step.forward(x)
        context.step = step
        context.save_for_backward(*results[step.returned :])
        # Otherwise every backward pass fills a tensor of zeros for the indices.
        context.set_materialize_grads(False)
        return results[: step.returned]

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None if gradients[0] is None else context.step.backward(gradients[0], *context.saved_tensors)[
            0
        ], None


# `Function.apply` would first look for torch.func's tensors, and a plain one is none of them.
_record: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, PreparedPool).apply
