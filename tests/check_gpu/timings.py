"""Checks and times the benchmark's cases, with its own method but in one process and one round."""

import functools
import itertools
import tempfile
from pathlib import Path

from benchmarks.cases import LAYOUTS, MODES, Case, load_rows
from benchmarks.libraries import COPY, POOLKIT, PYTORCH
from benchmarks.markdown import factor, milliseconds
from benchmarks.results import Result
from benchmarks.samples import Samples
from benchmarks.worker import Worker, WrongResultError


def run(session, device="cuda", rows=None):
    workers = {library: Worker() for library in (COPY, POOLKIT, PYTORCH)}
    for library, worker in workers.items():
        worker.open(library, device)

    @functools.lru_cache(maxsize=1)
    def samples_of(row, dtype):
        """With their directory, which goes when the next row's samples take their place."""
        directory = tempfile.TemporaryDirectory(prefix="poolkit-check-")
        return Samples(row, dtype, Path(directory.name)), directory

    variants = itertools.product(("float32", "float16"), rows or load_rows(device), LAYOUTS, MODES)
    cases = [Case(row, layout, mode, dtype) for dtype, row, layout, mode in variants]

    def measure(case):
        return _figures(case, samples_of(case.row, case.dtype)[0], workers)

    session.run({f"{case}, {case.dtype}": functools.partial(measure, case) for case in cases})


def _figures(case, samples, workers):
    result, remarks = Result(case), []
    for library, worker in workers.items():
        try:
            worker.prepare(case, samples.files(case, library.block_order))
            result.samples[library] = worker.time(budget=0)
        except WrongResultError as error:
            if not library.is_peer:
                raise
            remarks.append(f"{library.label} was not timed, since its {error}")
        worker.release()
    times = [f"{library.label} {milliseconds(result.seconds(library))} ms" for library in result.samples]
    ratios = [f"poolkit / copy {factor(result.ratio(POOLKIT))}"]
    return ", ".join(times + ratios + (remarks or [f"speed-up {factor(result.speed_up)}"]))
