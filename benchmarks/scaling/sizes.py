"""Each row against the same row at ten times the size."""

import tracemalloc
from dataclasses import replace

from ..cases import LAYOUTS, Case, Row
from ..libraries import POOLKIT_NUMPY
from ..markdown import factor, milliseconds, section
from ..tensors import inputs
from ..timing import median_seconds

GROWTH = 10


def report(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        channels, first, *rest = row.shape
        grown = replace(row, shape=(channels, GROWTH * first, *rest))
        for layout in LAYOUTS:
            small, large = (_measure(Case(each, layout, "forward", "float32")) for each in (row, grown))
            times = [milliseconds(small[0]), milliseconds(large[0]), factor(large[0] / small[0])]
            lines.append([row.name, layout, *times, f"{small[1] / 2**20:.1f}", f"{large[1] / 2**20:.1f}"])
    header = ["Row", "Channels", "Time", f"At {GROWTH}x", "Ratio", "Scratch", f"At {GROWTH}x"]
    introduction = (
        f"Forward, on NumPy arrays whose first pooled axis is {GROWTH} times as long. Times are in "
        "milliseconds; scratch is the MiB allocated beside the result. A row that fits in the cache at its "
        "usual size grows by more than its data does."
    )
    return section("Ten times the size", introduction, header, lines)


def _measure(case: Case) -> tuple[float, int]:
    (step,) = POOLKIT_NUMPY.open("cpu").prepare(case, inputs(case)[0].numpy(), None)
    seconds = median_seconds(step.call)
    tracemalloc.start()
    (result,) = step.call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak - result.nbytes
