"""Prints the model's time for each case over that of a copy, and fails if one is above its bound."""

import argparse
import functools
import itertools
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cases import LAYOUTS, MODES, Case, Row, load_rows
from ..sweep.draw import draw_case
from .calls import launches_of
from .h100 import MEMORY_BANDWIDTH, MOST_REGISTERS, Estimate, estimate
from .machine_code import assemble

# The most that a case may take. Windows that overlap this much take longer to compute than to copy.
_USUAL_BOUND, _DRAWN_BOUND, _BOUNDS = 1.6, 3, {"heatmap_peaks": 3.5, "edge_weights": 2.2}

_DTYPES = ("float16", "float32")


class Outcome(NamedTuple):
    case: Case
    estimates: Sequence[Estimate]  # one for each launch

    @property
    def copy_seconds(self) -> float:
        return self.case.forward_bytes * (1 + self.case.training) / MEMORY_BANDWIDTH

    @property
    def copies(self) -> float:
        return sum(each.time for each in self.estimates) / self.copy_seconds

    @property
    def registers(self) -> int:
        return max(each.registers for each in self.estimates)

    @property
    def is_within_bounds(self) -> bool:
        row = self.case.row
        bound = _DRAWN_BOUND if row in drawn_rows() else _BOUNDS.get(row.name, _USUAL_BOUND)
        return self.copies <= bound and self.registers <= MOST_REGISTERS

    def __str__(self) -> str:
        row, layout, mode, dtype = vars(self.case).values()
        limits = " + ".join(f"{each.time / self.copy_seconds:.2f} {each.limit}" for each in self.estimates)
        name = f"{row.name:28}{layout:6}{dtype:9}{mode:9}"
        return f"{name}{self.copies:7.2f}{self.registers:5} registers  {limits}"


@functools.cache
def drawn_rows() -> list[Row]:
    return load_rows("cuda", "drawn_workloads.toml")


def rows() -> list[Row]:
    return [*load_rows("cuda"), *load_rows("cuda", "more_workloads.toml"), *drawn_rows()]


# The sets of cases that are summed up.
_GROUPS: dict[str, Callable[[Case], bool]] = {
    "forward": lambda case: not case.training,
    "with backward": lambda case: case.training,
    "drawn": lambda case: case.row in drawn_rows(),
    "drawn, with windows from 5 at stride 1": lambda case: (
        case.row in drawn_rows() and case.row.stride == 1 and case.row.window >= 5
    ),
    "31x31": lambda case: (case.row.window, case.row.rank) == (31, 2),
}


def model(cases: Sequence[Case], cache: Path) -> list[Outcome]:
    launches = {case: launches_of(case) for case in cases}
    code = assemble((launch.program.text for case in cases for launch, _ in launches[case]), cache)
    return [
        Outcome(case, [estimate(each, code[each.program.text], held) for each, held in launches[case]])
        for case in cases
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    by_name = {row.name: row for row in rows()}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_model", description=__doc__)
    parser.add_argument("--row", nargs="+", choices=by_name, default=list(by_name), metavar="NAME")
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--dtype", nargs="+", choices=_DTYPES, default=_DTYPES)
    parser.add_argument("--mode", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument(
        "--random", type=int, metavar="N", help="take N of the sweep's cases, which have no bound"
    )
    parser.add_argument("--cache", type=Path, default=Path("build/gpu-model"), help="keeps the machine code")
    options = parser.parse_args(arguments)
    chosen = itertools.product(options.row, options.layout, options.dtype, options.mode)
    cases = [Case(by_name[name], layout, mode, dtype) for name, layout, dtype, mode in chosen]
    if options.random:
        cases = [draw_case(0, number, "cuda") for number in range(options.random)]

    print("Time over a copy's in a model of an H100, and what limits each launch. Nothing here is measured.")
    outcomes = model(cases, options.cache)
    for outcome in outcomes:
        print(outcome, *[outcome.case.row] * bool(options.random))
    for name, belongs in _GROUPS.items():
        if ratios := [each.copies for each in outcomes if belongs(each.case)]:
            mean = statistics.geometric_mean(ratios)
            print(f"{len(ratios)} cases {name}: geometric mean {mean:.2f}, worst {max(ratios):.2f}")
    failures = [] if options.random else [each for each in outcomes if not each.is_within_bounds]
    for failure in failures:
        print(f"Above its bound: {failure}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
