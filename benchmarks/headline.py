"""Write the README's table of headline figures from the measured tables in docs/. Nothing is timed."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from . import manual
from .cases import MODES
from .markdown import table

# Work whose mean speed-up is lower is listed under "Little or no gain".
LEAST_GAIN = 1.25

NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Figures:
    """The mean and the least speed-up of some cases, and the text from which they were read."""

    mean: float
    worst: float
    source: str

    @property
    def hardware(self) -> str:
        (name,) = re.findall(r"Measured by `[^`]+` on (.+?)\.(?= No mean| \*\*|$)", self.source, re.M)
        return name + (", while other processes were busy" if "unreliable" in self.source else "")


def rows_of(text: str) -> list[dict[str, str]]:
    """The rows of the first table in some Markdown, each as a mapping from heading to cell."""
    found = re.search(r"(^\|.*\n?)+", text, re.M)
    lines = (
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in found[0].splitlines()] if found else []
    )
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def speed_ups(page: Path, name: str, columns: str | slice, **starts: str) -> Figures | None:
    """Sums up columns of a block's table, over the rows whose cells begin as `starts` says."""
    text = manual.read_block(page, name)
    rows = [row for row in rows_of(text) if all(row[key].startswith(start) for key, start in starts.items())]
    cells = [
        cell
        for row in rows
        for cell in ([row[columns]] if isinstance(columns, str) else [*row.values()][columns])
    ]
    ratios = [float(cell) for cell in cells if cell]
    return Figures(statistics.geometric_mean(ratios), min(ratios), text) if ratios else None


def layers(device: str, mode: str) -> Figures | None:
    """A CPU's report has its summary on the page about performance, and a GPU's at its own top."""
    path = manual.REPORTS / f"{device}-float32.md"
    if not path.exists():
        return None
    report = path.read_text()
    summary = manual.read_block(manual.PERFORMANCE, "layers") if device == "cpu" else report
    means = {row["Geometric mean"]: row["Speed-up over the fastest peer"] for row in rows_of(summary)}
    cases = [
        float(row["Speed-up"]) for row in rows_of(report.partition(f"## {mode}\n")[2]) if row["Speed-up"]
    ]
    return Figures(float(means[mode]), min(cases), summary)


def sweep(kind: str) -> Figures | None:
    text = manual.read_block(manual.PERFORMANCE, "sweep")
    rows = [row for row in rows_of(text) if row["Kind"] == kind]
    return Figures(float(rows[0]["Speed-up"]), float(rows[0]["Worst"]), text) if rows else None


def gather() -> list[tuple[str, str, Figures | None, Figures | None]]:
    """Each line's work, what that is compared with, and its figures on a CPU and on a GPU."""
    enable, science, performance = manual.ENABLE, manual.SCIENCE, manual.PERFORMANCE

    def link(text: str, page: Path, anchor: str) -> str:
        return f"[{text}](docs/{page.name}#{anchor})"

    def workloads(text: str, peer: str, name: str) -> tuple[str, str, Figures | None]:
        return link(text, enable, "gains"), peer, speed_ups(enable, name, "Speed")

    def filters(text: str, peer: str, *where: str | slice, **starts: str) -> tuple[str, str, Figures | None]:
        return link(text, science, "speed"), peer, speed_ups(science, *where, **starts)

    on_both = [
        (
            link(f"Pooling layers, {mode.lower()}", performance, "network-layers"),
            "the fastest framework",
            layers("cpu", mode),
            layers("cuda", mode),
        )
        for mode in MODES.values()
    ]
    statistic_columns = slice(2, None)
    on_a_cpu = [
        workloads("Peak finding and pooled losses", "PyTorch", "pytorch"),
        workloads("Pools, peaks and a small CNN", "JAX", "jax"),
        workloads("Pools, peaks and a small CNN", "TensorFlow", "tensorflow"),
        workloads("Whole ResNet-50 and U-Net", "PyTorch", "networks"),
        workloads("Whole scripts, compilation included", "SciPy, scikit-image, xarray", "jobs"),
        filters("Box filters", "SciPy", "ndimage", statistic_columns),
        filters("Medians of disks", "SciPy, scikit-image", "disk_medians", "Peer / poolkit"),
        filters("Erosions by disks", "OpenCV", "morphology", "Peer / poolkit", Peer="OpenCV"),
        filters("Medians of boxes", "OpenCV", "medians", "OpenCV / poolkit"),
        filters("Gaussians", "OpenCV", "weights", "Peer / poolkit", Call="Gaussian"),
        (
            link("`rolling` and `coarsen`", manual.XARRAY, "speed"),
            "xarray with bottleneck",
            speed_ups(manual.XARRAY, "xarray", statistic_columns),
        ),
        (link("Tiny tensors", performance, "other-calls"), "PyTorch", sweep("tiny_tensors")),
    ]
    return on_both + [(*line, None) for line in on_a_cpu]


def headline() -> str:
    lines = [line for line in gather() if line[2]]
    machines = list(dict.fromkeys(each.hardware for line in lines for each in line[2:] if each))

    def cell(figures: Figures | None) -> str:
        if not figures:
            return NOT_MEASURED
        mark = f" <sup>{machines.index(figures.hardware) + 1}</sup>" if len(machines) > 1 else ""
        return f"**{_times(figures.mean)}** ({_times(figures.worst)}){mark}"

    gains, others = [], []
    for work, peer, cpu, gpu in lines:
        (gains if cpu.mean >= LEAST_GAIN else others).append([work, peer, cell(cpu), cell(gpu)])
    rows = gains + ([["**Little or no gain:**", "", "", ""], *others] if others else [])
    names = [f"<sup>{number}</sup> {name}" for number, name in enumerate(machines, 1)]
    return (
        "Each figure says how many times as fast poolkit is: the geometric mean of the cases, and in\n"
        "brackets the worst case.\n\n"
        f"{table(['Work', 'Compared with', 'CPU', 'GPU'], rows, align=False)}\n\n"
        f"Measured on {'; '.join(names if len(machines) > 1 else machines)}."
    )


def _times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}"


if __name__ == "__main__":
    manual.write_block(manual.README, "headline", headline())
