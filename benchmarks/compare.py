"""Time the layers and a sample of the sweep here and at another commit, and list what got slower.

The two take turns on each case. A case that seems slower is timed again in fresh processes, whose arrays lie
elsewhere, and each side keeps its best time. The exit status is 1 if any case stays slower, or newly fails.
"""

import argparse
import contextlib
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .cases import LAYOUTS, MODES, Case, load_rows
from .machine import OtherLoad, load_warning
from .markdown import factor, milliseconds, section
from .process import ROOT, LibraryError, WorkerProcess, environment
from .sweep.draw import describe, draw_case

THEN, NOW = range(2)


@dataclass
class Comparison:
    title: str
    case: Case
    seconds: list[float] = field(default_factory=lambda: [math.inf, math.inf])  # then and now
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.seconds[NOW] / self.seconds[THEN]


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    comparisons, load = _comparisons(options), OtherLoad()
    with tempfile.TemporaryDirectory(prefix="poolkit-compare-") as folder:
        sources, suspects = (_extract(options.commit, folder), ROOT / "src"), comparisons
        for number in range(options.rounds):
            _time_round(suspects, sources, (THEN, NOW) if number % 2 else (NOW, THEN), options)
            suspects = [each for each in suspects if not each.failures and each.ratio > options.threshold]
    print(_report(comparisons, suspects, options) + load_warning(load.cores()))
    return bool(suspects) or any(each.failures.keys() == {NOW} for each in comparisons)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("commit", help="the commit to compare with, in any spelling that git takes")
    names = [row.name for row in load_rows("cpu")]
    parser.add_argument("--row", nargs="+", choices=names, default=names, metavar="NAME", help="(all)")
    parser.add_argument("--drawn", type=int, default=60, help="how many of the sweep's layers to add (60)")
    parser.add_argument("--seed", type=int, default=0, help="which layers the sweep draws (0)")
    parser.add_argument(
        "--threshold", type=float, default=1.15, help="the ratio that counts as slower (1.15)"
    )
    parser.add_argument("--rounds", type=int, default=4, help="the most times that a case is timed (4)")
    parser.add_argument("--seconds", type=float, default=0.1, help="time to spend on a case each time (0.1)")
    parser.add_argument(
        "--one-thread", action="store_true", help="count one thread's processor time, for a busy machine"
    )
    return parser


def _comparisons(options: argparse.Namespace) -> list[Comparison]:
    rows = [row for row in load_rows("cpu") if row.name in options.row]
    layers = [Case(*fields, "float32") for fields in itertools.product(rows, LAYOUTS, MODES)]
    drawn = [draw_case(options.seed, number, "cpu") for number in range(options.drawn)]
    return [
        *(Comparison(str(case), case) for case in layers),
        *(Comparison(f"sweep {case.row.name}: {describe(case)}", case) for case in drawn),
    ]


def _extract(commit: str, folder: str) -> Path:
    """Writes a commit's sources into a folder, and leaves the repository as it is."""
    archive = subprocess.run(
        ["git", "archive", "--end-of-options", commit, "src"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        sys.exit(f"Cannot read the sources of {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Path(folder, "src")


def _time_round(
    comparisons: list[Comparison],
    sources: tuple[Path, Path],
    order: tuple[int, int],
    options: argparse.Namespace,
) -> None:
    """Times each case once on either side. Both run this checkout's benchmark, on their own poolkit."""
    with contextlib.ExitStack() as stack:
        workers, variables = [], environment("default")
        for source in sources:
            search_path = os.pathsep.join([str(source), variables["PYTHONPATH"]])
            workers.append(
                WorkerProcess(f"{__package__}.compare_worker", variables | {"PYTHONPATH": search_path})
            )
            stack.callback(workers[-1].stop)
        for each in comparisons:
            for side in order:
                try:
                    seconds = workers[side].request("time", each.case, options.seconds, options.one_thread)
                    each.seconds[side] = min(each.seconds[side], seconds)
                except LibraryError as error:
                    each.failures[side] = str(error)
            print(f"{'failed' if each.failures else factor(each.ratio)}  {each.title}", file=sys.stderr)


def _report(comparisons: list[Comparison], slower: list[Comparison], options: argparse.Namespace) -> str:
    ratios = [each.ratio for each in comparisons if not each.failures]
    rows = [
        [each.title, *map(milliseconds, each.seconds), factor(each.ratio)]
        for each in sorted(slower, key=lambda each: -each.ratio)
    ]
    failures = [
        [each.title, (options.commit, "this checkout")[side], failure]
        for each in comparisons
        for side, failure in each.failures.items()
    ]
    summary = f"{len(slower)} of {len(ratios)} cases take over {options.threshold} times as long as they did."
    if ratios:
        summary += f" The geometric mean of all is {factor(statistics.geometric_mean(ratios))}."
    parts = [
        section("Slower", "Times are in milliseconds.", ["Case", options.commit, "Now", "Ratio"], rows),
        section("Failures", "These were not compared.", ["Case", "At", "Error"], failures),
        summary,
    ]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    sys.exit(main())
