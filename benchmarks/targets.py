"""The speeds that poolkit aims for, and where a run stands against them."""

from dataclasses import dataclass
from statistics import geometric_mean

from .cases import MODES
from .libraries import JAX, POOLKIT, POOLKIT_JAX
from .results import Run

# Geometric means, by mode. The CPU's targets are for float32; the GPU's hold for both dtypes.
LEAST_SPEED_UP = {"cpu": {"forward": 2.0, "training": 5.0}}
LEAST_SPEED_UP_OVER_JAX = {"cpu": {"forward": 3.0, "training": 10.0}}
MOST_TIME_OVER_COPY = {"cpu": {"forward": 1.25, "training": 1.5}, "cuda": {"forward": 1.35, "training": 1.5}}
LEAST_SPEED_UP_OF_ANY_CASE = {"cpu": 0.95, "cuda": 0.95}
# Its 961 taps make this row a test of arithmetic, not of memory.
COMPUTE_BOUND_ROW = "heatmap_peaks"
MOST_TAPS_IN_ONE_BYTE = 255


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:g}"
        return "" if self.at_most is None else f"at most {self.at_most:g}"

    @property
    def is_met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def headline_figures(run: Run) -> list[Figure]:
    """Those that the run has results for, each with its target if it has one."""
    device = run.device if run.device == "cuda" or run.dtype == "float32" else ""
    figures = []
    for mode, title in MODES.items():
        if speed_ups := [result.speed_up for result in run.in_mode(mode) if result.speed_up]:
            name = f"{title}: speed-up over the fastest peer, geometric mean"
            least = LEAST_SPEED_UP.get(device, {}).get(mode)
            figures.append(Figure(name, geometric_mean(speed_ups), at_least=least))
        if speed_ups := [ratio for result in run.in_mode(mode) if (ratio := result.ratio(JAX, POOLKIT_JAX))]:
            name = f"{title}: speed-up over JAX on its own arrays, geometric mean"
            least = LEAST_SPEED_UP_OVER_JAX.get(device, {}).get(mode)
            figures.append(Figure(name, geometric_mean(speed_ups), at_least=least))
        memory_bound = [result for result in run.in_mode(mode) if result.case.row.name != COMPUTE_BOUND_ROW]
        if ratios := [ratio for result in memory_bound if (ratio := result.ratio(POOLKIT))]:
            name = f"{title}: time over the copy's, geometric mean without {COMPUTE_BOUND_ROW}"
            most = MOST_TIME_OVER_COPY.get(device, {}).get(mode)
            figures.append(Figure(name, geometric_mean(ratios), at_most=most))

    if contested := [result for result in run.results if result.speed_up]:
        worst = min(contested, key=lambda result: result.speed_up)
        least = LEAST_SPEED_UP_OF_ANY_CASE.get(device)
        figures.append(Figure(f"Lowest speed-up ({worst.case})", worst.speed_up, at_least=least))

    saved = [
        result.saved_bytes_per_output
        for result in run.results
        if result.saved_bytes_per_output is not None
        and result.case.row.op == "max"
        and result.case.row.taps <= MOST_TAPS_IN_ONE_BYTE
    ]
    if saved:
        name = f"Most bytes saved for backward per output, max of up to {MOST_TAPS_IN_ONE_BYTE} taps"
        figures.append(Figure(name, max(saved), at_most=1))
    return figures
