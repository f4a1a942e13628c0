"""Interpreters and systems that differ from the usual: greenlets, missing constants, control groups."""

import os

import pytest

from platforms import on_linux
from poolkit._runtime import system
from test_processes import run_python

PATCH = "from gevent import monkey; monkey.patch_all()"
POOL = """
import numpy, poolkit
def pool(window):
    poolkit.set_num_threads(2)
    for _ in range(3):
        assert poolkit.max_pool(numpy.ones((2048, 2048), "f4"), window).all()
"""
IN_GREENLETS = """
import gevent, os
gevent.joinall([gevent.spawn(pool, window) for window in (1, 2)], raise_error=True)
assert len(os.listdir("/proc/self/task")) > 1, "the helpers are no real threads"
"""


@on_linux
@pytest.mark.parametrize(
    "steps",
    [(PATCH, POOL), (POOL, PATCH), (POOL, "pool(1)", PATCH)],
    ids=["before the import", "after the import", "after a call"],
)
def test_gevent_patches(steps):
    run_python("\n".join([*steps, IN_GREENLETS]), hang_seconds=120, OPENBLAS_NUM_THREADS="1")


@on_linux
@pytest.mark.parametrize("array", ["torch", pytest.param("jax.numpy", marks=pytest.mark.slow)])
def test_a_python_without_the_constant_for_huge_pages(array):
    run_python(f"""
import mmap
vars(mmap).pop("MADV_HUGEPAGE", None)
import poolkit, {array}
assert poolkit.max_pool({array}.ones((2048, 2048)), 2).all()
""")


@on_linux
@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/slurm/job:7/step\n",
            {
                "slurm/job:7/memory.max": "1048576",
                "slurm/job:7/step/memory.max": "max",
                "slurm/cpu.max": "max 100000",
                "slurm/job:7/step/cpu.max": "250000 100000",
                "other/memory.max": "1",
            },
        ),
        (
            "4:memory:/docker/unseen\n2:cpu,cpuacct:/job\n1:name=systemd:/\n",
            {
                "memory/memory.limit_in_bytes": "1048576",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "150000",
                "cpu/job/cpu.cfs_period_us": "50000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_control_groups(memberships, files, tmp_path, monkeypatch):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(system, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (system.usable_cores(), system.usable_memory()) == (3, 1 << 20)
