"""No kernel touches a byte outside its arrays: that would kill the process, or fault the simulated GPU.

Every random case lies between guard pages too. These take the commonest kernels through each length around
a vector's, since that is where a row's last access goes astray. Run with `-s` to see which case it was.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from cases import Case, Input, check

LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
STEM = {"window": 3, "stride": 2, "padding": 1}


def cases_of(length, layout):
    """`length` is the extent of the innermost axis after pooling."""
    if layout == "CHW":
        large, small, deep = (2, 4, 2 * length), (2, 2, length), (8, 2, length)
    else:
        large, small, deep = (4, 6, length), (2, 3, length), (2, 3, 4 * length)
    calls = [
        ("max_pool", [Input(large, "float32")], STEM | {"return_indices": True}),
        ("avg_pool", [Input(large, "uint8")], {"window": 2}),
        ("avg_pool_grad", [Input(small, "float16")], STEM | {"size": large}),
        ("depth_to_space", [Input(deep, "int16")], {"block": 2}),
    ]
    return [Case(function, inputs, options | {"layout": layout}) for function, inputs, options in calls]


@pytest.mark.backends("native", "simulated_gpu")
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.sampled(2)
def test_rows_of_every_length_stay_inside(backend, layout):
    for length in LENGTHS:
        for case in cases_of(length, layout):
            check(backend, case)


@pytest.mark.parametrize(("guard", "stray"), [("before", -1), ("after", 5)])
def test_the_guards_are_armed(guard, stray):
    program = f"""
import ctypes, sys, memory
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
array = memory.poisoned((5,), "uint8", guard="{guard}")
ctypes.string_at(array.ctypes.data, 5)
print("inside", flush=True)
ctypes.string_at(array.ctypes.data + {stray}, 1)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True)
    assert ended.stdout.strip() == b"inside"
    # On Windows, ctypes turns the fault into an exception.
    assert ended.returncode < 0 or b"access violation" in ended.stderr
