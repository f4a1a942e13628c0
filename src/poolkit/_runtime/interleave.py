"""Horizontal fusion: CPU kernels that read one array take turns, so that it comes from memory once.

    for chunk in chunks:
        for kernel in kernels:
            kernel(this chunk's share of its units)

Kernels number their units in memory order, so in one chunk they read about the same part of the array.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide
from poolkit._lang import INT64, Parameter, Value, array, call_kernel, local, loop
from poolkit._runtime.base import Launch, Step, Target

# What one kernel has read in its turn must still be in the second-level cache for the next.
_COST_PER_CHUNK = 32 << 10


class _Callee(NamedTuple):
    code: Parameter
    work: Parameter
    arrays: int
    values: tuple[Parameter, ...]


@frozen
class InterleavedKernels:
    callees: tuple[_Callee, ...]
    chunks: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        arguments, first = [], 0
        for callee in self.callees:
            words = [array(first + number).number() for number in range(callee.arrays)]
            words += [value.get() for value in callee.values]
            arguments.append(local(len(words) * INT64.size))
            for place, word in enumerate(words):
                arguments[-1].advance(place, INT64.size).store(word)
            first += callee.arrays
        for chunk in loop(begin, end):
            for callee, pointer in zip(self.callees, arguments, strict=True):
                work, chunks = callee.work.get(), self.chunks.get()
                call_kernel(callee.code.get(), chunk * work // chunks, (chunk + 1) * work // chunks, pointer)


def interleave(launches: Sequence[Launch], target: Target) -> Launch:
    works, costs = [each.work for each in launches], [each.cost for each in launches]
    chunks = min(ceil_divide(min(costs), _COST_PER_CHUNK), min(works), 2**62 // max(works))
    callees = tuple(
        _Callee(Parameter(compiled.code), Parameter(work), len(arrays), tuple(map(Parameter, values)))
        for compiled, arrays, values, work, _ in launches
    )
    arrays = tuple(number for launch in launches for number in launch.arrays)
    kernel = InterleavedKernels(callees, Parameter(chunks))
    fused = target.compile(Step(kernel, arrays, 1, chunks, min(sum(costs), 2**62)))
    holders = [each.compiled.holder for each in (fused, *launches)]
    return fused._replace(compiled=fused.compiled._replace(holder=holders))
