"""The nodes that stand in the backward graph for those of PyTorch's pools, and behave as they do.

PyTorch's node keeps the pool's input, and for a maximum its indices. `LeanPool` keeps only each winner's tap.
In an ordinary backward pass it runs poolkit's kernel. When that pass is traced, transformed or differentiated
again, it calls the operator that PyTorch's node would, so that all that follows is PyTorch's.
"""

# mypy: allow-untyped-calls

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit._backends.torch import TORCH
from poolkit._backends.torch.plain import is_plain
from poolkit._ops.base import Operation
from poolkit._ops.equivalents import indices_at
from poolkit.torch._aten import FAILURES, Operator
from poolkit.torch._formats import row_major
from poolkit.torch._graphs import packing_hook


class Recorded:
    """A pool that joins the backward graph, for plain tensors like `x`."""

    def __init__(self, operator: Operator, pool: Operation, x: Tensor, arguments: Sequence[Any]) -> None:
        training: Any = pool.for_training()
        self.operator, self.arguments = operator, operator.with_defaults(arguments)
        self.pooling, self.returned = training.pooling, len(pool.result_dtypes())
        self.shape, self.dtype, self.device = tuple(x.shape), x.dtype, x.device
        self.strides = torch.empty_like(x, device="meta").stride()
        self._compute = TORCH.bind((training,), (x,), ())
        transposed = training.linearized().transpose(self.shape, TORCH.dtype(x))
        self._transposed = transposed.replace(order=operator.gradient_order(x))
        self._hollow = x.detach().new_zeros(()).expand(self.shape)

    def __call__(self, x: Tensor) -> Sequence[Tensor]:
        values, *others = self._compute(x)
        indices, taps = others[: self.returned - 1], others[self.returned - 1 :]
        # Saving these makes a change in place the error that it is in PyTorch, where no hook saves a copy.
        versions = [] if packing_hook() else [self._emptied(each.detach()) for each in (x, *indices)]
        values = LeanPool.apply(x, self, (values, taps, versions))
        # Unlike a view, this neither keeps `x` alive nor loses its place in the graph when `x` is changed.
        # Being younger than the node, it runs before it, so second derivatives add up in PyTorch's order.
        values.grad_fn.edge = self._emptied(torch.ops.aten._unsafe_view.default(x, self.shape))
        return values, *indices

    def _emptied(self, alias: Tensor) -> Tensor:
        """Frees a tensor's memory, but keeps its version counter and its place in the graph."""
        alias.data = self._hollow
        return alias

    def pull_back(self, gradient: Tensor, taps: Sequence[Tensor], edge: Tensor) -> Any:
        if is_plain(gradient) and all(map(is_plain, taps)) and not torch.is_grad_enabled():
            with contextlib.suppress(*FAILURES):
                return TORCH.apply(self._transposed, (gradient, *taps))[0]
        x = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)
        if torch.is_grad_enabled():
            # The gradient must depend on the input, with a derivative of 0, or else that counts as unused.
            x.copy_(edge)
        indices = [indices_at(TORCH, self.pooling, self.shape, each) for each in taps]
        return self.operator.pull_back(gradient, x, self.arguments, indices)


class LeanPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, pool: Recorded, computed: tuple[Any, ...]) -> Any:
        values, taps, versions = computed
        context.pool, context.taps = pool, len(taps)
        context.save_for_backward(*taps, *versions)
        context.set_materialize_grads(False)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        taps = context.saved_tensors[: context.taps]
        return None if gradient is None else context.pool.pull_back(gradient, taps, context.edge), None, None


class GlobalMean(torch.autograd.Function):
    """The node of an adaptive mean with one bin.

    PyTorch makes that a plain `mean`, whose gradient only repeats the upstream one.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, mean: Operation) -> Any:
        context.shape, context.count = x.shape, math.prod(x.shape[axis] for axis in mean.coupled_axes)
        context.is_restrided = mean.order != row_major(x)
        context.set_materialize_grads(False)
        return TORCH.apply(mean, (x,))[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None
        # A channels-last result is the mean with other strides, and undoing that makes a row-major copy.
        if context.is_restrided:
            gradient = gradient.clone(memory_format=torch.contiguous_format)
        return gradient.expand(context.shape) / context.count, None
