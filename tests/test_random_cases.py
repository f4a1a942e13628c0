"""Every array function against the reference, on seeded random cases.

Each new geometry costs a compilation, so a plain run is only a sample. After changing a kernel, go deeper:

    pytest tests/test_random_cases.py -m "" --examples 5 --seed 1
"""

import itertools

import pytest

from cases import BLOCK_MOVES, check
from geometries import REGIMES, pick
from strategies import BLOCKS, UNWINDOWED, WINDOWED, block_case

# These backends run code that nothing else runs. The rest repeat the native schedules.
distinct_schedules = pytest.mark.backends("native", "simulated_gpu", "torch_cuda", "cupy")
repeated_schedules = pytest.mark.backends("baseline", "vector128", "vector256", "vector512", "torch")

WEIGHTED_REGIMES = [regime for regime, weight in REGIMES.items() for _ in range(weight)]
LONG_MODES = set(
    itertools.product(
        ("mode_pool", "quantile", "selected_rank"), ("sliding", "tiling", "long_axis", "many_taps")
    )
)


def windowed_tests():
    """A plain run takes each family in every other regime, and the simulated GPU in half of those."""
    for (row, family), (column, regime) in itertools.product(enumerate(WINDOWED), enumerate(REGIMES)):
        marks = [pytest.mark.slow] * ((row + column) % 2 == 1 and regime != "small")
        marks += [pytest.mark.slow_if_simulated] * (
            (family, regime) in LONG_MODES or ((row + column) % 4 == 2 and regime != "small")
        )
        yield pytest.param(family, regime, marks=marks)


@distinct_schedules
@pytest.mark.parametrize(("family", "regime"), list(windowed_tests()))
@pytest.mark.sampled(1.5)
def test_windowed(for_cases, family, regime):
    for_cases(lambda generator: WINDOWED[family](generator, regime), REGIMES[regime], check)


@distinct_schedules
@pytest.mark.parametrize("function", UNWINDOWED)
@pytest.mark.sampled(2)
def test_adaptive_or_indexed(for_cases, function):
    for_cases(lambda generator: UNWINDOWED[function](generator, function), 6, check)


@distinct_schedules
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("function", BLOCK_MOVES)
def test_block_move(for_cases, function, block):
    for_cases(lambda generator: block_case(generator, function, block), 4 if block == 2 else 1, check)


@repeated_schedules
@pytest.mark.parametrize("family", [*WINDOWED, *UNWINDOWED, *BLOCK_MOVES])
@pytest.mark.sampled(4)
def test_another_width_or_library(for_cases, family):
    def draw(generator):
        if family in WINDOWED:
            return WINDOWED[family](generator, pick(generator, WEIGHTED_REGIMES))
        if family in UNWINDOWED:
            return UNWINDOWED[family](generator, family)
        return block_case(generator, family, pick(generator, BLOCKS))

    for_cases(draw, 2, check)
