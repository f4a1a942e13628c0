"""The model of an H100: known answers for its parts, and the bounds that poolkit's kernels keep in it."""

import numpy as np
import pytest

from benchmarks.gpu_model import h100, machine_code
from benchmarks.gpu_model.__main__ import main
from simulated_gpu import Access, Imagined

THREADS = np.arange(64)

LISTING = """Used 40 registers
    /*0000*/ LDG.E R0, [R2] ;
.L_x_0:
    /*0010*/ LDG.E R1, [R2] ;
    /*0020*/ LDG.E R3, [R2+0x4] ;
    /*0030*/ FADD R0, R0, R1 ;
    /*0040*/ @P0 BRA `(.L_x_0) ;
    /*0050*/ @!P1 BRA `(.L_x_1) ;
    /*0060*/ CALL.REL.NOINC `($__internal_0_$divide) ;
.L_x_1:
    /*0070*/ EXIT ;
    /*0080*/ NOP ;
$__internal_0_$divide:
    /*0090*/ FADD R0, R0, R1 ;
"""

STAGED_LISTING = """Used 16 registers
    /*0000*/ LDG.E R0, [R2] ;
    /*0010*/ STS [R4], R0 ;
    /*0020*/ BAR.SYNC.DEFER_BLOCKING 0x0 ;
    /*0030*/ LDS R0, [R5] ;
.L_x_0:
    /*0040*/ LDS R1, [R5+0x4] ;
    /*0050*/ LDS R3, [R5+0x8] ;
    /*0060*/ FADD R0, R1, R3 ;
    /*0070*/ @P0 BRA `(.L_x_0) ;
    /*0080*/ EXIT ;
"""


def test_a_loop_runs_until_the_loads_are_made_and_a_slow_path_never():
    code = machine_code.parse(LISTING)
    assert code.registers == 40
    assert +code.executed(code.weights(loads=11)) == {"LDG": 11, "FADD": 5, "BRA": 6, "EXIT": 1}


def test_a_loop_over_shared_memory_counts_after_the_barrier():
    code = machine_code.parse(STAGED_LISTING)
    weights = code.weights(loads=1, shared_loads=9)
    assert +code.executed(weights, start=code.first_barrier) == {
        "BAR": 1,
        "LDS": 9,
        "FADD": 4,
        "BRA": 4,
        "EXIT": 1,
    }


def test_imagined_memory_repeats_its_pattern_within_its_span():
    contents = Imagined(range(16, 24), bytes([1, 2, 3]))
    assert contents.load(None, np.array([14, 18, 22]), 4).tolist() == [
        [0, 0, 1, 2],
        [3, 1, 2, 3],
        [1, 2, 0, 0],
    ]


@pytest.mark.parametrize(
    ("space", "size", "step", "cycles"),
    [
        ("global", 4, 4, 2),
        ("global", 4, 16, 8),
        ("shared", 4, 0, 2),
        ("shared", 4, 8, 4),
        ("shared", 16, 16, 8),
    ],
)
def test_cycles_of_two_warps_in_l1(space, size, step, cycles):
    assert h100.l1_cycles(Access("load", space, size, THREADS, THREADS * step)) == cycles


@pytest.mark.parametrize(("kind", "sectors"), [("load", 16), ("store", 32)])
def test_half_filled_sectors_cost_only_stores_twice(kind, sectors):
    halves = [Access(kind, "global", 4, THREADS, THREADS * 8 + offset) for offset in (0, 4)]
    assert h100.sectors(halves, block=64) == sectors


def test_a_sample_of_the_cases_is_within_its_bounds(tmp_path, capsys):
    sample = "--row odd_width squeeze_excite yolo_sppf --dtype float16 --mode training"
    assert main([*sample.split(), "--cache", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count(" registers ") == 6


@pytest.mark.slow
def test_every_case_is_within_its_bounds(tmp_path):
    assert main(["--cache", str(tmp_path)]) == 0
