"""No crash and no hang: with little memory, small stacks or freed storage."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import poolkit as pk
from platforms import on_linux
from poolkit._lang import INT64, array, local
from poolkit._runtime import for_device, stacks
from poolkit._runtime.base import Step
from test_processes import run_python


def run_alone(scenario, *arguments):
    program = f"import test_under_strain as tests; tests.{scenario.__name__}(*{arguments!r})"
    return run_python(program, hang_seconds=120).stdout.split()


def compile_with_little_memory(name, field):
    import resource

    limit = getattr(resource, name)
    x, unlimited = np.arange(64 * 64.0).reshape(64, 64), resource.getrlimit(limit)
    # The first round must load LLVM too.
    for window, spare in enumerate([0, 100, 600, 0, 1, 9, 40, 100, 600], 2):
        used = int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()
        resource.setrlimit(limit, (used + (spare << 20), unlimited[1]))
        try:
            is_right = pk.max_pool(x, (1, window))[0, 0] == window - 1
        except MemoryError:
            is_right = None
        resource.setrlimit(limit, unlimited)
        print(is_right)


@on_linux
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_compiling_without_memory_is_a_memory_error(limit, field):
    outcomes = run_alone(compile_with_little_memory, limit, field)
    assert outcomes == ["None", "None", "True", "None", "None", "None", "None", "True", "True"]


def test_a_thread_that_dies_as_it_starts_wakes_its_caller(monkeypatch):
    monkeypatch.setattr(stacks.thread, "start_new_thread", lambda *_: None)
    with pytest.raises(MemoryError, match="died"):
        stacks.on_another_thread(os.getpid)


def pool_with_small_stacks():
    threading.stack_size(64 << 10)
    pk.set_num_threads(2)

    def pool(dtype):
        x = np.ones((1024, 1024), dtype)
        for window in (5, 31):
            print(pk.max_pool_grad(x, x, window, 1, "same").sum(dtype=float) == x.size)

    pool(np.float32)
    thread = threading.Thread(target=pool, args=[np.float64])
    thread.start()
    thread.join()
    print(threading.stack_size() == 64 << 10)


def test_small_stacks_serve_neither_llvm_nor_the_kernels():
    assert run_alone(pool_with_small_stacks) == ["True"] * 5


def pool_with_a_large_frame():
    class LargeFrame:
        def trace(self, begin, end):
            buffer = local(192 << 10)
            buffer.advance(begin).store(end)
            array(0).store(buffer.advance(begin).reload(INT64))

    target, result = for_device(None), np.zeros(1, np.int64)
    launch = target.compile(Step(LargeFrame(), (0,), 1, 7, 1))
    target.bind([launch])([result.ctypes.data], 0, result)
    print(result[0])


def test_a_large_frame_grows_a_fresh_stack():
    """Windows adds a page to a stack only when the page before it has been touched."""
    assert run_alone(pool_with_a_large_frame) == ["7"]


def freed(tensor, keep=0):
    tensor.untyped_storage().resize_(keep)
    return tensor


@pytest.mark.parametrize("is_repeated", [False, True])
@pytest.mark.parametrize("shrunk", ["values", "indices", "out"])
@pytest.mark.parametrize("function", ["max_unpool", "max_pool_grad_from_indices"])
def test_freed_storage_is_refused(function, shrunk, is_repeated):
    import torch

    size = 50 + is_repeated
    tensors = {"values": torch.ones(9)[1:], "indices": torch.arange(8), "out": torch.ones(size)}

    def call():
        return getattr(pk, function)(tensors["values"], tensors["indices"], size, out=tensors["out"])

    if is_repeated:
        assert call().sum() == 8
    for keep in (tensors[shrunk].untyped_storage().nbytes() - 1, 0):
        freed(tensors[shrunk], keep)
        with pytest.raises(ValueError, match="storage"):
            call()


@pytest.mark.parametrize("shrunk", ["x", "dy"])
@pytest.mark.parametrize("function", ["lp_pool", "var_pool", "median_pool", "max_pool", "avg_pool"])
def test_freed_storage_in_the_backward_pass(function, shrunk):
    """Some gradients need x no longer. The others must refuse it, before PyTorch's arithmetic reads it."""
    import torch

    x, dy = torch.arange(4096.0).reshape(64, 64).clone().requires_grad_(), torch.ones(32, 32)
    y = getattr(pk, function)(x, 2)
    (expected,) = torch.autograd.grad(y, x, dy, retain_graph=True)
    freed(x if shrunk == "x" else dy)
    try:
        (dx,) = torch.autograd.grad(y, x, dy)
    except (ValueError, RuntimeError) as error:
        assert "storage" in str(error)
        assert shrunk == "dy" or function not in ("max_pool", "avg_pool")
    else:
        assert shrunk == "x"
        assert torch.equal(dx, expected)
