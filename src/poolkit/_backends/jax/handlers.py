"""Plans a call and registers its handler with XLA.

The name is a digest of the call and holds no address, so a program is the same text in every process:
JAX's persistent cache finds it again, and a process that lacks the handler gets an error, not a crash.
"""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import hashlib
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from poolkit import _runtime
from poolkit._arrays import Layout
from poolkit._backends.pages import HUGE_PAGE
from poolkit._geometry import dense_strides
from poolkit._ops.base import Operation
from poolkit._runtime.base import Plan, Target
from poolkit._runtime.xla_cpu import cpu_handler
from poolkit._runtime.xla_cuda import cuda_handler, launch_kernel_address

# XLA aligns every buffer to at least this.
_ALIGNMENT = 16


class Handler(NamedTuple):
    """A registered handler.

    It takes the inputs, and returns the results followed by scratch arrays of these sizes in bytes.
    """

    name: str
    scratch: tuple[int, ...]


# XLA cannot forget a handler, and refuses a second one of the same name.
_registered: dict[tuple[str, str], Handler] = {}
_registering = threading.Lock()


def handler_for(
    platform: str, operation: Operation, inputs: Sequence[Any], results: Sequence[Any]
) -> Handler:
    description = repr((operation, [(array.shape, str(array.dtype)) for array in (*inputs, *results)]))
    name = f"poolkit_{operation.name}_{hashlib.sha256(description.encode()).hexdigest()[:32]}"
    with _registering:
        if (platform, name) not in _registered:
            launches = {}
            for device in [None] if platform == "cpu" else _cuda_devices():
                target = _runtime.for_device(device)
                # Plans are the same on every GPU, though their code is not.
                plan = plan_on(target, operation, [*inputs, *results])
                launches[device or 0] = target.load(plan)
            on_cpu = platform == "cpu"
            if on_cpu:
                sizes = [*(array.size * array.dtype.itemsize for array in results), *plan.scratch]
                large = [each for each in enumerate(sizes, len(inputs)) if each[1] >= HUGE_PAGE]
                address = cpu_handler(launches[0], large, plan.mendings)
            else:
                address = cuda_handler(launches, launch_kernel_address())
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(address), "cpu" if on_cpu else "CUDA")
            _registered[platform, name] = Handler(name, plan.scratch)
        return _registered[platform, name]


def can_launch_on_gpus() -> bool:
    """Whether this process has GPUs, and the driver and the bindings that poolkit's kernels need."""
    try:
        for device in _cuda_devices():
            _runtime.for_device(device)
        return bool(launch_kernel_address())
    except (ImportError, OSError, RuntimeError):
        return False


def plan_on(target: Target, operation: Operation, arrays: Sequence[Any]) -> Plan:
    """Plans an operation for these inputs and results, which XLA lays out in row-major order."""
    layouts = []
    for array in arrays:
        strides = dense_strides(array.shape, range(array.ndim), array.dtype.itemsize)
        layouts.append(Layout(array.shape, strides, str(array.dtype), array.dtype.itemsize, _ALIGNMENT))
    return operation.plan(target.isa, layouts)


def _cuda_devices() -> list[int]:
    return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]
