"""Tables and figures as Markdown, aligned so that they also read well in a terminal."""

import math
import re


def section(
    heading: str, introduction: str, header: list[str], rows: list[list[str]], *, align: bool = True
) -> str:
    return f"## {heading}\n\n{introduction}\n\n{table(header, rows, align=align)}" if rows else ""


def table(header: list[str], rows: list[list[str]], *, align: bool = True) -> str:
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(len, column)) if align else 3 for column in columns]
    numeric = [align and any(re.fullmatch(r"[\d.]+( \S+)?", cell) for cell in column) for column in columns]
    rule = ["-" * (width - 1) + (":" if right else "-") for width, right in zip(widths, numeric, strict=True)]

    def line(cells: list[str]) -> str:
        styled = zip(cells, widths, numeric, strict=True)
        padded = [cell.rjust(width) if right else cell.ljust(width) for cell, width, right in styled]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))


def milliseconds(seconds: float | None) -> str:
    """Three significant digits, with no exponent."""
    if not seconds:
        return ""
    return f"{seconds * 1000:.{max(0, 2 - math.floor(math.log10(abs(seconds) * 1000)))}f}"


def factor(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}"
