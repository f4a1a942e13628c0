"""The AArch64 kernels, run under qemu-user against the reference.

Needs Debian's qemu-user and binutils-aarch64-linux-gnu. Each kernel is linked with the worker into a program
that maps a file, which holds the job and a copy of every array, and runs the job in it.
"""

import functools
import subprocess
import zlib

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from backends import Backend, bytes_between
from cases import BLOCK_MOVES, check
from geometries import REGIMES
from poolkit import _runtime
from poolkit._lang import Isa
from poolkit._runtime.base import Compiled
from poolkit._runtime.cpu import CpuTarget, host_module
from poolkit._runtime.llvm import Machine
from poolkit._runtime.worker import KERNEL, SHARE_WORDS, worker_module
from strategies import BLOCKS, UNWINDOWED, WINDOWED, block_case

pytestmark = pytest.mark.slow

SHARES = 2
PAGE = 4096
MAPPED_AT = 2**36
START = f"""
    .global _start
_start:
    mov x0, 0                   // size = lseek(standard input, 0, SEEK_END)
    mov x1, 0
    mov x2, 2
    mov x8, 62
    svc 0
    mov x1, x0                  // job = mmap(MAPPED_AT, size, read | write, shared | fixed, 0, 0)
    mov x0, {MAPPED_AT}
    mov x2, 3
    mov x3, 0x11
    mov x4, 0
    mov x5, 0
    mov x8, 222
    svc 0
    add x2, x0, {8 * SHARES * SHARE_WORDS}
    mov x0, 0
    ldr x3, =kernel
    str x3, [x2, {8 * KERNEL}]
    bl worker
    mov x0, 0                   // exit(0)
    mov x8, 93
    svc 0
"""


class QemuTarget(CpuTarget):
    def __init__(self, directory):
        machine = Machine("aarch64-unknown-linux-gnu", "generic")
        super().__init__(machine, Isa("aarch64", 16, converts_half=True))
        self.directory = directory
        (directory / "worker.o").write_bytes(machine.object_code(worker_module(self.isa)))
        self.tool("aarch64-linux-gnu-as", "-o", "start.o", input=START.encode())

    def tool(self, *command, **options):
        subprocess.run(command, cwd=self.directory, check=True, **options)

    def build(self, kernel):
        builder, program = self.trace(kernel), f"kernel{len(self._compiled)}"
        (self.directory / "kernel.o").write_bytes(
            self.machine.object_code(host_module(builder, self.machine))
        )
        self.tool("aarch64-linux-gnu-ld", "-o", program, "start.o", "worker.o", "kernel.o")
        return Compiled(program, builder.arrays, tuple(builder.parameters))

    def bind(self, launches):
        def run(addresses, queue, owners):
            for launch in launches:
                self.launch(launch, [owners[number] for number in launch.arrays])

        return run

    def launch(self, launch, arrays):
        copies, addresses, size = [], [], PAGE
        for array in arrays:
            start, stop = byte_bounds(array)
            offset = size + start % PAGE
            copies.append((bytes_between(start, stop), slice(offset, offset + stop - start)))
            addresses.append(MAPPED_AT + offset + array.ctypes.data - start)
            size += PAGE * ((stop - start) // PAGE + 2)

        memory = np.memmap(self.directory / "memory", np.uint8, "w+", shape=size)
        job = [
            *[0] * SHARES * SHARE_WORDS,
            0,
            launch.work,
            SHARES,
            -(-launch.work // 3),
            0,
            *addresses,
            *launch.values,
        ]
        memory[:PAGE].view(np.int64)[: len(job)] = job
        for original, place in copies:
            memory[place] = original
        before = np.array(memory)
        with open(memory.filename, "r+b") as file:
            self.tool("qemu-aarch64", launch.compiled.code, stdin=file)
        for original, place in copies:
            # Only what changed goes back, since two arrays may interleave and an input may be read-only.
            np.copyto(original, memory[place], where=memory[place] != before[place])
            before[place] = memory[place]
        assert np.array_equal(memory[PAGE:], before[PAGE:]), "the kernel wrote outside its arrays"


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    target = QemuTarget(tmp_path_factory.mktemp("aarch64"))
    return Backend("aarch64", functools.partial(_runtime.override_host, target))


@pytest.fixture
def generator(request):
    return np.random.default_rng([request.config.getoption("seed"), zlib.crc32(request.node.name.encode())])


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("family", WINDOWED)
def test_windowed(aarch64, generator, family, regime):
    for _ in range(3):
        check(aarch64, WINDOWED[family](generator, regime))


@pytest.mark.parametrize("function", UNWINDOWED)
def test_adaptive_or_indexed(aarch64, generator, function):
    for _ in range(8):
        check(aarch64, UNWINDOWED[function](generator, function))


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("function", BLOCK_MOVES)
def test_block_move(aarch64, generator, function, block):
    for _ in range(3):
        check(aarch64, block_case(generator, function, block))
