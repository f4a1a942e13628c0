"""Print, as Markdown, how poolkit's CPU time scales and what its fixed costs are."""

import argparse
import importlib

from .. import manual
from ..cases import load_rows
from ..machine import OtherLoad, load_warning

# Each names a module of this package, whose `report` takes the rows and returns a section.
SECTIONS = (
    *("dtypes", "windows", "threads", "sizes", "batch_of_one"),
    *("small_calls", "first_calls", "recycling", "peak_memory"),
)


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
    parser.add_argument("--write", action="store_true", help="update the sections that the manual has")
    options = parser.parse_args()
    rows = [row for row in rows if not options.row or row.name in options.row]
    print("# Scaling and fixed costs")
    for name in options.section:
        module, other_load = importlib.import_module(f"{__package__}.{name}"), OtherLoad()
        text = module.report(rows)
        warning = "" if name == "peak_memory" else load_warning(other_load.cores())
        page = manual.PERFORMANCE if options.write else None
        manual.publish(page, name, text, f"scaling --section {name}", warning)


if __name__ == "__main__":
    main()
