"""A run as Markdown."""

import platform
from statistics import geometric_mean

from .cases import MODES
from .libraries import COPY, LIBRARIES, POOLKIT, Library
from .machine import load_warning
from .markdown import factor, milliseconds, section
from .process import REUSE_FREED_MEMORY
from .results import Result, Run
from .targets import Figure, headline_figures

METHOD = {
    "cpu": "Every library may use all cores. A time is the median of repeated calls after the heap has "
    "settled, over rounds in which the libraries take turns. A peer with a slow call that is far behind gets "
    "one round.",
    "cuda": "A time is the median between two CUDA events, after a 1 GiB pass that empties the L2 cache and "
    "lets the host queue the call: it is device time, without Python's. JAX's stream takes no events, so its "
    "time is what the calls add to a queue of the same passes, on the host's clock.",
}


def title(run: Run) -> str:
    allocator = ", default allocator" if run.allocator == "default" else ""
    return f"{'CPU' if run.device == 'cpu' else 'GPU'} benchmark, {run.dtype}{allocator}"


def page(run: Run, chart_name: str) -> str:
    """The whole page for the manual."""
    chart = f"![Each library's time over the copy's, case by case]({chart_name})"
    sections = [_summary(run), chart, *_details(run), _method(run)]
    return "\n\n".join([f"# {title(run)}", *filter(None, sections)]) + "\n"


def tables(run: Run) -> str:
    """The figures alone, with the summary last, where a terminal leaves it in view."""
    return "\n\n".join(filter(None, [f"# {title(run)}", *_details(run), _summary(run)]))


def progress(result: Result) -> str:
    timed = [library for library in LIBRARIES if library in result.samples]
    times = [f"{library.label} {milliseconds(result.seconds(library))} ms" for library in timed]
    return f"{result.case}: " + ", ".join(times + [f"{library.label} FAILED" for library in result.failures])


def _details(run: Run) -> list[str]:
    return [*(_times(run, mode) for mode in MODES), _means(run), _saved_bytes(run), _failures(run)]


def _summary(run: Run) -> str:
    def verdict(figure: Figure) -> str:
        if not figure.target:
            return ""
        if run.failed or not run.is_complete:
            return "not judged: " + ("failed run" if run.failed else "partial run")
        return "met" if figure.is_met else "**missed**"

    rows = [[item.name, f"{item.value:.2f}", item.target, verdict(item)] for item in headline_figures(run)]
    introduction = f"Measured by `{run.command}` on {run.hardware}."
    if run.device == "cpu":
        introduction += load_warning(run.cores_used_by_others)
    return section("Summary", introduction, ["poolkit", "Measured", "Target", "Outcome"], rows)


def _times(run: Run, mode: str) -> str:
    libraries = run.libraries_in(mode)
    has_peers = any(library.is_peer for library in libraries)
    header = ["Row", "Channels", *(library.label for library in libraries), "poolkit / copy"]
    rows = []
    for result in run.in_mode(mode):
        cells = [result.case.row.name, result.case.layout]
        for library in libraries:
            cells.append("failed" if library in result.failures else milliseconds(result.seconds(library)))
        cells.append(factor(result.ratio(POOLKIT)))
        if has_peers:
            cells += [result.fastest_peer.label if result.fastest_peer else "", factor(result.speed_up)]
        rows.append(cells)
    if has_peers:
        header += ["Fastest peer", "Speed-up"]
    introduction = "Times are in milliseconds. A blank is a case that the library does not offer."
    return section(MODES[mode], introduction, header, rows)


def _means(run: Run) -> str:
    def mean(mode: str, library: Library | None) -> str:
        ratios = [result.ratio(library or result.fastest_peer) for result in run.in_mode(mode)]
        known = [ratio for ratio in ratios if ratio]
        return f"{geometric_mean(known):.2f} ({len(known)})" if known else ""

    columns = {library.label: library for library in run.versions if library != COPY} | {"Fastest peer": None}
    rows = [[label, *(mean(mode, library) for mode in MODES)] for label, library in columns.items()]
    introduction = "Geometric means, each over the cases that the library ran (their number is in brackets)."
    filled = [row for row in rows if any(row[1:])]
    return section("Time over the copy's", introduction, ["Library", *MODES.values()], filled)


def _saved_bytes(run: Run) -> str:
    saved: dict[tuple[str, int], float] = {}
    for result in run.results:
        row = result.case.row
        if row.op == "max" and result.saved_bytes_per_output is not None:
            saved[row.name, row.taps] = max(result.saved_bytes_per_output, saved.get((row.name, row.taps), 0))
    rows = [[name, str(taps), f"{size:.3g}"] for (name, taps), size in saved.items()]
    introduction = "What poolkit's max keeps for the backward pass, as `saved_tensors_hooks` sees it."
    return section("Memory saved for backward", introduction, ["Row", "Taps", "Bytes per output"], rows)


def _failures(run: Run) -> str:
    lines = [
        f"- {library.label} on {result.case}: `{message.replace('`', '')}`"
        for result in run.results
        for library, message in result.failures.items()
    ]
    return "\n".join(["## Failures", "", *lines]) if lines else ""


def _method(run: Run) -> str:
    settings = " ".join(f"{name}={value}" for name, value in REUSE_FREED_MEMORY.items())
    allocator = {
        "reuse": f" Each process runs with `{settings}`, so that freed memory is reused.",
        "default": " The allocator has its default settings, so a large output may pay for page faults.",
    }[run.allocator]
    introduction = (
        f"The rows are in `benchmarks/workloads.toml`. Each library runs in its own Python "
        f"{platform.python_version()} process, one at a time. Its outputs and gradients are checked against "
        "plain NumPy before it is timed, on random data with no ties in any window. Allocating the output is "
        "part of the time. Block moves use the CRD order, except where noted, and the peers may run a global "
        f"average through their own operator for it.\n\n{METHOD[run.device]}"
        + (allocator if run.device == "cpu" else "")
    )
    rows = [[library.label, version, library.note] for library, version in run.versions.items()]
    return section("Method", introduction, ["Library", "Version", "How it is run"], rows, align=False)
