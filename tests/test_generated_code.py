"""Machine code for processors that the tests do not run on: it must link to nothing, and ptxas must take it.

The public functions are called as usual, on a target that compiles kernels and launches none. So the arrays
are never touched, and can be as large as a GPU's without taking any memory.
"""

import functools
import importlib.metadata
import itertools
import re
import shutil
import struct
import subprocess

import numpy as np
import pytest
import torch

import poolkit as pk
from benchmarks.cases import LAYOUTS, load_rows
from benchmarks.gpu_model.h100 import MOST_REGISTERS
from benchmarks.libraries.on_poolkit import public_function
from poolkit import _runtime
from poolkit._lang import INT64, Isa, array, local, loop
from poolkit._runtime import ptx
from poolkit._runtime.base import Compiled, Target
from poolkit._runtime.cpu import CpuTarget, host_module
from poolkit._runtime.llvm import Machine
from poolkit._runtime.worker import worker_module
from poolkit._schedules import cpu
from test_every_schedule import GEOMETRIES, OPERATIONS, accepts, computed, forcing
from values import DTYPES, FLOATS, INTEGERS

X86, WINDOWS = "x86_64-unknown-linux-gnu", "x86_64-pc-windows-msvc-elf"
PROCESSORS = {
    "baseline": (Machine(X86, "x86-64"), Isa("x86", 16, converts_half=False)),
    "avx2": (Machine(X86, "haswell"), Isa("x86", 32, converts_half=True)),
    "avx512": (Machine(X86, "skylake-avx512"), Isa("x86", 64, converts_half=True)),
    "aarch64": (Machine("aarch64-unknown-linux-gnu", "generic"), Isa("aarch64", 16, converts_half=True)),
    "windows": (Machine(WINDOWS, "haswell"), Isa("x86", 32, converts_half=True)),
}
ARCHITECTURES = (75, 80, 90, 100)

# Shape, layout, window and stride, chosen to reach different schedules. Every extent is even, for the blocks.
SETTINGS = [
    ((2, 4, 18, 150), "NCHW", 3, 2),
    ((2, 10, 10, 68), "NHWC", 3, 2),
    ((2, 18, 150, 3), "NHWC", 2, 2),
    ((1, 4, 70, 150), "NCHW", 31, 1),
    ((1, 1, 600, 600), "NCHW", 600, 600),
    ((2, 72, 6, 6), "NCHW", 6, 6),
]


def windowed(function, **options):
    def call(x, layout, window, stride):
        return function(x, window, stride, "same", layout=layout, **options)

    return call


def sliding(function, size, **options):
    def call(x, layout, window, stride):
        return function(x, size, 1, "same", layout=layout, **options)

    return call


def with_pooled(function):
    """For a function that also takes an array of the pooled shape."""

    def call(x, layout, window, stride):
        y = np.empty(pk.output_shape(x.shape, window, stride, "same", layout=layout), x.dtype)
        return function(x, y, window, stride, "same", layout=layout)

    return call


def with_indices(function, *, sized=True):
    def call(x, layout, window, stride):
        return function(x, np.zeros(x.shape, np.int64), *[x.shape] * sized, layout=layout)

    return call


def average(x, layout, window, stride, **options):
    options.setdefault("dtype", "float32" if x.dtype == bool else None)
    return pk.avg_pool(x, window, stride, "same", layout=layout, **options)


def average_gradient(x, dy, *geometry, layout):
    return pk.avg_pool_grad(dy, x.shape, *geometry, layout=layout)


def second_gradient(x, _, *geometry, layout):
    return pk.max_pool_grad_grad(x, x, *geometry, layout=layout)


def adaptive(x, layout, window, stride):
    pk.adaptive_max_pool(x, 4, layout=layout, return_indices=True)
    pk.adaptive_avg_pool(x, 4, layout=layout, dtype="float32" if x.dtype == bool else None)


def block_moves(x, layout, window, stride):
    order = "DCR" if window % 2 else "CRD"
    pk.depth_to_space(pk.space_to_depth(x, 2, layout=layout, order=order), 2, layout=layout, order=order)


# Each family's call, and the dtypes that it takes.
FAMILIES = {
    "max": (windowed(pk.max_pool), DTYPES),
    "indices": (windowed(pk.min_pool, return_indices=True, nodata=0), DTYPES),
    "sum": (windowed(pk.sum_pool), DTYPES),
    "mean": (average, DTYPES),
    "mean_with_nodata": (functools.partial(average, nodata=0), DTYPES),
    "mean_as_float16": (functools.partial(average, dtype="float16"), ("float64", "bfloat16", "uint64")),
    "mean_as_bfloat16": (functools.partial(average, dtype="bfloat16"), ("float64", "float16", "int64")),
    "l2": (windowed(pk.lp_pool), FLOATS),
    "lp": (windowed(pk.lp_pool, p=2.5), FLOATS),
    "mode": (windowed(pk.mode_pool), (*INTEGERS, "bool")),
    "small_median": (sliding(pk.median_pool, 4, boundary="edge"), ("uint8", "float16", "float64")),
    "large_median": (sliding(pk.median_pool, 17), ("uint8", "int16", "bfloat16", "float64")),
    "large_mode": (sliding(pk.mode_pool, 9), ("uint8", "int64")),
    "adaptive": (adaptive, ("float16", "bfloat16", "float32", "uint8", "int64")),
    "spread_max": (with_pooled(pk.max_pool_grad), FLOATS),
    "spread_mean": (with_pooled(average_gradient), FLOATS),
    "pick": (with_pooled(second_gradient), FLOATS),
    "gather": (with_indices(pk.max_pool_grad_grad_from_indices, sized=False), FLOATS),
    "scatter_adding": (with_indices(pk.max_pool_grad_from_indices), FLOATS),
    "scatter_last": (with_indices(pk.max_unpool), ("uint8", "float16", "float32", "int64")),
    "blocks": (block_moves, ("uint8", "bfloat16", "float32", "int64", "complex128")),
}


class Recorder(Target):
    """Keeps what `generate` makes of each kernel."""

    def __init__(self, isa, generate):
        super().__init__()
        self.isa, self.is_gpu = isa, isa.family == "nvptx"
        self.generate, self.generated = generate, {}

    def build(self, kernel):
        self.generated[kernel], builder = self.generate(kernel)
        return Compiled(0, builder.arrays, tuple(builder.parameters))

    def bind(self, launches):
        raise AssertionError("a dry run launches nothing")

    def record(self, call):
        # In a dry run, poolkit does not look for overflow in the results, which nothing has written.
        with _runtime.overriding(_runtime.Override(self, dry_run=lambda plan, target: target.load(plan))):
            call()
        assert self.generated
        return self.generated.items()


def call_family(family, pairs):
    for dtype, (shape, layout, window, stride) in pairs:
        FAMILIES[family][0](np.empty(shape, dtype), layout, window, stride)


def every_pair(family):
    return list(itertools.product(FAMILIES[family][1], SETTINGS))


def share_of_pairs(family, turn):
    """What one of the processors or chips gets in the usual run; the slow run gives each of them every pair.

    The 16-bit floats, whose instructions differ most, go to all of them. The rest take turns.
    """
    dtypes = FAMILIES[family][1]
    return [
        (dtype, SETTINGS[(place + turn) % len(SETTINGS)])
        for place, dtype in enumerate(dtypes)
        if dtype.endswith("float16") or place % 4 == turn % min(len(dtypes), 4)
    ]


def undefined_symbols(elf):
    (table,), (entry_size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + number * entry_size) for number in range(count)]
    symbol_table = 2
    ((_, start, size, link),) = (section for section in sections if section[0] == symbol_table)
    names = elf[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + size])
    return [names[name : names.index(0, name)].decode() for name, section in symbols if name and not section]


def assert_self_contained(processor, call):
    machine, isa = PROCESSORS[processor]

    def generate(kernel):
        builder = CpuTarget(machine, isa).trace(kernel)
        return machine.object_code(host_module(builder, machine)), builder

    for kernel, elf in Recorder(isa, generate).record(call):
        assert set(undefined_symbols(elf)) <= ({"__chkstk"} if machine.is_windows else set()), kernel


@pytest.mark.parametrize("processor", PROCESSORS)
def test_a_runtime_call_would_be_noticed(processor):
    text = "define double @kernel(double %x, double %y) {\n%z = frem double %x, %y\nret double %z\n}"
    assert undefined_symbols(PROCESSORS[processor][0].object_code(text)) == ["fmod"]


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_worker_needs_no_outside_symbol(processor):
    machine, isa = PROCESSORS[processor]
    assert undefined_symbols(machine.object_code(worker_module(isa))) == []


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.sampled(6)
def test_kernels_need_no_outside_symbol(processor, family):
    pairs = share_of_pairs(family, list(PROCESSORS).index(processor))
    assert_self_contained(processor, lambda: call_family(family, pairs))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_kernels_need_no_outside_symbol_in_any_setting(processor, family):
    assert_self_contained(processor, lambda: call_family(family, every_pair(family)))


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.sampled(16)
def test_every_schedule_compiles_for_aarch64(operation):
    """Schedules are tuned on x86, and LLVM ends the process if x86's assembly reaches another processor."""

    def through_every_schedule():
        for schedule in cpu.SCHEDULES:
            taken = (each for each in GEOMETRIES if accepts(schedule, operation, each, "cpu"))
            for geometry in itertools.islice(taken, 1):
                with forcing(schedule):
                    computed(operation, geometry, "cpu")

    assert_self_contained("aarch64", through_every_schedule)


class LargeFrame:
    def trace(self, begin, end):
        for unit in loop(begin, end):
            buffer = local(64 << 10)
            buffer.advance(unit).store(unit)
            array(0).store(buffer.advance(end).reload(INT64))


def test_a_large_stack_frame_is_set_up_before_any_branch():
    """Anywhere else, LLVM's probes of it can overwrite a register that is in use."""
    machine, isa = Machine("x86_64-unknown-linux-gnu", "x86-64"), Isa("x86", 16, converts_half=False)
    assembly = machine.assembly(host_module(CpuTarget(machine, isa).trace(LargeFrame()), machine))
    assert "%rsp" in re.split(r"\n\s+j\w+\s", assembly)[0]


@functools.cache
def ptxas():
    try:
        return next(
            file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.stem == "ptxas"
        )
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("ptxas") or pytest.fail("no ptxas: pip install nvidia-cuda-nvcc")


def assemble(call, architecture, directory):
    """Yields each kernel of the call with what ptxas reports on it."""
    recorder = Recorder(ptx.ISA, lambda kernel: ptx.generate(kernel, architecture))
    for kernel, text in recorder.record(call):
        assert not re.search(r"\b(atom|red)\.\S*\.b?f(16|32|64)", text), (
            f"a floating-point atomic in {kernel}"
        )
        # LLVM turns a floating-point atomic that the chip lacks into a loop around this one.
        assert not re.search(r"\batom\.\S*cas\b", text), f"a compare-and-swap in {kernel}"
        assert ".extern" not in text, f"an outside symbol in {kernel}"
        (directory / "kernel.ptx").write_text(text)
        command = [ptxas(), "--verbose", f"--gpu-name=sm_{architecture}", "kernel.ptx"]
        finished = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert finished.returncode == 0, f"{kernel}\n{finished.stderr}"
        yield kernel, finished.stderr


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.sampled(6)
def test_ptxas_assembles_each_family(architecture, family, tmp_path):
    pairs = share_of_pairs(family, ARCHITECTURES.index(architecture))[:2]
    assert list(assemble(lambda: call_family(family, pairs), architecture, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_ptxas_assembles_each_family_in_any_setting(architecture, family, tmp_path):
    assert list(assemble(lambda: call_family(family, every_pair(family)), architecture, tmp_path))


def benchmark_cases():
    """The usual run has each row in both layouts, with dtypes and chips in turn. The slow run has all."""
    variants = list(itertools.product(("float32", "float16"), ARCHITECTURES))
    for number, (row, layout) in enumerate(itertools.product(load_rows("cuda"), LAYOUTS)):
        for turn, (dtype, architecture) in enumerate(variants):
            marks = () if 3 * number % len(variants) == turn else pytest.mark.slow
            name = f"{row.name}-{layout}-{dtype}-{architecture}"
            yield pytest.param(row, layout, dtype, architecture, marks=marks, id=name)


@pytest.mark.parametrize(("row", "layout", "dtype", "architecture"), list(benchmark_cases()))
@pytest.mark.sampled(6)
def test_the_benchmark_s_kernels_fit_their_registers(row, layout, dtype, architecture, tmp_path):
    channels, *extents = row.shape
    empty = functools.partial(torch.empty, row.batch, dtype=getattr(torch, dtype))
    x = empty(*extents, channels).movedim(-1, 1) if layout == "last" else empty(channels, *extents)
    layer = public_function(row, channels_last=False)

    def infer_and_train():
        layer(x)
        y = layer(x.requires_grad_())
        torch.autograd.grad(y, x, torch.empty_like(y))

    for kernel, report in assemble(infer_and_train, architecture, tmp_path):
        # ptxas spills a few words where that lets one more block run at once.
        assert int(re.search(r"(\d+) bytes stack frame", report)[1]) <= 16, f"{report}{kernel}"
        assert int(re.search(r"Used (\d+) registers", report)[1]) <= MOST_REGISTERS, f"{report}{kernel}"
