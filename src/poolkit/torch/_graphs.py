"""Hides the differences between poolkit's nodes of the backward graph and PyTorch's."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor


def packing_hook() -> Callable[[Tensor], object] | None:
    """Returns the pack hook of the innermost `saved_tensors_hooks`, if there is one."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks[0] if hooks else None


def is_checkpointing() -> bool:
    """Whether activation checkpointing is under way.

    Its recomputation must save what the first run did, though poolkit may serve only one of the two.
    """
    return getattr(packing_hook(), "__module__", None) == "torch.utils.checkpoint"


def keep_connected(x: Tensor, y: Tensor) -> None:
    """Makes the gradient of the pool `y` depend on `x` with a derivative of 0, as PyTorch's does.

    Otherwise a gradient penalty would find `x`, and any bias before it, unused, which is an error.
    """
    if torch.compiler.is_compiling() or y.grad_fn is None or type(x) is FunctionalTensor:
        return
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        return
    empty = x[:0].clone()

    def connect(pulled: Sequence[Tensor | None], _: object) -> tuple[Tensor | None, ...] | None:
        if pulled[0] is None or not torch.is_grad_enabled():
            return None
        return (pulled[0] + empty.sum(), *pulled[1:])

    y.grad_fn.register_hook(connect)
