"""Chooses which cases of a `sampled` test the plain run takes. The choice changes with the commit."""

import collections
import hashlib
import math
import random
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def default_sample(root=ROOT):
    """The start of the commit's hash or, outside a repository, of a hash of the sources and tests."""
    if (root / ".git").exists() and shutil.which("git"):
        asked = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True)
        if asked.returncode == 0:
            return asked.stdout[:8]
    paths = sorted([*root.glob("src/**/*.py"), *root.glob("tests/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def leave_a_sample(items, sample):
    """Marks all but one in n of each sampled test's cases as slow."""
    cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for name, group in cases.items():
        (one_in,) = group[0].get_closest_marker("sampled").args
        # Every nth case would fall in step with a parameter, and leave out all but one of its values.
        random.Random(f"{sample} {name}").shuffle(group)
        for item in group[math.ceil(len(group) / one_in) :]:
            item.add_marker("slow")
