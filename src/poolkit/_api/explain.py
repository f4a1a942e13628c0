"""Reports which kernels a call would launch, without compiling or running them."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from poolkit import _runtime
from poolkit._runtime.base import BLOCK_THREADS, Choice, Plan, Step, Target


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Returns a report of how `function(*args, **kwargs)` would run.

    >>> "AlongRow of MinMax" in explain(max_pool, np.ones((64, 64), np.float32), 2)
    True

    The report gives the schedules, vector widths, launches and scratch memory. Under each launch it lists the
    schedules that declined it, with their reasons.

    `function` is one of poolkit's, or any function that calls them. No kernel is compiled or launched, so
    their results hold no meaningful values while it runs. For a Dask array, the report is that of its largest
    chunk.
    """
    if not callable(function):
        raise TypeError(f"function is {function!r}; pass a function such as max_pool, and then its arguments")
    lines: list[str] = []
    recording = _runtime.override()._replace(dry_run=lambda *planned: lines.extend(_described(*planned)))
    jax = sys.modules.get("jax")
    eagerly = jax.disable_jit() if jax else contextlib.nullcontext()
    with _runtime.overriding(recording), eagerly, np.errstate(all="ignore"):
        function(*args, **kwargs)
    return "\n".join(lines) or "no launches"


def _described(plan: Plan, target: Target) -> list[str]:
    device = "GPU" if target.is_gpu else f"CPU ({target.isa.family})"
    launches = f"{len(plan.steps)} launch{'es' * (len(plan.steps) != 1)}{' by turns' * plan.interleaved}"
    heading = f"{device}, {8 * target.isa.vector_bytes}-bit vectors: {launches}"
    work = f"blocks of {BLOCK_THREADS} threads" if target.is_gpu else "units of work"
    lines, seen = [f"{heading}, {sum(plan.scratch):,} bytes of scratch"], set[Choice]()
    for step in plan.steps:
        lines.append(f"  {_name(step)}: {step.lanes} lanes, {step.work:,} {work}")
        for name, reason in (each for each in step.choices if each not in seen):
            lines.append(f"    {name} declined: {reason}" if reason else f"    {name} accepted")
        seen.update(step.choices)
    return lines


def _name(step: Step) -> str:
    """Names a step by its schedule and its innermost reducer."""
    part: Any = getattr(step.kernel, "stencil", step.kernel)
    while hasattr(part, "reducer"):
        part = part.reducer
    return type(step.kernel).__name__ + (f" of {type(part).__name__}" if part is not step.kernel else "")
