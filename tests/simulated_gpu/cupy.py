"""A stand-in for as much of CuPy as poolkit and its tests use. Its arrays lie in host memory."""

import contextvars
import math
import weakref
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

from .bits import POISON

__version__ = "simulated"

ALIGNMENT = 256

# Fresh memory is mostly zeros, which would hide an element that no kernel wrote.
poisons = True

_devices = contextvars.ContextVar("devices", default=(90,))
# By their id, the living arrays whose address has been asked for. A kernel may touch no others.
_exposed = weakref.WeakValueDictionary()


def bounds_of_arrays_at(addresses):
    hosts = [array.host for reference in _exposed.valuerefs() if (array := reference()) is not None]
    return sorted({byte_bounds(host) for host in hosts if host.size and host.ctypes.data in addresses})


class Device:
    def __init__(self, number=None):
        self.id = _devices.get()[-1] if number is None else number

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __enter__(self):
        _devices.set((*_devices.get(), self.id))
        return self

    def __exit__(self, *_):
        _devices.set(_devices.get()[:-1])


class MemoryPointer:
    def __init__(self, array, offset=0):
        self.array, self.offset = array, offset

    def __add__(self, offset):
        return MemoryPointer(self.array, self.offset + offset)

    @property
    def ptr(self):
        _exposed[id(self.array)] = self.array
        return self.array.host.ctypes.data + self.offset if self.array.size else 0


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        if memptr is None:
            self.device = Device()
            self._memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
            offset = -self._memory.ctypes.data % ALIGNMENT
            if poisons:
                self._memory[:] = POISON
        else:
            self.device, self._memory = memptr.array.device, memptr.array._memory
            offset = memptr.array.host.ctypes.data + memptr.offset - self._memory.ctypes.data
        self.host = np.ndarray(shape, dtype, self._memory, offset, strides)

    def __getattr__(self, name):
        if name not in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "nbytes", "flags"):
            raise AttributeError(f"a simulated CuPy array has no {name}")
        return getattr(self.host, name)

    def __array__(self, *_, **__):
        raise TypeError("as in CuPy, only get() copies an array to the host")

    def __array_ufunc__(self, function, method, *operands):
        return _on_device(getattr(function, method))(*operands)

    @property
    def data(self):
        return MemoryPointer(self)

    def _view(self, host):
        return _wrap(host, self._memory, self.device)

    def __getitem__(self, key):
        return self._view(self.host[key])

    def transpose(self, *axes):
        return self._view(self.host.transpose(*axes))

    def reshape(self, *shape):
        return self._view(self.host.reshape(*shape))

    def clip(self, low, high):
        return asarray(self.host.clip(low, high))

    def tolist(self):
        return self.host.tolist()

    def get(self):
        return self.host.copy()


def _wrap(host, memory, device):
    array = object.__new__(ndarray)
    array.host, array._memory, array.device = host, memory, device
    return array


def in_place(memory):
    """Not CuPy's: these very bytes as a device array, at the alignment that a test gave them."""
    return _wrap(memory, memory, Device())


def empty(shape, dtype=float):
    return ndarray(shape if np.iterable(shape) else (shape,), dtype)


def asarray(values):
    values = np.asarray(values)
    array = empty(values.shape, values.dtype)
    array.host[...] = values
    return array


def _on_device(function):
    def call(*arguments, **options):
        if any(isinstance(argument, np.ndarray) for argument in arguments):
            raise TypeError("as in CuPy, a NumPy array cannot be an operand")
        return asarray(function(*[getattr(argument, "host", argument) for argument in arguments], **options))

    return call


# The arithmetic that a pyramid's means ask of the array's own library.
arange, ones_like, where = map(_on_device, (np.arange, np.ones_like, np.where))
int64 = np.int64

cuda = SimpleNamespace(
    Device=Device,
    is_available=lambda: True,
    runtime=SimpleNamespace(is_hip=False, getDeviceCount=lambda: 1),
    get_current_stream=lambda device_id=-1: SimpleNamespace(ptr=0),
)
