"""Everything that is measured on a GPU, within a time limit.

Compiling and checking take far longer than timing. So the work is cut into jobs, which several processes
prepare side by side, and then time one after another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

# Runs in a worker: compiles and checks, and returns the function that then measures. It must be picklable.
Job = Callable[[], Callable[[], Any]]


class Settings(NamedTuple):
    device: str  # "cuda", or "cpu" for a rehearsal with a few small inputs

    @property
    def is_rehearsal(self) -> bool:
        return self.device == "cpu"


class Part(NamedTuple):
    """One subject of the report. What a job measures prints as one line."""

    title: str
    share: int  # of the time limit; what a part leaves goes to the later ones
    jobs: Callable[[Settings], dict[str, Job]]
    tables: Callable[[dict[str, Any]], str]  # takes what the finished jobs measured, by their names
