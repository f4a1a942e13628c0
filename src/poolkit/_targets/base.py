"""What a target is, and what it asks of kernels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from poolkit._lang import CACHE_LINE, Dialect, Value
from poolkit._targets.exclusive import compiling

BLOCK_THREADS = 256

_MOST_CPU_KERNELS = 1024

# Traces what one thread does between two barriers, given its block's number (int64) and its own (int32).
Phase = Callable[[Value, Value], None]

# Takes the arrays' addresses, the queue, and whatever keeps the memory at those addresses alive.
Run = Callable[[Sequence[int], int, object], None]


class CpuKernel(Protocol):
    def trace(self, begin: Value, end: Value) -> None:
        """Write the code that does the units of work in [begin, end)."""


class GpuKernel(Protocol):
    def phases(self) -> Sequence[Phase]: ...


class Compiled(NamedTuple):
    """Code that takes `arrays` addresses and then one int64 for each of `parameters`."""

    code: Any
    arrays: int
    parameters: tuple[Hashable, ...]
    holder: object = None  # keeps the code loaded


class Launch(NamedTuple):
    compiled: Compiled
    arrays: tuple[int, ...]  # which of the call's arrays the kernel's are
    values: tuple[int, ...]
    work: int  # units on a CPU, blocks on a GPU
    cost: int  # in bytes that could be copied in the same time


class Target(ABC):
    """A device, with the kernels compiled for it. A GPU's are never unloaded: a CUDA graph may hold one."""

    is_gpu: bool
    dialect: Dialect

    def __init__(self) -> None:
        self._compiled: dict[CpuKernel | GpuKernel, Compiled] = {}

    def compile(self, kernel: CpuKernel | GpuKernel) -> Compiled:
        """Kernels are frozen descriptions: equal ones share their code."""
        with compiling():
            compiled = self._compiled.pop(kernel) if kernel in self._compiled else self.build(kernel)
            self._compiled[kernel] = compiled
            if len(self._compiled) > _MOST_CPU_KERNELS and not self.is_gpu:
                # The one that was asked for longest ago. Its code goes once no plan holds it.
                del self._compiled[next(iter(self._compiled))]
            return compiled

    def alignment(self, address: int) -> int:
        """What a plan needs to know of an address."""
        return math.gcd(address, 16 if self.is_gpu else CACHE_LINE)

    @abstractmethod
    def build(self, kernel: Any) -> Compiled: ...

    @abstractmethod
    def bind(self, launches: Sequence[Launch]) -> Run:
        """What runs the launches in order."""
