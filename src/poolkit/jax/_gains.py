"""Which calls that poolkit could serve are better left to XLA."""

import math
import os
import re
from typing import Any

import jax
from jax.extend.core import Primitive, primitives

from poolkit._backends.gpu_gains import why_no_gain_on_gpu
from poolkit._backends.jax.devices import is_sharded_by_xla
from poolkit.jax._serving import Server

# Below this many taps in all, XLA's loop, which it can fuse with its neighbours, is as fast as a call.
_FEWEST_READS_ON_CPU = 1 << 12

_DETERMINISM_FLAG = re.compile(r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?")


def is_needed_for_determinism(platform: str, primitive: Primitive) -> bool:
    """Whether XLA has been told to avoid atomics, with which a GPU adds up the gradient of a max or min.

    Depending on its version, it then refuses that gradient or takes a slow path.
    """
    if platform != "cuda" or primitive is not primitives.select_and_scatter_add_p:
        return False
    return any(map(_DETERMINISM_FLAG.fullmatch, os.environ.get("XLA_FLAGS", "").lower().split()))


def why_no_gain(platform: str, context: Any, server: Server) -> str | None:
    """Returns the reason to leave a call to XLA, or None if poolkit should serve it."""
    if platform == "cpu":
        reason = "a small array" if server.reads < _FEWEST_READS_ON_CPU else None
    else:
        window, stride = (math.prod(server.geometry[name]) for name in ("window", "stride"))
        reason = why_no_gain_on_gpu(server.elements, server.reads, window / stride)
    if reason or not is_sharded_by_xla(context):
        return reason
    # XLA may yet split a pooled axis. poolkit would gather it on every device, where XLA exchanges edges.
    if platform == "cuda":
        return "an automatic mesh of GPUs"
    # custom_partitioning writes an address into the program, which no other process would find in the cache.
    if jax.config.values["jax_compilation_cache_dir"] and jax.config.values["jax_enable_compilation_cache"]:
        return "an automatic mesh and a compilation cache"
    return None
