"""The public names, and the package as a stranger installs it."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import poolkit as pk
from platforms import on_linux

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

AXES = "layout=None, axes=None"
GEOMETRY = f"window, stride=None, padding=0, *, dilation=1, ceil_mode=False, {AXES}"
SELECTION = "nodata=None, where=None, min_count=None, boundary='skip', fill=None"
SIGNATURES = {
    "max_pool": f"x, {GEOMETRY}, {SELECTION}, heights=None, return_indices=False, out=None",
    "min_pool": f"x, {GEOMETRY}, {SELECTION}, heights=None, return_indices=False, out=None",
    "avg_pool": (
        f"x, {GEOMETRY}, {SELECTION}, weights=None, "
        "count_include_pad=False, divisor=None, dtype=None, out=None"
    ),
    "sum_pool": f"x, {GEOMETRY}, {SELECTION}, weights=None, dtype=None, out=None",
    "var_pool": f"x, {GEOMETRY}, {SELECTION}, weights=None, ddof=0, dtype=None, out=None",
    "std_pool": f"x, {GEOMETRY}, {SELECTION}, weights=None, ddof=0, dtype=None, out=None",
    "explain": "function, /, *args, **kwargs",
    "lp_pool": f"x, {GEOMETRY}, p=2, out=None",
    "mode_pool": f"x, {GEOMETRY}, {SELECTION}, ties='smallest', out=None",
    "median_pool": f"x, {GEOMETRY}, {SELECTION}, method='linear', dtype=None, out=None",
    "quantile_pool": f"x, {GEOMETRY}, {SELECTION}, q, method='linear', dtype=None, out=None",
    "adaptive_max_pool": f"x, size, *, {AXES}, return_indices=False, out=None",
    "adaptive_avg_pool": f"x, size, *, {AXES}, dtype=None, out=None",
    "max_unpool": f"y, indices, size, *, {AXES}, out=None",
    "max_pool_grad": f"x, dy, {GEOMETRY}, nodata=None, out=None",
    "max_pool_grad_grad": f"x, ddx, {GEOMETRY}, nodata=None, out=None",
    "max_pool_grad_from_indices": f"dy, indices, size, *, {AXES}, out=None",
    "max_pool_grad_grad_from_indices": f"ddx, indices, *, {AXES}, out=None",
    "avg_pool_grad": f"dy, size, {GEOMETRY}, count_include_pad=False, divisor=None, out=None",
    "depth_to_space": "x, block, *, layout, order='DCR', out=None",
    "space_to_depth": "x, block, *, layout, order='DCR', out=None",
    "pyramid": f"x, window=2, *, reduce, levels=None, factors=None, {AXES}, nodata=None, ties='first'",
    "output_shape": f"shape, {GEOMETRY}",
    "set_num_threads": "n",
    "get_num_threads": "",
    "enable": "*, cuda=True",
    "disable": "",
    "usage": "",
}
DROP_INS = {"jax", "ndimage", "onnx", "tf", "torch", "xarray"}


def test_the_version():
    assert pk.__version__ == PROJECT["version"]


def test_the_public_names():
    assert sorted(pk.__all__) == sorted(SIGNATURES)
    assert {name for name in vars(pk) if not name.startswith("_")} - DROP_INS == set(SIGNATURES)
    entries = Path(pk.__file__).parent.iterdir()
    assert {entry.stem for entry in entries if entry.name[0] != "_" and entry.name != "py.typed"} == DROP_INS


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    parameters = inspect.signature(getattr(pk, name)).parameters.values()
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    assert str(bare) == f"({SIGNATURES[name]})"


def output(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def from_checkout(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "POOLKIT_NUM_THREADS": "3"}
    return output(sys.executable, "-B", *arguments, env=environment, **options)


def test_pooling_imports_no_optional_library_and_leaves_the_working_folder_alone(tmp_path):
    program = (
        "import sys, numpy, poolkit.ndimage, poolkit.tf; poolkit.ndimage.maximum_filter(numpy.ones(4), 2);"
        " print(*sys.modules)"
    )
    modules = from_checkout("-c", program, cwd=tmp_path).split()
    assert {"torch", "jax", "dask", "onnx", "tensorflow", "cupy", "cuda", "PIL", "scipy"}.isdisjoint(modules)
    assert not list(tmp_path.iterdir())


def test_an_old_llvmlite_is_refused_before_it_can_abort():
    program = """
import llvmlite.binding, poolkit
llvmlite.__version__, llvmlite.binding.llvm_version_info = "0.47.0", (20, 1, 8)
try:
    poolkit.max_pool([1, 2], 2)
except ImportError as error:
    print(error)
"""
    (lowest,) = re.findall(r"llvmlite>=([\d.]+)", " ".join(PROJECT["dependencies"]))
    assert re.search(f"llvmlite {lowest} or later.* 0.47.0 ", from_checkout("-c", program))


def test_the_report_for_bugs():
    facts = dict(re.findall(r"(.+?): +(.+)", from_checkout("-m", "poolkit")))
    assert list(facts) == ["poolkit", "Python", "Packages", "LLVM", "Instruction set", "Threads", "GPU"]
    assert facts["Threads"] == "3"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package as a repository of its own, so that uncommitted work is tested too."""
    directory = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--message", "Test"]):
        output("git", *arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, repository)
    (path,) = directory.iterdir()
    return path


@on_linux
def test_the_wheel_is_pure_typed_and_licensed(wheel):
    assert wheel.name == f"poolkit-{PROJECT['version']}-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert [name for name in names if not name.endswith(".py") and "dist-info" not in name] == [
        "poolkit/py.typed"
    ]
    assert any(name.endswith("/LICENSE") for name in names)


def interpreter(version):
    # pyenv's shims run only the versions that are selected.
    environment = {**os.environ, "PYENV_VERSION": version}
    if not shutil.which(f"python{version}"):
        pytest.skip(f"needs python{version}")
    return output(f"python{version}", "-c", "import sys; print(sys.executable)", env=environment).strip()


def install(version, directory, *requirements):
    """Returns a function that runs the new environment's Python, with no compiler on its path."""
    output(interpreter(version), "-m", "venv", "--without-pip", directory)
    python = directory / "bin" / "python"
    options = [
        "--no-compile",
        "--only-binary",
        ",".join(re.split(">=", name)[0] for name in PROJECT["dependencies"]),
    ]
    output(sys.executable, "-m", "pip", "--python", python, "install", *options, *requirements)
    environment = {"PATH": str(python.parent), "TF_ENABLE_ONEDNN_OPTS": "0"}
    return lambda *arguments: output(python, *arguments, cwd=directory, env=environment)


FIRST_USE = """
import numpy as np, poolkit as pk, sys
assert pk.__file__.startswith(sys.prefix)
print(pk.max_pool(np.arange(16).reshape(4, 4), 2).tolist())
"""


@pytest.mark.parametrize(
    ("version", "source"),
    [
        pytest.param("3.11", "git", marks=pytest.mark.slow),
        ("3.13", "wheel"),
        pytest.param("3.11", "wheel", marks=pytest.mark.slow),
        pytest.param("3.13", "git", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_pools_when_installed_with_no_extras(version, source, repository, wheel, tmp_path):
    python = install(version, tmp_path, wheel if source == "wheel" else f"git+{repository.as_uri()}")
    assert python("-c", FIRST_USE) == "[[5, 7], [13, 15]]\n"
    report = python("-m", "poolkit")
    assert re.match(rf"poolkit: +{PROJECT['version']}\nPython: +{version}", report)
    assert "cuda extra" in report


@pytest.mark.slow
@pytest.mark.parametrize(("name", "oldest"), [("tf", "tensorflow-cpu==2.18.0"), ("jax", "jax==0.10.0")])
def test_the_oldest_frameworks_switch_on(name, oldest, wheel, tmp_path):
    python = install("3.11", tmp_path, wheel, oldest, "flatbuffers", "keras", "pytest")
    options = ["-p", "no:cacheprovider", "--noconftest", "-m", ""]
    python("-m", "pytest", *options, ROOT / "tests" / f"test_{name}_enable.py")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.11.0", "2.14.1"])
def test_the_oldest_and_newest_pytorch_switch_on(version, wheel, tmp_path):
    python = install(
        "3.11", tmp_path, wheel, f"torch=={version}", "expecttest", "hypothesis", "onnx", "pytest"
    )
    tests = [ROOT / "tests" / f"test_torch_{name}.py" for name in ("enable", "enable_compile", "defer_relu")]
    # Inductor needs a C++ compiler.
    python("-m", "pytest", "-p", "no:cacheprovider", "-k", "not inductor", *tests)


@pytest.mark.slow
def test_the_lowest_declared_versions_pass_the_random_cases(wheel, tmp_path):
    lowest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    python = install("3.11", tmp_path, wheel, *lowest, "pytest", "hypothesis", "cuda-bindings")
    assert python("-c", FIRST_USE) == "[[5, 7], [13, 15]]\n"
    tests = [ROOT / "tests" / name for name in ("test_random_cases.py", "test_arithmetic.py")]
    python("-m", "pytest", "-p", "no:cacheprovider", "--examples", "0.2", "-k", "native or sm90", *tests)
