"""Hands an operation to the array's framework, chosen among those that the caller has imported."""

import sys
from collections.abc import Sequence

import numpy as np

from poolkit._buffers import Array, Library
from poolkit._buffers.numpy import NUMPY
from poolkit._primitives.evaluate import evaluate
from poolkit._problem import Operation


def library_of(array: object) -> Library | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        from poolkit._buffers.torch import TORCH

        return TORCH
    if isinstance(array, np.ndarray):
        return NUMPY
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        from poolkit._buffers.cupy import CUPY

        return CUPY
    return None


def apply(
    library: Library, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] | None = None
) -> tuple[Array, ...]:
    """The results of `operation`, with the framework's autograd and tracing kept informed."""
    if library.name == "PyTorch tensor":
        from poolkit._frameworks.torch import apply_to_tensors

        return apply_to_tensors(operation, inputs, out)
    return evaluate(library, operation, inputs, out)
