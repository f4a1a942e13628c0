"""Hands an operation to the array's framework, chosen among those that the caller has imported."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit._buffers import Array, Library
from poolkit._buffers.numpy import NUMPY
from poolkit._primitives.evaluate import evaluate, evaluate_together
from poolkit._problem import Operation, Total

_NAMESPACES = {
    "NumPy array": "numpy",
    "PyTorch tensor": "torch",
    "CuPy array": "cupy",
    "JAX array": "jax.numpy",
    "Dask array": "dask.array",
}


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
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(array, jax.Array):
        from poolkit._buffers.jax import JAX

        return JAX
    dask_array = sys.modules.get("dask.array")
    if dask_array is not None and isinstance(array, dask_array.Array):
        from poolkit._buffers.dask import DASK

        return DASK
    return None


def namespace_of(library: Library) -> Any:
    """The module of the library's NumPy-like functions, which its arrays have brought in with them."""
    return sys.modules[_NAMESPACES[library.name]]


def apply(
    library: Library, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] | None = None
) -> tuple[Array, ...]:
    """The results of `operation`, with the framework's autograd and tracing kept informed."""
    if library.name == "PyTorch tensor":
        from poolkit._frameworks.torch import apply_to_tensors

        return apply_to_tensors(operation, inputs, out)
    if library.name == "JAX array":
        from poolkit._frameworks.jax import apply_to_jax_arrays

        return apply_to_jax_arrays(operation, inputs, out)
    if library.name == "Dask array":
        from poolkit._frameworks.dask import apply_to_dask_arrays

        return apply_to_dask_arrays(operation, inputs, out)
    return evaluate(library, operation, inputs, out)


def apply_together(library: Library, totals: Sequence[Total], array: Array) -> Sequence[Array]:
    """The result of each. A framework that records operations must see them one by one."""
    if library is NUMPY and len(totals) > 1:
        return evaluate_together(library, tuple(totals), array)
    return [apply(library, total, (array,))[0] for total in totals]
