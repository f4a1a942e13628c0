"""Takes the libraries through the cases, one library at a time."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from .cases import Case
from .libraries import POOLKIT
from .process import LibraryError, LibraryProcess
from .results import Result
from .samples import Samples

# The libraries take turns, so that a burst of other work on the machine falls on all of them alike.
ROUNDS = 3
# A library whose call takes longer than this is timed once: more would add minutes and change no ranking.
VERY_SLOW_SECONDS = 2.0


def measure(cases: list[Case], processes: list[LibraryProcess], budget: float) -> Iterator[Result]:
    for (row, dtype), cases_of_row in groupby(cases, lambda case: (case.row, case.dtype)):
        with tempfile.TemporaryDirectory(prefix="poolkit-benchmark-") as directory:
            samples = Samples(row, dtype, Path(directory))
            for case in cases_of_row:
                offering = [process for process in processes if process.library.offers(case)]
                yield _measure_case(case, samples, offering, budget)


def _measure_case(case: Case, samples: Samples, processes: list[LibraryProcess], budget: float) -> Result:
    result = Result(case)
    # Everything is compiled and checked first, which leaves the timings seconds apart at most.
    for process in processes:
        with _recording_failure(result, process):
            saved = process.request("prepare", case, samples.files(case, process.library.block_order))
            result.samples[process.library] = []
            if process.library == POOLKIT:
                result.saved_bytes_per_output = saved
    for _ in range(ROUNDS):
        for process in processes:
            times = result.samples.get(process.library)
            if times is not None and min(times, default=0) < VERY_SLOW_SECONDS:
                with _recording_failure(result, process):
                    times += process.request("time", budget / ROUNDS)
    for process in processes:
        with _recording_failure(result, process):
            process.request("release")
    return result


@contextmanager
def _recording_failure(result: Result, process: LibraryProcess) -> Iterator[None]:
    library = process.library
    try:
        yield
    except LibraryError as error:
        result.samples.pop(library, None)
        result.failures.setdefault(library, str(error))
        if not library.is_peer:
            print(error.details, file=sys.stderr)
            # A GPU fault sticks to its process, and would fail every later case too.
            process.stop()
