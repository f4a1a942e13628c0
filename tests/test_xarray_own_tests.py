"""xarray's own installed tests of rolling and coarsen, on the accessor and with the switch on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from test_package import PROJECT, install

pytestmark = pytest.mark.slow

TESTS = Path(__file__).resolve().parent

# The tests that are expected to fail, by way of running them, each with its reason. There are none: the
# differences that docs/xarray.md lists all lie outside what xarray tests.
EXPECTED_FAILURES = {"accessor": {}, "switch": {}, "switch_at_any_size": {}}


def run_pytest(python, *arguments, folder):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS.parent / "src"), str(TESTS)])}
    command = [python, "-m", "pytest", "-p", "no:cacheprovider", "-q", "--tb=line", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def check_xarray_s_tests(python, way, folder):
    modules = ["xarray.tests.test_rolling", "xarray.tests.test_coarsen"]
    options = ["-p", "xarray_plugin", f"--poolkit={way}", "--disable-warnings", "--pyargs"]
    printed = run_pytest(python, *options, *modules, folder=folder)
    print(*printed.splitlines()[-2:], sep="\n")
    failed = set(re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", printed, re.M))
    assert failed == set(EXPECTED_FAILURES[way]), printed
    assert int(re.search(r"(\d+) passed", printed)[1]) > 1000, printed
    if way == "switch_at_any_size":
        assert int(re.search(r"(\d+) of \d+ calls served", printed)[1]) > 1000


@pytest.mark.parametrize("way", EXPECTED_FAILURES)
def test_the_installed_xarray(way, tmp_path):
    check_xarray_s_tests(sys.executable, way, tmp_path)


OLDEST = ["xarray==2024.7.0", "dask[array]==2025.1.0", "pandas==2.2.3", "numpy==2.0.2", "zarr<3"]

# That xarray is itself wrong in a rolling mean of bool, and makes floats of integers that it need not pad.
BESIDE_THE_OLDEST = "not check_coarsen and not rolling-obj0"


@pytest.mark.parametrize(
    ("version", "requirements", "selection"),
    [("3.11", OLDEST, BESIDE_THE_OLDEST), ("3.13", ["xarray==2026.12.*", "dask[array]", "zarr"], "")],
    ids=["oldest", "newest"],
)
def test_other_releases(version, requirements, selection, tmp_path):
    tools = ["astropy", "bottleneck", "cuda-bindings", "hypothesis", "pint", "pytest"]
    install(version, tmp_path / "venv", *PROJECT["dependencies"], *requirements, *tools)
    python = tmp_path / "venv" / "bin" / "python"
    ours = [TESTS / "test_xarray.py", TESTS / "test_xarray_enable.py"]
    printed = run_pytest(python, *ours, "-k", selection, folder=tmp_path)
    assert re.match(r"\d+ passed(?!.*error)", printed.splitlines()[-1]), printed
    check_xarray_s_tests(python, "switch_at_any_size", tmp_path)
