"""Time whole workloads with and without `poolkit.enable()`, and check that their results agree.

The two versions of a framework run in a process each, with default settings, and take turns.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np

from .. import manual
from ..machine import OtherLoad, load_warning
from ..markdown import milliseconds, section
from . import worker

FRAMEWORKS = sorted(path.stem.removeprefix("on_") for path in Path(__file__).parent.glob("on_*.py"))
TURN_SECONDS = 0.2


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(without: Executor, enabled: Executor, framework: str, name: str, rounds: int) -> list[str]:
    versions = (without, enabled)
    starts = [version.submit(worker.start, framework, name, version is enabled) for version in versions]
    (expected, _), (results, outcomes) = (start.result() for start in starts)
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=0, atol=1e-3 * float(np.abs(reference).max()))
    times: tuple[list[float], ...] = ([], [])
    for _ in range(rounds):
        for version, seconds in zip(versions, times, strict=True):
            seconds += version.submit(worker.take_turn, TURN_SECONDS).result()
    before, after = map(statistics.median, times)
    return [milliseconds(before), milliseconds(after), f"{before / after:.2f}", "; ".join(outcomes)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.workloads", description=__doc__)
    parser.add_argument("--framework", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--workload", nargs="+", help="names from the frameworks' modules; by default all")
    parser.add_argument("--rounds", type=int, default=7, help="turns of each version")
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    options = parser.parse_args()
    if options.write and options.workload:
        parser.error("--write needs all of a framework's workloads")

    header = ["Workload", "Without, ms", "With, ms", "Speed", "Outcomes"]
    for framework in options.framework:
        load = OtherLoad()
        with new_process() as without, new_process() as enabled:
            listed, _ = (version.submit(worker.contents, framework) for version in (without, enabled))
            heading, titles = listed.result()
            rows = [
                [title, *measure(without, enabled, framework, name, options.rounds)]
                for name, title in titles.items()
                if options.workload is None or name in options.workload
            ]
        text = section(heading, f"Medians of {options.rounds} turns.", header, rows)
        page, command = manual.ENABLE if options.write else None, f"workloads --framework {framework}"
        manual.publish(page, framework, text, command, load_warning(load.cores()))


if __name__ == "__main__":
    main()
