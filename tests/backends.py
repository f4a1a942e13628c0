"""Runs a public function on one target or array library, taking and returning NumPy arrays.

A backend mirrors the whole allocation behind each array and rebuilds the view on it. So strides, alignment
and overlap reach poolkit as the test made them, and a write to any byte outside `out` is noticed.
"""

import contextlib
import ctypes
import functools

import numpy as np
from numpy.lib.array_utils import byte_bounds

import poolkit
import reference
from comparison import as_tuple
from platforms import HAS_SIMULATED_GPU

GPU_BACKENDS = ("torch_cuda", "cupy")
# By name, their compute capability. Only the first is in a plain run.
SIMULATED_GPUS = {"simulated_sm90": 90, "simulated_sm75": 75, "simulated_sm100": 100}
DEVICE_ALIGNMENT = 256

# The interpreter is slow at one thread's long loop, and here one may take a whole window, or its every pair.
MOST_SIMULATED_TAPS = {"lp_pool": 2000, "mode_pool": 260, "median_pool": 260, "quantile_pool": 260}


def address(array):
    return array.__array_interface__["data"][0]


def allocation_bounds(array):
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    return byte_bounds(owner) if array.size else (address(array),) * 2


def bytes_between(start, stop):
    return np.frombuffer((ctypes.c_uint8 * (stop - start)).from_address(start), np.uint8)


def is_element_aligned(array):
    places = (address(array), allocation_bounds(array)[0], *array.strides)
    return all(place % array.itemsize == 0 for place in places)


class Allocation:
    """The bytes behind one or more of a call's arrays, and their mirror in a backend's memory."""

    def __init__(self, backend, start, stop):
        self.backend, self.start = backend, start
        self.host = bytes_between(start, stop)
        self.expected = self.host.copy()
        self.mirror = backend.upload(self.host)

    def offset(self, array):
        return address(array) - self.start

    def fetch(self):
        self.host[:] = self.backend.download(self.mirror)

    def excuse(self, array):
        """Accepts whatever the elements of `array` now hold."""
        if array.size:
            place = {"offset": self.offset(array), "strides": array.strides}
            expected, actual = (
                np.ndarray(array.shape, f"V{array.itemsize}", memory, **place)
                for memory in (self.expected, self.host)
            )
            expected[...] = actual

    def assert_unchanged(self):
        (changed,) = np.nonzero(self.host != self.expected)
        assert not changed.size, (
            f"{changed.size} bytes that the call had no right to write changed, "
            f"from {changed[0]} to {changed[-1]} in an allocation of {self.host.size}"
        )


class Transfer:
    """The arrays of one call, on their way to a backend and back."""

    def __init__(self, backend):
        self.backend = backend
        self.allocations = {}
        self.sent = []

    def allocation(self, array):
        bounds = allocation_bounds(array)
        if bounds not in self.allocations:
            self.allocations[bounds] = Allocation(self.backend, *bounds)
        return self.allocations[bounds]

    def send(self, value, *, writable=False):
        if isinstance(value, tuple) and writable:
            return tuple(self.send(entry, writable=True) for entry in value)
        if not isinstance(value, np.ndarray):
            return value
        # A dense copy in the same memory order is the nearest thing that every library can hold.
        array = value if self.backend.can_express(value) else value.copy(order="K")
        self.sent.append((value, array, writable))
        allocation = self.allocation(array)
        return self.backend.view(allocation.mirror, allocation.offset(array), array)

    def receive(self, *, out_may_change):
        for allocation in self.allocations.values():
            allocation.fetch()
        for value, array, writable in self.sent:
            if writable and out_may_change:
                self.allocation(array).excuse(array)
                if array is not value:
                    value[...] = array
        for allocation in self.allocations.values():
            allocation.assert_unchanged()


class Backend:
    """NumPy arrays on one host target. Subclasses replace the array library."""

    def __init__(self, name, target=contextlib.nullcontext):
        self.name, self.target = name, target
        self.follows_gpu_rules = name in (*GPU_BACKENDS, *SIMULATED_GPUS)

    def call(self, function, *arguments, **options):
        """Calls `poolkit.<function>`. Its arrays travel; the result keeps its strides."""
        transfer, out = Transfer(self), options.get("out")
        arguments = [transfer.send(argument) for argument in arguments]
        if out is not None:
            options["out"] = transfer.send(out, writable=True)
        if "where" in options:
            options["where"] = transfer.send(options["where"])
        if options.get("dtype") is not None:
            options["dtype"] = self.dtype(options["dtype"])
        try:
            with self.target():
                result = getattr(poolkit, function)(*arguments, **options)
        except (ValueError, TypeError, IndexError) as error:
            # Bad arguments are refused before any work; a bad index may only come to light during it.
            transfer.receive(out_may_change=isinstance(error, IndexError))
            raise
        transfer.receive(out_may_change=True)
        if out is None:
            is_several = isinstance(result, tuple | list)
            return type(result)(map(self.to_numpy, result)) if is_several else self.to_numpy(result)
        for returned, given in zip(as_tuple(result), as_tuple(options["out"]), strict=True):
            assert returned is given, "out itself must be returned"
        return out

    def supports(self, dtype):
        return True

    def affords(self, case):
        return True

    def can_express(self, array):
        return not self.follows_gpu_rules or is_element_aligned(array)

    def dtype(self, dtype):
        return dtype

    def upload(self, memory):
        return memory

    def download(self, mirror):
        return mirror

    def view(self, mirror, offset, array):
        return array

    def to_numpy(self, result):
        assert type(result) is np.ndarray
        return result


class TorchBackend(Backend):
    def __init__(self, name, device):
        import torch

        super().__init__(name)
        assert device == "cpu" or torch.cuda.is_available(), "--gpu was given, but PyTorch finds no GPU"
        self.torch, self.device = torch, device

    def can_express(self, array):
        return is_element_aligned(array) and min(array.strides, default=0) >= 0

    def dtype(self, dtype):
        return getattr(self.torch, np.dtype(dtype).name)

    def upload(self, memory):
        shared = self.torch.from_numpy(memory)
        if self.device == "cpu":
            return shared
        lead = address(memory) % DEVICE_ALIGNMENT
        mirror = self.torch.empty(lead + memory.size, dtype=self.torch.uint8, device=self.device)
        return mirror[lead:].copy_(shared)

    def download(self, mirror):
        return mirror.cpu().numpy()

    def view(self, mirror, offset, array):
        tensor = self.torch.empty(array.shape, dtype=self.dtype(array.dtype), device=self.device)
        if array.size == 0:
            return tensor
        start = (mirror.storage_offset() + offset) // array.itemsize
        strides = [stride // array.itemsize for stride in array.strides]
        return tensor.set_(mirror.untyped_storage(), start, array.shape, strides)

    def to_numpy(self, result):
        assert type(result) is self.torch.Tensor
        assert result.device.type == self.device
        dtype = np.dtype(str(result.dtype).removeprefix("torch."))
        if result.numel() == 0:
            return np.empty(result.shape, dtype)
        storage = self.torch.empty(0, dtype=self.torch.uint8, device=self.device)
        memory = self.download(storage.set_(result.untyped_storage()))
        strides = [stride * dtype.itemsize for stride in result.stride()]
        return np.ndarray(result.shape, dtype, memory, result.storage_offset() * dtype.itemsize, strides)


class CupyBackend(Backend):
    def __init__(self, name):
        import cupy

        super().__init__(name)
        assert cupy.cuda.runtime.getDeviceCount() > 0, "--gpu was given, but CuPy finds no GPU"
        self.cupy = cupy

    def supports(self, dtype):
        # Only recent releases of CuPy hold bfloat16.
        try:
            return self.cupy.empty(1, np.dtype(dtype)).dtype == np.dtype(dtype)
        except (TypeError, ValueError):
            return False

    def dtype(self, dtype):
        return np.dtype(dtype)

    def upload(self, memory):
        lead = address(memory) % DEVICE_ALIGNMENT
        return self.cupy.asarray(np.concatenate([np.zeros(lead, np.uint8), memory]))[lead:]

    def download(self, mirror):
        return mirror.get()

    def view(self, mirror, offset, array):
        if array.size == 0:
            return self.cupy.empty(array.shape, array.dtype)
        # Built forwards and then flipped, which is how a user comes by negative strides.
        lowest = offset + byte_bounds(array)[0] - address(array)
        strides = tuple(abs(stride) for stride in array.strides)
        forwards = self.cupy.ndarray(array.shape, array.dtype, mirror.data + lowest, strides)
        return forwards[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]

    def to_numpy(self, result):
        assert type(result) is self.cupy.ndarray
        if result.size == 0:
            return np.empty(result.shape, result.dtype)
        memory = self.cupy.ndarray((result.nbytes,), np.uint8, result.data).get()
        return np.ndarray(result.shape, result.dtype, memory, strides=result.strides)


class SimulatedBackend(CupyBackend):
    """Real PTX in the interpreter, on the arrays of CuPy's stand-in, which lie in the test's own memory."""

    def __init__(self, name):
        import simulated_gpu

        self.installed = functools.partial(simulated_gpu.installed, SIMULATED_GPUS[name])
        with self.installed():
            super().__init__(name)

    def call(self, function, *arguments, **options):
        with self.installed():
            return super().call(function, *arguments, **options)

    def affords(self, case):
        if case.function not in MOST_SIMULATED_TAPS:
            return True
        selection = {name: case.options[name] for name in case.options.keys() & {"layout", "axes"}}
        axes = reference.pooled_axes(len(case.inputs[0].shape), **selection)
        return np.broadcast_to(case.options["window"], len(axes)).prod() <= MOST_SIMULATED_TAPS[case.function]

    def upload(self, memory):
        return self.cupy.in_place(memory)

    def download(self, mirror):
        return mirror.host


def host_targets():
    # Imported late, so that a GPU run does not depend on the host's targets.
    from targets import HOST_TARGETS

    return HOST_TARGETS


def backend_names(*, gpu):
    simulated = SIMULATED_GPUS if HAS_SIMULATED_GPU else ()
    return list(GPU_BACKENDS) if gpu else [*host_targets(), *simulated, "torch"]


@functools.cache
def backend_named(name):
    if name == "cupy":
        return CupyBackend(name)
    if name in SIMULATED_GPUS:
        return SimulatedBackend(name)
    if name in ("torch", "torch_cuda"):
        return TorchBackend(name, "cpu" if name == "torch" else "cuda")
    return Backend(name, host_targets()[name])
