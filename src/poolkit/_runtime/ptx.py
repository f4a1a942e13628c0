"""Compiles kernels to PTX text, which needs no GPU and no driver."""

from typing import NamedTuple

from poolkit._lang import INT32, INT64, Builder, Isa, Value, convert
from poolkit._lang.nvptx import barrier
from poolkit._runtime.base import BLOCK_THREADS, GpuKernel
from poolkit._runtime.llvm import Machine

ISA = Isa("nvptx", 16, converts_half=True)

# Compute capabilities that every supported LLVM knows. PTX for one of them runs on all later chips.
_ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)


class Ptx(NamedTuple):
    """The PTX of a function `kernel`.

    It takes the number of the grid's first block, the addresses, and then the parameters.
    """

    text: str
    builder: Builder


def architecture_for(capability: int) -> int:
    """Returns the newest architecture whose PTX runs on a chip of this compute capability, such as 86."""
    if capability < _ARCHITECTURES[0]:
        raise RuntimeError(
            f"this GPU has compute capability {capability / 10}; poolkit needs 7.5 or later, "
            "so move the array to the CPU"
        )
    return max(architecture for architecture in _ARCHITECTURES if architecture <= capability)


def generate(kernel: GpuKernel, architecture: int) -> Ptx:
    builder = Builder(ISA._replace(capability=architecture))
    with builder.tracing():
        thread, block = (_special_register(builder, name) for name in ("tid", "ctaid"))
        block = convert(block, INT64) + Value(INT64, 1, "%first_block")
        for number, phase in enumerate(kernel.phases()):
            if number > 0:
                barrier()
            phase(block, thread)
    arguments = [
        "i64 %first_block",
        *(f"ptr addrspace(1) %array{number}" for number in range(builder.arrays)),
    ]
    arguments += [f"i64 {name}" for name in builder.parameters.values()]
    prologue, preamble = [], ""
    if builder.shared_bytes:
        preamble = f"@shared = internal addrspace(3) global [{builder.shared_bytes} x i8] undef, align 16"
        prologue.append("%shared = getelementptr i8, ptr addrspace(3) @shared, i32 0")
    attributes = f'nounwind "no-builtins" "nvvm.maxntid"="{BLOCK_THREADS}"'
    if architecture < 80 and builder.shared_bytes > 32 << 10:
        # Only one such block fits a multiprocessor of sm_75, so ptxas would set its registers no limit.
        attributes += ' "nvvm.maxnreg"="128"'
    signature = f"ptx_kernel void @kernel({', '.join(arguments)}) {attributes}"
    # LLVM writes the oldest PTX version that knows the chip. That of sm_75 cannot compare pairs of 16-bit
    # floats.
    machine = Machine("nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx70" if architecture < 80 else "")
    return Ptx(machine.assembly(builder.module(signature, prologue, preamble)), builder)


def _special_register(builder: Builder, name: str) -> Value:
    function = f"i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
    builder.declarations[f"declare {function}"] = None
    return Value(INT32, 1, builder.pure(f"call {function}"))
