"""Says which tests apply on which operating system. On Linux, all of them do."""

import sys

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc, limits or packages")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or files' modes")

# These need TensorFlow, NVIDIA's tools, an emulator or other packages that requirements/portable.txt lacks.
_LINUX_FILES = [
    "test_aarch64.py",
    "test_bench_gpu.py",
    "test_check_gpu.py",
    "test_generated_code.py",
    "test_gpu_model.py",
    "test_jax_enable_cuda.py",
    "test_tf*.py",
]

# These import the simulated GPU, which needs cuda-bindings. NVIDIA makes none for macOS.
_SIMULATING_FILES = [
    "test_cuda_launch.py",
    "test_explain.py",
    "test_footprint_libraries.py",
    "test_gpu_*.py",
    "test_jax_handlers.py",
    "test_simulated_gpu.py",
    "test_torch_enable_cuda.py",
]

HAS_SIMULATED_GPU = sys.platform != "darwin"
IGNORED_FILES = _LINUX_FILES * (sys.platform != "linux") + _SIMULATING_FILES * (not HAS_SIMULATED_GPU)
