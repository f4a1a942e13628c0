"""One version of the workloads. It has a process to itself, since switching on affects all of one."""

import importlib
from types import ModuleType

import numpy as np

import poolkit

from ..timing import elapsed, time_on_host, wait_until_idle
from . import Step

_step: Step


def contents(framework: str) -> tuple[str, dict[str, str]]:
    """The table's heading, and each workload's title."""
    module = _module(framework)
    return module.HEADING, {name: workload.title for name, workload in module.WORKLOADS.items()}


def start(framework: str, name: str, enabled: bool) -> tuple[list[np.ndarray], list[str]]:
    """The results of a first step, and the outcomes of its pooling calls."""
    global _step
    workload = _module(framework).WORKLOADS[name]
    if enabled:
        poolkit.enable()
    _step = workload.build()
    results = [np.asarray(result) for result in _step()]
    wait_until_idle()
    return results, sorted({outcome for _, _, outcome in poolkit.usage()})


def take_turn(budget: float) -> list[float]:
    first = elapsed(_step)
    times = [first] if first > budget else time_on_host(_step, budget)
    wait_until_idle()
    return times


def _module(framework: str) -> ModuleType:
    return importlib.import_module(f".on_{framework}", __package__)
