"""The machinery of the tests themselves: the sample of cases, and the slow suite's shards."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sampling import ROOT, default_sample

TESTS = """
import os, pathlib, pytest

@pytest.mark.sampled(4)
@pytest.mark.parametrize("number", range(20))
def test_case(number):
    with open("ran", "a") as file:
        print(number, file=file)
    if number == int(os.environ.get("CRASH", -1)):
        os._exit(9)
    assert number != int(os.environ.get("FAIL", -1))
"""


@pytest.fixture
def project(tmp_path):
    """A folder without a repository, with our configuration and one sampled test."""
    (tmp_path / "tests").mkdir()
    for name in ("conftest.py", "sampling.py", "slow_suite.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path / "tests")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "tests" / "test_cases.py").write_text(TESTS)
    return tmp_path


def run(project, *arguments, **variables):
    """The output, the exit status, and the cases that ran."""
    path = os.pathsep.join(str(ROOT / name) for name in ("src", "tests"))
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    ran = Path(project, "ran")
    ran.write_text("")
    done = subprocess.run([sys.executable, *arguments], cwd=project, env=environment, capture_output=True)
    return done.stdout.decode(), done.returncode, sorted(map(int, ran.read_text().split()))


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_sample_follows_the_commit_or_else_the_sources(project):
    samples = [default_sample(project)]
    (project / "tests" / "test_cases.py").write_text(TESTS + "\n")
    samples.append(default_sample(project))
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for _ in range(2):
        subprocess.run(["git", *identity, "commit", "-qm", "Test", "--allow-empty"], cwd=project, check=True)
        samples.append(default_sample(project))
    assert len(set(samples)) == 4
    assert default_sample(project) == samples[-1]


@pytest.mark.slow
def test_the_printed_sample_repeats_a_run_of_several_workers(project):
    output, status, first = run(project, "-m", "pytest", "-q", "-n", "2")
    assert (status, len(first)) == (0, 5)
    (sample,) = set(re.findall(r"--sample (\w+)", output))
    (project / "tests" / "test_cases.py").write_text(TESTS + "\n")
    assert run(project, "-m", "pytest", "--sample", sample)[2] == first
    assert (
        run(project, "-m", "pytest", "--sample", "a")[2] != run(project, "-m", "pytest", "--sample", "b")[2]
    )


@pytest.mark.slow
def test_the_slow_suite_takes_the_rest_survives_a_crash_and_resumes(project):
    rest = sorted(set(range(20)) - set(run(project, "-m", "pytest")[2]))
    output, status, ran = run(project, "tests/slow_suite.py", CRASH=str(rest[3]), FAIL=str(rest[9]))
    assert (status, ran) == (1, rest)
    assert output.endswith("The whole run: 1 crashed or interrupted, 1 failed, 13 passed, of 15\n")
    output, status, ran = run(project, "tests/slow_suite.py")
    assert (status, ran) == (0, [rest[3], rest[9]])
    assert output.endswith("The whole run: 15 passed, of 15\n")
