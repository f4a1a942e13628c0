"""A pytest plugin under which SciPy's or scikit-image's own tests reach poolkit.

POOLKIT_UNDER_TEST says how: "drop-ins" replace SciPy's functions, "switch" calls `enable()`, and "always"
also serves calls of any size. At the end it prints how many calls were served.
"""

import os

import pytest
import scipy.ndimage
from scipy._lib import _array_api

import poolkit
from ndimage_calls import NAMES
from poolkit import ndimage
from poolkit._switch import SERVED, payoff

MODE = os.environ["POOLKIT_UNDER_TEST"]

# The tests that the drop-ins must fail, and why.
DIFFERENCES = {
    "test_uniform_filter1d_roundoff_errors": "an integer mean is rounded, and SciPy truncates it",
    "test_rank08": "a rank filter over a box takes one mode per axis, which SciPy refuses",
    "test_gaussian_filter_float16": "float16 is filtered, and SciPy refuses it",
    "test_white_tophat03": "a structure's heights saturate, and SciPy lets a bool wrap around to 255",
    "test_black_tophat03": "a structure's heights saturate, and SciPy lets a bool wrap around to 255",
}

if MODE == "drop-ins":
    # The tests look up which array libraries each function supports.
    capabilities = _array_api.xp_capabilities_table
    for name in NAMES:
        capabilities[getattr(ndimage, name)] = capabilities[getattr(scipy.ndimage, name)]
        setattr(scipy.ndimage, name, getattr(ndimage, name))
else:
    payoff.always = MODE == "always"
    ndimage.enable()


def pytest_collection_modifyitems(items):
    for item in items:
        if MODE == "drop-ins" and item.originalname in DIFFERENCES:
            item.add_marker(pytest.mark.xfail(reason=DIFFERENCES[item.originalname], strict=True))


def pytest_terminal_summary(terminalreporter):
    calls = poolkit.usage()
    served = sum(number for (_, _, outcome), number in calls.items() if outcome == SERVED)
    terminalreporter.write_line(f"poolkit served {served} of {calls.total()} calls")
