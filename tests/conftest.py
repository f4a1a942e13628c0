"""The command-line options, and the fixtures that spread a test over backends and random examples."""

import os
import zlib
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from backends import SIMULATED_GPUS, backend_named, backend_names
from platforms import IGNORED_FILES
from poolkit._backends import replay
from sampling import default_sample, leave_a_sample
from slow_suite import Shard

# Some CPUs have it on by default, and TensorFlow's pools then never reach poolkit.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

collect_ignore_glob = IGNORED_FILES


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests that can use a GPU, on it")
    parser.addoption("--examples", type=float, default=1, metavar="SCALE", help="scale the example counts")
    parser.addoption("--seed", type=int, default=0, metavar="N", help="draw other random examples")
    parser.addoption("--sample", metavar="NAME", help="choose the sampled cases; by default, by the commit")
    parser.addoption("--shard", type=Path, metavar="FILE", help="for slow_suite.py: the tests to run")


def pytest_configure(config):
    # The tests keep their kernels apart from the user's, and share them between workers and runs.
    os.environ["POOLKIT_CACHE_DIR"] = str(config.rootpath / "build" / "test-kernels")
    # pytest-xdist's workers must agree, even if a commit is made while they start.
    inherited = getattr(config, "workerinput", {}).get("sample")
    config.option.sample = inherited or config.option.sample or default_sample()
    if config.option.shard:
        config.pluginmanager.register(Shard(config.option.shard))
    config.addinivalue_line("markers", "backends(*names): run on these only; simulated_gpu names every chip")
    config.addinivalue_line("markers", "slow_if_simulated: slow on the simulated GPU alone")
    config.addinivalue_line("markers", "sampled(n): all but one in n of this test's cases are slow")
    if config.getoption("gpu"):
        # JAX would take three quarters of the GPU, in each of pytest-xdist's processes.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["sample"] = node.config.option.sample


def pytest_report_header(config):
    return f"To take the same sample of cases again, pass --sample {config.option.sample}"


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(pytest_report_header(config))


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        _, *slow = SIMULATED_GPUS
        names = backend_names(gpu=metafunc.config.getoption("gpu"))
        backends = [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]
        metafunc.parametrize("backend", backends, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("gpu") and {"backend", "device"}.isdisjoint(item.fixturenames):
            return False
        marker = item.get_closest_marker("backends")
        if marker is None:
            return True
        name = item.callspec.params["backend"]
        return ("simulated_gpu" if name in SIMULATED_GPUS else name) in marker.args

    items[:] = filter(is_wanted, items)
    for item in items:
        if item.get_closest_marker("slow_if_simulated") and item.callspec.params["backend"] in SIMULATED_GPUS:
            item.add_marker("slow")
    if not config.getoption("gpu"):
        leave_a_sample(items, config.option.sample)


@pytest.fixture(autouse=True)
def _no_recorded_plans():
    """Some tests move the planner's thresholds, which recorded plans know nothing of."""
    replay.families.clear()


@pytest.fixture
def backend(request):
    return backend_named(request.param)


@pytest.fixture
def device(request):
    """For a test that uses an array library directly."""
    return "cuda" if request.config.getoption("gpu") else "cpu"


@pytest.fixture
def for_examples(request):
    """`for_examples(strategy, count, check)` runs a seeded hypothesis test."""

    def run(strategy, count, check, *, shrink=True):
        @hypothesis.seed(request.config.getoption("seed"))
        @hypothesis.settings(
            max_examples=max(1, round(count * request.config.getoption("examples"))),
            phases=[hypothesis.Phase.generate] + [hypothesis.Phase.shrink] * shrink,
            deadline=None,
            database=None,
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(strategy)
        def examples(example):
            check(example)

        examples()

    return run


@pytest.fixture
def for_cases(request, backend, for_examples):
    """`for_cases(draw, count, check)` calls `check(backend, case)` on cases from `draw(generator)`."""
    # Hypothesis opens every test with the same example, so the test's name is part of the seed.
    salt = [request.config.getoption("seed"), zlib.crc32(request.node.name.encode())]

    def run(draw, count, check):
        def supported_case(entropy):
            generator = np.random.default_rng([*salt, *entropy])
            for _ in range(1000):
                case = draw(generator)
                if all(map(backend.supports, case.dtypes)) and backend.affords(case):
                    return case
            pytest.fail("the backend takes none of the cases that this test draws")

        # Hypothesis supplies only entropy: left to draw sizes, it favours tiny ones that miss the vector
        # paths. Shrinking entropy would spend compilations without making the case any simpler.
        cases = hypothesis.strategies.binary(min_size=16, max_size=16).map(supported_case)
        for_examples(cases, count, lambda case: check(backend, case), shrink=False)

    return run


@pytest.fixture
def for_seeds(request):
    """`for_seeds(count, check)` calls `check(generator)` on generators that the test's name seeds."""
    salt = [request.config.getoption("seed"), zlib.crc32(request.node.name.encode())]

    def run(count, check):
        for number in range(max(1, round(count * request.config.getoption("examples")))):
            check(np.random.default_rng([*salt, number]))

    return run
