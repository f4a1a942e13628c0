"""Kernels as functions of this process."""

import sys
from collections.abc import Sequence

import numpy as np

from poolkit._lang import INT64, Builder, Isa, Value
from poolkit._runtime import llvm, thread_pool
from poolkit._runtime.base import Compiled, CpuKernel, Launch, Mending, Plan, Run, Target
from poolkit._runtime.interleave import interleave
from poolkit._runtime.llvm import Machine
from poolkit._runtime.llvm_lock import holding_llvm_lock

# no-builtins keeps loops from becoming calls to memset; the widths let AVX-512 use whole registers.
_ATTRIBUTES = 'nounwind "no-builtins" {probes}"min-legal-vector-width"="512" "prefer-vector-width"="512"'

# A large frame must touch each of its pages in turn. For Windows, LLVM does that unasked, and it would take
# this attribute's value for the name of a function to call.
_PROBES = '"probe-stack"="inline-asm" '


@holding_llvm_lock
def host_processor() -> tuple[Machine, Isa]:
    binding = llvm.binding()
    triple = binding.get_process_triple()
    if sys.platform == "win32":
        triple += "-elf"  # The calling convention is still Windows', but the linker handles ELF objects best.
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # Some systems cannot tell; the processor's name then implies them.
        features = binding.FeatureMap()
    if triple.startswith("x86_64"):
        # LLVM shuffles bytes with SSE4a, which has no AVX encoding. Each switch costs hundreds of cycles.
        features["sse4a"] = False
    machine = Machine(triple, binding.get_host_cpu_name(), features.flatten())
    if triple.startswith("x86_64"):
        width = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
        return machine, Isa("x86", width, converts_half=bool(features.get("f16c")))
    if triple.startswith(("aarch64", "arm64")):
        return machine, Isa("aarch64", 16, converts_half=True)
    return machine, Isa("other", 16, converts_half=False)


def host_module(builder: Builder, machine: Machine) -> str:
    """Wraps a traced body in the IR of `kernel(begin, end, arguments)`. The arguments are an int64 array."""
    loads = [(f"%array{number}", "ptr") for number in range(builder.arrays)]
    loads += [(name, "i64") for name in builder.parameters.values()]
    # Using the stack at once keeps its set-up at the entry. Moved further in, LLVM's probes of a large frame
    # overwrite a register that may be in use.
    lines = ["%anchor = alloca i8", "store volatile i8 0, ptr %anchor"]
    for place, (name, spelled) in enumerate(loads):
        lines.append(f"{name}.at = getelementptr i64, ptr %arguments, i64 {place}")
        lines.append(f"{name} = load {spelled}, ptr {name}.at")
    attributes = _ATTRIBUTES.format(probes="" if machine.is_windows else _PROBES)
    return builder.module(f"void @kernel(i64 %begin, i64 %end, ptr %arguments) {attributes}", lines)


class CpuTarget(Target):
    is_gpu = False

    def __init__(self, machine: Machine, isa: Isa) -> None:
        super().__init__()
        self.machine = machine
        self.isa = isa

    def trace(self, kernel: CpuKernel) -> Builder:
        builder = Builder(self.isa)
        with builder.tracing():
            kernel.trace(Value(INT64, 1, "%begin"), Value(INT64, 1, "%end"))
        return builder

    def build(self, kernel: CpuKernel) -> Compiled:
        builder = self.trace(kernel)
        linked = self.machine.link(host_module(builder, self.machine), "kernel")
        return Compiled(linked.address, builder.arrays, tuple(builder.parameters), linked)

    def bind_mended(self, launches: Sequence[Launch], mendings: Sequence[Mending]) -> Run:
        quick = self.bind(launches)
        if not mendings:
            return quick
        mend = Mender(self, mendings)

        def run(addresses: Sequence[int], queue: int, owners: object) -> None:
            if raised := quick(addresses, queue, owners):
                mend(raised, addresses, queue, owners)

        return run

    def load(self, plan: Plan) -> list[Launch]:
        launches = super().load(plan)
        return [interleave(launches, self)] if plan.interleaved else launches

    def bind(self, launches: Sequence[Launch]) -> Run:
        jobs = [
            thread_pool.bind(thread_pool.worker_for(self.machine, self.isa), launch) for launch in launches
        ]

        def run(addresses: Sequence[int], queue: int, owners: object) -> int:
            raised = 0
            for job in jobs:
                raised |= job(addresses, queue, owners)
            return raised

        return jobs[0] if len(jobs) == 1 else run


class Mender:
    """Runs the mendings whose flags were raised, in scratch of their own. It compiles each at first need."""

    def __init__(self, target: Target, mendings: Sequence[Mending]) -> None:
        self._target, self._mendings = target, mendings
        self._prepared: dict[int, tuple[Run, Sequence[int]]] = {}

    def __call__(self, raised: int, addresses: Sequence[int], queue: int, owners: object) -> None:
        for number, mending in enumerate(self._mendings):
            if raised & mending.flags:
                if number not in self._prepared:
                    plan = mending.plan()
                    self._prepared[number] = self._target.prepare(plan), plan.scratch
                run, sizes = self._prepared[number]
                scratch = [np.empty(size, np.uint8) for size in sizes]
                own = [addresses[each] for each in mending.arrays] + [each.ctypes.data for each in scratch]
                run(own, queue, (owners, scratch))
