"""Connects an operation to PyTorch's backward and forward modes of differentiation."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from poolkit._arrays import TensorMeta
from poolkit._backends.call_cache import Call
from poolkit._backends.torch.plain import is_plain
from poolkit._backends.torch.tensors import Tensors
from poolkit._ops.base import Operation
from poolkit._ops.jacobian import pull_back, push_forward


def needs_gradient(tensor: Tensor) -> bool:
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    # `enable_grad` does not leave inference mode, which torch.compile cannot be asked about.
    return torch.compiler.is_dynamo_compiling() or not torch.is_inference_mode_enabled()


class Differentiable:
    """An operation on first inputs like `x`, which joins the backward graph when it is called."""

    def __init__(
        self, xp: Tensors, operation: Operation, x: Tensor, bind: Callable[[Operation], Call]
    ) -> None:
        """Prepares the operation. `bind` gives what computes its results, and derivatives run with `xp`."""
        self.xp, self.x = xp, TensorMeta("x", tuple(x.shape), xp.dtype(x))
        self.returned = len(operation.result_dtypes())
        self.operation = operation.for_training(any_extent=torch.compiler.is_exporting())
        self.compute = bind(self.operation)
        linear = self.operation.linearized()
        self._transposed = None
        if linear and not linear.is_composite:
            self._transposed = xp.applier(linear.transpose(self.x.shape, self.x.dtype))

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self._record(inputs[0], inputs)[: self.returned]

    def _record(self, primal: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Computes all results.

        Only the first is an output of the node, so that its hooks get one gradient.
        """
        others: list[Tensor] = []
        # A `Function` would hand the call to torch.func, which is at this level already, or has no part.
        return Pool.apply(primal, (self, inputs, others)), *others  # type: ignore[attr-defined]

    def with_tangent(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Computes the results, and the first one's forward-mode tangent.

        The node's own `jvp` would run with tangents switched off, which makes a jvp of a jvp zero.
        """
        xp, (primal, tangent) = self.xp, forward_ad.unpack_dual(inputs[0], level=0)
        values, *others = results = self._record(primal, inputs)
        terms = self.operation.jacobian(
            xp, self.x, self.operation.residuals(xp, (primal, *inputs[1:]), results)
        )
        # A tangent need not have its primal's dtype.
        pushed = push_forward(xp, terms, xp.astype(tangent, self.x.dtype), xp.dtype(values))
        return (forward_ad.make_dual(values, pushed, level=0), *others)[: self.returned]

    def pull_back(self, gradient: Tensor, residuals: Sequence[Tensor]) -> Any:
        if self._transposed:
            return self._transposed(gradient, *residuals)[0]
        self.xp.check_storage(gradient, *residuals)
        is_eager = not torch.is_grad_enabled() and all(map(is_plain, (gradient, *residuals)))
        if (
            is_eager
            and (fused := self.operation.fused_gradient(self.xp, self.x, residuals, gradient)) is not None
        ):
            return fused
        return pull_back(self.xp, self.operation.jacobian(self.xp, self.x, residuals), gradient, self.x)


class Pool(torch.autograd.function._SingleLevelFunction):
    """A node of one backward graph. torch.func's other levels are reached through the operator."""

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(
        context: Any, primal: Tensor, call: tuple[Differentiable, Sequence[Tensor], list[Tensor]]
    ) -> Any:
        step, inputs, others = call
        results = step.compute(primal, *inputs[1:])
        others += results[1:]
        # From the inputs as they were given, so that the backward pass has tangents too.
        residuals = step.operation.residuals(step.xp, inputs, results)
        context.save_for_backward(*residuals)
        context.step, context.has_saved = step, bool(residuals)
        context.set_materialize_grads(False)
        return results[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None
        # Asking for the saved tensors fails in a second backward pass, even if there are none.
        residuals = context.saved_tensors if context.has_saved else ()
        return context.step.pull_back(gradient, residuals), None
