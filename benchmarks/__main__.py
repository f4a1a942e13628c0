"""Time poolkit beside a copy of the same bytes and beside its peers, checking every result first.

The exit status is 1 if poolkit fails or gives a wrong result. A missed target is only reported.
"""

import argparse
import importlib.util
import shlex
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import journal, manual, report
from .cases import LAYOUTS, MODES, Case, load_rows
from .driver import Driver
from .libraries import COPY, LIBRARIES, Library
from .process import LibraryError, LibraryProcess
from .results import Result, Run


def main() -> int:
    options = _parse_options()
    command, libraries = _command(options), _chosen_libraries(options)
    kept = journal.Journal(options, command)
    with tempfile.TemporaryDirectory(prefix="poolkit-benchmark-") as scratch:
        driver = Driver(libraries, partial(_start, options=options), options.resume or Path(scratch))

        def measure(case: Case) -> Result:
            result = driver.measure(case, options.seconds)
            for library, process in driver.processes.items():
                kept.entries[library] = process.version, process.hardware
            print(report.progress(result), file=sys.stderr)
            return result

        print(f"# {command}", file=sys.stderr)
        try:
            cases = _chosen_cases(options)
            # A layout at a time, since some libraries offer only one.
            for case in sorted(cases, key=lambda case: case.layout):
                kept.recall(case, partial(measure, case))
        finally:
            driver.stop()

    results = [kept.entries.get(case) for case in cases]
    other_cores = kept.finish(results)
    run = Run(
        command=command,
        device=options.device,
        dtype=options.dtype,
        allocator=options.allocator,
        hardware=kept.entries[COPY][1],
        cores_used_by_others=other_cores,
        versions={library: kept.entries[library][0] for library in libraries if library in kept.entries},
        results=results,
        is_complete=not _is_partial(options),
    )
    print(report.tables(run), flush=True)
    if run.failed:
        print("\nThe run failed: see the failures above. Nothing was written.", file=sys.stderr)
        return 1
    if options.write:
        _write(run, options.write)
    return 0


def _command(options: argparse.Namespace) -> str:
    """With the options that change what is measured, where they are not at their defaults."""
    words, defaults = ["python", "-m", "benchmarks"], vars(_parser().parse_args([]))
    for name, value in vars(options).items():
        if value != defaults[name] and name not in ("write", "resume", "stop_after"):
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument(
        "--allocator",
        choices=["default", "reuse"],
        default="default",
        help="whether malloc is left as it comes (the default) or told to reuse freed memory",
    )
    parser.add_argument(
        "--seconds", type=float, default=0.15, help="time to spend timing a library on a CPU case (0.15)"
    )
    parser.add_argument(
        "--write",
        nargs="?",
        type=Path,
        const=manual.REPORTS,
        metavar="DIRECTORY",
        help="save a complete run's report and chart (in docs/benchmarks), and its summary",
    )
    part = parser.add_argument_group("running a part")
    names = {"row": [row.name for row in load_rows("cpu")], "library": [item.name for item in LIBRARIES]}
    for option, choices in names.items():
        part.add_argument(
            f"--{option}",
            nargs="+",
            action="extend",
            choices=choices,
            metavar="NAME",
            help=", ".join(choices),
        )
    part.add_argument("--layout", choices=LAYOUTS, help="where the channels are")
    part.add_argument("--mode", choices=list(MODES), help="training is forward + backward")
    part.add_argument("--batch", type=int, help="one batch size for every row")
    journal.add_options(parser)
    return parser


def _parse_options() -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args()
    if options.batch is not None and options.batch < 1:
        parser.error(f"--batch must be at least 1, not {options.batch}")
    for library in LIBRARIES:
        if library.name in (options.library or ()) and options.device not in library.devices:
            parser.error(f"--library {library.name} does not run on --device {options.device}")
    if options.write and _is_partial(options):
        parser.error("--write needs a complete run: drop --row, --library, --layout, --mode and --batch")
    if options.write and not importlib.util.find_spec("matplotlib"):
        parser.error("--write needs matplotlib: pip install -r requirements/bench.txt")
    return options


def _is_partial(options: argparse.Namespace) -> bool:
    return any([options.row, options.library, options.layout, options.mode, options.batch])


def _chosen_cases(options: argparse.Namespace) -> list[Case]:
    return [
        Case(replace(row, batch=options.batch or row.batch), layout, mode, options.dtype)
        for row in load_rows(options.device)
        if not options.row or row.name in options.row
        for layout in ([options.layout] if options.layout else LAYOUTS)
        for mode in ([options.mode] if options.mode else MODES)
    ]


def _chosen_libraries(options: argparse.Namespace) -> list[Library]:
    names = options.library or [library.name for library in LIBRARIES if not library.only_on_request]
    return [
        library
        for library in LIBRARIES
        if options.device in library.devices and (library == COPY or library.name in names)
    ]


def _start(library: Library, options: argparse.Namespace) -> LibraryProcess:
    try:
        return LibraryProcess(library, options.device, options.allocator)
    except LibraryError as error:
        advice = "Install requirements/bench.txt, or name the libraries to run with --library."
        sys.exit(f"{error.details}\n{library.label} did not start. {error}\n{advice * library.is_peer}")


def _write(run: Run, directory: Path) -> None:
    from . import chart  # Only a written report needs matplotlib.

    name = f"{run.device}-{run.dtype}{'-reused-memory' if run.allocator == 'reuse' else ''}"
    directory.mkdir(parents=True, exist_ok=True)
    is_headline = name == "cpu-float32" and directory == manual.REPORTS
    (directory / f"{name}.md").write_text(report.page(run, f"{name}.png", with_summary=not is_headline))
    if is_headline:
        manual.write_block(manual.PERFORMANCE, "layers", report.summary(run))
    chart.draw(run, directory / f"{name}.png")
    print(f"\nWrote {directory / name}.md and .png", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
