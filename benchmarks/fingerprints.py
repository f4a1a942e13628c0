"""Prints each case's launches with a hash of their IR, on every instruction set and for PTX.

The cases are the benchmark's layers, some of the sweep's, and filters with masks and boundaries. A move or a
rename must leave the output as it is, so run this before and after one, and compare. Nothing is compiled or
launched.
"""

import argparse
import hashlib
import itertools
from collections.abc import Iterator

import torch

import poolkit as pk
from poolkit._lang import INT32, INT64, Builder, Isa, Value
from poolkit._runtime import override_host
from poolkit._runtime.base import Compiled, Target

from .cases import LAYOUTS, MODES, Case, load_rows
from .libraries.on_poolkit import public_function
from .sweep.draw import draw_case

INSTRUCTION_SETS = {
    "sse2": Isa("x86", 16, converts_half=False),
    "avx2": Isa("x86", 32, converts_half=True),
    "avx512": Isa("x86", 64, converts_half=True),
    "neon": Isa("aarch64", 16, converts_half=True),
    "ptx": Isa("nvptx", 16, converts_half=True),
}

# Each function with the dtypes that give it different reducers.
FILTERS = [
    (pk.max_pool, torch.uint8),
    (pk.max_pool, torch.float32),
    (pk.avg_pool, torch.float32),
    (pk.sum_pool, torch.int16),
    (pk.var_pool, torch.uint8),
    (pk.std_pool, torch.float32),
    (pk.median_pool, torch.uint8),
    (pk.median_pool, torch.float32),
    (pk.mode_pool, torch.int32),
]

# Height, width and channels; then window and stride.
FILTER_GEOMETRIES = [
    ((600, 800, 1), 3, 1),
    ((600, 800, 1), 15, 1),
    ((300, 400, 3), 5, 1),
    ((64, 64, 32), 4, 4),
]

SELECTIONS = {"plain": {}, "mask": {}, "nodata": {"nodata": 0}, "reflect": {"boundary": "reflect"}}


class Fingerprinter(Target):
    def __init__(self, isa: Isa) -> None:
        super().__init__()
        self.isa, self.is_gpu = isa, isa.family == "nvptx"
        self.launched: list[str] = []

    def build(self, kernel) -> Compiled:
        builder = Builder(self.isa)
        with builder.tracing():
            if self.is_gpu:
                for phase in kernel.phases():
                    phase(Value(INT64, 1, "%block"), Value(INT32, 1, "%thread"))
            else:
                kernel.trace(Value(INT64, 1, "%begin"), Value(INT64, 1, "%end"))
        digest = hashlib.sha256(builder.module("", []).encode()).hexdigest()[:12]
        return Compiled(f"{type(kernel).__name__} {digest}", builder.arrays, tuple(builder.parameters))

    def bind(self, launches):
        return lambda *_: self.launched.extend(f"{each.compiled.code} {each[1:]}" for each in launches)

    def launches_of(self, call, *arguments) -> list[str]:
        self.launched = []
        with override_host(self):
            call(*arguments)
        return self.launched


def cases(device: str, drawn: int) -> Iterator[Case]:
    for fields in itertools.product(load_rows(device), LAYOUTS, MODES, ("float32", "float16")):
        yield Case(*fields)
    for number in range(drawn):
        yield draw_case(0, number, device)


def run(case: Case) -> None:
    channels, *extents = case.row.shape
    shape = (*extents, channels) if case.channels_last else (channels, *extents)
    x = torch.empty(case.row.batch, *shape, dtype=getattr(torch, case.dtype), requires_grad=case.training)
    y = public_function(case.row, channels_last=case.channels_last)(x)
    if case.training:
        torch.autograd.grad(y, x, torch.empty_like(y))


def run_filter(function, dtype: torch.dtype, geometry, selection: str) -> None:
    """Runs one filter, and its backward pass if it has one."""
    shape, window, stride = geometry
    x = torch.empty(shape, dtype=dtype, requires_grad=dtype.is_floating_point)
    options = dict(SELECTIONS[selection], layout="HWC")
    if selection == "mask":
        options |= {"where": torch.empty(shape, dtype=torch.bool), "nodata": None if x.requires_grad else 0}
    y = function(x, window, stride, "same", **options)
    if x.requires_grad:
        torch.autograd.grad(y, x, torch.empty_like(y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int, default=240, help="how many of the sweep's cases to add")
    parser.add_argument("--isa", nargs="+", choices=INSTRUCTION_SETS, default=list(INSTRUCTION_SETS))
    arguments = parser.parse_args()
    pk.set_num_threads(1)
    for name in arguments.isa:
        target = Fingerprinter(INSTRUCTION_SETS[name])
        for case in cases("cuda" if target.is_gpu else "cpu", arguments.drawn):
            print(f"{name}, {case}, {case.dtype}", *target.launches_of(run, case), sep="\n    ")
        for (function, dtype), *rest in itertools.product(FILTERS, FILTER_GEOMETRIES, SELECTIONS):
            launches = target.launches_of(run_filter, function, dtype, *rest)
            print(f"{name}, {function.__name__}, {dtype}, {rest}", *launches, sep="\n    ")


if __name__ == "__main__":
    main()
