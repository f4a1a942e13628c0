"""What is checked, in order: from what explains most failures to what takes longest."""

from typing import NamedTuple


class Stage(NamedTuple):
    title: str
    runner: str  # "module:function", which takes a `worker.Session` and the arguments
    arguments: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # the modules without which it is skipped
    share: int = 1  # of the time limit; what a stage leaves goes to the later ones
    patience: float = 20  # seconds, after which a single check counts as hung


POOLKIT = ("numpy", "llvmlite", "ml_dtypes", "cuda.bindings")


def families(library, backend, module):
    title = f"One small call per kernel family, on {library}"
    return Stage(title, "check_gpu.families:run", (backend,), (*POOLKIT, module), share=25)


def tests(title, files, selection, *needs, **limits):
    arguments = (*[f"tests/test_{name}.py" for name in files.split()], "-k", selection)
    needs = (*POOLKIT, "pytest", "hypothesis", *needs)
    return Stage(title, "check_gpu.suite:run", arguments, needs, **limits)


STAGES = {
    "versions": Stage("Versions", "check_gpu.versions:run", share=20),
    "families-torch": families("PyTorch", "torch_cuda", "torch"),
    "families-cupy": families("CuPy", "cupy", "cupy"),
    "tests-torch": tests("Differential tests on PyTorch", "random_cases", "torch_cuda", "torch", share=55),
    "tests-cupy": tests("Differential tests on CuPy", "reported_faults rules", "cupy", "cupy", share=25),
    "tests-jax": tests("Differential tests on JAX", "jax", "random_case or reduce_window", "jax", share=30),
    "streams": tests("Streams, threads and graphs", "cuda_launch", "not cupy", "torch", share=15),
    "streams-cupy": tests("CuPy's stream", "cuda_launch", "cupy", "cupy", "torch", share=10),
    "drop-ins": tests(
        "PyTorch's drop-ins and autograd",
        "torch_functions torch_modules torch_autograd torch_operators torch_enable",
        "not opinfo",
        "torch",
        share=45,
    ),
    "compile": tests("torch.compile", "torch_compile", "not inductor", "torch", share=25, patience=40),
    "inductor": tests("Inductor", "torch_compile", "inductor", "torch", "triton", share=40, patience=90),
    "timings": Stage(
        "The benchmark's rows beside a device copy and eager PyTorch",
        "check_gpu.timings:run",
        needs=(*POOLKIT, "torch"),
        share=150,
        patience=60,
    ),
}
