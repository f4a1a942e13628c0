"""The rows at batch 1, beside every peer. This is the main benchmark, so it takes minutes."""

import re
import subprocess
import sys

from ..cases import Row


def report(rows: list[Row]) -> str:
    arguments = ["--batch", "1", "--mode", "forward", "--row", *(row.name for row in rows)]
    tables = subprocess.check_output([sys.executable, "-m", "benchmarks", *arguments], text=True)
    _title, _, sections = tables.partition("\n\n")
    return "## Batch of one\n\n" + re.sub("^##", "###", sections.rstrip(), flags=re.MULTILINE)
