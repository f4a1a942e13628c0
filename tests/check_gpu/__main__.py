"""Check poolkit on this machine's GPU, and leave one file to attach to a bug report.

The exit status is 1 if a check fails, or if none passes.
"""

import argparse
import sys
from pathlib import Path

from .stages import STAGES
from .supervisor import ROOT, check


def main():
    parser = argparse.ArgumentParser("make check-gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "check-gpu.txt", metavar="FILE")
    parser.add_argument("--seconds", type=float, default=465, help="the time limit (%(default)s)")
    parser.add_argument("--only", nargs="+", choices=list(STAGES), metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument(
        "--simulated", action="store_true", help="use the tests' stand-ins for CuPy and a GPU"
    )
    options = parser.parse_args()
    stages = [stage for name, stage in STAGES.items() if name in (options.only or STAGES)]
    return 0 if check(stages, options.report, options.seconds, simulated=options.simulated) else 1


if __name__ == "__main__":
    sys.exit(main())
