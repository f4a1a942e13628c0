"""`poolkit.enable()`, `disable()` and `usage()`, over stand-ins for the frameworks."""

import sys
from types import SimpleNamespace

import pytest

import poolkit as pk
from poolkit import _switch


@pytest.fixture
def on(monkeypatch):
    """The names of the frameworks that are switched on. "first" and "second" are imported, "third" is not."""
    names = set()

    def switch(name):
        def enable():
            names.add(name)
            return _switch.switched_on(lambda: names.discard(name))

        return SimpleNamespace(enable=enable, disable=lambda: names.discard(name))

    monkeypatch.setattr(
        _switch, "_SWITCHES", {name: f"{name}_switch" for name in ("first", "second", "third")}
    )
    for name, module in _switch._SWITCHES.items():
        monkeypatch.setitem(sys.modules, module, switch(name))
        monkeypatch.setitem(sys.modules, name, None if name == "third" else SimpleNamespace())
    return names


def test_the_imported_frameworks_are_switched(on):
    with pk.enable():
        assert on == {"first", "second"}
    assert not on
    pk.enable()
    assert on == {"first", "second"}
    pk.disable()
    assert not on


def test_a_framework_must_be_imported(on):
    sys.modules["first"] = sys.modules["second"] = None
    with pytest.raises(RuntimeError, match="is imported"):
        pk.enable()


def test_a_framework_that_fails_leaves_all_off(on):
    def fail():
        raise RuntimeError("no hook")

    sys.modules["second_switch"].enable = fail
    with pytest.raises(RuntimeError, match="no hook"):
        pk.enable()
    assert not on


def test_usage_counts_from_the_last_enable(on):
    _switch.count("first", "pool")
    with pk.enable():
        earlier = pk.usage()
        for outcome in ("served", "tiny", "served"):
            _switch.count("first", "pool", outcome)
    assert not earlier
    assert pk.usage() == {("first", "pool", "served"): 2, ("first", "pool", "tiny"): 1}
