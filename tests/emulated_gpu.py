"""Runs the GPU's schedules on the host, from the very IR that would become PTX.

Each phase runs for all of a block's threads before the next. Blocks and threads go forwards and in reverse
by turns, shared memory starts poisoned, and an access that a GPU would find misaligned fails the call.
"""

import array
import ctypes
import functools
import itertools

from poolkit._lang import INT32, INT64, Builder, Value, constant, convert, loop, select, shared, unsigned
from poolkit._targets import ptx
from poolkit._targets.base import BLOCK_THREADS, Compiled, Target
from poolkit._targets.cpu import host_module, host_processor

SHARED_BYTES = 16 << 10

# The rounding to bfloat16 that a GPU has an instruction for, and that LLVM calls a library for elsewhere.
RUNTIME = """
define bfloat @__truncsfbf2(float %value) nounwind {
    %bits = bitcast float %value to i32
    %high = lshr i32 %bits, 16
    %odd = and i32 %high, 1
    %biased = add i32 %bits, 32767
    %sum = add i32 %biased, %odd
    %rounded = lshr i32 %sum, 16
    %nan = fcmp uno float %value, 0.0
    %chosen = select i1 %nan, i32 32704, i32 %rounded
    %short = trunc i32 %chosen to i16
    %result = bitcast i16 %short to bfloat
    ret bfloat %result
}
"""

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class CheckingBuilder(Builder):
    """Collects the low bits of every misaligned address in the word before the arguments."""

    def access(self, address, size, alignment):
        if alignment > 1:
            low = self.impure(f"and i64 {self.impure(f'ptrtoint {address} to i64')}, {alignment - 1}")
            faults = self.impure(f"or i64 {self.impure('load i64, ptr %seen')}, {low}")
            self.statement(f"store i64 {faults}, ptr %seen")


class EmulatedGpu(Target):
    is_gpu = True
    dialect = ptx.DIALECT

    def __init__(self):
        super().__init__()
        machine = host_processor()[0]
        # x86's own rounding to bfloat16 flushes denormals, which a GPU's does not.
        without = ",-avx512bf16,-avxneconvert" if machine.triple.startswith("x86_64") else ""
        self.machine = machine._replace(features=machine.features + without)
        self.turns = itertools.count()

    def build(self, kernel):
        builder = CheckingBuilder(self.dialect)
        with builder.tracing():
            turn, blocks = Value(INT64, 1, "%begin"), Value(INT64, 1, "%end")
            phases = kernel.phases()
            for step in loop(0, blocks):
                block = select((turn & 1).equals(0), step, blocks - 1 - step)
                forwards = ((turn + block) & 1).equals(0)
                if len(phases) > 1:
                    for word in loop(constant(INT64, 0), SHARED_BYTES // 8):
                        shared(0).advance(word, 8).store(constant(unsigned(64), 0x7F7E_7D7C_7B7A_7978))
                for phase in phases:
                    for count in loop(constant(INT64, 0), BLOCK_THREADS):
                        phase(block, convert(select(forwards, count, BLOCK_THREADS - 1 - count), INT32))
            builder.statement(f"store i64 {builder.impure('load i64, ptr %seen')}, ptr %faults")
        assert builder.shared_bytes <= SHARED_BYTES
        prologue = [
            f"%shared = alloca [{SHARED_BYTES} x i8], align 16",
            "%seen = alloca i64",
            "store i64 0, ptr %seen",
            "%faults = getelementptr i64, ptr %arguments, i64 -1",
        ]
        text = host_module(builder, prologue)
        for address_space in ("1", "3"):
            text = text.replace(f" addrspace({address_space})", "")
        # Without the promised alignment, a misaligned access is reported rather than a crash.
        for alignment in (16, 8, 4, 2):
            text = text.replace(f", align {alignment}, !invariant", ", align 1, !invariant")
        text = "\n".join(
            line.rpartition(", align ")[0] + ", align 1"
            if line.startswith("store <") and "align" in line
            else line
            for line in text.replace(' syncscope("device")', "").splitlines()
        )
        code = Kernel(self.machine.load(text + RUNTIME, "kernel"))
        return Compiled(code, builder.arrays, tuple(builder.parameters))

    def bind(self, launches):
        return functools.partial(self.run, launches)

    def run(self, launches, addresses, queue, owners):
        turn = next(self.turns)
        for launch in launches:
            words = array.array("q", [0, *(addresses[number] for number in launch.arrays), *launch.values])
            launch.compiled.code(turn, launch.work, words.buffer_info()[0] + 8)
            assert words[0] == 0, "a GPU would have found an access misaligned"
