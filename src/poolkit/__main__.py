"""The command line. It runs a program with poolkit switched on, or prints what a bug report needs."""

import os
import platform
import sys
from importlib import metadata
from typing import NoReturn

from poolkit import __version__
from poolkit._runtime import cpu, cuda, llvm, thread_pool
from poolkit._switch import programs

_USAGE = """\
usage: python -m poolkit script.py [argument ...]   run a script with poolkit.enable() on
       python -m poolkit -m module [argument ...]   run a module in the same way
       python -m poolkit                            print the versions that a bug report needs"""

_PACKAGES = "numpy llvmlite ml_dtypes torch jax dask scipy xarray onnx cuda-bindings"
_INSTRUCTION_SETS = {("x86", 16): "SSE", ("x86", 32): "AVX2", ("x86", 64): "AVX-512", ("aarch64", 16): "NEON"}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _instruction_set() -> str:
    machine, isa = cpu.host_processor()
    name = _INSTRUCTION_SETS.get((isa.family, isa.vector_bytes), "generic")
    return f"{name}, {8 * isa.vector_bytes}-bit vectors ({machine.processor}, {machine.triple})"


def _gpus() -> str:
    try:
        return "; ".join(cuda.describe_devices()) or "none found"
    except (ImportError, RuntimeError) as error:
        return f"unavailable: {error}"


def _print_versions() -> None:
    facts = {
        "poolkit": __version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Packages": ", ".join(
            f"{name} {version}" for name in _PACKAGES.split() if (version := _version(name))
        ),
        "LLVM": ".".join(map(str, llvm.binding().llvm_version_info)),
        "Instruction set": _instruction_set(),
        "Threads": thread_pool.limit(),
        "GPU": _gpus(),
    }
    for name, fact in facts.items():
        print(f"{name + ':':<17}{fact}")


def _refuse(problem: str) -> NoReturn:
    print(f"poolkit: {problem}\n{_USAGE}", file=sys.stderr)
    sys.exit(2)


def _main(arguments: list[str]) -> None:
    """Runs the command line. All that follows the script or the module is passed on to it untouched."""
    match arguments:
        case []:
            _print_versions()
        case ["-h" | "--help", *_]:
            print(_USAGE)
        case ["-m"]:
            _refuse("-m needs the name of a module")
        case ["-m", module, *others]:
            programs.run_module(module, others)
        case [option, *others] if option.startswith("-m"):
            programs.run_module(option.removeprefix("-m"), others)
        case [option, *_] if option.startswith("-"):
            _refuse(f"there is no option {option}; give Python's own options before -m poolkit")
        case [script, *_] if not os.path.exists(script):
            _refuse(f"there is no file {script!r}")
        case [script, *others]:
            programs.run_script(script, others)


if __name__ == "__main__":
    _main(sys.argv[1:])
