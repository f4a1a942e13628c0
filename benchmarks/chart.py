"""A run as a picture: every library's time over the copy's, case by case."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .cases import MODES
from .libraries import LIBRARIES, POOLKIT
from .report import title
from .results import Result, Run

# Okabe and Ito's colours, each with its own shape, so that the chart reads without colour vision too.
PEER_STYLES = [
    ("#D55E00", "s"),
    ("#E69F00", "D"),
    ("#009E73", "^"),
    ("#56B4E9", "v"),
    ("#CC79A7", "P"),
    ("#0072B2", "X"),
    ("#F0E442", "p"),
]


def draw(run: Run, path: Path) -> None:
    figure = Figure(figsize=(12, 2 + 0.26 * len(run.in_mode("forward"))), layout="constrained")
    panels = figure.subplots(1, len(MODES), sharey=True)
    for panel, (mode, heading) in zip(panels, MODES.items(), strict=True):
        _draw_panel(panel, run.in_mode(mode))
        panel.set_title(heading)
    figure.suptitle(f"{title(run)}: {run.hardware}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(path, dpi=110)


def _draw_panel(panel: Axes, results: list[Result]) -> None:
    peers = [library for library in LIBRARIES if library.is_peer]
    for library, (colour, marker) in zip([POOLKIT, *peers], [("black", "o"), *PEER_STYLES], strict=True):
        points = {place: ratio for place, result in enumerate(results) if (ratio := result.ratio(library))}
        if points:
            size, layer = (26, 2) if library.is_peer else (48, 3)
            ratios, places = list(points.values()), list(points)
            panel.scatter(ratios, places, size, colour, marker=marker, label=library.label, zorder=layer)

    # One band to every other row, which holds its two layouts together.
    for place in range(0, len(results), 4):
        panel.axhspan(place - 0.5, place + 1.5, color="0.95", zorder=0)
    panel.axvline(1, color="0.3", linewidth=1, linestyle="--", zorder=1)
    panel.set_yticks(range(len(results)), [f"{item.case.row.name}, {item.case.layout}" for item in results])
    panel.set_ylim(len(results) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)

    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1, 3), numticks=20))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.grid(axis="x", color="0.87", linewidth=0.6)
    panel.set_axisbelow(True)
    panel.set_xlabel("Time over a copy of the same bytes (lower is faster)")
