"""Takes worker processes through the stages within a time limit, and writes each result as it comes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .worker import EVENT, FAILED, NOT_RUN, NOTED, PASSED, SKIPPED

ROOT = Path(__file__).resolve().parents[2]

# A traceback ends with what matters most.
MOST_LINES = 150


class Report:
    def __init__(self, file):
        self.file, self.counts = file, Counter()

    def write(self, text):
        for stream in (self.file, sys.stdout):
            print(text, file=stream, flush=True)

    def add(self, outcome, name, lines=(), count=1):
        self.counts[outcome] += count
        self.write("\n        ".join([f"{outcome:8}{name}".strip(), *lines[-MOST_LINES:]]))


def check(stages, path, seconds, *, simulated=False):
    """Whether something passed and nothing failed."""
    end = time.monotonic() + seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        report = Report(file)
        report.write(f"# poolkit on {'a SIMULATED GPU' if simulated else 'a GPU'}, {time.asctime()}")
        for place, stage in enumerate(stages):
            report.write(f"\n## {stage.title}\n")
            now, shares = time.monotonic(), sum(later.share for later in stages[place:])
            StageRun(stage, report, now + (end - now) * stage.share / shares, simulated).run()
        counts = report.counts
        totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in (PASSED, FAILED, SKIPPED, NOT_RUN))
        report.write(f"\n## Summary\n\n{totals}{'' if counts[PASSED] else ': nothing is known to work'}")
    print(f"The report is in {path}")
    return counts[PASSED] > 0 and not counts[FAILED]


class StageRun:
    """A CUDA fault poisons its context, so a worker stops at a failure, and a new one takes up the rest."""

    def __init__(self, stage, report, deadline, simulated):
        self.stage, self.report, self.deadline, self.simulated = stage, report, deadline, simulated
        self.planned, self.settled = None, []

    def run(self):
        while self.planned is None or self.remaining():
            if time.monotonic() > self.deadline:
                rest = "this stage" if self.planned is None else f"{self.remaining()} more"
                self.report.add(NOT_RUN, f"{rest}, for lack of time", count=self.remaining() or 1)
                return
            self._follow_worker()

    def remaining(self):
        return len(set(self.planned or ()) - set(self.settled))

    def _settle(self, outcome, name, lines):
        self.settled.append(name)
        self.report.add(outcome, name, lines)

    def _follow_worker(self):
        running, output, settled_before = None, [], len(self.settled)
        with _worker(self.stage, self.settled, self.simulated) as (process, log):
            for line in _lines(process, log, self.deadline):
                match json.loads(line.removeprefix(EVENT)) if line.startswith(EVENT) else None:
                    case ["planned", names]:
                        self.planned = names
                    case ["started", running]:
                        output = []
                    case ["ended", name, outcome, text]:
                        self._settle(outcome, name, output * (outcome == FAILED) + text.splitlines())
                        running, output = None, []
                    case _ if line:
                        output.append(line)
            status = process.returncode
        if status is None:
            if running:
                self.report.add(NOTED, f"{running} was running when the time ran out")
            return
        output.append(f"The process ended with status {status}.")
        if running:
            self._settle(FAILED, running, output)
        elif len(self.settled) == settled_before:
            # Another process would get no further.
            self._settle(FAILED, "starting this stage", output)
            self.planned = []


@contextlib.contextmanager
def _worker(stage, settled, simulated):
    search_path = [*[str(ROOT / part) for part in ("src", "tests", ".")], os.environ.get("PYTHONPATH")]
    with tempfile.NamedTemporaryFile() as output, open(output.name, errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", f"{__package__}.worker", json.dumps([stage, settled, simulated])],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that whatever it starts can be ended with it
        )
        try:
            yield process, log
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # One that is stuck inside the driver may never end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)


def _lines(process, log, deadline):
    """Each whole line as it is written, until the process ends or the time is up."""
    partial, is_over = "", False
    while not is_over:
        time.sleep(0.02)
        is_over = process.poll() is not None or time.monotonic() > deadline
        *lines, partial = (partial + log.read()).split("\n")
        yield from lines
