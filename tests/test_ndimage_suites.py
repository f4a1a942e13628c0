"""SciPy's and scikit-image's own tests, on the drop-ins and with poolkit switched on."""

import functools
import re
import sys

import pytest

from test_package import ROOT, install, output

pytestmark = pytest.mark.slow


def run_suite(python, mode, *arguments):
    """Gives how many tests passed, and how many calls poolkit served."""
    program = (
        f"import os, sys, pytest; sys.path[:0] = {[str(ROOT / 'src'), str(ROOT / 'tests')]};"
        f"os.environ['POOLKIT_UNDER_TEST'] = {mode!r}; sys.exit(pytest.main())"
    )
    report = python(
        "-c", program, "-q", "-p", "scipy_suite", "-p", "no:cacheprovider", "--pyargs", *arguments
    )
    print(*re.findall(r"^poolkit served .*|^.* passed.*", report, re.MULTILINE), sep="\n")
    return [int(re.findall(pattern, report)[-1]) for pattern in (r"(\d+) passed", r"served (\d+)")]


@pytest.fixture
def current(tmp_path):
    """Runs this environment's Python, away from the project's configuration of pytest."""
    return functools.partial(output, sys.executable, cwd=tmp_path)


@pytest.mark.parametrize(("module", "least"), [("test_filters", 2000), ("test_morphology", 1500)])
def test_the_drop_ins_pass_scipy_s_tests(current, module, least):
    """`scipy_suite.DIFFERENCES` lists those that they fail by design."""
    passed, _ = run_suite(
        current, "drop-ins", f"scipy.ndimage.tests.{module}", "-k", "not TestVectorizedFilter"
    )
    assert passed > least


@pytest.mark.parametrize(("mode", "least"), [("switch", 0), ("always", 3000)])
def test_scipy_s_suite_passes_with_poolkit_on(current, mode, least):
    passed, served = run_suite(current, mode, "scipy.ndimage")
    assert passed > 4000
    assert served >= least


@pytest.mark.parametrize(("python_version", "version"), [("3.11", "1.13.0"), ("3.13", "1.18.1")])
def test_the_oldest_and_newest_scipy(tmp_path, python_version, version):
    python = install(python_version, tmp_path, ROOT, f"scipy=={version}", "pytest", "hypothesis")
    passed, served = run_suite(python, "always", "scipy.ndimage")
    assert min(passed, served) > 3000


def test_scikit_image_s_tests_pass_with_poolkit_on(tmp_path):
    """0.25 is the last release whose wheel holds its tests."""
    python = install("3.11", tmp_path, ROOT, "scikit-image==0.25.2", "scipy==1.15.3", "numpy<2.3", "pytest")
    passed, served = run_suite(python, "always", "skimage.filters.tests", "skimage.morphology.tests")
    assert min(passed, served) > 1000
