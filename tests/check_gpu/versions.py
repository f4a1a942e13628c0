"""What a bug report needs to say about the machine."""

import runpy
import shutil
import subprocess
from contextlib import redirect_stdout
from functools import partial
from importlib import metadata
from io import StringIO
from unittest import mock

from .worker import NOTED

PACKAGES = (
    "numpy",
    "llvmlite",
    "ml_dtypes",
    "cuda",
    "torch",
    "triton",
    "cupy",
    "jax",
    "pytest",
    "hypothesis",
)


def output_of(program, *arguments):
    if not shutil.which(program):
        return f"{program} is not installed"
    finished = subprocess.run([program, *arguments], capture_output=True, text=True)
    return finished.stdout + finished.stderr


def packages():
    """By the start of their names, since CuPy's and JAX's GPU builds have one for each version of CUDA."""
    found = {f"{each.name} {each.version}" for each in metadata.distributions()}
    return ", ".join(sorted(entry for entry in found if entry.lower().startswith(PACKAGES)))


def installation():
    with redirect_stdout(StringIO()) as text, mock.patch("sys.argv", ["poolkit"]):
        runpy.run_module("poolkit", run_name="__main__")
    return text.getvalue()


def run(session):
    fields = "name,compute_cap,driver_version,memory.total,memory.used"
    facts = {
        "Commit": partial(output_of, "git", "describe", "--always", "--dirty"),
        "Driver": partial(output_of, "nvidia-smi", f"--query-gpu={fields}", "--format=csv"),
        "Packages": packages,
        "python -m poolkit": installation,
    }
    session.run(facts, NOTED)
