"""Makes NumPy arrays of what no supported library owns: lists, images, buffers, TensorFlow's tensors."""

import itertools
import numbers
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit._backends.extras import check_extras, refuse_mask
from poolkit._backends.pieces.parts import bare, is_masked
from poolkit._backends.stored import is_large, stored_array
from poolkit._geometry import MOST_AXES

# DLPack's device types for ordinary and for page-locked host memory.
_HOST_DEVICES = (1, 3)
_MOST_LAYERS = 4

# What NumPy takes for one element, or for a row of them that can carry nothing else.
_BARE = (numbers.Number, np.generic, str, bytes, range, memoryview, type(None))

# An object with one of these is in memory already. pandas has the last.
_IN_MEMORY = ("__array_interface__", "__array_struct__", "__dlpack__", "iloc")


def as_numpy(name: str, value: Any) -> tuple[Array, str | None]:
    """Converts a value to a NumPy array or a stored one, and returns that with its unit.

    It shares memory where it can, and refuses a value that would silently lose a mask, a device or a gradient
    tape.
    """
    tensorflow, unit = sys.modules.get("tensorflow"), None
    if tensorflow is not None and tensorflow.is_tensor(value):
        value = _unwatched(tensorflow, name, value)
    elif isinstance(value, (list, tuple, deque)):
        unit = _check_rows(name, value, MOST_AXES)
    elif _is_off_the_host(value):
        raise TypeError(
            f"{name} is a {type(value).__name__} on a GPU; pass it as a PyTorch tensor or a CuPy array, "
            "which from_dlpack makes without a copy"
        )
    elif (sample := first_read(value)) is not None:
        # A mask of `numpy.ma` goes with each piece. netCDF4's variables have a flag of that name.
        reads_masks = is_masked(sample) or getattr(value, "mask", None) is True
        unit = None if reads_masks else check_extras(name, value, *_inner_layers(sample), sample)
        return _read_or_stored(name, value, sample), unit
    else:
        layers = [value, *_inner_layers(value)]
        lazy = next(filter(_is_dask, layers), None)
        unit = check_extras(name, *(layers if lazy is None else itertools.filterfalse(is_masked, layers)))
        if lazy is not None:
            # A wrapper's own conversion would strip the masks of chunks.
            return _read_or_stored(name, lazy, lazy._meta if is_large(lazy) else lazy.compute()), unit
    try:
        # Not asarray, which would strip the mask from what a netCDF variable gives.
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array ({error}); pass a rectangular one") from error
    if array.ndim == 0 and array.dtype.kind in "OSU":
        raise TypeError(f"{name} is of type {type(value).__name__}; pass an array, a tensor or a nested list")
    refuse_mask(name, array)
    return np.asarray(array), unit or check_extras(name, array)


def _read_or_stored(name: str, source: Any, sample: Any) -> Array:
    """Returns a small source as an array, and a large one as stored.

    `sample` is all of a small source. A masked one counts as stored too, so that both sizes are treated
    alike.
    """
    if is_large(source):
        return stored_array(name, source, sample)
    whole = bare(name, sample)
    return stored_array(name, whole, whole) if is_masked(whole) else whole


def _inner_layers(value: Any) -> Iterator[Any]:
    """Yields what a wrapper, such as xarray's or Pint's, holds, then what that holds, and so on."""
    for _ in range(_MOST_LAYERS):
        if _is_dask(value):
            yield value._meta
        if backend_of(value) or not hasattr(value, "__array__"):
            return
        inner = getattr(value, "magnitude" if hasattr(type(value), "magnitude") else "data", None)
        if getattr(inner, "shape", None) != getattr(value, "shape", ()):
            return
        yield (value := inner)


def _is_dask(value: Any) -> bool:
    return _wraps_dask(value) and backend_of(value) is not None


def _wraps_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def first_read(value: Any, *, empty: bool = False) -> Any:
    """Reads a sample of a source that is read by slicing: all of a small one, or a corner of a large one.

    The sample shows what reading gives, whatever the source declares. Any other kind of value gives None. An
    `empty` read costs nothing, but shows only the class of what is read.
    """
    if not isinstance(getattr(value, "dtype", None), np.dtype) or _wraps_dask(value):
        return None
    shape = getattr(value, "shape", ())
    if not len(shape) or not all(isinstance(extent, numbers.Integral) for extent in shape):
        return None
    # xarray tells no other way whether it has read its file.
    is_loaded = getattr(value, "_in_memory", False) or hasattr(type(value), "magnitude")
    if is_loaded or any(hasattr(value, each) for each in _IN_MEMORY):
        return None
    try:
        part = value[
            (slice(0, 0) if empty else slice(0, 2) if is_large(value) else slice(None),) * len(shape)
        ]
    except (TypeError, ValueError, LookupError):
        return None
    return part if hasattr(part, "__array__") else None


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


def _check_rows(name: str, rows: Any, depth: int) -> str | None:
    """Refuses masks in nested lists, and returns the rows' unit.

    Collecting the types first keeps a row of numbers cheap.
    """
    if depth == 0:
        raise ValueError(f"{name} is nested more than {MOST_AXES} deep; pass fewer axes")
    others = {kind for kind in set(map(type, rows)) if kind is not np.ndarray and not issubclass(kind, _BARE)}
    if not others:
        return None
    units = {
        _check_rows(name, row, depth - 1)
        if isinstance(row, (list, tuple, deque))
        else _unit_of_row(name, row)
        for row in rows
        if type(row) in others
    }
    if len(units) > 1:
        raise ValueError(f"{name} has rows in the units {sorted(map(str, units))}; convert them to one")
    return units.pop()


def _unit_of_row(name: str, row: Any) -> str | None:
    array, unit = as_numpy(name, row)
    if not isinstance(array, np.ndarray) and array.is_masked:
        refuse_mask(name, array.read((slice(1),) * array.ndim))
    return unit


def _is_off_the_host(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _HOST_DEVICES
    return hasattr(value, "__cuda_array_interface__")
