"""The targets that tests send host arrays to: each vector width, and x86-64's baseline."""

import contextlib
import functools

from poolkit._runtime import override_host
from poolkit._runtime.cpu import CpuTarget, host_processor


@functools.cache
def with_vectors_of(bits):
    """LLVM splits vectors that are wider than the host's, so every width runs everywhere."""
    machine, isa = host_processor()
    if isa.family == "x86" and bits == 256 and isa.vector_bytes > 32:
        machine = machine._replace(processor="haswell", features="")
    return CpuTarget(machine, isa._replace(vector_bytes=bits // 8))


@functools.cache
def baseline():
    """SSE2 alone, or the host itself if it is not x86-64."""
    machine, isa = host_processor()
    if isa.family == "x86":
        machine = machine._replace(processor="x86-64", features="")
        isa = isa._replace(vector_bytes=16, converts_half=False)
    return CpuTarget(machine, isa)


HOST_TARGETS = {
    "native": contextlib.nullcontext,
    "baseline": lambda: override_host(baseline()),
    "vector128": lambda: override_host(with_vectors_of(128)),
    "vector256": lambda: override_host(with_vectors_of(256)),
    "vector512": lambda: override_host(with_vectors_of(512)),
}
