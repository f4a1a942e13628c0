"""`explain` names what a call would run, and runs none of it."""

import dask.array as da
import jax
import numpy as np
import pytest
import torch

import poolkit as pk
import simulated_gpu
from poolkit._runtime.cpu import CpuTarget

IMAGE = np.ones((96, 128), np.float32)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, jax.numpy.asarray, da.from_array])
def test_every_library_gets_the_same_plan_without_compiling(monkeypatch, convert):
    monkeypatch.delattr(CpuTarget, "build")
    text = pk.explain(pk.max_pool, convert(IMAGE), 3, stride=2)
    assert text == pk.explain(pk.max_pool, IMAGE, 3, 2)
    assert "1 launch, 0 bytes of scratch" in text
    assert "AlongRow of MinMax" in text


def test_passes_and_their_scratch():
    x = np.ones((600, 640), np.float32)
    heading, *lines = pk.explain(pk.avg_pool, x, 401, 1, "same").splitlines()
    steps = [line for line in lines if not line.startswith("    ")]
    assert f"2 launches, {2 * x.nbytes:,} bytes of scratch" in heading
    assert ["of Sum:" in step for step in steps] == [True, True]


def test_schedules_say_why_they_declined():
    x = torch.ones(96, 128, requires_grad=True)
    text = pk.explain(lambda: torch.autograd.grad(pk.median_pool(x, 5, 1, "same").sum(), x))
    assert "SpreadFlat declined: the reducer does not guarantee 'box_extremes'" in text
    assert "SendToWinners accepted" in text


def test_bulky_states_wait_in_less_scratch_than_the_array_takes():
    x = np.empty((4000, 4000), np.float32)
    heading = pk.explain(pk.var_pool, x, 101, 1, "same").splitlines()[0]
    assert 0 < int(heading.split()[-4].replace(",", "")) < x.nbytes / 4


def test_a_gpu_array_gets_a_gpu_plan():
    with simulated_gpu.installed() as cupy:
        assert pk.explain(pk.max_pool, cupy.asarray(IMAGE), 2).startswith("GPU")


def test_a_function_of_the_callers_with_its_backward_pass():
    x = torch.ones(96, 128, requires_grad=True)
    text = pk.explain(lambda: torch.autograd.grad(pk.max_pool(x, 2).sum(), x))
    assert "ArgMinMax" in text
    assert "WinnersGradient" in text
    assert "MinMax" in pk.explain(jax.jit(lambda x: pk.max_pool(x, 2)), jax.numpy.asarray(IMAGE))
    assert pk.explain(print) == "no launches"


def test_nothing_is_written_and_later_calls_run():
    out = np.zeros((48, 64), np.float32)
    pk.explain(pk.max_pool, IMAGE, 2, out=out)
    assert not out.any()
    assert pk.max_pool(IMAGE, 2, out=out).all()


def test_bad_arguments_raise_as_in_the_call():
    with pytest.raises(ValueError, match="window"):
        pk.explain(pk.max_pool, IMAGE, 0)
    with pytest.raises(TypeError, match="function is 'max_pool'"):
        pk.explain("max_pool", IMAGE, 2)
