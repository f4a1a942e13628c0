"""The flow of `make check-gpu`, on the simulated GPU and with checks that go wrong on purpose."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from check_gpu.stages import STAGES, Stage
from check_gpu.supervisor import ROOT, check
from check_gpu.worker import Session


@pytest.fixture
def report(tmp_path):
    return tmp_path / "results" / "report.txt"


def outcomes(report):
    return re.findall(r"^(passed|FAILED|skipped|not run) +(.*)", report.read_text(), re.M)


def mishaps(session, report, *names):
    """A stage's runner. A fault stays with its process, as a GPU's does."""
    faults = []

    def fault():
        faults.append("an illegal address")
        raise RuntimeError(*faults)

    def healthy():
        assert not faults

    def read_report():
        while "FAILED" not in Path(report).read_text():
            time.sleep(0.01)

    def crash():
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)

    known = {"fault": fault, "healthy": healthy, "read": read_report, "crash": crash, "hang": signal.pause}
    session.run({name: known[name] for name in names})


def stage_of(report, *names, **settings):
    return Stage("Mishaps", f"{__name__}:mishaps", (str(report), *names), **settings)


def test_a_failure_is_written_at_once_and_the_rest_run_in_a_new_process(report):
    stages = [stage_of(report, "fault", "healthy", "crash", "read"), stage_of(report, "hang", patience=0.1)]
    assert not check(stages, report, 600)
    assert outcomes(report) == [
        ("FAILED", "fault"),
        ("passed", "healthy"),
        ("FAILED", "crash"),
        ("passed", "read"),
        ("FAILED", "hang"),
    ]
    for evidence in ("an illegal address", "last words", "status -9", "Timeout", "2 passed, 3 FAILED"):
        assert evidence in report.read_text()
    assert list(report.parent.iterdir()) == [report]


def test_a_missing_library_is_skipped_and_is_no_success(report):
    assert not check([stage_of(report, "healthy", needs=("json", "absent_library"))], report, 600)
    assert outcomes(report) == [("skipped", "this stage: absent_library is not installed")]
    assert "0 passed, 0 FAILED, 1 skipped, 0 not run: nothing is known to work" in report.read_text()


def test_a_broken_library_is_a_failure(report, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("import its_own_missing_part")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert not check([stage_of(report, needs=("broken",)), stage_of(report, "healthy")], report, 600)
    assert outcomes(report) == [("FAILED", "starting this stage"), ("passed", "healthy")]
    assert "its_own_missing_part" in report.read_text()


def test_a_stage_that_outlasts_its_share_of_the_time_gives_way_to_the_next(report):
    endless = stage_of(report, "hang", "fault", patience=600)
    check([endless, stage_of(report, "healthy", share=299)], report, 600)
    assert [outcome for outcome, _ in outcomes(report)] == ["not run", "passed"]


SUITE = """
import pytest

faults = []

def test_fault():
    faults.append(1)
    assert 2 + 2 == 5

@pytest.mark.parametrize("number", range(3))
def test_healthy(number):
    assert not faults

def test_skip():
    pytest.skip("needs two GPUs")
"""


@pytest.mark.parametrize("is_importable", [True, False])
def test_pytest_s_outcomes_are_passed_on(report, tmp_path, is_importable):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser):\n"
        "    parser.addoption('--gpu', action='store_true')\n"
        "    parser.addoption('--examples')"
    )
    (tmp_path / "test_good.py").write_text(SUITE)
    (tmp_path / "test_other.py").write_text("" if is_importable else "import absent_library")
    assert not check([Stage("Suite", "check_gpu.suite:run", (str(tmp_path),))], report, 600)
    found = sorted(outcome for outcome, _ in outcomes(report))
    assert found == (["FAILED", "passed", "passed", "passed", "skipped"] if is_importable else ["FAILED"])
    assert ("(2 + 2) == 5" if is_importable else "absent_library") in report.read_text()


def make_check_gpu(report, options):
    arguments = f"ARGS=--simulated --report {report} {options}"
    # Other libraries must not find a real GPU either.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = ["make", "-C", ROOT, "check-gpu", f"PYTHON={sys.executable}", arguments]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert report.read_text() in finished.stdout
    return dict(re.findall(r"^## ([^\n]*)\n\n(.*?)(?=^## |\Z)", report.read_text(), re.M | re.S))


def test_the_command_runs_every_kernel_family_on_the_simulated_gpu(report):
    from check_gpu.families import FAMILIES

    sections = make_check_gpu(report, "--only versions families-cupy")
    assert "Simulated GPU (compute capability 9.0)" in sections["Versions"]
    assert outcomes(report) == [("passed", name) for name in FAMILIES]


@pytest.mark.slow
def test_the_whole_command_on_the_simulated_gpu(report):
    sections = make_check_gpu(report, "--seconds 3600")
    assert list(sections) == [*[stage.title for stage in STAGES.values()], "Summary"]
    for name, stage in STAGES.items():
        if name in ("families-cupy", "tests-cupy"):
            assert sections[stage.title].startswith("passed")
        elif name != "versions":
            assert re.fullmatch(r"skipped this stage: .*\w+ finds no GPU.*\s+", sections[stage.title])


each_sample_of_the_suite = pytest.mark.parametrize(
    "name", [name for name, stage in STAGES.items() if "suite" in stage.runner]
)


@each_sample_of_the_suite
def test_a_stage_s_files_import_only_what_it_needs(name):
    """A GPU machine has few packages, so a test that uses another one must import it itself."""
    stage, ours = STAGES[name], [*ROOT.glob("tests/*"), ROOT / "benchmarks", ROOT / "src" / "poolkit"]
    known = {*sys.stdlib_module_names, *[path.stem for path in ours]}
    known |= {need.partition(".")[0] for need in stage.needs}
    for file in filter(lambda argument: argument.endswith(".py"), stage.arguments):
        assert set(re.findall(r"^(?:import|from) (\w+)", (ROOT / file).read_text(), re.M)) <= known, file


@pytest.mark.slow
@each_sample_of_the_suite
def test_a_stage_selects_some_tests(name):
    command = [sys.executable, "-m", "pytest", "--gpu", "--collect-only", *STAGES[name].arguments]
    subprocess.run(command, cwd=ROOT, check=True)


def test_timings_are_checked_and_given_beside_the_copy_and_pytorch(capsys):
    """On the CPU, since no stand-in has PyTorch's CUDA tensors."""
    import torch

    from benchmarks.cases import Row
    from check_gpu import timings

    rows = [Row("tiny", "max", (3, 4, 4), batch=2, window=2, stride=2)]
    # The benchmark sets up a process for itself, which this one is not.
    with torch.enable_grad(), mock.patch("benchmarks.worker.gc"), mock.patch("torch.set_num_threads"):
        timings.run(Session([], 600), "cpu", rows)
        figures = r"Copy \S+ ms, poolkit \S+ ms, PyTorch \S+ ms, poolkit / copy \S+, speed-up"
        assert len(re.findall(figures, capsys.readouterr().out)) == 8
        with mock.patch("poolkit.max_pool", lambda x, *_, **__: x[..., ::2, ::2]):
            timings.run(Session([], 600), "cpu", rows)
    assert re.search("FAILED.*y is off by", capsys.readouterr().out)
