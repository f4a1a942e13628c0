"""cuDNN's own pooling, called through ctypes on PyTorch's tensors. PyTorch itself does not use it."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from ..cases import Case
from .adapter import Step
from .on_pytorch import TensorAdapter, channels_second

# The values of cuDNN's enumerations. Its mode 2 is the average that leaves the padding out.
_DATA_TYPES = {torch.float32: 0, torch.float16: 2}
_POOLING_MODES = {"max": 0, "avg": 2}
_PROPAGATE_NAN = 1

# A call gives the first times its result, plus the second times what the buffer held.
_ONE, _ZERO = (ctypes.pointer(ctypes.c_float(factor)) for factor in (1, 0))


class Cudnn(TensorAdapter):
    """Its handle keeps the default stream, which is PyTorch's too."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        # Asking for the version loads the library, which is then found by its name.
        number = torch.backends.cudnn.version()
        if number is None:
            raise ImportError("this build of PyTorch has no cuDNN")
        major = number // 10_000 if number >= 90_000 else number // 1000
        self.version, self._library = str(number), ctypes.CDLL(f"libcudnn.so.{major}")
        self._handle = self._create("")

    def prepare(self, case: Case, x: Tensor, dy: Tensor | None) -> list[Step]:
        row = case.row
        channels, *extents = row.output_shape
        y = x.new_empty(
            (row.batch, *extents, channels) if case.channels_last else (row.batch, *row.output_shape)
        )
        x, y = channels_second(case, x), channels_second(case, y)

        # cuDNN pools two or three axes, so a single one gets a row above it.
        pooling, added = self._create("PoolingDescriptor"), int(row.rank == 1)
        geometry = [
            _integers([neutral] * added + [value] * row.rank)
            for neutral, value in ((1, row.window), (0, row.padding), (1, row.stride))
        ]
        mode = _POOLING_MODES[row.op]
        self._call("SetPoolingNdDescriptor", pooling, mode, _PROPAGATE_NAN, row.rank + added, *geometry)
        leading, x_type, y_type = (self._handle, pooling, _ONE), self._describe(x), self._describe(y)

        def forward() -> tuple[Tensor, ...]:
            self._call("PoolingForward", *leading, x_type, _address(x), _ZERO, y_type, _address(y))
            return (y,)

        if dy is None:
            return [Step(forward)]
        dy, dx = channels_second(case, dy), torch.empty_like(x)

        def both_passes() -> tuple[Tensor, ...]:
            forward()
            sources = (y_type, _address(y), y_type, _address(dy), x_type, _address(x))
            self._call("PoolingBackward", *leading, *sources, _ZERO, x_type, _address(dx))
            return y, dx

        return [Step(both_passes)]

    def _describe(self, tensor: Tensor) -> ctypes.c_void_p:
        tensor = tensor.unsqueeze(2) if tensor.ndim == 3 else tensor
        descriptor, shape, strides = self._create("TensorDescriptor"), tensor.shape, tensor.stride()
        data_type = _DATA_TYPES[tensor.dtype]
        self._call(
            "SetTensorNdDescriptor", descriptor, data_type, tensor.ndim, *map(_integers, (shape, strides))
        )
        return descriptor

    def _create(self, kind: str) -> ctypes.c_void_p:
        created = ctypes.c_void_p()
        self._call(f"Create{kind}", ctypes.byref(created))
        return created

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"cudnn{name}")(*arguments):
            raise RuntimeError(f"cudnn{name} returned status {status}")


def _integers(values: Sequence[int]) -> ctypes.Array:
    return (ctypes.c_int * len(values))(*values)


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
