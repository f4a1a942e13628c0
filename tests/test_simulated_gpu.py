"""The simulated GPU itself: it finds planted faults, and gives known answers for single instructions.

To add an instruction, register its pattern and meaning with `@instruction` in `simulated_gpu/`, and add a row
to `ANSWERS`, worked out from the PTX manual.
"""

import re
from unittest import mock

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from backends import backend_named
from cases import Case, Input, check
from simulated_gpu import DRIVER, Fault, Launch, Program, batch

STEM = Case(
    "max_pool", [Input((3, 16, 32), "float32")], {"window": 3, "stride": 2, "padding": 1, "axes": (1, 2)}
)
# A team of threads shares this window, and so needs shared memory.
LONG_SUM = Case("sum_pool", [Input((2, 4000), "float32")], {"window": 4000, "axes": 1})


@pytest.mark.parametrize(
    ("case", "pattern", "replacement", "complaint"),
    [
        pytest.param(STEM, r"max(\.NaN\.f32)", r"min\1", "elements are wrong", id="wrong arithmetic"),
        pytest.param(STEM, r"st\.global[^;]*;", "", "elements are wrong", id="no store"),
        pytest.param(STEM, r"(st\.global\S*\s+\[%\w+)[^\]]*", r"\1+16", "outside every array", id="overrun"),
        pytest.param(STEM, r"(ld\.global\S*[^[]*\[%\w+)[^\]]*", r"\1+2", "misaligned", id="misalignment"),
        pytest.param(STEM, r"max(\.NaN\.f32)", r"max.ftz\1", "unknown instruction", id="unknown modifier"),
        pytest.param(LONG_SUM, r"bar\.sync[^;]*;", "", "a race", id="no barrier"),
    ],
)
def test_a_fault_planted_in_a_real_kernel_fails_the_differential_test(case, pattern, replacement, complaint):
    def with_fault(launch):
        launch._replace(program=Program(re.sub(pattern, replacement, launch.program.text))).run()

    backend = backend_named("simulated_sm90")
    check(backend, case)
    with mock.patch.object(DRIVER, "submit", with_fault), pytest.raises(AssertionError, match=complaint):
        check(backend, case)


def run(body):
    """Runs one block of two warps. %r0 is the thread's number, %rd0 its word of an array, %r1 its result."""
    text = f"""
        .target sm_90
        .entry kernel(.param .u64 words) {{
            .reg .pred %p<4>; .reg .b16 %rs<4>; .reg .b32 %r<4>; .reg .b64 %rd<4>;
            .shared .align 16 .b8 tile[256];
            mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [words]; mad.wide.u32 %rd0, %r0, 4, %rd0;
            mul.wide.u32 %rd1, %r0, 4; setp.lt.u32 %p0, %r0, 5;
            {body};
            st.global.b32 [%rd0], %r1;
            $end: ret;
        }}"""
    words = np.zeros(64, np.uint32)
    Launch(Program(text), 1, len(words), [words.ctypes.data], [byte_bounds(words)]).run()
    return words


# %rd1 is the thread's word of shared memory, and %rd2 its neighbour's.
SHARE = "xor.b64 %rd2, %rd1, 4; st.shared.b32 [%rd1], %r0"
FAULTS = {
    "frobnicate.b32 %r1, %r0": "unknown instruction",
    "add.f32 %r1, %r0, %r0": "unknown instruction",
    "mov.u32 %r1, %tid.y": "unknown operand",
    "ld.global.b32 %r1, [%rd0+4]": "outside every array",
    "ld.global.b32 %r1, [%rd0+-4]": "outside every array",
    "ld.global.v2.b32 {%r1, %r2}, [%rd0]": "misaligned",
    "ld.global.nc.b32 %r1, [%rd0]": "an array that the launch writes",
    "sub.s64 %rd2, %rd0, %rd1; st.global.b32 [%rd2], %r0": "different values at one address",
    "st.shared.b32 [%rd1+4], %r0": "outside the 256 bytes",
    "ld.shared.b32 %r1, [%rd1]": "nothing has written",
    f"{SHARE}; ld.shared.b32 %r1, [%rd2]": "a load of what another thread has stored",
    f"{SHARE}; st.shared.b32 [%rd2], %r0": "a store over what another thread has stored",
    f"{SHARE}; bar.sync 0; ld.shared.b32 %r1, [%rd2]; {SHARE}": "a store over what another thread has loaded",
    "@%p0 bra $end; bar.sync 0": "only some of the threads",
    "@%p0 bra $apart; shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1; $apart: bar.sync 0": "only some of the threads",
    "shfl.sync.bfly.b32 %r1, %r0, 1, 31, 0xFFFF": "its mask leaves out",
    "$again: bra $again": "has not ended",
}


@pytest.mark.parametrize("body", FAULTS)
def test_fault(monkeypatch, body):
    monkeypatch.setattr(batch, "MOST_STEPS", 100)
    with pytest.raises(Fault, match=FAULTS[body]):
        run(body)


THREAD = np.arange(64)
ANSWERS = {
    "": 0x7B7B7B7B,
    "mov.b32 %r1, 7; @%p0 mov.b32 %r1, %r0": np.where(THREAD < 5, THREAD, 7),
    f"{SHARE}; bar.sync 0; ld.shared.b32 %r1, [%rd2]": THREAD ^ 1,
    "shfl.sync.bfly.b32 %r1, %r0, 5, 31, -1": THREAD ^ 5,
    "shfl.sync.down.b32 %r1, %r0, 3, 31, -1": np.where(THREAD % 32 < 29, THREAD + 3, THREAD),
    "shfl.sync.up.b32 %r1, %r0, 2, 0x1800, -1": np.where(THREAD % 8 >= 2, THREAD - 2, THREAD),
    "shfl.sync.idx.b32 %r1, %r0, 1, 0x1C1F, -1": THREAD // 4 * 4 + 1,
    "lop3.b32 %r1, 0xFF00FF00, 0x12345678, 0x9ABCDEF0, 0xCA": 0x12BC56F0,
    "prmt.b32 %r1, 0x33221180, 0x77665544, 0x8740": 0xFF774480,
    "bfe.s32 %r1, 0x0A00, 8, 4": 0xFFFFFFFA,
    "bfi.b32 %r1, 0xAB, 0xFFFF0000, 12, 8": 0xFFFAB000,
    "shf.r.wrap.b32 %r1, 0x11223344, 0x55667788, 40": 0x88112233,
    "shr.s32 %r1, -8, 40": 0xFFFFFFFF,
    "clz.b32 %r1, 0x00012345": 15,
    "popc.b32 %r1, 0xF0F1": 9,
    "div.s32 %r1, -7, 2": 2**32 - 3,
    "mul.hi.s64 %rd2, -3, 0x4000000000000000; cvt.u32.u64 %r1, %rd2": 0xFFFFFFFF,
    "cvt.rni.s32.f32 %r1, 0f40200000": 2,
    "cvt.rzi.s32.f32 %r1, 0f7F800000": 0x7FFFFFFF,
    # (1 + 2^-12)^2 + 2^-60 lies just above a tie, which rounding twice would miss.
    "fma.rn.f32 %r1, 0f3F800800, 0f3F800800, 0f21800000": 0x3F801001,
    "max.f32 %r1, 0f80000000, 0f00000000": 0,
    # As halves, 3C00 is 1, 4000 is 2 and 7E00 is NaN.
    "max.f16x2 %r1, 0x7E003C00, 0x3C004000": 0x3C004000,
    "max.NaN.f16x2 %r1, 0x7E003C00, 0x3C004000": 0x7FFF4000,
    "set.gt.u32.f16x2 %r1, 0x7E004000, 0x3C003C00": 0x0000FFFF,
    "set.gtu.u32.f16x2 %r1, 0x7E003C00, 0x3C003C00": 0xFFFF0000,
    "set.ne.f16x2.f16x2 %r1, 0x7E004000, 0x3C003C00": 0x00003C00,
    "set.lt.u32.bf16x2 %r1, 0xBF803F80, 0": 0xFFFF0000,
}


@pytest.mark.parametrize("body", ANSWERS)
def test_answer(body):
    np.testing.assert_array_equal(run(body), ANSWERS[body])
