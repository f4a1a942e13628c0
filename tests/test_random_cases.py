"""Every array function against the reference, on seeded random cases."""

import pytest

from cases import BLOCK_MOVES, check
from geometries import REGIMES
from strategies import BLOCKS, UNWINDOWED, WINDOWED, block_case


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("family", WINDOWED)
def test_windowed(for_cases, family, regime):
    for_cases(lambda generator: WINDOWED[family](generator, regime), REGIMES[regime], check)


@pytest.mark.parametrize("function", UNWINDOWED)
def test_adaptive_or_indexed(for_cases, function):
    for_cases(lambda generator: UNWINDOWED[function](generator, function), 20, check)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("function", BLOCK_MOVES)
def test_block_move(for_cases, function, block):
    for_cases(lambda generator: block_case(generator, function, block), 12 if block == 2 else 5, check)
