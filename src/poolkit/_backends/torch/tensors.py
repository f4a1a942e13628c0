"""The memory and the arithmetic of PyTorch's tensors."""

# mypy: allow-untyped-calls, disable-error-code="attr-defined"

import ctypes
import functools
import math
import operator
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch._C._dynamo.guards import _empty_strided_cpu

from poolkit._arrays import Array, TensorMeta
from poolkit._backends.call_cache import Call
from poolkit._backends.capacity import check_capacity
from poolkit._backends.extras import refuse_mask
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.pages import HUGE_PAGE, advise_huge_pages
from poolkit._backends.recycling import recycling
from poolkit._backends.torch.plain import is_plain, read_only_address, traits
from poolkit._backends.torch.traced import TracedInt
from poolkit._geometry import Order, Shape, dense_strides, memory_order
from poolkit._ops.base import Operation

NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if type(dtype) is torch.dtype
}
DTYPES = {name: dtype for dtype, name in NAMES.items()}


@functools.cache
def _parallel_for() -> int:
    """Returns the address of PyTorch's parallel-for, or 0 before 2.10.

    A second pool would fight its threads.
    """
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


class StorageBuffer:
    """A `recycling.Buffer`. The storage is PyTorch's own, so a result resizes and is shared as any other."""

    def __init__(self, result: Array) -> None:
        self.storage = result.untyped_storage()
        self.address = self.storage.data_ptr()
        self._memory = self.address, self.storage.nbytes()

    def is_free(self) -> bool:
        # Tensors count in C++. Callers of `untyped_storage` share this object, whose count includes the
        # attribute and the argument.
        if torch._C._storage_Use_Count(self.storage._cdata) > 1 or sys.getrefcount(self.storage) > 2:
            return False
        # `numpy` fixes a storage's size for good, and `share_memory_` and `resize_` change its memory.
        is_ordinary = self.storage.resizable() and not self.storage.is_shared()
        return is_ordinary and (self.storage.data_ptr(), self.storage.nbytes()) == self._memory


class Tensors(MemoryBackend):
    name = "PyTorch tensor"
    namespace = torch

    def check(self, name: str, array: Array) -> None:
        if hasattr(type(array), "get_mask"):
            refuse_mask(name, array)
        if not is_strided(array):
            raise TypeError(f"{name} is a sparse, nested or quantized tensor; convert it to an ordinary one")
        if not is_on_known_device(array):
            raise ValueError(
                f"{name} is on {array.device}; poolkit runs on CPUs and NVIDIA GPUs, so pass {name}.cpu()"
            )
        self.check_storage(array)

    def check_storage(self, *tensors: Array) -> None:
        """Refuses tensors whose storage was freed, on which PyTorch's own arithmetic would crash."""
        for tensor in tensors:
            if is_plain(tensor):
                self.locator(tensor)(tensor)

    def applier(self, operation: Operation) -> Call:
        """Returns a function that applies the operation to any tensors."""
        return lambda *inputs: self.apply(operation, inputs)

    def shape(self, array: Array) -> Shape:
        return tuple(map(TracedInt, array.shape) if torch.jit.is_tracing() else array.shape)

    def meta(self, name: str, array: Array) -> TensorMeta:
        return TensorMeta(name, self.shape(array), self.dtype(array))

    traits = staticmethod(traits)

    def dtype(self, array: Array) -> str:
        return NAMES[array.dtype]

    def dtype_name(self, dtype: object) -> str | None:
        if isinstance(dtype, torch.dtype):
            return NAMES[dtype]
        return dtype if isinstance(dtype, str) and dtype in DTYPES else super().dtype_name(dtype)

    def strides(self, array: Array) -> tuple[int, ...]:
        itemsize = array.element_size()
        return tuple([stride * itemsize for stride in array.stride()])

    address = staticmethod(read_only_address)  # type: ignore[assignment]

    def locator(self, array: Array, *, writes: bool = False) -> Callable[[Array], int]:
        """Returns a function that checks a tensor's storage, and gives its address.

        Sharded training frees a tensor's storage, but leaves its shape.
        """
        size, last = array.itemsize, sum(map(operator.mul, array.shape, array.stride())) - sum(array.stride())
        address = torch.Tensor.data_ptr if writes else read_only_address

        def locate(tensor: Array) -> int:
            if (tensor.storage_offset() + last) * size + size > tensor.untyped_storage().nbytes():
                raise ValueError(
                    f"a tensor of shape {tuple(tensor.shape)} has only {tensor.untyped_storage().nbytes()} "
                    "bytes of storage, which was freed or resized; gather it first"
                )
            return address(tensor)

        return locate if array.numel() else self.address

    def device(self, array: Array) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def queue(self, array: Array) -> int:
        if array.is_cuda:
            # The public route builds a Stream object on every call; Triton and Inductor use this one too.
            return int(torch._C._cuda_getCurrentRawStream(array.device.index))
        return _parallel_for()

    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        element, strides = DTYPES[dtype] if dtype else like.dtype, dense_strides(shape, order)
        if not like.is_cpu:
            return operator.methodcaller("new_empty_strided", shape, strides, dtype=element)

        def allocate(first: Array) -> Array:
            # As Inductor allocates. Through the dispatcher it takes a quarter of a small call.
            return _empty_strided_cpu(shape, strides, element)

        size = math.prod(shape) * element.itemsize
        if size < HUGE_PAGE:
            return allocate
        check_capacity(shape, element.itemsize)

        def allocate_large(first: Array) -> Array:
            array = allocate(first)
            advise_huge_pages(array.data_ptr(), size)
            return array

        def reuse(first: Array, buffer: StorageBuffer) -> Array:
            array = first.new_empty(0, dtype=element).set_(buffer.storage, 0, shape, strides)
            if not array.is_inference():  # `set_` counts as a change in place.
                torch._C._autograd._unsafe_set_version_counter((array,), (0,))
            return array

        return recycling(StorageBuffer, size, allocate_large, reuse)

    def shows_values(self, array: Array) -> bool:
        return is_plain(array) and array.is_cpu

    def is_writable(self, array: Array) -> bool:
        return not array.is_inference() or torch.is_inference_mode_enabled()

    def extremes(self, array: Array) -> tuple[int, int]:
        if array.dtype.is_signed:
            # In any other order than memory's, PyTorch would copy the tensor first.
            lowest, highest = array.permute(memory_order(array.shape, array.stride())).aminmax()
            return int(lowest), int(highest)
        # PyTorch has no min or max for its wider unsigned integers.
        return super().extremes(array)

    def astype(self, array: Array, dtype: str) -> Array:
        return array if array.dtype == DTYPES[dtype] else array.to(DTYPES[dtype])

    def arange(self, count: int, like: Array) -> Array:
        return torch.arange(count, device=like.device)

    def scalar(self, number: float, like: Array) -> Array:
        return torch.full((), number, dtype=torch.float64, device=like.device).to(like.dtype)
