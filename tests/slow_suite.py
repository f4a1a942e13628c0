"""Runs the slow tests in shards, each in a process of its own. Other arguments go to pytest.

Every outcome is written down at once. The same command, on the same commit, resumes: it runs only the tests
that have not yet passed or been skipped. After a new commit, `--sample` names the run to resume.
"""

import argparse
import collections
import json
import shutil
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sampling import ROOT, default_sample

# A shard has tests of one file. More would share more kernels, and fewer would even out the workers.
SHARD_TESTS = 250

NOT_RUN, UNFINISHED = "not run", "crashed or interrupted"
SETTLED = ("passed", "skipped")


class Shard:
    """A pytest plugin that keeps the tests which the file lists, and appends their outcomes beside it.

    Under `--collect-only`, it writes that list instead.
    """

    def __init__(self, path):
        self.path, self.outcome = path, None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        if config.option.collectonly:
            self.path.write_text(json.dumps([item.nodeid for item in items]))
        else:
            listed = set(json.loads(self.path.read_text()))
            items[:] = [item for item in items if item.nodeid in listed]

    def pytest_runtest_logstart(self, nodeid):
        self.outcome = "passed"
        self._note(nodeid, UNFINISHED)

    def pytest_runtest_logreport(self, report):
        if not report.passed and self.outcome != "failed":
            self.outcome = report.outcome

    def pytest_runtest_logfinish(self, nodeid):
        self._note(nodeid, self.outcome)

    def _note(self, test, outcome):
        with open(self.path.parent / "outcomes.jsonl", "a") as journal:
            journal.write(json.dumps([test, outcome, self.path.with_suffix(".log").name]) + "\n")


class Run:
    def __init__(self, folder, arguments, seconds):
        self.folder, self.deadline = folder, time.monotonic() + seconds
        self.command = [sys.executable, "-m", "pytest", "-m", "slow", *arguments]

    def collect(self):
        listing = self.folder / "tests.json"
        if self._pytest(listing, "--collect-only"):
            sys.exit(listing.with_suffix(".log").read_text())
        return json.loads(listing.read_text())

    def outcomes(self):
        """By test: its latest outcome, and the name of the log that tells of it."""
        journal = self.folder / "outcomes.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return {test: (outcome, log) for test, outcome, log in map(json.loads, lines)}

    def run_shard(self, tests):
        """A test that crashes the process does not keep the rest from running, in a new one."""
        file = tests[0].partition("::")[0]
        while tests and time.monotonic() < self.deadline:
            listing, start = self.folder / f"{Path(file).stem}-{time.time_ns()}.json", time.monotonic()
            listing.write_text(json.dumps(tests))
            status, log = self._pytest(listing, file), listing.with_suffix(".log").name
            ran = {test: outcome for test, (outcome, its_log) in self.outcomes().items() if its_log == log}
            print(f"{log}: {_counted(ran.values())} in {time.monotonic() - start:.0f} s", flush=True)
            if status == pytest.ExitCode.INTERRUPTED or UNFINISHED not in ran.values():
                return
            tests = [test for test in tests if test not in ran]

    def _pytest(self, listing, *arguments):
        with open(listing.with_suffix(".log"), "w") as log:
            command = [*self.command, f"--shard={listing}", *arguments]
            return subprocess.call(command, stdout=log, stderr=subprocess.STDOUT)


def shards_of(tests):
    """The largest come first, so that the workers end together."""
    files = collections.defaultdict(list)
    for test in tests:
        files[test.partition("::")[0]].append(test)
    shards = [each[n : n + SHARD_TESTS] for each in files.values() for n in range(0, len(each), SHARD_TESTS)]
    return sorted(shards, key=len, reverse=True)


def _counted(outcomes):
    counts = sorted(collections.Counter(outcomes).items())
    return ", ".join(f"{count} {outcome}" for outcome, count in counts) or "no test ran"


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=2, help="how many shards run at once")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no shard after this long")
    parser.add_argument("--sample", default=default_sample(), help="the run to resume")
    parser.add_argument("--fresh", action="store_true", help="forget that run's outcomes")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "slow", help="where runs are kept")
    options, arguments = parser.parse_known_args()
    suffix = f"-{zlib.crc32(repr(arguments).encode()):08x}" if arguments else ""
    folder = options.folder / f"{options.sample}{suffix}"
    if options.fresh:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)

    run = Run(folder, [*arguments, f"--sample={options.sample}"], 60 * options.minutes)
    tests, known = run.collect(), run.outcomes()
    due = [test for test in tests if known.get(test, [NOT_RUN])[0] not in SETTLED]
    print(
        f"{len(due)} of {len(tests)} tests to run for --sample {options.sample}; logs in {folder}", flush=True
    )
    with ThreadPoolExecutor(options.workers) as workers:
        try:
            list(workers.map(run.run_shard, shards_of(due)))
        except KeyboardInterrupt:
            run.deadline = 0

    known = run.outcomes()
    outcomes = {test: known.get(test, (NOT_RUN, None)) for test in tests}
    for test, (outcome, log) in outcomes.items():
        if outcome not in (*SETTLED, NOT_RUN):
            print(f"{outcome}: {test} ({log})")
    print(f"The whole run: {_counted(outcome for outcome, _ in outcomes.values())}, of {len(tests)}")
    sys.exit(any(outcome not in SETTLED for outcome, _ in outcomes.values()))


if __name__ == "__main__":
    main()
