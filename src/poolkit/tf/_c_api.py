"""TensorFlow's C API for kernels, through ctypes: a node's attributes, and a running kernel's tensors."""

import ctypes
import functools
import math
import weakref
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from poolkit._backends.pages import HUGE_PAGE, advise_huge_pages
from poolkit._geometry import Shape

Array = np.ndarray[Any, Any]

FRAMEWORK, COMPILER = "libtensorflow_framework.so.2", "libtensorflow_cc.so.2"

# Each function's result, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "TF_NewStatus": (c_void_p,),
    "TF_SetStatus": (None, c_void_p, c_int, c_char_p),
    "TF_DeleteStatus": (None, c_void_p),
    "TF_DeleteBuffer": (None, c_void_p),
    "TF_NewKernelBuilder": (c_void_p, c_char_p, c_char_p, c_void_p, c_void_p, c_void_p),
    "TF_RegisterKernelBuilderWithKernelDef": (None, c_char_p, c_char_p, c_void_p, c_void_p),
    "TF_OpKernelConstruction_GetNodeDef": (c_void_p, c_void_p, c_void_p),
    "TF_OpKernelContext_Failure": (None, c_void_p, c_void_p),
    "TF_NumInputs": (c_int, c_void_p),
    "TF_GetInput": (None, c_void_p, c_int, c_void_p, c_void_p),
    "TF_AllocateTemp": (c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p),
    "TF_ExpectedOutputDataType": (c_int, c_void_p, c_int),
    "TF_SetOutput": (None, c_void_p, c_int, c_void_p, c_void_p),
    "TF_TensorType": (c_int, c_void_p),
    "TF_NumDims": (c_int, c_void_p),
    "TF_Dim": (c_int64, c_void_p, c_int),
    "TF_TensorData": (c_void_p, c_void_p),
    "TF_DeleteTensor": (None, c_void_p),
}

# TF_AllocatorAttributes: its size up to the end of `on_host`, and that flag.
_ON_HOST = (c_size_t * 2)(ctypes.sizeof(c_size_t) + 1, 1)


class MissingHook(ImportError):
    """This build of TensorFlow lacks something that switching on needs."""


def symbol(name: str, library: str = FRAMEWORK) -> Any:
    """Looks up a C function, which keeps the GIL while it runs.

    Taking the GIL back can cost a whole switch interval.
    """
    try:
        return ctypes.PyDLL(str(Path(tf.sysconfig.get_lib(), library)))[name]
    except (OSError, AttributeError) as error:
        raise MissingHook(f"no {name} in {library}") from error


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


@functools.cache
def functions() -> Any:
    found = {name: symbol(name) for name in _SIGNATURES}
    for name, (result, *arguments) in _SIGNATURES.items():
        found[name].restype, found[name].argtypes = result, arguments
    return SimpleNamespace(**found)


class Status:
    """A TF_Status, to pass wherever C takes one."""

    def __init__(self, code: int = tf.errors.OK, message: str = "") -> None:
        api = functions()
        self.address: int = api.TF_NewStatus()
        self._as_parameter_ = c_void_p(self.address)
        api.TF_SetStatus(self, code, message.encode())
        # At exit it is left alone, since TensorFlow's threads may still read it.
        weakref.finalize(self, api.TF_DeleteStatus, self.address).atexit = False


def node_in(buffer: int) -> NodeDef:
    """Parses the node that a TF_Buffer holds."""
    return NodeDef.FromString(ctypes.string_at(*(c_size_t * 2).from_address(buffer)))


class Tensors:
    """The inputs and outputs of one run of a kernel, as NumPy views that last until `close`."""

    def __init__(self, context: int) -> None:
        self._api, self._context = functions(), context
        self._status = self._api.TF_NewStatus()
        self._inputs: list[c_void_p] = []
        self._outputs: list[int] = []

    def inputs(self) -> list[Array]:
        api, views = self._api, []
        for number in range(api.TF_NumInputs(self._context)):
            tensor = c_void_p()
            api.TF_GetInput(self._context, number, byref(tensor), self._status)
            self._inputs.append(tensor)
            shape = tuple([api.TF_Dim(tensor, axis) for axis in range(api.TF_NumDims(tensor))])
            views.append(_view(api.TF_TensorData(tensor), shape, api.TF_TensorType(tensor)))
        return views

    def allocate(self, shape: Shape) -> Array:
        """Allocates the next output.

        It is a temporary until `commit`, so TensorFlow's kernel can still take over.
        """
        api, extents = self._api, (c_int64 * len(shape))(*shape)
        dtype = api.TF_ExpectedOutputDataType(self._context, len(self._outputs))
        tensor = api.TF_AllocateTemp(self._context, dtype, extents, len(shape), _ON_HOST, self._status)
        if not tensor:
            raise MemoryError(f"TensorFlow cannot allocate a tensor of shape {shape}")
        self._outputs.append(tensor)
        address = api.TF_TensorData(tensor)
        output = _view(address, shape, dtype)
        if output.nbytes >= HUGE_PAGE:
            advise_huge_pages(address, output.nbytes)
        return output

    def commit(self) -> None:
        for number, tensor in enumerate(self._outputs):
            self._api.TF_SetOutput(self._context, number, tensor, self._status)

    def close(self) -> None:
        for tensor in (*self._inputs, *self._outputs):
            self._api.TF_DeleteTensor(tensor)
        self._api.TF_DeleteStatus(self._status)


def _view(address: int | None, shape: Shape, dtype_number: int) -> Array:
    dtype = _numpy_dtype(dtype_number)
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _memory(size).from_address(address) if address and size else None)


@functools.cache
def _numpy_dtype(number: int) -> Any:
    return np.dtype(tf.as_dtype(number).as_numpy_dtype)


@functools.lru_cache(maxsize=1024)
def _memory(size: int) -> Any:
    # ctypes keeps its array types only weakly, and making one takes longer than a small pool.
    return ctypes.c_char * size
