"""Narrower dtypes against float32, on the same shapes."""

from statistics import geometric_mean

from ..cases import LAYOUTS, Case, Row
from ..libraries import POOLKIT
from ..markdown import factor, milliseconds, section
from ..tensors import inputs
from ..timing import median_seconds

NARROW_DTYPES = ("float16", "bfloat16", "uint8", "uint16")


def report(rows: list[Row]) -> str:
    adapter = POOLKIT.open("cpu")

    def seconds(case: Case) -> float:
        return median_seconds(adapter.prepare(case, *inputs(case))[0].call, 0.08)

    lines, ratios = [], []
    for row in rows:
        for layout in LAYOUTS:
            base, *others = (
                seconds(Case(row, layout, "forward", name)) for name in ("float32", *NARROW_DTYPES)
            )
            ratios.append([other / base for other in others])
            lines.append([row.name, layout, milliseconds(base), *map(factor, ratios[-1])])
    for name, summary in {"Geometric mean": geometric_mean, "Worst": max}.items():
        lines.append([name, "", "", *(factor(summary(column)) for column in zip(*ratios, strict=True))])
    introduction = "Forward time over float32's, on tensors. The target is at most 1."
    return section("Other dtypes", introduction, ["Row", "Channels", "float32 (ms)", *NARROW_DTYPES], lines)
