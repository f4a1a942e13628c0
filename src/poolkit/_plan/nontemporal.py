"""When a CPU writes a result past its caches.

Such a store need not read its cache line first. It pays only for aligned rows: passing other rows through a
buffer to align them is slower than plain stores.
"""

import functools
from collections.abc import Sequence

from poolkit._lang import CACHE_LINE
from poolkit._plan.builder import PlanBuilder, View
from poolkit._recording import gcd

# The least that a last-level cache is taken to hold.
_CACHE_BYTES = 32 << 20


@functools.cache
def _cache_bytes() -> int:
    try:
        with open("/sys/devices/system/cpu/cpu0/cache/index3/size") as file:
            return max(int(file.read().removesuffix("K\n")) << 10, _CACHE_BYTES)
    except (OSError, ValueError):
        return _CACHE_BYTES


def wants_nontemporal(plan: PlanBuilder, sources: Sequence[View], result: View) -> bool:
    """Whether the result would not stay cached anyway: it is huge, or its sources would push it out."""
    if plan.isa.family != "x86" or result.alignment < CACHE_LINE:
        return False
    read = sum(source.size for source in sources)
    return 2 * result.size >= max(_CACHE_BYTES, read) or result.size + read > _cache_bytes()


def nontemporal_bytes(*offsets: int) -> int:
    """Returns the width of stores that is aligned with all these offsets, or 0 if it is too narrow."""
    width = gcd(CACHE_LINE, *offsets)
    return width if width >= CACHE_LINE // 2 else 0
