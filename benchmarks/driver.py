"""Takes the libraries through the cases, timing one library at a time."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from .cases import Case
from .libraries import POOLKIT, Library
from .process import LibraryError, LibraryProcess
from .results import Result
from .samples import Samples
from .timing import SLOW_CALL_SECONDS

# The libraries take turns, so that a burst of other work on the machine falls on all of them alike.
ROUNDS = 5
# A peer gets one round only if its call takes this long, or is slow and takes this many times the fastest
# peer's: more would add minutes and change no ranking.
VERY_SLOW_SECONDS = 1.0
FAR_BEHIND = 2


def measure(cases: list[Case], processes: list[LibraryProcess], budget: float) -> Iterator[Result]:
    for (row, dtype), cases_of_row in groupby(cases, lambda case: (case.row, case.dtype)):
        with tempfile.TemporaryDirectory(prefix="poolkit-benchmark-") as directory:
            samples = Samples(row, dtype, Path(directory))
            for case in cases_of_row:
                offering = [process for process in processes if process.library.offers(case)]
                yield _measure_case(case, samples, offering, budget)


def _measure_case(case: Case, samples: Samples, processes: list[LibraryProcess], budget: float) -> Result:
    result = Result(case)
    files = {process: samples.files(case, process.library.block_order) for process in processes}

    def prepare(process: LibraryProcess) -> None:
        with _recording_failure(result, process):
            saved = process.request("prepare", case, files[process])
            result.samples[process.library] = []
            if process.library == POOLKIT:
                result.saved_bytes_per_output = saved

    def release(process: LibraryProcess) -> None:
        with _recording_failure(result, process):
            process.request("release")

    # Everything is compiled and checked first, which leaves the timings seconds apart at most.
    side_by_side(prepare, processes)
    for _ in range(ROUNDS):
        for process in processes:
            if _deserves_a_turn(result, process.library):
                with _recording_failure(result, process):
                    result.samples[process.library] += process.request("time", budget / ROUNDS)
    side_by_side(release, processes)
    return result


def side_by_side(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """For work that is not timed."""
    with ThreadPoolExecutor(len(items)) as executor:
        list(executor.map(function, items))


def _deserves_a_turn(result: Result, library: Library) -> bool:
    if library not in result.samples:
        return False
    if not library.is_peer or not result.samples[library]:
        return True
    best = min(result.samples[library])
    far_behind = best > FAR_BEHIND * result.seconds(result.fastest_peer)
    return best < (SLOW_CALL_SECONDS if far_behind else VERY_SLOW_SECONDS)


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
