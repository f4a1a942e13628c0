"""The GPU benchmark, rehearsed on the CPU: it measures every part, ends in time and survives faults."""

import functools
import os
import subprocess
import sys
import time

import pytest

from benchmarks.gpu import Part, Settings
from benchmarks.gpu.__main__ import PARTS
from benchmarks.gpu.driver import Driver
from benchmarks.process import ROOT

pytestmark = pytest.mark.slow


def test_a_rehearsal_measures_every_part(tmp_path):
    report = tmp_path / "report.md"
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse", "--report", report, "--seconds", "3000"]
    subprocess.run(command, cwd=ROOT, check=True)
    text = report.read_text()
    assert "FAILED" not in text
    assert "not run" not in text
    assert text.count("## Summary") >= len(PARTS)
    for part in PARTS.values():
        assert all(f"    {name}: " in text for name in part.jobs(Settings("cpu")))


def test_a_crash_fails_one_job_and_a_hang_ends_at_the_time_limit():
    seconds, lines = 60, []
    jobs = {
        "crashes": functools.partial(os._exit, 7),
        "works": functools.partial(functools.partial, abs, -42),
        "hangs": functools.partial(time.sleep, 3600),
        "never starts": functools.partial(os._exit, 8),
    }
    part = Part("Trial", 1, lambda settings: jobs, lambda found: f"Found {found}")
    start = time.monotonic()
    assert not Driver(Settings("cpu"), seconds, lines.append).run([part], workers=1)
    assert time.monotonic() - start < 2 * seconds
    assert [line.strip() for line in lines[2:]] == [
        "crashes: FAILED. The process ended with status 7",
        "works: 42",
        "2 of 4 cases were not run, for lack of time.",
        "Found {'works': 42}",
    ]
