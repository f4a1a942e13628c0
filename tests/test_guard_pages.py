"""No kernel touches a byte outside its arrays: here, one that does kills the process.

Run with `-s` to see which case it was.
"""

import dataclasses

import pytest

from cases import BLOCK_MOVES, check
from geometries import REGIMES, pick
from memory import Memory
from strategies import BLOCKS, UNWINDOWED, WINDOWED, block_case

pytestmark = pytest.mark.backends("native", "baseline", "vector128", "vector256", "vector512", "emulated_gpu")

WEIGHTED_REGIMES = [regime for regime, weight in REGIMES.items() for _ in range(weight)]


def check_against_both_guards(backend, case):
    # Results that poolkit allocates keep an allocator's alignment, which leaves a gap before the guard.
    results = 2 if case.options.get("return_indices") else 1
    out = case.out or [Memory(case.inputs[0].memory.order)] * results
    for guard in ("before", "after"):
        check(backend, dataclasses.replace(case, out=out, guard=guard))


@pytest.mark.parametrize("family", WINDOWED)
def test_windowed_stays_inside(for_cases, family):
    def draw(generator):
        return WINDOWED[family](generator, pick(generator, WEIGHTED_REGIMES))

    for_cases(draw, 8, check_against_both_guards)


@pytest.mark.parametrize("function", UNWINDOWED)
def test_adaptive_or_indexed_stays_inside(for_cases, function):
    for_cases(lambda generator: UNWINDOWED[function](generator, function), 4, check_against_both_guards)


@pytest.mark.parametrize("function", BLOCK_MOVES)
def test_block_move_stays_inside(for_cases, function):
    def draw(generator):
        return block_case(generator, function, pick(generator, BLOCKS))

    for_cases(draw, 8, check_against_both_guards)
