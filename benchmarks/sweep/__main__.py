"""Time seeded random cases beside a copy of the same bytes and PyTorch, and print the worst.

Every result is checked against PyTorch's first. The exit status is 1 if poolkit fails or gives a wrong one.
"""

import argparse
import sys
from collections.abc import Callable
from statistics import geometric_mean

from ..cases import MODES, Case
from ..libraries import COPY, POOLKIT, PYTORCH
from ..machine import OtherLoad, load_warning
from ..markdown import factor, milliseconds, section
from ..process import restart_reusing_freed_memory
from ..results import Result
from .draw import draw_case


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=240, help="how many cases to draw (240)")
    parser.add_argument("--case", type=int, nargs="+", metavar="NUMBER", help="run only these cases")
    parser.add_argument("--worst", type=int, default=20, help="how many cases to list in each table (20)")
    options = parser.parse_args()
    restart_reusing_freed_memory()
    from .measure import Bench  # PyTorch takes seconds to import, so it waits for the restart.

    bench, other_load = Bench(options.device), OtherLoad()
    numbers = options.case or range(options.count)
    results = [bench.measure(draw_case(options.seed, number, options.device)) for number in numbers]
    print(f"# Sweep of {len(results)} random cases, seed {options.seed}\n")
    print(f"Measured on {bench.hardware}.{load_warning(other_load.cores())}\n")
    print(_report(results, options.worst))
    return any(result.failures for result in results)


def _report(results: list[Result], count: int) -> str:
    timed = [result for result in results if not result.failures]
    by_copy = sorted(timed, key=lambda result: -result.ratio(POOLKIT))
    by_peer = sorted((result for result in timed if result.speed_up), key=lambda result: result.speed_up)
    failures = [
        [result.case.row.name, _describe(result.case), message]
        for result in results
        for message in result.failures.values()
    ]
    sections = [
        _means(timed),
        _cases("Furthest from a copy", by_copy[:count]),
        _cases("Least ahead of PyTorch", by_peer[:count]),
        section("Failures", "These are in no other table.", ["Case", "Call", "Error"], failures, align=False),
    ]
    return "\n\n".join(filter(None, sections))


def _means(results: list[Result]) -> str:
    groupings: list[Callable[[Case], str]] = [
        lambda case: "All",
        lambda case: MODES[case.mode],
        lambda case: case.row.op,
        lambda case: f"{case.row.rank}-D",
        lambda case: f"channels-{case.layout}",
        lambda case: case.dtype,
    ]
    rows = []
    for grouping in groupings:
        for name in sorted({grouping(result.case) for result in results}):
            members = [result for result in results if grouping(result.case) == name]
            over_copy = geometric_mean(result.ratio(POOLKIT) for result in members)
            speed_ups = [result.speed_up for result in members if result.speed_up]
            speed_up = geometric_mean(speed_ups) if speed_ups else None
            losses = sum(speed_up < 1 for speed_up in speed_ups)
            rows.append([name, str(len(members)), factor(over_copy), factor(speed_up), str(losses)])
    header = ["Cases", "Number", "poolkit / copy", "Speed-up over PyTorch", "Losses"]
    return section("Geometric means", "A speed-up covers the cases that PyTorch offers.", header, rows)


def _cases(heading: str, results: list[Result]) -> str:
    rows = [
        [
            result.case.row.name,
            _describe(result.case),
            *(milliseconds(result.seconds(library)) for library in (COPY, POOLKIT, PYTORCH)),
            factor(result.ratio(POOLKIT)),
            factor(result.speed_up),
        ]
        for result in results
    ]
    header = ["Case", "Call", "Copy", "poolkit", "PyTorch", "poolkit / copy", "Speed-up"]
    introduction = "Shapes are (N, C, ...) in either layout, and times are in milliseconds."
    return section(heading, introduction, header, rows)


def _describe(case: Case) -> str:
    row = case.row
    geometry = f"window {row.window} stride {row.stride}"
    geometry += f" padding {row.padding}" * (row.padding > 0) + f" dilation {row.dilation}" * (
        row.dilation > 1
    )
    shape = "x".join(map(str, (row.batch, *row.shape)))
    call = f"{row.op} {f'block {row.block}' if row.moves_blocks else geometry}"
    return f"{call}, {case.dtype} {shape} {case.layout}" + ", with backward" * case.training


if __name__ == "__main__":
    sys.exit(main())
