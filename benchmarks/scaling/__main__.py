"""Print, as Markdown, how poolkit's CPU time scales and what its fixed costs are."""

import argparse
import importlib

from ..cases import load_rows
from ..machine import OtherLoad, describe_processor, load_warning
from ..process import restart_reusing_freed_memory

# Each names a module of this package, whose `report` takes the rows and returns a section.
SECTIONS = ("dtypes", "windows", "threads", "sizes", "small_calls", "first_calls", "batch_of_one")


def main() -> None:
    rows = load_rows("cpu")
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--section", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--row",
        nargs="+",
        choices=[row.name for row in rows],
        metavar="NAME",
        help="the rows of workloads.toml for dtypes, sizes and batch_of_one (all of them)",
    )
    options = parser.parse_args()
    restart_reusing_freed_memory()
    rows = [row for row in rows if not options.row or row.name in options.row]
    print(f"# Scaling and fixed costs\n\nMeasured on {describe_processor()}.")
    for name in options.section:
        module, other_load = importlib.import_module(f"{__package__}.{name}"), OtherLoad()
        print(f"\n{module.report(rows)}", flush=True)
        if warning := load_warning(other_load.cores()):
            print(f"\n{warning.strip()}")


if __name__ == "__main__":
    main()
