"""NumPy arrays from what no supported library owns: nested lists, images, buffers, TensorFlow's tensors."""

import sys
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.numpy import NUMPY

# DLPack's device types for ordinary and for page-locked host memory.
_HOST_DEVICES = (1, 3)
_MOST_AXES = 64


def as_numpy(name: str, value: Any) -> Array:
    """Shares memory where it can, and refuses a value that would silently lose a mask, a device or a tape."""
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and tensorflow.is_tensor(value):
        value = _unwatched(tensorflow, name, value)
    elif isinstance(value, (list, tuple)):
        _check_rows(name, value, _MOST_AXES)
    elif _is_off_the_host(value):
        raise TypeError(
            f"{name} is a {type(value).__name__} on a GPU; pass it as a PyTorch tensor or a CuPy array, "
            "which from_dlpack makes without a copy"
        )
    try:
        # Not asarray, which would strip the mask from what a netCDF variable gives.
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array ({error}); pass a rectangular one") from error
    if array.ndim == 0 and array.dtype.kind in "OSU":
        raise TypeError(f"{name} is of type {type(value).__name__}; pass an array, a tensor or a nested list")
    return array


def _unwatched(tensorflow: Any, name: str, value: Any) -> Any:
    if not isinstance(value, (tensorflow.Tensor, tensorflow.Variable)):
        raise TypeError(f"{name} is a {type(value).__name__}; convert it to a dense tensor")
    # Reading a variable is what makes a tape watch it.
    tensor = tensorflow.convert_to_tensor(value)
    if tensorflow.is_symbolic_tensor(tensor):
        raise TypeError(
            f"{name} is a symbolic tensor, which holds no values; call poolkit eagerly, "
            "or through tf.numpy_function"
        )
    # TensorFlow has no public way to ask. This one covers forward accumulators as well as tapes.
    if sys.modules["tensorflow.python.pywrap_tfe"].TFE_Py_TapeSetPossibleGradientTypes([tensor]):
        raise TypeError(
            f"{name} is watched by a gradient tape, and a NumPy result would cut its gradient off; "
            f"pass {name}.numpy(), inside tf.custom_gradient if the gradient is wanted"
        )
    return tensor


def _check_rows(name: str, rows: Any, depth: int) -> None:
    """Looks for masked arrays among the rows. Collecting the types first keeps a row of numbers cheap."""
    if depth == 0:
        raise ValueError(f"{name} is nested more than {_MOST_AXES} deep; pass fewer axes")
    if any(issubclass(kind, (list, tuple, np.ndarray)) for kind in set(map(type, rows))):
        for row in rows:
            if isinstance(row, np.ndarray):
                NUMPY.check(name, row)
            elif isinstance(row, (list, tuple)):
                _check_rows(name, row, depth - 1)


def _is_off_the_host(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _HOST_DEVICES
    return hasattr(value, "__cuda_array_interface__")
