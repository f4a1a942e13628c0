"""Time whole jobs with and without `poolkit.enable()`, compilation included, and check that they agree.

Every run has a fresh process, with default settings and no compiled kernel on disk.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .. import manual
from ..machine import OtherLoad, load_warning
from ..markdown import section
from ..process import environment
from . import Job, jobs_of, libraries
from .worker import Run


def run_once(library: str, name: str, version: str, scale: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run")
        command = [sys.executable, "-m", f"{__package__}.worker", library, name, version, str(scale), path]
        subprocess.run(command, env=environment("default") | {"POOLKIT_CACHE_DIR": folder}, check=True)
        return Run(*pickle.loads(path.read_bytes()))


def check(job: Job, run: Run, reference: Run) -> None:
    for result, expected in zip(run.results, reference.results, strict=True):
        if job.tolerance and expected.dtype.kind == "f":
            slack = job.tolerance * float(np.nanmax(np.abs(expected)))
            np.testing.assert_allclose(result, expected, rtol=0, atol=slack, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


def measure(library: str, name: str, job: Job, options: argparse.Namespace) -> list[str]:
    times = []
    for _ in range(options.rounds):
        without, enabled = (
            run_once(library, name, version, options.scale) for version in ("without", "with")
        )
        check(job, enabled, without)
        times.append((without.seconds, enabled.seconds, enabled.seconds_to_enable))
    before, after, to_enable = map(statistics.median, zip(*times, strict=True))
    figures = [f"{figure:.2f}" for figure in (before, after, to_enable, before / after)]
    return [job.title, *figures, f"{enabled.served} of {enabled.calls}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--library", nargs="+", choices=libraries(), default=libraries())
    parser.add_argument("--job", nargs="+", help="names from the libraries' modules; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each version")
    parser.add_argument("--scale", type=float, default=1, help="shrink the data's extents, to rehearse")
    parser.add_argument("--write", action="store_true", help="put the table in the manual")
    options = parser.parse_args()
    if options.write and (options.job or options.scale != 1 or options.library != libraries()):
        parser.error("--write needs all jobs, at their full size")

    load = OtherLoad()
    rows = [
        measure(library, name, job, options)
        for library in options.library
        for name, job in jobs_of(library).items()
        if options.job is None or name in options.job
    ]
    runs = f"Medians of {options.rounds} runs, each" if options.rounds > 1 else "One run of each version,"
    introduction = (
        f"{runs} in a fresh process. With poolkit, the time includes all compilation, and its start: the "
        "import and `enable()`."
    )
    header = ["Job", "Without, s", "With, s", "Of that, start", "Speed", "Calls served"]
    text = section("Whole jobs", introduction, header, rows)
    manual.publish(manual.ENABLE if options.write else None, "jobs", text, "jobs", load_warning(load.cores()))


if __name__ == "__main__":
    main()
