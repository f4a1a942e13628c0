"""When a CPU writes a result past its caches. Backward passes that do took under half the time."""

import math
from collections.abc import Sequence

from poolkit._lang import CACHE_LINE
from poolkit._plan.draft import Array, Draft
from poolkit._problem import LARGE_RESULT_BYTES


def is_worth_streaming(draft: Draft, sources: Sequence[Array], result: Array) -> bool:
    """Only for a result too large to stay cached, and one that is much of the traffic."""
    least = max(LARGE_RESULT_BYTES, sum(source.size for source in sources) // 2)
    return draft.target.dialect.family == "x86" and result.size >= least and result.alignment >= CACHE_LINE


def streamed_bytes(*offsets: int) -> int:
    """The width of stores at multiples of all these offsets, or 0 if they would be too narrow."""
    width = math.gcd(CACHE_LINE, *offsets)
    return width if width >= CACHE_LINE // 2 else 0
