"""Compiled code is kept on disk. Whatever happens to that folder costs only time."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from platforms import HAS_SIMULATED_GPU, on_posix
from poolkit._runtime import disk_cache, llvm

PROGRAM = """
import sys, numpy as np, poolkit as pk, simulated_gpu
from poolkit._runtime import llvm
if sys.argv[1:]:
    llvm._optimised = None
x = np.arange(12.0).reshape(3, 4)
with simulated_gpu.installed() as cupy:
    print(pk.max_pool(x, 2).tolist(), pk.max_pool(cupy.asarray(x), 2).get().tolist())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POOLKIT_CACHE_DIR", str(tmp_path))
    return tmp_path


def entries(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def compiles(key="key", code=b"code"):
    """Whether the code had to be compiled. It must be right either way."""
    compile_code = mock.Mock(return_value=code)
    assert disk_cache.cached(key, compile_code) == code
    return compile_code.called


@pytest.mark.skipif(not HAS_SIMULATED_GPU, reason="needs the simulated GPU")
def test_a_second_process_compiles_nothing_for_either_device(folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for arguments in ([], ["without a compiler"]):
        output = subprocess.check_output(
            [sys.executable, "-c", PROGRAM, *arguments], env=environment, text=True
        )
        assert output == "[[5.0, 7.0]] [[5.0, 7.0]]\n"


JAX_PROGRAM = """
import sys, jax.numpy as jnp, poolkit as pk
from poolkit._runtime import llvm
if sys.argv[1:]:
    llvm._optimised = None
print(pk.avg_pool(jnp.full((3, int(sys.argv[-1]) if sys.argv[1:] else 70), 3e38), (1, 2))[2, -1] / 3e38)
"""


@pytest.mark.slow
def test_a_second_process_compiles_no_handler_for_jax_even_at_another_size(folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for arguments in ([], ["74"]):
        command = [sys.executable, "-c", JAX_PROGRAM, *arguments]
        assert float(subprocess.check_output(command, env=environment)) == pytest.approx(1)


def test_the_key_holds_the_machine_and_the_module(folder):
    module = "define i32 @f() {{ ret i32 {} }}".format
    for processor, number in (("sm_80", 1), ("sm_90", 1), ("sm_90", 2)):
        text = llvm.Machine("nvptx64-nvidia-cuda", processor).assembly(module(number))
        assert processor in text
        assert f" {number};" in text
    assert len(entries(folder)) == 3


@on_posix
def test_entries_are_private(folder):
    assert (compiles(), compiles()) == (True, False)
    assert all(path.stat().st_mode & 0o077 == 0 for path in folder.rglob("*"))


@pytest.mark.parametrize("damage", [lambda own: own[:-1], lambda own: own[:-1] + b"?", lambda _: b""])
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert (compiles(), compiles()) == (True, False)


def test_an_entry_under_another_name_is_not_run(folder):
    compiles("one", b"1")
    (one,) = entries(folder)
    compiles("other", b"2")
    (other,) = set(entries(folder)) - {one}
    other.write_bytes(one.read_bytes())
    assert compiles("other", b"2")


@on_posix
def test_what_others_could_have_written_is_not_run(folder, monkeypatch):
    compiles()
    (entry,) = entries(folder)
    entry.chmod(0o666)
    assert (compiles(), compiles()) == (True, False)
    entry.unlink()
    os.mkfifo(entry)
    assert compiles()
    # Another user has made this user's folder.
    entry.parents[1].rename(folder / f"kernels-{os.geteuid() + 1}")
    monkeypatch.setattr(disk_cache, "_USER", os.geteuid() + 1)
    assert (compiles(), compiles()) == (True, True)


def test_a_full_or_unusable_folder_leaves_nothing_behind(folder, monkeypatch):
    with mock.patch("os.replace", side_effect=OSError(28, "No space left on device")):
        assert compiles()
    assert not entries(folder)
    (folder / "file").touch()
    monkeypatch.setenv("POOLKIT_CACHE_DIR", str(folder / "file"))
    assert (compiles(), compiles()) == (True, True)


def test_the_size_is_limited_and_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 1 << 20)
    (folder / "notes.txt").write_text("mine")
    for number in range(200):
        compiles(str(number), bytes(20_000))
    assert 1 << 18 < sum(path.stat().st_size for path in entries(folder)) <= 1 << 20
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_default_folder_and_none(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name, **_: str(tmp_path / name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POOLKIT_CACHE_DIR", "")
    assert (compiles(), compiles(), entries(tmp_path)) == (True, True, [])
    monkeypatch.delenv("POOLKIT_CACHE_DIR")
    assert (compiles(), compiles()) == (True, False)
    assert entries(tmp_path / "poolkit")
