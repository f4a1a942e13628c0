"""PyTorch's operators and autograd."""

from collections.abc import Sequence

from torch import Tensor

from poolkit._buffers.torch import TORCH
from poolkit._primitives.evaluate import evaluate
from poolkit._problem import Operation


def apply_to_tensors(
    operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] | None
) -> tuple[Tensor, ...]:
    return evaluate(TORCH, operation, inputs, out)
