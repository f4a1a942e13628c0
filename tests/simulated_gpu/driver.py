"""A stand-in for `cuda.bindings.driver`: the real types, and the functions that load and launch a kernel.

It has no function that copies, allocates or waits, so a call to one is an AttributeError.
"""

import ctypes
import threading

from cuda.bindings import driver as real

from . import cupy
from .faults import Fault
from .launch import Launch
from .program import Program

SUCCESS = real.CUresult.CUDA_SUCCESS


class _ThreadState(threading.local):
    def __init__(self):
        self.contexts = [0]
        self.capture_mode = real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


class Driver:
    """The handles of a device and of its context are its compute capability."""

    def __init__(self):
        self._thread = _ThreadState()
        self._loaded = [None]  # By handle, a context and a program.

    def __getattr__(self, name):
        if not name.startswith("CU"):
            raise AttributeError(f"the simulated driver has no {name}")
        return getattr(real, name)

    def submit(self, launch):
        launch.run()

    def cuInit(self, flags):
        return (SUCCESS,)

    def cuDriverGetVersion(self):
        return SUCCESS, real.CUDA_VERSION

    def cuDeviceGetCount(self):
        return SUCCESS, 1

    def cuDeviceGet(self, number):
        return SUCCESS, real.CUdevice(number or cupy.Device().id)

    def cuDeviceGetName(self, length, device):
        return SUCCESS, b"Simulated GPU\0".ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = divmod(int(device), 10)
        known = {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MULTIPROCESSOR_COUNT": 132,  # as an H100 has
        }
        return SUCCESS, known[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return SUCCESS, real.CUcontext(int(device))

    def cuCtxGetCurrent(self):
        return SUCCESS, real.CUcontext(self._thread.contexts[-1])

    def cuCtxPushCurrent(self, context):
        self._thread.contexts.append(int(context))
        return (SUCCESS,)

    def cuCtxPopCurrent(self):
        return SUCCESS, real.CUcontext(self._thread.contexts.pop())

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self._thread.capture_mode = self._thread.capture_mode, mode
        return SUCCESS, previous

    def cuModuleLoadDataEx(self, image, count, options, values):
        context, program = self._thread.contexts[-1], Program(image[: image.index(0)].decode())
        if program.architecture > context:
            raise Fault(f"PTX for sm_{program.architecture} in the context of device {context}")
        entry = context, program
        self._loaded.append(entry)
        return SUCCESS, real.CUmodule(self._loaded.index(entry))

    def cuModuleGetFunction(self, module, name):
        if self._loaded[int(module)][1].name != name.decode():
            return real.CUresult.CUDA_ERROR_NOT_FOUND, None
        return SUCCESS, real.CUfunction(int(module))

    def cuLaunchKernel(self, function, *arguments):
        blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, _, pointers, extra = arguments
        if {grid_y, grid_z, block_y, block_z} != {1} or shared_bytes or extra:
            raise Fault("only grids of one dimension with static shared memory are simulated")
        context, program = self._loaded[int(function)]
        if context != self._thread.contexts[-1]:
            return (real.CUresult.CUDA_ERROR_INVALID_CONTEXT,)
        places = (ctypes.c_void_p * program.parameters).from_address(pointers)
        values = [ctypes.c_int64.from_address(place).value for place in places]
        self.submit(Launch(program, blocks, threads, values, cupy.bounds_of_arrays_at(values)))
        return (SUCCESS,)


DRIVER = Driver()
