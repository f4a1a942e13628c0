"""Takes the workers through the parts' jobs within a time limit, and writes each result as it comes."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..driver import side_by_side
from ..libraries import LIBRARIES
from ..machine import usable_cores
from ..process import LibraryError, NoAnswerError, WorkerProcess, environment
from . import Job, Part, Settings

# A worker holds every library's arrays for its case. The largest layer takes about this much.
BYTES_PER_WORKER = 12 << 30

# A job that takes longer than this to prepare or to measure counts as hung.
PATIENCE_SECONDS = 90


class Driver:
    """No request outlasts the time limit, since a process that has not answered by then is ended."""

    def __init__(self, settings: Settings, seconds: float, write: Callable[[str], None]) -> None:
        self._settings, self._write, self._end = settings, write, time.monotonic() + seconds
        self._workers = [_new_worker()]
        self._finished = self._failed = 0

    def run(self, parts: Sequence[Part], workers: int | None = None) -> bool:
        """Returns whether something was measured and nothing failed."""
        try:
            hardware, memory = self._request(self._workers[0], "describe", self._settings.device)
            workers = workers or min(usable_cores() - 1, memory // BYTES_PER_WORKER)
            self._workers += [_new_worker() for _ in range(workers - 1)]
            self._write(f"Measured on {hardware}.")
            for place, part in enumerate(parts):
                now, shares = time.monotonic(), sum(later.share for later in parts[place:])
                self._run_part(part, now + (self._end - now) * part.share / shares)
        except LibraryError as error:
            self._write(f"The benchmark needs PyTorch and a GPU, and could not start. {error}")
        finally:
            side_by_side(WorkerProcess.stop, self._workers)
        return self._finished > 0 and not self._failed

    def _run_part(self, part: Part, deadline: float) -> None:
        self._write(f"\n# {part.title}\n")
        jobs, found, failed_before = part.jobs(self._settings), {}, self._failed
        waiting = iter(jobs.items())
        while time.monotonic() < deadline and (batch := list(itertools.islice(waiting, len(self._workers)))):
            for name, measured in self._run_batch(batch):
                found[name] = measured
                self._write(f"    {name}: {measured}")
        if left := len(jobs) - len(found) - (self._failed - failed_before):
            self._write(f"\n{left} of {len(jobs)} cases were not run, for lack of time.")
        if found:
            self._write(f"\n{part.tables(found)}")
        self._finished += len(found)

    def _run_batch(self, batch: Sequence[tuple[str, Job]]) -> Iterator[tuple[str, Any]]:
        """Prepares a job in each worker at once, and then measures them with the GPU to themselves."""
        ready = {}

        def prepare(place: int) -> None:
            (name, job), worker = batch[place], self._workers[place]
            try:
                self._request(worker, "prepare", job)
                ready[place] = name
            except LibraryError as error:
                self._give_up(name, worker, error)

        side_by_side(prepare, range(len(batch)))
        for place, name in sorted(ready.items()):
            try:
                yield name, self._request(self._workers[place], "measure")
            except LibraryError as error:
                self._give_up(name, self._workers[place], error)

    def _request(self, worker: WorkerProcess, method: str, *arguments: object) -> Any:
        left = self._end - time.monotonic()
        if left <= 0:
            raise NoAnswerError("The time is up")
        return worker.request(method, *arguments, timeout=min(left, PATIENCE_SECONDS))

    def _give_up(self, name: str, worker: WorkerProcess, error: LibraryError) -> None:
        if isinstance(error, NoAnswerError) and time.monotonic() >= self._end:
            return
        # A GPU fault sticks to its process, and would fail every later job too.
        worker.stop()
        self._failed += 1
        self._write("\n        ".join([f"    {name}: FAILED. {error}", *error.details.splitlines()]))


def _new_worker() -> WorkerProcess:
    variables = environment("default")
    for library in LIBRARIES:
        variables |= library.environment
    return WorkerProcess(f"{__package__}.worker", variables)
