"""Lets a long run stop, and go on later. A case is always measured whole, so its ratios are from one run."""

import argparse
import hashlib
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .machine import OtherLoad, describe_processor
from .process import ROOT

UNFINISHED = 3  # the exit status


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running in several sittings")
    group.add_argument("--resume", type=Path, metavar="DIRECTORY", help="keep finished cases here")
    group.add_argument(
        "--stop-after",
        type=float,
        default=float("inf"),
        metavar="SECONDS",
        help=f"start no case after this long, and exit with status {UNFINISHED}",
    )


class Journal:
    """What was measured with these settings, on this processor and this source of poolkit."""

    def __init__(self, options: argparse.Namespace, *settings: object) -> None:
        self._deadline = time.perf_counter() + options.stop_after
        self._other_load = OtherLoad()
        self._file, self.entries, self._loads = None, {}, []
        if options.resume:
            digest = hashlib.sha256(repr((settings, describe_processor())).encode())
            for source in sorted((ROOT / "src").rglob("*.py")):
                digest.update(source.read_bytes())
            options.resume.mkdir(parents=True, exist_ok=True)
            self._file = options.resume / f"{digest.hexdigest()[:16]}.pickle"
            if self._file.exists():
                self.entries, self._loads = pickle.loads(self._file.read_bytes())
        self._known = len(self.entries)

    def recall(self, key: object, measure: Callable[[], Any]) -> Any:
        """What was found earlier, or else what `measure` finds, or None if the time is up."""
        if key not in self.entries and time.perf_counter() < self._deadline:
            self.entries[key] = measure()
            self._save()
        return self.entries.get(key)

    def finish(self, results: list[Any]) -> float:
        """The most cores that others kept busy in any sitting. Exits if a result is missing."""
        if len(self.entries) > self._known:
            self._loads.append(self._other_load.cores() or 0)
            self._save()
        if missing := sum(result is None for result in results):
            print(f"{missing} of {len(results)} cases are left; run the same command again.", file=sys.stderr)
            sys.exit(UNFINISHED)
        return max(self._loads, default=0)

    def _save(self) -> None:
        if self._file:
            partial = self._file.with_suffix(".partial")
            partial.write_bytes(pickle.dumps((self.entries, self._loads)))
            partial.replace(self._file)
