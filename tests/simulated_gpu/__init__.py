"""A GPU made of NumPy: stand-ins for CuPy and the CUDA driver, in front of a PTX interpreter.

    with simulated_gpu.installed(capability=90) as cupy:
        y = poolkit.max_pool(cupy.asarray(x), 2).get()

poolkit's own CuPy and launch code then run the PTX that a GPU would get. Nothing here imports poolkit.
"""

import contextlib
import sys
from unittest import mock

from . import cupy
from .driver import DRIVER
from .faults import Fault
from .launch import Launch
from .program import Program
from .spaces import Access, Imagined

__all__ = ["DRIVER", "Access", "Fault", "Imagined", "Launch", "Program", "installed", "recording"]


@contextlib.contextmanager
def installed(capability=90):
    """Puts the stand-ins where `import` finds them, and gives CuPy's.

    A device's number is its compute capability. No machine has so many GPUs, so what poolkit remembers of a
    simulated device is never taken for a real one's.
    """
    displaced = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    try:
        with mock.patch("cuda.bindings.driver", DRIVER), cupy.Device(capability):
            yield cupy
    finally:
        del sys.modules["cupy"]
        if displaced is not None:
            sys.modules["cupy"] = displaced


@contextlib.contextmanager
def recording():
    """Gives a list that collects each `Launch` in place of running it.

    New arrays are left untouched meanwhile, so they can be as large as a GPU's and take no memory.
    """
    launches = []
    with mock.patch.object(DRIVER, "submit", launches.append), mock.patch.object(cupy, "poisons", False):
        yield launches
