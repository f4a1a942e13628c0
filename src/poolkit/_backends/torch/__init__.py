"""PyTorch's operators and autograd.

Plain tensors go straight to the kernels. Everything that PyTorch must see (tracing, compiling, torch.func,
forward-mode gradients, modes and subclasses) goes through a registered operator. Both record the same node.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from poolkit._backends import call_cache
from poolkit._backends.call_cache import Call
from poolkit._backends.outputs import check_out
from poolkit._backends.torch.autograd import Differentiable, needs_gradient
from poolkit._backends.torch.operators import OPERATORS
from poolkit._backends.torch.plain import PLAIN_TYPES, guard, is_watched, plain_traits
from poolkit._backends.torch.tensors import Tensors
from poolkit._ops.base import Operation
from poolkit._runtime import Override, override


class Torch(Tensors):
    def apply(
        self, operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        if call := self._cached(operation, inputs, out):
            return call(*inputs, *out)
        if not out:
            return OPERATORS.apply(operation, inputs)
        _refuse_gradients(*inputs, *out)
        results = OPERATORS.apply(operation, inputs)
        # `copy_` would broadcast and convert in silence.
        check_out([self.meta("out", each) for each in out], [self.meta("", each)[1:] for each in results])
        return tuple([out[number].copy_(result) for number, result in enumerate(results)])

    def applier(self, operation: Operation) -> Call:
        """Returns a function that applies the operation, and skips the cache while its tensors stay alike."""
        latest: tuple[Callable[..., bool], Override, Call] | None = None

        def apply(*inputs: Tensor) -> Sequence[Tensor]:
            nonlocal latest
            if is_dynamo_compiling() or is_grad_enabled() or is_watched():
                return self.apply(operation, inputs)
            if latest:
                are_alike, setting, known = latest
                if are_alike(*inputs) and setting is override():
                    return known(*inputs)
            call = self._cached(operation, inputs)
            if call is None:
                return OPERATORS.apply(operation, inputs)
            if are_like_these := guard(*inputs):
                latest = are_like_these, override(), call
            return call(*inputs)

        return apply

    def _cached(
        self, operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] = ()
    ) -> Call | None:
        """Returns what `prepare` does, through the cache, or None unless all tensors are plain."""
        if (key := call_cache.key_of((self, operation), (*inputs, *out))) is None:
            return None
        return call_cache.get(key) or call_cache.put(key, self.prepare(operation, inputs, out))

    def prepare(self, operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] = ()) -> Call:
        if not out and needs_gradient(inputs[0]) and operation.is_continuous:
            return Differentiable(
                _DERIVATIVES, operation, inputs[0], lambda training: self.bind((training,), inputs, ())
            )
        if not out:
            return self.bind((operation,), inputs, ())
        _refuse_gradients(*inputs, *out)
        fill = self.bind((operation,), inputs, out)

        def call(*tensors: Tensor) -> Sequence[Tensor]:
            results = fill(*tensors)
            torch.autograd.graph.increment_version(results)
            return results

        return call


def _refuse_gradients(*tensors: Tensor) -> None:
    for tensor in tensors:
        if needs_gradient(tensor):
            raise ValueError(
                "out is given, but an argument requires a gradient; leave out out, or use torch.no_grad()"
            )


class _Derivatives(Torch):
    """The backend of backward passes. It skips the check of indices, since they are the forward pass's."""

    checks_indices = False


TORCH, _DERIVATIVES = Torch(), _Derivatives()
call_cache.TRAITS.update(dict.fromkeys(PLAIN_TYPES, plain_traits))
call_cache.PLAIN_ARGUMENTS.add(torch.dtype)
