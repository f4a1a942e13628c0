"""Loads and launches PTX through the CUDA driver. Nothing here waits for the GPU or copies memory."""

import array
import functools
from collections.abc import Sequence
from typing import Any

from poolkit._targets import ptx
from poolkit._targets.base import BLOCK_THREADS, Compiled, GpuKernel, Launch, Run, Target

LARGEST_GRID = 2**31 - 1


@functools.cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ImportError(
            "poolkit needs the cuda-bindings package for arrays on a GPU; install poolkit's cuda extra, "
            "or run: pip install cuda-bindings"
        ) from error
    try:
        _checked("cuInit", driver.cuInit(0))
    except Exception as error:  # cuda-bindings has changed what it raises for a missing library
        raise RuntimeError(
            f"poolkit could not start the CUDA driver ({error}); install NVIDIA's driver, and a "
            "cuda-bindings whose major version is at most the CUDA version that nvidia-smi shows"
        ) from error
    return driver


def _checked(name: str, answer: tuple[Any, ...]) -> Any:
    if answer[0] != 0:
        raise RuntimeError(f"the CUDA driver's {name} failed with {answer[0].name}")
    return answer[-1]


def _call(name: str, *arguments: object) -> Any:
    return _checked(name, getattr(_driver(), name)(*arguments))


def _capability(device: object) -> int:
    """Such as 86, for compute capability 8.6."""
    names = _driver().CUdevice_attribute
    major: int = _call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor: int = _call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return 10 * major + minor


def describe_devices() -> list[str]:
    """Each GPU's name and compute capability. No context is made, so no GPU memory is taken."""
    descriptions = []
    for number in range(_call("cuDeviceGetCount")):
        device = _call("cuDeviceGet", number)
        name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        descriptions.append(f"{name} (compute capability {_capability(device) / 10})")
    return descriptions


class CudaTarget(Target):
    is_gpu = True
    dialect = ptx.DIALECT

    def __init__(self, number: int) -> None:
        super().__init__()
        device = _call("cuDeviceGet", number)
        self.architecture = ptx.architecture_for(_capability(device))
        # The context that PyTorch and CuPy allocate in.
        self._context = _call("cuDevicePrimaryCtxRetain", device)

    def __enter__(self) -> None:
        """The calling thread may have another device's context, or none, as autograd's threads may."""
        _call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_: object) -> None:
        _call("cuCtxPopCurrent")

    def build(self, kernel: GpuKernel) -> Compiled:
        text, builder = ptx.generate(kernel, self.architecture)
        with self:
            # A first call may come while a graph is being captured, which by default forbids allocations.
            relaxed = _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = _call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                module = _call("cuModuleLoadData", text.encode() + b"\0")
                function = _call("cuModuleGetFunction", module, b"kernel")
            finally:
                _call("cuThreadExchangeStreamCaptureMode", mode)
        return Compiled(function, builder.arrays, tuple(builder.parameters))

    def bind(self, launches: Sequence[Launch]) -> Run:
        return functools.partial(self.run, launches)

    def run(self, launches: Sequence[Launch], addresses: Sequence[int], queue: int, owners: object) -> None:
        # The libraries' allocators reuse memory in stream order, so `owners` may go once the work is queued.
        stream = _driver().CUstream(queue)
        with self:
            for launch in launches:
                values = array.array(
                    "q", [0, *[addresses[number] for number in launch.arrays], *launch.values]
                )
                start = values.buffer_info()[0]
                pointers = array.array("Q", range(start, start + 8 * len(values), 8))
                for first_block in range(0, launch.work, LARGEST_GRID):
                    values[0] = first_block
                    grid = (min(launch.work - first_block, LARGEST_GRID), 1, 1)
                    block = (BLOCK_THREADS, 1, 1)
                    _call(
                        "cuLaunchKernel",
                        launch.compiled.code,
                        *grid,
                        *block,
                        0,
                        stream,
                        pointers.buffer_info()[0],
                        0,
                    )
