"""Whole programs with poolkit on: from the command line, with late imports, and in worker processes."""

import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from platforms import on_posix
from poolkit._switch.programs import report

SOURCE = Path(__file__).resolve().parent.parent / "src"


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder, after writing the files that are given as keywords."""

    def run(*arguments, **files):
        for name, text in files.items():
            path = tmp_path / f"{name.replace('__in__', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))
        search_path = os.pathsep.join(filter(None, [str(SOURCE), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": search_path}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )

    return run


def output(finished):
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


INTROSPECTION = """
import atexit, pickle, sys
class Mine: pass
print(sys.argv, sys.path[:2], __name__, __file__, __package__, getattr(__spec__, "name", None))
atexit.register(lambda: print(len(pickle.dumps(Mine))))
sys.exit(3)
"""


@pytest.mark.parametrize("program", [["app/__main__.py"], ["-m", "app"], ["-mapp"], ["app"]])
@pytest.mark.sampled(2)
def test_a_program_sees_what_it_would_without_poolkit(python, program):
    arguments = [*program, "-m", "--help", "two words"]
    plain = python(*arguments, app__in____main__=INTROSPECTION)
    switched = python("-m", "poolkit", *arguments)
    assert (switched.returncode, switched.stdout) == (3, plain.stdout)
    assert switched.stderr == "poolkit saw no call that it has kernels for.\n"


def test_the_report_comes_once_and_after_an_error_too(python):
    program = """
    import os, sys, poolkit, xarray
    xarray.DataArray([1.0, 2.0], dims="x").coarsen(x=2).mean()
    poolkit.enable()
    if hasattr(os, "fork"):
        os.wait() if os.fork() else sys.exit()
    raise ValueError("the program's own")
    """
    finished = python("-m", "poolkit", "script.py", script=program)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.endswith(
        "ValueError: the program's own\n"
        "poolkit served 0 of 1 calls:\n"
        "  1  xarray coarsen.mean  not served: small array\n"
    )


def test_the_report_puts_served_calls_first():
    counts = Counter({("scipy", "rank_filter", "NaN"): 2, ("xarray", "rolling.max", "served"): 1200})
    assert report(counts).splitlines() == [
        "poolkit served 1,200 of 1,202 calls:",
        "  1,200  xarray rolling.max  served",
        "      2  scipy rank_filter   not served: NaN",
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.py"], 2, "there is no file 'absent.py'"),
        (["-m"], 2, "-m needs"),
        (["-u", "x.py"], 2, "no option -u"),
        (["-m", "absent"], 1, "No module named absent"),
    ],
)
@pytest.mark.sampled(2)
def test_a_bad_command_line(python, arguments, status, message):
    finished = python("-m", "poolkit", *arguments)
    assert finished.returncode == status
    assert message in finished.stderr


LATE_CALLS = {
    "torch": "import torch; torch.nn.functional.max_pool2d(torch.rand(1, 4, 128, 128), 3)",
    "jax": """
import jax
jax.config.update("jax_num_cpu_devices", 2)
assert len(jax.devices()) == 2
jax.lax.reduce_window(jax.numpy.ones((4, 256, 256)), -float("inf"), jax.lax.max, (1, 3, 3), (1, 1, 1), "SAME")
""",
    "tensorflow": """
import tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.nn.max_pool2d(tf.ones((4, 256, 256, 4)), 3, 1, "SAME")
""",
    "scipy": """
import numpy
from scipy.ndimage import median_filter
median_filter(numpy.ones((2048, 2048), "u1"), 5)
""",
    "xarray": """
import poolkit.xarray, xarray, dask.array
xarray.DataArray(dask.array.ones(2**26), dims="x").rolling(x=3).max()
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("library", LATE_CALLS)
def test_a_library_that_is_imported_later_is_served_and_can_be_configured(python, library):
    program = f"import poolkit; poolkit.enable()\n{LATE_CALLS[library]}\nprint(*poolkit.usage())"
    printed = output(python("-c", program))
    assert printed.startswith(f"('{library}', ") and printed.endswith("'served')\n")


PROBE = """
import os, poolkit

def is_on(*_):
    import xarray
    before = poolkit.usage().total()
    xarray.DataArray([1.0, 2.0], dims="x").coarsen(x=2).mean()
    return poolkit.usage().total() > before
"""


@pytest.mark.slow
@on_posix
def test_forked_and_spawned_workers(python):
    program = """
    import multiprocessing, sys, poolkit
    from concurrent.futures import ProcessPoolExecutor
    from probe import is_on

    if sys.argv[1] == "top":
        poolkit.enable()

    def ask(method, initializer=None):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method), initializer) as pool:
            return pool.submit(is_on).result()

    if __name__ == "__main__":
        print(ask("fork"), ask("spawn"), ask("spawn", poolkit.enable))
    """
    assert output(python("script.py", "top", script=program, probe=PROBE)) == "True True True\n"
    assert output(python("-m", "poolkit", "script.py", "no")) == "True False True\n"


CLUSTER = """
import sys, poolkit
from probe import is_on

def ask(client):
    return set(client.run(is_on).values())

def in_a_task():
    from distributed import worker_client
    with worker_client() as client:
        return client.submit(is_on).result()

if __name__ == "__main__":
    switched = poolkit.enable()
    import dask, distributed
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(processes=sys.argv[1] == "processes", protocol="tcp", **options) as client:
        print(ask(client), client.submit(in_a_task).result())
        poolkit.disable()
        print(ask(client), dask.config.get("distributed.client.preload"))
        with poolkit.enable():
            client.cluster.scale(2)
            client.wait_for_workers(2)
            print(ask(client))
        print(ask(client), is_on())
"""


@pytest.mark.parametrize("workers", [pytest.param("processes", marks=pytest.mark.slow), "threads"])
def test_dask_s_workers_follow_the_switch(python, workers):
    finished = python("script.py", workers, script=CLUSTER, probe=PROBE)
    assert output(finished).splitlines() == ["{True} True", "{False} []", "{True}", "{False} False"]
    assert "poolkit" not in finished.stderr


@pytest.mark.slow
def test_a_worker_that_lacks_poolkit_still_works(python):
    program = """
    import distributed, poolkit

    if __name__ == "__main__":
        poolkit.enable()
        hide = "import sys; sys.modules.update({name: None for name in sys.modules if 'poolkit' in name})"
        options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "preload": [hide]}
        with distributed.Client(**options) as client:
            print(client.submit(sum, [1, 2]).result())
    """
    finished = python("script.py", script=program)
    assert output(finished) == "3\n"
    assert "poolkit is off in this worker" in finished.stderr
