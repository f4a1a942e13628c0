"""A run as Markdown."""

import platform

from .cases import MODES
from .libraries import COPY, LIBRARIES, POOLKIT, Library
from .machine import load_warning
from .markdown import factor, milliseconds, section, table
from .process import REUSE_FREED_MEMORY
from .results import Result, Run
from .targets import (
    COMPUTE_BOUND_ROW,
    LEAST_SPEED_UP_OF_ANY_CASE,
    all_means,
    averaged,
    by_speed_up,
    mean_of,
)

# A case is listed as a tie or a loss below this speed-up.
TIE = 1.1

METHOD = {
    "cpu": "Every library may use all cores. A time is the median of repeated calls after the heap has "
    "settled, over rounds in which the libraries take turns. A peer that is far behind the fastest gets "
    "one round.",
    "cuda": "A time is the median between two CUDA events, after a 1 GiB pass that empties the L2 cache and "
    "lets the host queue the call: it is device time, without Python's. JAX's stream takes no events, so its "
    "time is what the calls add to a queue of the same passes, on the host's clock.",
}


def title(run: Run) -> str:
    allocator = ", freed memory reused" if run.allocator == "reuse" else ""
    return f"{'CPU' if run.device == 'cpu' else 'GPU'} benchmark, {run.dtype}{allocator}"


def page(run: Run, chart_name: str, *, with_summary: bool) -> str:
    """The whole page for the manual."""
    chart = f"![Each library's time over the copy's, case by case]({chart_name})"
    opening = f"## Summary\n\n{summary(run)}" if with_summary else _provenance(run)
    sections = [opening, chart, *_details(run), _method(run)]
    return "\n\n".join([f"# {title(run)}", *filter(None, sections)]) + "\n"


def tables(run: Run) -> str:
    """The figures alone, with the summary last, where a terminal leaves it in view."""
    return "\n\n".join(filter(None, [f"# {title(run)}", *_details(run), "## Summary", summary(run)]))


def progress(result: Result) -> str:
    return f"{result.case}: {times_of(result)}"


def times_of(result: Result) -> str:
    timed = [library for library in LIBRARIES if library in result.samples]
    times = [f"{library.label} {milliseconds(result.seconds(library))} ms" for library in timed]
    return ", ".join(times + [f"{library.label} FAILED" for library in result.failures])


def _details(run: Run) -> list[str]:
    return [*(_times(run, mode) for mode in MODES), _means(run), _saved_bytes(run), _failures(run)]


def summary(run: Run) -> str:
    def verdict(is_met: bool) -> str:
        if run.failed or not run.is_complete:
            return "not judged: " + ("failed run" if run.failed else "partial run")
        return "met" if is_met else "**missed**"

    header = ["Geometric mean", "Speed-up over the fastest peer", "Time over the copy's", "Target", "Outcome"]
    rows = []
    for each in all_means(run):
        outcome = verdict(each.is_met) if each.target and each.over_copy else ""
        rows.append([each.name, factor(each.speed_up), factor(each.over_copy), each.target, outcome])
        if each.over_jax:
            rows.append([f"{each.name}, on JAX's arrays over JAX", factor(each.over_jax), "", "", ""])
    parts = [f"{_provenance(run)} No mean includes `{COMPUTE_BOUND_ROW}`.", table(header, rows)]
    if ranked := by_speed_up(run):
        close = [result for result in ranked if result.speed_up < TIE] or ranked[:1]
        outcome = verdict(ranked[0].speed_up >= LEAST_SPEED_UP_OF_ANY_CASE)
        parts.append(
            f"The worst case, and every other under {TIE}. "
            f"The target for each is {LEAST_SPEED_UP_OF_ANY_CASE}: {outcome}."
        )
        rows = [
            [
                str(result.case),
                result.fastest_peer.label,
                factor(result.speed_up),
                factor(result.ratio(POOLKIT)),
            ]
            for result in close
        ]
        parts.append(table(["Case", "Fastest peer", "Speed-up", "Time over the copy's"], rows))
    return "\n\n".join(parts)


def _provenance(run: Run) -> str:
    warning = load_warning(run.cores_used_by_others) if run.device == "cpu" else ""
    return f"Measured by `{run.command}` on {run.hardware}.{warning}"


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
        ratios = [result.ratio(library or result.fastest_peer) for result in averaged(run, mode)]
        return f"{mean_of(ratios):.2f} ({sum(map(bool, ratios))})" if any(ratios) else ""

    others = [library for library in run.versions if library not in (COPY, POOLKIT)]
    columns = {library.label: library for library in others} | {"Fastest peer": None}
    rows = [[label, *(mean(mode, library) for mode in MODES)] for label, library in columns.items()]
    introduction = f"Geometric means without {COMPUTE_BOUND_ROW}. The number of cases is in brackets."
    filled = [row for row in rows if any(row[1:])]
    return section("The others' time over the copy's", introduction, ["Library", *MODES.values()], filled)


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
        "default": " The allocator has its default settings, so a large output may pay for page faults. "
        "poolkit recycles its large results, as it does by default.",
    }[run.allocator]
    introduction = (
        f"The rows are in `benchmarks/workloads.toml`. Each library runs in its own Python "
        f"{platform.python_version()} process, one at a time. Its outputs and gradients (a peer's, for one "
        "sample) are checked against plain NumPy before it is timed, on random data with no ties in any "
        "window. Allocating the output is part of the time. Block moves use the CRD order, except where "
        "noted, and the peers may run a global average through their own operator for it."
        f"\n\n{METHOD[run.device]}" + (allocator if run.device == "cpu" else "")
    )
    rows = [[library.label, version, library.note] for library, version in run.versions.items()]
    return section("Method", introduction, ["Library", "Version", "How it is run"], rows, align=False)
