"""The one registry of what is timed. To add a library, write an adapter and list it here."""

import importlib
from dataclasses import dataclass, field

from ..cases import LAYOUTS, MODES, Case
from .adapter import Adapter


@dataclass(frozen=True)
class Library:
    name: str
    label: str
    adapter: str  # "module:Class", imported only by the library's own process.
    note: str  # How it is used, for the report.
    is_peer: bool = True
    only_on_request: bool = False
    devices: tuple[str, ...] = ("cpu",)
    layouts: tuple[str, ...] = LAYOUTS
    modes: tuple[str, ...] = tuple(MODES)
    plain_pools_only: bool = False  # It has no block moves and no dilation.
    block_order: str = "CRD"
    environment: dict[str, str] = field(default_factory=dict, compare=False)

    def offers(self, case: Case) -> bool:
        if self.plain_pools_only and (case.row.moves_blocks or case.row.dilation > 1):
            return False
        return case.layout in self.layouts and case.mode in self.modes

    def open(self, device: str) -> Adapter:
        module, name = self.adapter.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)(device)


COPY = Library(
    "copy",
    "Copy",
    "on_pytorch:Copy",
    "`Tensor.copy_` of half the input and output bytes into an existing buffer, which is the same traffic. "
    "Its time is doubled for forward + backward.",
    is_peer=False,
    devices=("cpu", "cuda"),
)
POOLKIT = Library(
    "poolkit",
    "poolkit",
    "on_poolkit:OnTensors",
    "The public functions on PyTorch tensors: under `no_grad`, or followed by `torch.autograd.grad`.",
    is_peer=False,
    devices=("cpu", "cuda"),
)
POOLKIT_NUMPY = Library(
    "poolkit-numpy",
    "poolkit (NumPy)",
    "on_poolkit:OnArrays",
    "The same functions on NumPy arrays. It is not a peer, and counts toward no target.",
    is_peer=False,
    only_on_request=True,
    modes=("forward",),
)
PYTORCH = Library(
    "pytorch",
    "PyTorch",
    "on_pytorch:Eager",
    "`torch.nn.functional`, on the same tensors as poolkit. The global average is the faster of "
    "`avg_pool2d` and `adaptive_avg_pool2d`.",
    devices=("cpu", "cuda"),
)
JAX = Library(
    "jax",
    "JAX",
    "on_jax:Jax",
    "`lax.reduce_window` or a transpose under `jit`, with both passes in one program.",
    devices=("cpu", "cuda"),
    # By default JAX takes three quarters of the GPU, which the other processes need too.
    environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"},
)
POOLKIT_JAX = Library(
    "poolkit-jax",
    "poolkit (JAX)",
    "on_poolkit_jax:OnJaxArrays",
    "The public functions on JAX arrays under `jit`, with both passes in one program.",
    is_peer=False,
    only_on_request=True,
    devices=JAX.devices,
    environment=JAX.environment,
)
CUDNN = Library(
    "cudnn",
    "cuDNN",
    "on_cudnn:Cudnn",
    "`cudnnPoolingForward` and `cudnnPoolingBackward`, which TensorFlow runs on a GPU, from the copy of the "
    "library that PyTorch loads. It writes into existing buffers.",
    devices=("cuda",),
    plain_pools_only=True,
)
LIBRARIES = (
    COPY,
    POOLKIT,
    POOLKIT_NUMPY,
    POOLKIT_JAX,
    PYTORCH,
    CUDNN,
    Library(
        "torch-compile",
        "torch.compile",
        "on_pytorch:Compiled",
        "The same calls, compiled for each static shape in the default mode.",
        devices=("cpu", "cuda"),
        # A pool of compiler processes would start up in the background, during someone else's turn.
        environment={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    ),
    Library(
        "onnxruntime",
        "ONNX Runtime",
        "on_onnxruntime:OnnxRuntime",
        "A one-node model whose input and output are not copied, with or without its blocked layout, "
        "whichever is faster. Block moves use DCR.",
        layouts=("first",),
        modes=("forward",),
        block_order="DCR",
        environment={"ORT_DISABLE_TELEMETRY": "1"},
    ),
    Library(
        "openvino",
        "OpenVINO",
        "on_openvino:OpenVino",
        "A one-node model compiled for latency. It shares its input and reuses its output buffer.",
        layouts=("first",),
        modes=("forward",),
    ),
    Library(
        "tensorflow",
        "TensorFlow",
        "on_tensorflow:TensorFlow",
        "`tf.function` with oneDNN. Block moves use DCR, its only order. Its 3-D max takes no explicit "
        "padding, so there the input is padded first.",
        layouts=("last",),
        block_order="DCR",
        environment={"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"},
    ),
    JAX,
)
