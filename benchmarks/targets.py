"""The speeds that poolkit aims for, and where a run stands against them."""

from dataclasses import dataclass
from statistics import geometric_mean

from .cases import LAYOUTS, MODES
from .libraries import JAX, POOLKIT, POOLKIT_JAX
from .results import Result, Run

# By mode: the least speed-up, and the most time over the copy's. Either is enough, since no kernel can pass
# a copy by much. The CPU's targets are for float32; the GPU's hold for both dtypes.
TARGETS = {
    "cpu": {"forward": (2.5, 1.05), "training": (5.0, 1.2)},
    "cuda": {"forward": (None, 1.35), "training": (None, 1.5)},
}
LEAST_SPEED_UP_OF_ANY_CASE = 0.95

# With 961 taps, this row tests arithmetic and not memory, and its speed-up would lift a mean by a fifth.
COMPUTE_BOUND_ROW = "heatmap_peaks"


@dataclass(frozen=True)
class Means:
    """Geometric means over some cases. Each is None if no library gave it."""

    name: str
    speed_up: float | None
    over_copy: float | None
    over_jax: float | None  # the speed-up on JAX's own arrays
    least_speed_up: float | None = None
    most_over_copy: float | None = None

    @property
    def target(self) -> str:
        speed_up = [f"speed-up {self.least_speed_up:g}"] if self.least_speed_up else []
        return ", or ".join([*speed_up, f"time {self.most_over_copy:g}"]) if self.most_over_copy else ""

    @property
    def is_met(self) -> bool:
        is_ahead = bool(self.least_speed_up and self.speed_up and self.speed_up >= self.least_speed_up)
        return is_ahead or self.over_copy <= self.most_over_copy


def averaged(run: Run, mode: str) -> list[Result]:
    """The cases that count toward a mean."""
    return [result for result in run.in_mode(mode) if result.case.row.name != COMPUTE_BOUND_ROW]


def mean_of(ratios: list[float | None]) -> float | None:
    return geometric_mean(known) if (known := [ratio for ratio in ratios if ratio]) else None


def means(run: Run, mode: str, layout: str | None = None) -> Means:
    results = [result for result in averaged(run, mode) if layout in (None, result.case.layout)]
    has_target = not layout and (run.device == "cuda" or run.dtype == "float32")
    return Means(
        MODES[mode] + (f", channels-{layout}" if layout else ""),
        mean_of([result.speed_up for result in results]),
        mean_of([result.ratio(POOLKIT) for result in results]),
        mean_of([result.ratio(JAX, POOLKIT_JAX) for result in results]),
        *(TARGETS[run.device][mode] if has_target else ()),
    )


def all_means(run: Run) -> list[Means]:
    every = [means(run, mode, layout) for mode in MODES for layout in (None, *LAYOUTS)]
    return [each for each in every if each.over_copy or each.over_jax]


def by_speed_up(run: Run) -> list[Result]:
    """Every case that a peer ran, the worst first."""
    return sorted((result for result in run.results if result.speed_up), key=lambda result: result.speed_up)
