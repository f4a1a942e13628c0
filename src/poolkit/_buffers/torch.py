"""PyTorch tensors. Imported only once the caller has imported PyTorch."""

# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from poolkit._buffers import Array, Library
from poolkit._buffers.capacity import check_capacity
from poolkit._buffers.numpy import numpy_dtype_name
from poolkit._buffers.pages import advise_huge_pages
from poolkit._buffers.traced import TracedInt
from poolkit._geometry import Shape, dense_strides
from poolkit._problem import Order

NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if type(dtype) is torch.dtype
}
DTYPES = {name: dtype for dtype, name in NAMES.items()}

# Too few to need huge pages, and so few that allocating them takes longer than pooling.
_SMALL_ELEMENTS = 1 << 18


@functools.cache
def _parallel_for() -> int:
    """The address of PyTorch's parallel-for, or 0 before 2.10. A second pool would fight its threads."""
    file = {"darwin": "libtorch_cpu.dylib", "win32": "torch_cpu.dll"}.get(sys.platform, "libtorch_cpu.so")
    try:
        function = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / file)).torch_parallel_for
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def is_strided(tensor: Array) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def is_on_known_device(tensor: Array) -> bool:
    return bool(tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and torch.version.hip is None))


class Torch(Library):
    name = "PyTorch tensor"

    def check(self, name: str, array: Array) -> None:
        if not is_strided(array):
            raise TypeError(f"{name} is a sparse, nested or quantized tensor; convert it to an ordinary one")
        if not is_on_known_device(array):
            raise ValueError(
                f"{name} is on {array.device}; poolkit runs on CPUs and NVIDIA GPUs, so pass {name}.cpu()"
            )

    def shape(self, array: Array) -> Shape:
        return tuple(map(TracedInt, array.shape) if torch.jit.is_tracing() else array.shape)

    def dtype(self, array: Array) -> str:
        return NAMES[array.dtype]

    def dtype_name(self, dtype: object) -> str | None:
        if isinstance(dtype, torch.dtype):
            return NAMES[dtype]
        return dtype if isinstance(dtype, str) and dtype in DTYPES else numpy_dtype_name(dtype)

    def strides(self, array: Array) -> tuple[int, ...]:
        itemsize = array.element_size()
        return tuple([stride * itemsize for stride in array.stride()])

    address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def device(self, array: Array) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def queue(self, array: Array) -> int:
        if array.is_cuda:
            # The public route builds a Stream object on every call; Triton and Inductor use this one too.
            return int(torch._C._cuda_getCurrentRawStream(array.device.index))
        return _parallel_for()

    def empty(self, like: Array, shape: Shape, dtype: str | None, order: Order) -> Array:
        return self.allocator(like, shape, dtype, order)(like)

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        element, strides = DTYPES[dtype] if dtype else like.dtype, dense_strides(shape, order)

        def allocate(first: Array) -> Array:
            return first.new_empty_strided(shape, strides, dtype=element)

        if not like.is_cpu or math.prod(shape) <= _SMALL_ELEMENTS:
            return allocate
        check_capacity(shape, element.itemsize)

        def allocate_large(first: Array) -> Array:
            array = allocate(first)
            advise_huge_pages(array.data_ptr(), array.nbytes)
            return array

        return allocate_large

    def is_writable(self, array: Array) -> bool:
        return not array.is_inference() or torch.is_inference_mode_enabled()

    def extremes(self, array: Array) -> tuple[int, int]:
        if array.dtype.is_signed:
            lowest, highest = array.aminmax()
            return int(lowest), int(highest)
        # PyTorch has no min or max for its wider unsigned integers.
        return super().extremes(array.numpy())


TORCH = Torch()
