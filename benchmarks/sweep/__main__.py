"""Time seeded random cases beside the peers that can do each, and print every loss.

Every result is checked against a peer's first. The exit status is 1 if poolkit fails or gives a wrong one.
"""

import argparse
import sys
from functools import partial

from .. import journal, manual
from ..machine import load_warning
from ..process import restart_reusing_freed_memory
from . import report
from .draw import draw_case
from .report import LAYERS, Timing


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="a GPU runs only the layers")
    parser.add_argument("--allocator", choices=["default", "reuse"], default="default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", nargs="+", help=f"{LAYERS}, or functions of sweep/kinds.py (all)")
    parser.add_argument("--count", type=int, default=240, help="how many layers to draw (240)")
    parser.add_argument("--each", type=int, default=6, help="how many of each other kind (6)")
    parser.add_argument("--case", type=int, nargs="+", metavar="NUMBER", help="run only these of each kind")
    parser.add_argument("--worst", type=int, default=20, help="how many of the slowest layers to list (20)")
    parser.add_argument("--write", action="store_true", help="put the results in the manual")
    journal.add_options(parser)
    options = parser.parse_args()
    measured = ("device", "allocator", "seed", "kind", "count", "each", "case")
    if options.write and any(getattr(options, name) != parser.get_default(name) for name in measured):
        parser.error("--write needs the whole sweep, with its default settings")
    if options.allocator == "reuse":
        restart_reusing_freed_memory()
    kept = journal.Journal(options, "sweep", options.device, options.allocator, options.seed)
    from .measure import Bench  # PyTorch takes seconds to import, so it waits for the restart.

    bench, kinds = Bench(options.device), options.kind or [LAYERS]
    if options.device == "cpu" and options.kind != [LAYERS]:
        from .kinds import KINDS, draw_job

        kinds = options.kind or [LAYERS, *KINDS]
        if unknown := {*kinds} - {LAYERS, *KINDS}:
            parser.error(f"--kind {unknown.pop()} is unknown; use {LAYERS} or one of {', '.join(KINDS)}")
    elif kinds != [LAYERS]:
        parser.error(f"--device cuda runs only --kind {LAYERS}")

    def measure(kind: str, number: int) -> Timing:
        if kind == LAYERS:
            return bench.measure_layer(draw_case(options.seed, number, options.device))
        return bench.measure_job(kind, number, draw_job(kind, options.seed, number))

    timings = [
        kept.recall((kind, number), partial(measure, kind, number))
        for kind in kinds
        for number in options.case or range(options.count if kind == LAYERS else options.each)
    ]
    warning = load_warning(kept.finish(timings))
    provenance = f"Measured by `python -m benchmarks.sweep` on {bench.hardware}.{warning}"
    summary, details = report.summary(timings), report.details(timings, options.worst)
    print(f"# Sweep, seed {options.seed}", details, "## Summary", provenance, summary, sep="\n\n")
    failed = any(timing.failure for timing in timings)
    if options.write and not failed:
        (manual.REPORTS / "sweep.md").write_text(f"# Sweep of random cases\n\n{provenance}\n\n{details}\n")
        manual.write_block(manual.PERFORMANCE, "sweep", f"{provenance}\n\n{summary}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
