"""Single layers beside a copy and the peers: those of well-known networks, and drawn shapes."""

import contextlib
import functools
import itertools
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .. import report
from ..cases import LAYOUTS, MODES, Case, Row, load_rows
from ..libraries import COPY, CUDNN, LIBRARIES, POOLKIT, PYTORCH, Library
from ..markdown import factor, section
from ..results import Result, Run
from ..samples import Samples
from ..targets import mean_of
from ..worker import Worker
from . import Job, Part, Settings

DTYPES = ("float32", "float16")

# A rehearsal takes the first few cases, at a batch of one.
REHEARSED_CASES = 2

# The kinds of drawn shape, and the most time over a copy's that each aims for: as a mean, and at worst.
KINDS: dict[str, tuple[Callable[[Row], bool], str]] = {
    "All": (lambda row: True, "1.2; 3 at worst"),
    "Block moves": (lambda row: row.moves_blocks, ""),
    "Strides of 2 and more": (lambda row: row.stride > 1, ""),
    "Stride 1, windows under 5": (
        lambda row: not row.moves_blocks and row.stride == 1 and row.window < 5,
        "",
    ),
    "Stride 1, windows of 5 and more": (lambda row: row.stride == 1 and row.window >= 5, "1.5"),
}


class Timed(NamedTuple):
    result: Result
    versions: dict[Library, str]
    device: str
    hardware: str

    def __str__(self) -> str:
        return report.times_of(self.result)


def _jobs(file: str, wanted: Sequence[Library], settings: Settings) -> dict[str, Job]:
    """The cases in a shuffled order, so that those which fit into the time are a fair sample."""
    variants = itertools.product(load_rows(settings.device, file), LAYOUTS, MODES, DTYPES)
    cases = list(itertools.starmap(Case, variants))
    random.Random(0).shuffle(cases)
    if settings.is_rehearsal:
        cases = [replace(case, row=replace(case.row, batch=1)) for case in cases[:REHEARSED_CASES]]
    libraries = [library for library in wanted if settings.device in library.devices]
    return {
        f"{case}, {case.dtype}": functools.partial(_prepare, case, libraries, settings.device)
        for case in cases
    }


@functools.cache
def _opened(library: Library, device: str) -> tuple[Worker, str, str]:
    """The library's worker in this process, its version, and the hardware."""
    worker = Worker()
    return worker, *worker.open(library, device)


def _prepare(case: Case, libraries: Sequence[Library], device: str) -> Callable[[], Timed]:
    result, workers, versions = Result(case), {}, {}
    with tempfile.TemporaryDirectory(prefix="poolkit-benchmark-") as directory:
        samples = Samples(case.row, case.dtype, Path(directory))
        for library in libraries:
            if library.offers(case):
                with _excusing_peers(result, library):
                    workers[library], versions[library], _ = _opened(library, device)
                    workers[library].prepare(case, samples.files(case, library.block_order))

    def measure() -> Timed:
        for library, worker in workers.items():
            with _excusing_peers(result, library):
                if library not in result.failures:
                    result.samples[library] = worker.time(budget=0)
        for worker in workers.values():
            worker.release()
        return Timed(result, versions, device, _opened(COPY, device)[2])

    return measure


@contextlib.contextmanager
def _excusing_peers(result: Result, library: Library) -> Iterator[None]:
    """A peer's failure is only reported."""
    try:
        yield
    except Exception as error:
        if not library.is_peer:
            raise
        result.failures[library] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _named_tables(found: dict[str, Timed]) -> str:
    first = next(iter(found.values()))
    versions = {library: version for each in found.values() for library, version in each.versions.items()}
    cases = len(load_rows(first.device)) * len(LAYOUTS) * len(MODES)
    runs = []
    for dtype in DTYPES:
        results = [each.result for each in found.values() if each.result.case.dtype == dtype]
        run = Run(
            command="make bench-gpu",
            device=first.device,
            dtype=dtype,
            allocator="default",
            hardware=first.hardware,
            cores_used_by_others=None,
            versions={library: versions[library] for library in LIBRARIES if library in versions},
            results=sorted(results, key=lambda result: str(result.case)),
            is_complete=len(results) == cases,
        )
        runs += [run] if results else []
    return "\n\n".join(map(report.tables, runs))


def _drawn_tables(found: dict[str, Timed]) -> str:
    rows = []
    for kind, (includes, target) in KINDS.items():
        results = [each.result for each in found.values() if includes(each.result.case.row)]
        if results:
            over_copy = [result.ratio(POOLKIT) for result in results]
            speed_ups = [result.speed_up for result in results if result.speed_up]
            figures = [mean_of(over_copy), max(over_copy), mean_of(speed_ups), min(speed_ups, default=None)]
            rows.append([kind, str(len(results)), *map(factor, figures), target])
    header = ["Shapes", "Cases", "Time over the copy's", "Worst", "Speed-up", "Least", "Target time"]
    introduction = "Geometric means and extremes. A speed-up is over the faster of PyTorch and cuDNN."
    return section("Summary", introduction, header, rows)


_EVERY_LIBRARY = [each for each in LIBRARIES if "cuda" in each.devices and not each.only_on_request]
NAMED = Part(
    "Layers of networks", 140, functools.partial(_jobs, "workloads.toml", _EVERY_LIBRARY), _named_tables
)
# The peers that compile each shape would leave time for few of these.
DRAWN = Part(
    "Drawn shapes",
    140,
    functools.partial(_jobs, "drawn_workloads.toml", [COPY, POOLKIT, PYTORCH, CUDNN]),
    _drawn_tables,
)
