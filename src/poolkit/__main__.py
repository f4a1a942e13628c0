"""`python -m poolkit` prints what a bug report needs to say about the installation."""

import platform
from importlib import metadata

from poolkit._runtime import cpu, cuda, llvm, thread_pool

_PACKAGES = ("numpy", "llvmlite", "ml_dtypes", "torch", "jax", "dask", "onnx", "cuda-bindings")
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


def _main() -> None:
    facts = {
        "poolkit": _version("poolkit") or "not installed; run from a checkout",
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Packages": ", ".join(f"{name} {version}" for name in _PACKAGES if (version := _version(name))),
        "LLVM": ".".join(map(str, llvm.binding().llvm_version_info)),
        "Instruction set": _instruction_set(),
        "Threads": thread_pool.limit(),
        "GPU": _gpus(),
    }
    for name, fact in facts.items():
        print(f"{name + ':':<17}{fact}")


if __name__ == "__main__":
    _main()
