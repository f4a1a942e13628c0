"""Takes the libraries through the cases, timing one library at a time."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .cases import Case
from .libraries import POOLKIT, Library
from .process import LibraryError, LibraryProcess
from .results import Result
from .samples import Samples

# The libraries take turns, so that a burst of other work on the machine falls on all of them alike.
ROUNDS = 3
# A peer gets one round only if its call takes this long, or this many times the fastest peer's:
# more would add minutes and change no ranking.
VERY_SLOW_SECONDS = 0.5
FAR_BEHIND = 2


class Driver:
    """Starts each library's process when a case first needs it. `directory` holds the samples."""

    def __init__(
        self, libraries: list[Library], start: Callable[[Library], LibraryProcess], directory: Path
    ) -> None:
        self._libraries, self._start, self._directory = libraries, start, directory
        self.processes: dict[Library, LibraryProcess] = {}

    def measure(self, case: Case, budget: float) -> Result:
        def start(library: Library) -> None:
            if library not in self.processes:
                self.processes[library] = self._start(library)

        offering = [library for library in self._libraries if library.offers(case)]
        side_by_side(start, offering)
        samples = Samples(case.row, case.dtype, self._directory)
        return _measure_case(case, samples, [self.processes[library] for library in offering], budget)

    def stop(self) -> None:
        for process in self.processes.values():
            process.stop()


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
    return best < min(FAR_BEHIND * result.seconds(result.fastest_peer), VERY_SLOW_SECONDS)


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
