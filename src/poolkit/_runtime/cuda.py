"""Loads and launches PTX through the CUDA driver. Nothing here waits for the GPU or copies memory."""

import array
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._runtime import ptx
from poolkit._runtime.base import BLOCK_THREADS, Compiled, GpuKernel, Launch, Run, Target

LARGEST_GRID = 2**31 - 1

# To PyTorch and CuPy, stream 0 is the legacy stream. To cuda-bindings it may be the thread's own, by an
# environment variable. This handle means the legacy stream to all.
_LEGACY_STREAM = 1

# The first few errors say what is wrong, and the driver cuts the rest.
_LOG_BYTES = 4096


class Driver:
    """The initialised CUDA driver, with every return code checked."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise ImportError(
                "poolkit needs the cuda-bindings package for arrays on a GPU; install poolkit's cuda extra, "
                "or run: pip install cuda-bindings"
            ) from error
        self.binding: Any = driver
        try:
            self.call("cuInit", 0)
        except Exception as error:  # cuda-bindings has changed what it raises for a missing library
            raise RuntimeError(
                f"poolkit could not start the CUDA driver ({error}); install NVIDIA's driver, and a "
                "cuda-bindings whose major version is at most the CUDA version that nvidia-smi shows"
            ) from error

    def call(self, name: str, *arguments: object) -> Any:
        answer = getattr(self.binding, name)(*arguments)
        if answer[0]:
            raise _failure(name, answer[0])
        return answer[-1]

    def capability(self, device: object) -> int:
        """Returns a device's compute capability as an integer, such as 86 for 8.6."""
        names, ask = self.binding.CUdevice_attribute, functools.partial(self.call, "cuDeviceGetAttribute")
        major: int = ask(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor: int = ask(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        return 10 * major + minor

    def load(self, text: str) -> Any:
        """Compiles PTX in the current context, and returns its kernel."""
        names, log = self.binding.CUjit_option, bytearray(_LOG_BYTES)
        options = [names.CU_JIT_ERROR_LOG_BUFFER, names.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = text.encode() + b"\0"
        status, module = self.binding.cuModuleLoadDataEx(image, len(options), options, [log, len(log)])
        if status:
            raise _failure("cuModuleLoadDataEx", status, log.partition(b"\0")[0].decode(errors="replace"))
        return self.call("cuModuleGetFunction", module, b"kernel")


def _failure(name: str, status: Any, log: str = "") -> RuntimeError:
    return RuntimeError(f"the CUDA driver's {name} failed with {status.name}\n{log}".strip())


def describe_devices() -> list[str]:
    """Lists each GPU's name and compute capability. It makes no context, and so takes no GPU memory."""
    driver, descriptions = Driver(), []
    for number in range(driver.call("cuDeviceGetCount")):
        device = driver.call("cuDeviceGet", number)
        name = driver.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        descriptions.append(f"{name} (compute capability {driver.capability(device) / 10})")
    return descriptions


class _Packed(NamedTuple):
    """A plan's launch arguments, as the driver reads them. Only the addresses are left to fill in."""

    addresses: "array.array[int]"
    grids: list[tuple[Any, int, int]]  # a kernel, its blocks, and the address of its list of pointers
    memory: list["array.array[int]"]  # what those point into


def _pack(launches: Sequence[Launch], arrays: int) -> _Packed:
    packed = _Packed(array.array("Q", [0] * arrays), [], [])
    address_places = _places(packed.addresses)
    for launch in launches:
        for first_block in range(0, launch.work, LARGEST_GRID):
            values = array.array("q", [first_block, *launch.values])
            first, *others = _places(values)
            pointers = array.array("Q", [first, *[address_places[each] for each in launch.arrays], *others])
            blocks = min(launch.work - first_block, LARGEST_GRID)
            packed.grids.append((launch.compiled.code, blocks, pointers.buffer_info()[0]))
            packed.memory.extend((values, pointers))
    return packed


def _places(words: "array.array[int]") -> range:
    start, count = words.buffer_info()
    return range(start, start + 8 * count, 8)


class CudaTarget(Target):
    is_gpu = True
    isa = ptx.ISA

    def __init__(self, number: int) -> None:
        super().__init__()
        self._driver = driver = Driver()
        device = driver.call("cuDeviceGet", number)
        self.architecture = ptx.architecture_for(driver.capability(device))
        # The context that PyTorch and CuPy allocate in.
        self._context = driver.call("cuDevicePrimaryCtxRetain", device)
        # The binding would otherwise wrap the number anew for every launch.
        self._stream = functools.lru_cache(lambda queue: driver.binding.CUstream(queue or _LEGACY_STREAM))

    def __enter__(self) -> None:
        """Makes this device's context current.

        The calling thread may have another's or none, as autograd's threads may.
        """
        self._driver.call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_: object) -> None:
        self._driver.call("cuCtxPopCurrent")

    def build(self, kernel: GpuKernel) -> Compiled:
        text, builder = ptx.generate(kernel, self.architecture)
        with self:
            # A first call may come while a graph is being captured, which by default forbids allocations.
            relaxed = self._driver.binding.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = self._driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                function = self._driver.load(text)
            finally:
                self._driver.call("cuThreadExchangeStreamCaptureMode", mode)
        return Compiled(function, builder.arrays, tuple(builder.parameters))

    def bind(self, launches: Sequence[Launch]) -> Run:
        arrays = max((number + 1 for launch in launches for number in launch.arrays), default=0)
        fill = struct.Struct(f"{arrays}Q").pack_into
        get_context, launch_kernel = self._driver.binding.cuCtxGetCurrent, self._driver.binding.cuLaunchKernel
        context, stream_of = int(self._context), self._stream
        # The driver reads the arguments while other threads run, so a call takes a set for itself.
        idle: list[_Packed] = []

        def launch_all(addresses: Sequence[int], stream: object) -> None:
            try:
                packed = idle.pop()
            except IndexError:
                packed = _pack(launches, arrays)
            fill(packed.addresses, 0, *addresses[:arrays])
            for kernel, blocks, pointers in packed.grids:
                (status,) = launch_kernel(kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, pointers, 0)
                if status:
                    raise _failure("cuLaunchKernel", status)
            idle.append(packed)

        def run(addresses: Sequence[int], queue: int, owners: object) -> None:
            # The libraries' allocators reuse memory in stream order, so `owners` may go once work is queued.
            status, current = get_context()
            if status:
                raise _failure("cuCtxGetCurrent", status)
            if int(current) == context:
                launch_all(addresses, stream_of(queue))
            else:
                with self:
                    launch_all(addresses, stream_of(queue))

        return run
