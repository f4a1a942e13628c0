"""A pytest plugin that runs xarray's own tests on poolkit: through the accessor, or with the switch on."""

import sys

import pytest
import xarray as xr

import poolkit
import poolkit.xarray
from poolkit._switch import payoff


def pytest_addoption(parser):
    parser.addoption("--poolkit", choices=["accessor", "switch", "switch_at_any_size"], required=True)


def pytest_configure(config):
    way = config.getoption("poolkit")
    if way == "accessor":
        for kind in (xr.DataArray, xr.Dataset):
            for name in ("rolling", "coarsen"):
                setattr(kind, name, through_the_accessor(name, getattr(kind, name)))
    else:
        payoff.always = way == "switch_at_any_size"
        poolkit.xarray.enable()


def through_the_accessor(name, original):
    def method(self, *args, **kwargs):
        if sys._getframe(1).f_globals["__name__"].startswith("xarray.tests"):
            return getattr(self.poolkit, name)(*args, **kwargs)
        return original(self, *args, **kwargs)

    return method


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    served = sum(number for key, number in poolkit.usage().items() if key[2] == "served")
    terminalreporter.write_line(
        f"xarray {xr.__version__}: {served} of {poolkit.usage().total()} calls served"
    )
