"""Figures go into the manual from the command that measured them, between a pair of comments."""

import re
import sys
from pathlib import Path

from .machine import describe_processor
from .process import ROOT

README, PERFORMANCE = ROOT / "README.md", ROOT / "docs" / "performance.md"
SCIENCE, ENABLE = ROOT / "docs" / "science.md", ROOT / "docs" / "enable.md"
DASK, PYTORCH = ROOT / "docs" / "dask.md", ROOT / "docs" / "pytorch.md"
XARRAY = ROOT / "docs" / "xarray.md"
REPORTS = ROOT / "docs" / "benchmarks"


def publish(page: Path | None, name: str, section: str, command: str, warning: str) -> None:
    """Prints a section with where it came from, and puts it on the page, if that has a block for it."""
    text = f"{section}\n\nMeasured by `python -m benchmarks.{command}` on {describe_processor()}.{warning}"
    print(f"\n{text}", flush=True)
    if page and f"<!-- {name} -->" in page.read_text():
        write_block(page, name, f"#{text}")


def _block(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)


def read_block(page: Path, name: str) -> str:
    (text,) = _block(name).findall(page.read_text())
    return text


def write_block(page: Path, name: str, text: str) -> None:
    written, count = _block(name).subn(lambda _: f"\n{text.strip()}\n\n", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} needs one pair of comments <!-- {name} --> and <!-- /{name} -->")
    page.write_text(written)
    print(f"Wrote {name} in {page}", file=sys.stderr)
