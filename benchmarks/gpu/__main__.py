"""Measure poolkit on a GPU within a time limit, checking every result first and writing as it goes.

The exit status is 1 if poolkit fails or gives a wrong result, or if nothing could be measured.
"""

import argparse
import sys
import time
from pathlib import Path

from ..process import ROOT
from . import Settings, filters, layers, small_calls, workloads
from .driver import Driver

PARTS = {
    "small": small_calls.PART,
    "workloads": workloads.PART,
    "filters": filters.PART,
    "layers": layers.NAMED,
    "drawn": layers.DRAWN,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "bench-gpu.md", metavar="FILE")
    parser.add_argument("--seconds", type=float, default=460, help="the time limit (%(default)s)")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--workers", type=int, help="by default as many as the cores and the GPU's memory allow"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="run a few small cases of each part on the CPU"
    )
    options = parser.parse_args()
    parts = [part for name, part in PARTS.items() if name in (options.only or PARTS)]
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with options.report.open("w", encoding="utf-8") as file:

        def write(text: str) -> None:
            for stream in (file, sys.stdout):
                print(text, file=stream, flush=True)

        write(f"# poolkit's GPU benchmark, {time.asctime()}\n")
        driver = Driver(Settings("cpu" if options.rehearse else "cuda"), options.seconds, write)
        succeeded = driver.run(parts, options.workers)
    print(f"\nThe report is in {options.report}")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
