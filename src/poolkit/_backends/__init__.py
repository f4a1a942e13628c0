"""The array libraries, one module or folder each. A backend is imported once the caller has its library."""

import sys

import numpy as np

from poolkit._backends.base import Backend
from poolkit._backends.numpy import NUMPY
from poolkit._backends.stored import STORED, StoredArray


def backend_of(array: object) -> Backend | None:
    if _is_instance(array, "torch", "Tensor"):
        from poolkit._backends.torch import TORCH

        return TORCH
    if isinstance(array, np.ndarray):
        return NUMPY
    if isinstance(array, StoredArray):
        return STORED
    if _is_instance(array, "cupy", "ndarray"):
        from poolkit._backends.cupy import CUPY

        return CUPY
    if _is_instance(array, "jax", "Array"):
        from poolkit._backends.jax import JAX

        return JAX
    if _is_instance(array, "dask.array", "Array"):
        from poolkit._backends.dask import DASK

        return DASK
    return None


def _is_instance(array: object, module: str, kind: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(array, getattr(library, kind))
