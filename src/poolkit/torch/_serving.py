"""The places at which poolkit stands in for PyTorch's kernels, and how it serves a call at each.

A pool is overridden twice. Above autograd, poolkit records a node of its own, which saves less, and gives a
compiler its operators. But a dispatch mode, a tensor subclass, a transform, a tracer or a checkpoint must see
PyTorch's operator and node. Their calls pass through, and are served at the device's key, as are the
operators that PyTorch's nodes call in the backward pass.
"""

# mypy: allow-untyped-calls

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    _dispatch_keys,
)
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from poolkit._backends.call_cache import Call
from poolkit._backends.torch import TORCH
from poolkit._backends.torch.autograd import needs_gradient
from poolkit._backends.torch.plain import plain_traits, traits
from poolkit._backends.torch.tensors import is_strided
from poolkit._geometry import extents_of
from poolkit._ops.base import Operation
from poolkit._ops.indexed import Scatter
from poolkit.torch._aten import INVALID, SPECIAL, Declined
from poolkit.torch._compilers import compiler
from poolkit.torch._graphs import is_checkpointing
from poolkit.torch._nodes import GlobalMean, Recorded
from poolkit.torch._overrides import Kernel, Override, Verdict, is_tracing, judged, unwrapped
from poolkit.torch._zeros import prepare_maximum


class AboveAutograd(Override):
    def _verdict(self, *arguments: Any) -> Verdict:
        x = arguments[0]
        kind = plain_traits(x)
        if kind is None:
            return self._judge_special(x, arguments[1:])
        # A compiled program enters forward mode without telling `forward_ad`.
        if forward_ad.unpack_dual(x, level=0).tangent is not None:
            return None
        if not _is_recorded(x):
            return self._remembered(kind, self._prepare, arguments)
        if is_tracing() or is_checkpointing():
            return None
        return self._remembered((kind, Recorded), self._prepare_recorded, arguments)

    def _prepare(self, x: Tensor, *arguments: Any) -> Call:
        operation = self._describe(x, arguments)
        if self.operator.returns_maxima_alone and x.is_floating_point():
            return prepare_maximum(operation, x, self.operator.overlap(arguments))
        return TORCH.bind((operation,), (x,), ())

    def _prepare_recorded(self, x: Tensor, *arguments: Any) -> Call:
        operation = self._describe(x, arguments)
        if self.operator.is_global_mean(arguments):
            return lambda x: (GlobalMean.apply(x, operation),)
        return Recorded(self.operator, operation, x, arguments)

    def _judge_special(self, x: Tensor, arguments: Sequence[Any]) -> Verdict:
        whole = unwrapped(x)
        if type(whole) is not FunctionalTensor or compiler() is None:
            return None if is_strided(whole) else SPECIAL
        if self.operator.is_global_mean(arguments) and x is not whole:
            return None
        return judged(self._prepare_for_compiler, (x, *arguments))

    def _prepare_for_compiler(self, x: Tensor, *arguments: Any) -> Call:
        operation = self._describe(x, arguments)
        if self.operator.is_global_mean(arguments) and _is_recorded(x):
            return lambda x: (GlobalMean.apply(x, operation),)
        returned = len(operation.result_dtypes())
        if self.operator.returns_maxima_alone and x.is_floating_point() and not _is_recorded(x):
            operation = operation.for_training()  # for the first of two zeros
        return lambda x: TORCH.apply(operation, (x,))[:returned]

    def _shortcut(self, x: Tensor, arguments: Sequence[Any]) -> Kernel:
        key = f"{'Autograd' * _is_recorded(x)}{x.device.type.upper()}"
        kernel = self.stocks.get((self.operator.inner_name, key))
        if kernel is None or self.operator.is_global_mean(arguments):
            return self.stock
        return (lambda *given: kernel(*given)[0]) if self.operator.returns_maxima_alone else kernel


class OnDevice(Override):
    """The last kernel that a call can reach. Its tensors have memory, and nothing records what it does."""

    def _verdict(self, *arguments: Any) -> Verdict:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if not all(map(is_strided, tensors)):
            return SPECIAL
        kind = tuple([(_dispatch_keys(each).raw_repr(), traits(each)) for each in tensors])
        return self._remembered(kind, self._prepare, arguments)

    def _prepare(self, x: Tensor, *arguments: Any) -> Call:
        operation = self._describe(x, arguments)
        if not self.operator.is_unpool:
            return TORCH.bind((operation,), (x,), ())
        unpool = TORCH.bind((operation,), (x, arguments[0]), ())

        def call(x: Tensor, indices: Tensor) -> Sequence[Tensor]:
            # The kernel checks the rest of the range, but would skip -1.
            if x.is_cuda:
                torch._assert_async(indices.amin() >= 0)
            elif indices.amin() < 0:
                raise IndexError("indices holds a negative number")
            return unpool(x, indices)

        return call

    def _count(self, outcome: str) -> None:
        # Each pixel shuffle is the other's gradient.
        if not self.operator.is_shuffle or torch._C._current_graph_task_id() < 0:
            super()._count(outcome)


class GradientOnDevice(OnDevice):
    """Stands in for `operator.backward_name`. Its calls are not counted.

    A mean's gradient is served where the mean is. A maximum's is served only to make it deterministic.
    """

    _input = 1
    _returns_indices = False

    def _prepare(self, gradient: Tensor, *arguments: Any) -> Call:
        if self.operator.is_maximum and not torch.are_deterministic_algorithms_enabled():
            raise Declined("no faster from indices")
        x, *settings = arguments
        indices = [settings.pop()] if self.operator.is_maximum else []
        if self.operator.is_adaptive:
            settings = [gradient.shape[-self.operator.rank :]]
        pool, order = self._describe(x, settings), self.operator.gradient_order(x)
        axes, shape = pool.coupled_axes, tuple(x.shape)
        wanted = [(x.device, pool.result_shape([shape]), dtype) for dtype in (x.dtype, torch.int64)]
        given = [(each.device, tuple(each.shape), each.dtype) for each in (gradient, *indices)]
        if given != wanted[: len(given)] or not x.is_floating_point():
            raise Declined(INVALID)
        if indices:
            transposed: Operation = Scatter(axes, extents_of(shape, axes), True, order)
        else:
            transposed = pool.transpose(shape, TORCH.dtype(x)).replace(order=order)
        spread = TORCH.bind((transposed,), (gradient, *indices), ())
        return lambda gradient, _, *indices: spread(gradient, *indices)

    def _count(self, outcome: str) -> None:
        pass


def _is_recorded(x: Tensor) -> bool:
    """Whether a call joins the backward graph. A composite operator may also be called below autograd."""
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
    return needs_gradient(x) and not is_excluded(DispatchKey.AutogradFunctionality)
