"""Large results take the memory of freed ones, and yet behave as any other array does."""

import copy
import mmap
import os
import pickle
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import poolkit as pk
import poolkit._backends.torch
from platforms import on_linux, on_posix
from poolkit._backends import numpy_memory, recycling

SIDE = 1024  # 4 MiB of float32
both_libraries = pytest.mark.parametrize("array", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


@pytest.fixture(autouse=True)
def _empty_pool(monkeypatch):
    monkeypatch.setattr(recycling, "_IDLE_SECONDS", 1e6)
    monkeypatch.setattr(recycling, "_WATCH_SECONDS", 0.02)
    monkeypatch.setattr(recycling, "_pool", recycling._Pool())


def filled(array, value, rows=SIDE):
    return pk.max_pool(array(np.broadcast_to(np.full(SIDE, value, np.float32), (rows, SIDE)).copy()), 1)


def recycled(array, value, rows=SIDE):
    """A result whose memory the pool knows of, as it does from a call's second time."""
    filled(array, 0, rows)
    return filled(array, value, rows)


def address(result):
    return result.data_ptr() if isinstance(result, torch.Tensor) else result.ctypes.data


def held_bytes():
    return sum(size for size, _ in recycling._pool._held.values())


@both_libraries
def test_freed_memory_is_lent_again(array):
    first = address(recycled(array, 1))
    assert held_bytes() == 4 << 20
    again = filled(array, 2)
    assert (address(again), first % 64, held_bytes()) == (first, 0, 4 << 20)
    assert (again == 2).all()


@pytest.mark.parametrize(
    ("array", "keep", "read"),
    [
        (np.asarray, lambda y: y[5:, ::2].T, np.asarray),
        (np.asarray, memoryview, np.asarray),
        (np.asarray, torch.from_dlpack, np.asarray),
        (torch.from_numpy, lambda y: y[5:].detach(), np.asarray),
        (torch.from_numpy, lambda y: y.numpy(), np.asarray),
        (torch.from_numpy, np.from_dlpack, np.asarray),
        (torch.from_numpy, torch._lazy_clone, np.asarray),
        (torch.from_numpy, lambda y: y.untyped_storage(), lambda storage: torch.empty(0).set_(storage)),
        (
            torch.from_numpy,
            lambda y: y * torch.ones(1, requires_grad=True),
            lambda product: product.grad_fn._saved_self,
        ),
    ],
)
def test_nothing_that_can_be_reached_is_overwritten(array, keep, read):
    kept = keep(recycled(array, 1))
    assert (filled(array, 2) == 2).all()
    assert (filled(array, 3) == 3).all()
    assert (read(kept) == 1).all()


@on_posix
def test_memory_that_was_shared_is_not_lent_again():
    shared = recycled(torch.from_numpy, 1).share_memory_()
    elsewhere = torch.empty(0).set_(
        torch.UntypedStorage._new_shared_fd_cpu(*shared.untyped_storage()._share_fd_cpu_())
    )
    del shared
    assert not filled(torch.from_numpy, 2).is_shared()
    assert (elsewhere == 1).all()


@both_libraries
@pytest.mark.parametrize("rows", [3, 2 * SIDE])
def test_results_pickle_and_resize(array, rows):
    np.asarray(recycled(array, 0))  # PyTorch's storage can then never be resized.
    result = recycled(array, 1)
    for duplicate in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert type(duplicate) is type(result)
        assert (duplicate == 1).all()
    if isinstance(result, np.ndarray):
        result.resize(rows, SIDE)
    else:
        result.resize_(rows, SIDE)
    assert (filled(array, 2) == 2).all()
    assert (result[:SIDE] == 1).all()
    result[:] = 4
    del result
    assert filled(array, 3).shape == (SIDE, SIDE)


def test_numpy_results_own_their_memory_and_leave_the_callers_handler():
    before = np._core.multiarray.get_handler_name()
    for result in (recycled(np.asarray, 1), recycled(np.asfortranarray, 1)):
        assert result.flags.owndata
        reference = weakref.ref(result)
    del result
    assert reference() is None
    assert np._core.multiarray.get_handler_name() == before


def test_a_handler_of_the_caller_s_allocates_large_results():
    tracking = numpy_memory._native().context.copy()
    default_address = address(recycled(np.asarray, 1))
    x = np.ones((SIDE, SIDE), np.float32)
    results = [tracking.run(pk.max_pool, x, 1) for _ in range(2)]
    assert default_address not in map(address, results)
    assert held_bytes() == 4 << 20


@on_linux
@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_results_of_many_sizes_keep_no_more_resident_than_the_cap(library):
    program = f"""
import {library} as xp, poolkit as pk
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * {mmap.PAGESIZE} >> 20
x = xp.ones((1600, 1000), dtype=xp.float32)
pk.max_pool(x, 3, 1)
before = resident()
for call in range(300):
    pk.max_pool(x[: 1500 + call // 3], 3, 1)
print(resident() - before)
"""
    environment = {**os.environ, "POOLKIT_RECYCLE_MIB": "64"}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) <= 64 + 8


@both_libraries
def test_the_pool_keeps_to_its_cap_and_empties_when_idle(array, monkeypatch):
    monkeypatch.setattr(recycling, "_cap", lambda: 13 << 20)
    live = [recycled(array, rows, rows) for rows in range(SIDE + 1, SIDE + 5)]
    # Each buffer counts with a huge page of padding.
    assert 8 << 20 < held_bytes() <= 9 << 20
    monkeypatch.setattr(recycling, "_IDLE_SECONDS", 0)
    while recycling._pool._is_watched:
        time.sleep(0.01)
    assert not held_bytes()
    assert all((result == len(result)).all() for result in live)


@both_libraries
def test_threads_never_share_a_buffer(array):
    def is_undisturbed(value):
        return all((filled(array, value) == value).all() for _ in range(6))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_undisturbed, range(4)))


def test_gradients_of_repeated_steps():
    x = torch.rand(SIDE, SIDE, requires_grad=True)
    gradients = [torch.autograd.grad(pk.avg_pool(x, 2).sum() * 4 * step, x)[0] for step in range(4)]
    assert all((gradient == step).all() for step, gradient in enumerate(gradients))


@pytest.mark.parametrize(("setting", "printed"), [("0", "0"), ("", "1"), ("off", "POOLKIT_RECYCLE_MIB is")])
def test_the_environment_turns_it_off_and_results_may_outlive_everything(setting, printed):
    program = """
import builtins, numpy as np, poolkit as pk
from poolkit._backends import recycling
recycling._IDLE_SECONDS = 1e6
builtins.results = [pk.max_pool(np.ones((1024, 1024), np.float32), 1) for _ in range(2)]
print(len(recycling._pool._held))
"""
    environment = {**os.environ, "POOLKIT_RECYCLE_MIB": setting}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert printed in (done.stdout.strip() if done.returncode == 0 else done.stderr)
    assert done.returncode == (setting == "off")
