"""Each recipe of docs/recipes.md gives the values and gradients of the library that it replaces."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parent.parent
BLOCKS = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "recipes.md").read_text("utf-8"), re.M | re.S)


def compare(theirs, ours, inputs):
    torch.testing.assert_close(ours, theirs)
    assert ours.requires_grad == theirs.requires_grad
    if ours.requires_grad:
        upstream = torch.randn(ours.shape)
        expected, actual = (
            torch.autograd.grad(each, inputs, upstream, retain_graph=True, materialize_grads=True)
            for each in (theirs, ours)
        )
        scale = max(each.abs().max().item() for each in expected)
        assert scale > 0
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * scale)


def check_recipes():
    # These two import torchvision, whose wheel does not load beside a CPU build of PyTorch. The layers need
    # none.
    for package in ("timm", "timm.layers"):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    torch.manual_seed(0)
    names = {}
    exec(BLOCKS[0], names)
    inputs = [names[each] for each in ("x", "y", "volume", "other")]
    for block in BLOCKS[1:]:
        print(block)
        exec(block, names)
        results = [names.pop(each) for each in ("theirs", "ours")]
        for pair in zip(*results, strict=True) if isinstance(results[0], tuple) else [results]:
            compare(*pair, inputs)
    print(len(BLOCKS) - 1, "recipes agree")


@pytest.mark.slow
def test_every_recipe(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", tmp_path, "-r", ROOT / "requirements" / "recipes.txt"], check=True)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(tmp_path)])}
    run = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert run.stdout.endswith(f"{len(BLOCKS) - 1} recipes agree\n"), run.stdout + run.stderr


if __name__ == "__main__":
    check_recipes()
