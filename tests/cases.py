"""One call described in one line, and the check of that call against the reference.

A failing case prints a `replay(...)` line. To run it again, or an edited copy of it:

    PYTHONPATH=src:tests python -c "from cases import *; replay(...)"

The line is also printed before the call, so `pytest -s` shows the case that crashed the process.
"""

import dataclasses
from dataclasses import dataclass
from math import inf, nan

import numpy as np

import poolkit
import reference
import reference_selection
import values
from backends import backend_named
from comparison import as_tuple, assert_matches, assert_memory_order, assert_same_bits
from memory import Memory, placed, poisoned, poisoned_allocations

__all__ = ["Case", "Input", "Memory", "check", "inf", "nan", "replay"]

BLOCK_MOVES = ("depth_to_space", "space_to_depth")


def expression(value):
    """Source text for a value, without the fields that are at their defaults."""
    if dataclasses.is_dataclass(value):
        fields = [
            f"{field.name}={expression(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != field.default
        ]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, list):
        return f"[{', '.join(map(expression, value))}]"
    return repr(value)


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    kind: str = "plain"  # A key of `values.KINDS`.
    memory: Memory = Memory()  # noqa: RUF009 (frozen, so safe to share)
    plane_size: int = 0  # If not 0, the array holds indices into planes of this size.

    def build(self, generator, nodata, guard):
        dtype = np.dtype(self.dtype)
        if self.plane_size:
            contents = values.indices_below(generator, self.shape, dtype, self.plane_size)
        else:
            contents = values.KINDS[self.kind](generator, self.shape, dtype)
        if nodata is not None:
            contents = values.with_nodata(generator, contents, nodata)
        return placed(contents, self.memory, guard)


@dataclass(frozen=True)
class Case:
    function: str
    inputs: list[Input]
    options: dict
    out: list[Memory] | None = None  # One per result.
    seed: int = 0

    @property
    def dtypes(self):
        return [entry.dtype for entry in self.inputs] + [self.options.get("dtype", self.inputs[0].dtype)]

    @property
    def selects(self):
        """Whether it needs the reference for selections. A second input is then `where`."""
        options = {"min_count", "boundary", "ties"} & self.options.keys()
        return options or self.function in reference_selection.RANKING.keys() - {"mode_pool"}

    def expected(self, *arrays):
        if self.selects:
            return reference_selection.pool(self.function, *arrays, **self.options)
        return getattr(reference, self.function)(*arrays, **self.options)

    def call(self, *arrays):
        """poolkit's function, on arrays of any library."""
        where = {"where": arrays[1]} if self.selects and len(arrays) > 1 else {}
        return getattr(poolkit, self.function)(*arrays[: 1 if where else None], **where, **self.options)

    def arrays(self, guard=None):
        generator = np.random.default_rng(self.seed)
        first, *others = self.inputs
        return [
            first.build(generator, self.options.get("nodata"), guard),
            *(entry.build(generator, None, guard) for entry in others),
        ]


def compare(backend, case):
    """Guard pages leave the strides as they are, so on a CPU they cost no further compilation."""
    expected = case.expected(*case.arrays())
    compare_once(backend, case, expected, case.out, guard=None)
    # The simulated GPU checks the bounds of every access itself.
    if not backend.follows_gpu_rules:
        # Results that poolkit allocates keep an allocator's alignment, which leaves a gap before the guard.
        out = case.out or [Memory(case.inputs[0].memory.order)] * len(as_tuple(expected))
        for guard in ("before", "after"):
            compare_once(backend, case, expected, out, guard)


def compare_once(backend, case, expected, out_memory, guard):
    arrays, options = case.arrays(guard), dict(case.options)
    if case.selects and len(arrays) > 1:
        options["where"] = arrays.pop()
    if out_memory:
        out = tuple(
            poisoned(wanted.shape, wanted.dtype, memory, guard)
            for wanted, memory in zip(as_tuple(expected), out_memory, strict=True)
        )
        options["out"] = out if isinstance(expected, tuple) else out[0]
    with poisoned_allocations(guard):
        actual = backend.call(case.function, *arrays, **options)
    (assert_same_bits if case.function in BLOCK_MOVES else assert_matches)(actual, expected)
    if not out_memory:
        for result in as_tuple(actual):
            assert_memory_order(result, arrays[0])


def check(backend, case):
    reproducer = f"replay({backend.name!r}, {expression(case)})"
    print(reproducer, flush=True)
    try:
        compare(backend, case)
    except Exception as error:
        error.add_note(f'PYTHONPATH=src:tests python -c "from cases import *; {reproducer}"')
        raise


def replay(backend_name, case):
    compare(backend_named(backend_name), case)
