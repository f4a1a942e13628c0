"""`poolkit.enable()`, `disable()` and `usage()`, over stand-ins for the libraries."""

import importlib
import itertools
import sys
import threading
import warnings
from types import SimpleNamespace

import pytest

import poolkit as pk
from poolkit import _switch
from poolkit._switch import libraries

SWITCH = """
from poolkit._switch import switched_on
import {library}

def enable(**options):
    if {library}.fault:
        raise RuntimeError({library}.fault)
    before, {library}.options = {library}.options, options
    return switched_on(lambda: setattr({library}, "options", before))

def disable():
    {library}.options = None
"""

numbers = itertools.count()


@pytest.fixture
def world(monkeypatch, tmp_path):
    """Three libraries on the path, of which none is imported yet. The first serves GPUs."""
    names = [f"library{next(numbers)}" for _ in range(3)]
    for name in names:
        (tmp_path / f"{name}.py").write_text("fault = options = None")
        (tmp_path / f"{name}_switch.py").write_text(SWITCH.format(library=name))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(libraries, "_SWITCHES", {name: f"{name}_switch" for name in names})
    monkeypatch.setattr(libraries, "_SERVES_GPUS", {names[0]})
    yield SimpleNamespace(
        names=names,
        folder=tmp_path,
        load=lambda number, suffix="": importlib.import_module(names[number] + suffix),
        on=lambda: {
            number
            for number, name in enumerate(names)
            if name in sys.modules and sys.modules[name].options is not None
        },
    )
    pk.disable()


def test_the_imported_libraries_are_switched_and_no_other_is_imported(world):
    world.load(0), world.load(1)
    with pk.enable():
        assert world.on() == {0, 1}
    assert not world.on()
    pk.enable()
    assert world.on() == {0, 1}
    pk.disable()
    assert not world.on()
    assert world.names[2] not in sys.modules


@pytest.mark.parametrize("suffix", ["", "_switch"])
def test_a_library_that_is_imported_later(world, suffix):
    with pk.enable():
        world.load(0, suffix)
        assert world.on() == {0}
    world.load(1, suffix)
    assert not world.on()


def test_disable_stops_the_waiting(world):
    pk.enable()
    pk.disable()
    world.load(0)
    assert not world.on()


def test_an_inner_block_leaves_on_what_the_outer_asked_for(world):
    with pk.enable():
        with pk.enable():
            world.load(0)
        world.load(1)
        assert world.on() == {0, 1}
    assert not world.on()


def test_a_library_that_was_switched_off_alone_stays_off(world):
    pk.enable()
    world.load(0, "_switch").disable()
    world.load(1)
    assert world.on() == {1}


@pytest.mark.parametrize(("given", "cuda"), [({}, True), ({"cuda": False}, False)])
def test_cuda_goes_to_the_libraries_that_serve_gpus(world, given, cuda):
    pk.enable(**given)
    assert (world.load(0).options, world.load(1).options) == ({"cuda": cuda}, {})


def test_cuda_must_be_a_flag():
    with pytest.raises(TypeError, match="cuda is 'no'"):
        pk.enable(cuda="no")


def test_a_library_that_fails_warns_and_does_not_stop_the_others(world):
    world.load(0).fault = "no hook"
    world.load(1)
    with pytest.warns(RuntimeWarning, match=f"cannot serve {world.names[0]}.*no hook") as caught:
        pk.enable()
    assert (world.on(), caught[0].filename) == ({1}, __file__)
    pk.disable()
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        pk.enable()
    assert world.on() == {1}


def test_a_library_that_fails_can_still_be_imported(world):
    (world.folder / f"{world.names[0]}.py").write_text("fault, options = 'no hook', None")
    pk.enable()
    with pytest.warns(RuntimeWarning, match="no hook"):
        assert world.load(0).options is None


def test_usage_counts_from_the_last_enable_and_an_import_keeps_it(world):
    _switch.count("first", "pool")
    with pk.enable():
        earlier = pk.usage()
        for outcome in ("served", "tiny", "served"):
            _switch.count("first", "pool", outcome)
        world.load(0)
    assert not earlier
    assert pk.usage() == {("first", "pool", "served"): 2, ("first", "pool", "tiny"): 1}


def test_threads_lose_no_count(world):
    def work():
        for _ in range(10_000):
            _switch.count("first", "pool")

    pk.enable()
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pk.usage() == {("first", "pool", "served"): 40_000}
