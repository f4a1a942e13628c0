"""Runs PyTorch tensors on any backend's target, so that autograd can reach the simulated GPU too."""

import contextlib
import functools

from backends import SIMULATED_GPUS, bytes_between
from poolkit._runtime import override_host
from poolkit._runtime.cuda import CudaTarget


class _SimulatedTarget(CudaTarget):
    """Shows the interpreter where each launch's tensors lie, so that it can check every access."""

    def bind(self, launches):
        import cupy

        run = super().bind(launches)

        def on_tensors(addresses, queue, tensors):
            ends = [each.untyped_storage().data_ptr() + each.untyped_storage().nbytes() for each in tensors]
            arrays = [cupy.in_place(bytes_between(*span)) for span in zip(addresses, ends, strict=True)]
            run([array.data.ptr for array in arrays], 0, arrays)

        return on_tensors


_simulated_target = functools.cache(_SimulatedTarget)


@contextlib.contextmanager
def running_tensors_on(backend):
    """Gives the device for tensors whose kernels then run on the backend's target."""
    if backend.name in SIMULATED_GPUS:
        with backend.installed(), override_host(_simulated_target(SIMULATED_GPUS[backend.name])):
            yield "cpu"
    else:
        with backend.target():
            yield getattr(backend, "device", "cpu")
