"""What a run found, and the ratios that follow from it."""

import statistics
from dataclasses import dataclass, field

from .cases import Case
from .libraries import COPY, POOLKIT, Library


@dataclass
class Result:
    """One case. A library that ran it has either samples or a failure."""

    case: Case
    samples: dict[Library, list[float]] = field(default_factory=dict)
    failures: dict[Library, str] = field(default_factory=dict)
    saved_bytes_per_output: float | None = None

    def seconds(self, library: Library) -> float | None:
        if library not in self.samples:
            return None
        passes = 2 if library == COPY and self.case.training else 1
        return passes * statistics.median(self.samples[library])

    def ratio(self, library: Library | None, base: Library = COPY) -> float | None:
        """`library`'s time over `base`'s, if both have one."""
        if library not in self.samples or base not in self.samples:
            return None
        return self.seconds(library) / self.seconds(base)

    @property
    def fastest_peer(self) -> Library | None:
        return min((library for library in self.samples if library.is_peer), key=self.seconds, default=None)

    @property
    def speed_up(self) -> float | None:
        return self.ratio(self.fastest_peer, POOLKIT)


@dataclass(frozen=True)
class Run:
    command: str
    device: str
    dtype: str
    allocator: str
    hardware: str
    cores_used_by_others: float | None
    versions: dict[Library, str]
    results: list[Result]
    is_complete: bool  # Every case and library, at the stated batch sizes.

    def in_mode(self, mode: str) -> list[Result]:
        return [result for result in self.results if result.case.mode == mode]

    def libraries_in(self, mode: str) -> list[Library]:
        return [library for library in self.versions if mode in library.modes]

    @property
    def failed(self) -> bool:
        """A peer's failure is only reported; poolkit's, or the copy's, spoils the run."""
        return any(not library.is_peer for result in self.results for library in result.failures)
