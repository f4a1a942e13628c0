"""Figures go into the manual from the command that measured them, between a pair of comments."""

import re
import sys
from pathlib import Path

from .process import ROOT

README, PERFORMANCE = ROOT / "README.md", ROOT / "docs" / "performance.md"
REPORTS = ROOT / "docs" / "benchmarks"


def has_block(page: Path, name: str) -> bool:
    return f"<!-- {name} -->" in page.read_text()


def write_block(page: Path, name: str, text: str) -> None:
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    written, count = pattern.subn(lambda _: f"\n{text.strip()}\n\n", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} needs one pair of comments <!-- {name} --> and <!-- /{name} -->")
    page.write_text(written)
    print(f"Wrote {name} in {page}", file=sys.stderr)
