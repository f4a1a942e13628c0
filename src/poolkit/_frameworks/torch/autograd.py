"""Connects an operation to PyTorch's backward and forward modes of differentiation."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from poolkit._buffers.torch import TORCH
from poolkit._frameworks.torch.jacobians import Apply, Jacobian, residuals
from poolkit._primitives.rules import saving_taps
from poolkit._problem import Extremum, Operation


def needs_gradient(tensor: Tensor) -> bool:
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    # `enable_grad` does not leave inference mode, which torch.compile cannot be asked about.
    return torch.compiler.is_dynamo_compiling() or not torch.is_inference_mode_enabled()


def differentiated(
    operation: Operation, inputs: Sequence[Tensor], compute: Apply, apply: Apply, *, is_dual: bool = False
) -> tuple[Tensor, ...]:
    """The results of `compute`, in the backward graph and, if the first input `is_dual`, with a tangent.

    Derivatives run their operations with `apply`.
    """
    training, wanted = operation, 1
    if isinstance(operation, Extremum):
        if "values" not in operation.results:
            return compute(operation, inputs)
        training, wanted = _saving_winners(operation), len(operation.results)
    if not is_dual:
        return _record(inputs[0], training, inputs, compute, apply)[:wanted]

    # Not the Function's own `jvp`: that runs with tangents switched off, which makes a jvp of a jvp zero.
    primal, tangent = forward_ad.unpack_dual(inputs[0], level=0)
    assert tangent is not None
    values, *others = results = _record(primal, training, inputs, compute, apply)
    saved = residuals(training, (primal, *inputs[1:]), results)
    jacobian = Jacobian(training, tuple(primal.shape), TORCH.dtype(primal), saved, apply)
    # A tangent need not have its primal's dtype.
    dual = forward_ad.make_dual(values, jacobian.push_forward(tangent.to(primal.dtype)), level=0)
    return (dual, *others)[:wanted]


def _saving_winners(operation: Extremum) -> Extremum:
    # The taps' dtype depends on the window, which would tie an exported adaptive pool to a range of sizes.
    if isinstance(operation.pooling.taps, torch.SymInt) and torch.compiler.is_exporting():
        return operation if "taps" in operation.results else operation._replace(results=("values", "indices"))
    return saving_taps(operation)


class Pool(torch.autograd.Function):
    """A node of one backward graph. torch.func's other levels are reached through the operator."""

    @staticmethod
    def forward(
        context: Any,
        primal: Tensor,
        operation: Operation,
        inputs: Sequence[Tensor],
        compute: Apply,
        apply: Apply,
    ) -> tuple[Tensor, ...]:
        results = compute(operation, (primal, *inputs[1:]))
        context.call = (operation, tuple(primal.shape), TORCH.dtype(primal), apply)
        # From the inputs as they were given, so that the backward pass has tangents too.
        context.save_for_backward(*residuals(operation, inputs, results))
        # Otherwise every backward pass fills a tensor of zeros for the taps.
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        operation, shape, dtype, apply = context.call
        jacobian = Jacobian(operation, shape, dtype, context.saved_tensors, apply)
        return None if gradients[0] is None else jacobian.pull_back(gradients[0]), None, None, None, None


# `Function.apply` would hand the call to torch.func, which has already dispatched to this level.
_record: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, Pool).apply
