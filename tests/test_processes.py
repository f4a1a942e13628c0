"""poolkit among threads, forks, signals and other libraries.

What could hang or crash runs in a process of its own. A time limit there only turns a hang into a failure.
"""

import ctypes
import functools
import itertools
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import poolkit as pk
from platforms import on_linux, on_posix

HANG_SECONDS = 300
ROOT = Path(__file__).resolve().parent.parent


def run_python(program, *, hang_seconds=HANG_SECONDS, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "POOLKIT_NUM_THREADS"}
    environment |= {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]), **variables}
    command = [sys.executable, "-X", "faulthandler", "-c", program]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=hang_seconds)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def run_alone(scenario, **options):
    return run_python(f"import test_processes; test_processes.{scenario.__name__}()", **options)


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = pk.get_num_threads()
    yield
    pk.set_num_threads(before)


@functools.cache
def image():
    """Large enough for several threads."""
    return np.random.default_rng(0).standard_normal((1200, 1200), np.float32)


def check_max(window=2, array=lambda x: x):
    expected = functools.reduce(np.maximum, (image()[row::window, ::2] for row in range(window)))
    assert np.array_equal(np.asarray(pk.max_pool(array(image()), (window, 1), (window, 2))), expected)


def helper_threads():
    return [thread for thread in threading.enumerate() if thread.name == "poolkit"]


SUMS = {
    "small windows": lambda x: pk.avg_pool(x, 3, 2, 1),
    "wide windows": lambda x: pk.sum_pool(x, 41, 1, 20),
    "one window": lambda x: pk.avg_pool(x, x.shape),
    "columns": lambda x: pk.sum_pool(x, len(x), axes=0),
    "channels last": lambda x: pk.avg_pool(x.reshape(200, 200, 36), 3, 1, 1, layout="HWC"),
    "norm": lambda x: pk.lp_pool(x, 3, 2, p=3),
    "gradient of the mean": lambda x: pk.avg_pool_grad(x, x.shape, 5, 1, 2),
    "gradient of the max": lambda x: pk.max_pool_grad(x, x, 5, 1, 2),
    "repeated indices": lambda x: pk.max_pool_grad_from_indices(x, np.indices(x.shape)[1], (40, 40)),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.sampled(2)
def test_any_thread_count_gives_the_same_bits(name):
    results = set()
    for count in (1, 2, 3, 7):
        pk.set_num_threads(count)
        results.add(SUMS[name](image()).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_flushing_denormals_changes_nothing_and_stays_set(library):
    import torch

    tiny = image() * np.float32(1e-41)
    x = tiny if library == "numpy" else torch.from_numpy(tiny)

    def results():
        arrays = [pk.avg_pool(x, 3, 2, 1), *pk.max_pool(x, 2, return_indices=True)]
        return [np.asarray(array).tobytes() for array in arrays]

    expected = results()
    assert torch.set_flush_denormal(True)
    try:
        assert results() == expected
        assert not (tiny * 2).view(np.int32)[0, 0] << 1, "the caller's flags were not put back"
    finally:
        torch.set_flush_denormal(False)


@on_linux
def test_the_rounding_mode_changes_nothing_and_stays_set():
    library, upward = ctypes.CDLL("libm.so.6"), {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    expected = pk.avg_pool(image(), 3, 2, 1)
    assert library.fesetround(upward) == 0
    try:
        assert pk.avg_pool(image(), 3, 2, 1).tobytes() == expected.tobytes()
        assert np.float32(1) + np.float32(1e-10) > 1, "the caller's mode was not put back"
    finally:
        library.fesetround(0)


def first_calls_from_many_threads():
    sys.setswitchinterval(1e-5)
    pk.set_num_threads(3)
    image()
    barrier = threading.Barrier(12)

    def work(number):
        barrier.wait()
        for turn in range(12):
            check_max((2, 3, 4, 5)[(number + turn) % 4])

    with ThreadPoolExecutor(barrier.parties) as executor:
        list(executor.map(work, range(barrier.parties)))
    assert len(helper_threads()) == 2


def test_many_threads_may_call_at_once_from_the_first_call_on():
    run_alone(first_calls_from_many_threads)


def in_child(method, function, *arguments):
    child = multiprocessing.get_context(method).Process(target=function, args=arguments)
    child.start()
    child.join(HANG_SECONDS / 2)
    child.kill()
    assert child.exitcode == 0


def check_max_on_threads(window):
    pk.set_num_threads(2)
    check_max(2)
    check_max(window)
    assert len(helper_threads()) == 1


def children_after_the_pool_has_run():
    check_max_on_threads(2)
    for method in multiprocessing.get_all_start_methods():
        in_child(method, check_max_on_threads, 3)
    check_max_on_threads(4)


def test_fork_and_spawn_after_the_pool_has_run():
    run_alone(children_after_the_pool_has_run)


def forks_while_another_thread_compiles():
    pk.set_num_threads(2)
    image()
    with ThreadPoolExecutor(1) as executor:
        busy = [executor.submit(check_max, window) for window in (2, 3, 4, 5, 6, 8)]
        while not busy[-1].done():
            if (child := os.fork()) == 0:
                signal.alarm(HANG_SECONDS // 2)
                check_max(10)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        for future in busy:
            future.result()


@on_posix
def test_fork_while_another_thread_compiles():
    run_alone(forks_while_another_thread_compiles)


def forks_after_pytorch_s_pool_has_run():
    import torch

    class Pooled(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            check_max(2 + index % 2, torch.from_numpy)
            check_max()
            return index

    torch.set_num_threads(2)
    pk.set_num_threads(2)
    check_max(2, torch.from_numpy)
    in_child("fork", check_max, 2, torch.from_numpy)
    loader = torch.utils.data.DataLoader(Pooled(), None, num_workers=2, multiprocessing_context="fork")
    assert list(loader) == [0, 1, 2, 3]


@on_posix
def test_fork_and_data_loader_workers_after_pytorch_s_pool_has_run():
    run_alone(forks_after_pytorch_s_pool_has_run)


def exit_with_daemon_threads_at_work():
    pk.set_num_threads(3)
    started = threading.Barrier(3)

    def work(windows):
        check_max()
        started.wait()
        for window in windows:
            pk.max_pool(image().copy(), (window, 2), 1)

    for windows in (itertools.repeat(2), itertools.cycle(range(2, 100))):
        threading.Thread(target=work, args=[windows], daemon=True).start()
    started.wait()
    time.sleep(int(os.environ["DELAY_MILLISECONDS"]) / 1000)


@pytest.mark.parametrize("delay", [0, 30, 100])
def test_exit_while_daemon_threads_pool_and_compile(delay):
    assert run_alone(exit_with_daemon_threads_at_work, DELAY_MILLISECONDS=str(delay)).stderr == ""


def call_at_exit():
    import atexit

    pk.set_num_threads(2)
    atexit.register(lambda: print(check_max()))


def test_a_first_call_from_an_exit_handler():
    assert run_alone(call_at_exit).stdout == "None\n"


class PoolsWhenCollected:
    def __init__(self, window):
        self.cycle, self.call = self, functools.partial(pk.max_pool, np.ones(99, np.float32), window)
        self.write = functools.partial(os.write, 1)

    def __del__(self):
        self.write(b"%d " % len(self.call()))


def finalisers():
    import gc

    from poolkit._runtime import llvm

    def collecting(*arguments, optimised=llvm._optimised):
        gc.collect()
        return optimised(*arguments)

    check_max()
    gc.disable()
    PoolsWhenCollected(3)
    llvm._optimised, original = collecting, llvm._optimised
    check_max(4)
    llvm._optimised = original
    gc.enable()
    gc.collect()
    PoolsWhenCollected(9)


def test_finalisers_may_pool_amid_a_compilation_and_at_shutdown():
    assert run_alone(finalisers, hang_seconds=60).stdout == "33 11 "


def interruptions():
    pk.set_num_threads(3)
    check_max()
    # An alarm with Ctrl-C's own handler, which unlike a real Ctrl-C can be aimed.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    generator = np.random.default_rng(0)

    def interrupt(call, within_seconds):
        try:
            signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-5, within_seconds))
            call()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            return True
        return False

    def pool_new_arrays():
        for _ in range(10):
            pk.max_pool(np.zeros((2000, 2000), np.float32), (2, 1), 2)

    assert sum(interrupt(pool_new_arrays, 0.01) for _ in range(100)) > 0
    windows = (3, 4, 5, 6, 8, 10)
    for window in windows * 5:
        interrupt(functools.partial(pk.max_pool, image(), (window, 1), (window, 2)), 0.02)
    # Another thread would wait for ever on a lock that an interruption had left held.
    with ThreadPoolExecutor(1) as executor:
        list(executor.map(check_max, (2, *windows, 12)))


@on_posix
def test_ctrl_c_frees_no_buffer_in_use_and_leaves_the_library_usable():
    # With this setting a freed array is unmapped, so a kernel that went on using it would crash.
    run_alone(interruptions, MALLOC_MMAP_THRESHOLD_="65536")


def frequent_signals():
    files = set()

    def note_stack(_, frame):
        while frame:
            files.add(frame.f_code.co_filename)
            frame = frame.f_back

    image()
    signal.signal(signal.SIGALRM, note_stack)
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    for window in (2, 3, 4):
        check_max(window)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert any("poolkit" in file for file in files)
    assert not [file for file in files if "llvmlite" in file]


@on_posix
def test_no_signal_handler_runs_inside_llvmlite():
    # An exception there can make it free an object twice.
    run_alone(frequent_signals)


@on_linux
def test_the_default_thread_count_follows_the_affinity():
    program = """if True:
        import os, poolkit as pk
        cores = os.sched_getaffinity(0)
        pk._runtime.system._MEMBERSHIPS = os.devnull  # A container's quota may be lower.
        assert pk.get_num_threads() == len(cores)
        if os.fork() == 0:
            os.sched_setaffinity(0, [min(cores)])
            os._exit(pk.get_num_threads())
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
    """
    run_python(program)


def test_the_environment_sets_the_thread_count():
    program = "import poolkit as pk; print(pk.get_num_threads())"
    assert run_python(program, POOLKIT_NUM_THREADS="5").stdout == "5\n"
    with pytest.raises(AssertionError, match="ValueError: POOLKIT_NUM_THREADS is 'many'"):
        run_python(program, POOLKIT_NUM_THREADS="many")


@on_linux
def test_idle_threads_use_no_processor_time():
    pk.set_num_threads(3)
    check_max()
    clocks = [time.pthread_getcpuclockid(thread.ident) for thread in helper_threads()]
    assert len(clocks) >= 2
    for _ in range(100):
        before = list(map(time.clock_gettime_ns, clocks))
        time.sleep(0.2)
        if list(map(time.clock_gettime_ns, clocks)) == before:
            return
    pytest.fail("the threads never came to rest")


def test_a_finished_call_holds_no_array():
    import weakref

    pk.set_num_threads(3)
    x = image().copy()
    references = [weakref.ref(x), weakref.ref(pk.max_pool(x, 2))]
    del x
    assert [reference() for reference in references] == [None, None]


def growth_in_bytes(call, count):
    """Over `count` calls, after as many again have filled every bounded cache."""
    resident = []
    for numbers in (range(count), range(count, 2 * count)):
        for number in numbers:
            call(number)
        ctypes.CDLL(None).malloc_trim(0)  # What the allocator keeps of freed memory varies by 10 MiB.
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    return resident[1] - resident[0]


def many_calls():
    x = np.zeros((8, 8), np.float32)
    assert growth_in_bytes(lambda _: pk.max_pool(x, 2), 50_000) < 2**18


@on_linux
def test_memory_stays_flat_over_100_000_calls():
    run_alone(many_calls)


def many_shapes():
    x = np.zeros((200, 200), np.float32)
    growth = growth_in_bytes(
        lambda number: pk.max_pool(x[: 64 + number % 128, : 64 + number // 128], 2), 8192
    )
    assert growth < 2**20, growth


@on_linux
@pytest.mark.slow
def test_memory_stays_flat_over_thousands_of_shapes():
    run_alone(many_shapes)


def many_kernels():
    x = np.zeros((256, 256), np.float32)
    dilations = itertools.product(range(1, 60), repeat=2)

    count = 1500
    growth = growth_in_bytes(lambda _: pk.max_pool(x, 2, dilation=next(dilations)), count)
    # A kernel that stayed would take 48 KiB. llvmlite itself loses 1.5 KiB at each compilation.
    assert growth / count < 4 * 2**10, growth / count


@on_linux
@pytest.mark.slow
def test_memory_is_flat_over_thousands_of_kernels():
    run_alone(many_kernels, hang_seconds=1200)


# Each compiles something, since the danger is several copies of LLVM in one process.
USES = {
    "poolkit": "import poolkit; assert poolkit.max_pool(np.arange(64.0), next(windows))[0] > 0",
    "numba": "import numba; assert numba.njit(lambda x: x + 1)(1) == 2",
    "torch": "import torch; assert torch.ones(10**6).sum() == 10**6",
    "jax": "import jax; assert jax.jit(lambda x: x + 1)(1) == 2",
    "tensorflow": "import tensorflow as tf; assert tf.function(tf.abs, jit_compile=True)(-1.0) == 1",
}


def import_orders():
    """Between them, the first two put each library both before and after each other one."""
    names = list(USES)
    yield pytest.param(names, id="poolkit first")
    yield pytest.param(names[::-1], id="poolkit last")
    for first in range(1, len(names)):
        yield pytest.param(names[first:] + names[:first], id=f"{names[first]} first")


@pytest.mark.parametrize("order", list(import_orders()))
@pytest.mark.slow
def test_shares_a_process_with_other_compilers(order):
    setup = ["import itertools, numpy as np", "windows = itertools.count(2)"]
    run_python("\n".join([*setup, *(USES[name] for name in order * 2)]))
