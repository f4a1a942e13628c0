"""The targets that tests send host arrays to: each vector width, and x86-64's baseline."""

import contextlib
import functools

from poolkit._targets import override_host
from poolkit._targets.cpu import CpuTarget, host_processor


@functools.cache
def with_vectors_of(bits):
    """LLVM splits vectors that are wider than the host's, so every width runs everywhere."""
    machine, dialect = host_processor()
    if dialect.family == "x86" and bits == 256 and dialect.vector_bytes > 32:
        machine = machine._replace(processor="haswell", features="")
    return CpuTarget(machine, dialect._replace(vector_bytes=bits // 8))


@functools.cache
def baseline():
    """SSE2 alone, or the host itself if it is not x86-64."""
    machine, dialect = host_processor()
    if dialect.family == "x86":
        machine = machine._replace(processor="x86-64", features="")
        dialect = dialect._replace(vector_bytes=16, converts_half=False)
    return CpuTarget(machine, dialect)


HOST_TARGETS = {
    "native": contextlib.nullcontext,
    "baseline": lambda: override_host(baseline()),
    "vector128": lambda: override_host(with_vectors_of(128)),
    "vector256": lambda: override_host(with_vectors_of(256)),
    "vector512": lambda: override_host(with_vectors_of(512)),
}
