"""PyTorch's operators and autograd.

Plain tensors go straight to the kernels. Everything that PyTorch must see (tracing, compiling, torch.func,
forward-mode gradients, modes and subclasses) goes through a registered operator.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from poolkit._buffers.torch import TORCH
from poolkit._frameworks.repeats import KINDS, Kind
from poolkit._frameworks.torch.autograd import differentiated, needs_gradient
from poolkit._frameworks.torch.operators import call_operator
from poolkit._frameworks.torch.plain import PLAIN_TYPES, is_plain
from poolkit._frameworks.torch.prepared import prepare_for_tensors, traits_of
from poolkit._primitives.evaluate import evaluate
from poolkit._problem import Operation


def apply_to_tensors(
    operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] | None = None
) -> tuple[Tensor, ...]:
    if out is not None:
        return _apply_into(operation, inputs, out)
    if not is_plain(*inputs):
        return call_operator(operation, inputs)
    if needs_gradient(inputs[0]):
        return differentiated(operation, inputs, _evaluate, apply_to_tensors)
    return evaluate(TORCH, operation, inputs)


KINDS.update(
    dict.fromkeys(PLAIN_TYPES, Kind(traits_of, functools.partial(prepare_for_tensors, apply_to_tensors)))
)


def _evaluate(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return evaluate(TORCH, operation, inputs)


def _apply_into(operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor]) -> tuple[Tensor, ...]:
    for tensor in (*inputs, *out):
        if needs_gradient(tensor):
            raise ValueError(
                "out is given, but an argument requires a gradient; leave out out, or use torch.no_grad()"
            )
    if is_plain(*inputs, *out):
        evaluate(TORCH, operation, inputs, out)
        torch.autograd.graph.increment_version(out)
        return tuple(out)

    results = call_operator(operation, inputs)
    for number, result in enumerate(results):
        _check_holds("out" if len(out) == 1 else f"out[{number}]", out[number], result)
    return tuple([out[number].copy_(result) for number, result in enumerate(results)])


def _check_holds(name: str, out: Tensor, result: Tensor) -> None:
    """`copy_` would broadcast and convert in silence."""
    if TORCH.shape(out) != TORCH.shape(result):
        raise ValueError(f"{name} has shape {TORCH.shape(out)}; pass an array of shape {TORCH.shape(result)}")
    if out.dtype != result.dtype:
        raise TypeError(f"{name} has dtype {TORCH.dtype(out)}; pass an array of dtype {TORCH.dtype(result)}")
