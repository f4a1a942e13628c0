"""Decides whether serving a call of SciPy or xarray is expected to repay the compilation of its kernels.

A kernel is compiled once the time that it would have saved, over the calls so far and this one, reaches the
time that compiling takes. So a large call is served at once, a loop of small ones after a while, and a single
small one never. All times are estimates from a call's arguments. No clock and no cache is consulted, so a
program gives the same bits on every run.
"""

import multiprocessing
import threading
from collections.abc import Hashable

SMALL = "small array"
NOT_YET = "too little work to repay compiling"

COMPILATION_SECONDS = 0.3

# A worker's call is taken for one of this many alike, such as the chunks of a Dask array.
_CALLS_PER_WORKER = 16
_MOST_KERNELS = 4096

# Tests set this, to serve calls of any size.
always = False

# The seconds that each kernel would have saved so far, for calls whose results are exact and for the others.
_saved: dict[bool, dict[Hashable, float]] = {True: {}, False: {}}


def reason_to_decline(
    kernel: Hashable, saving: float, *, exact: bool, compilation: float = COMPILATION_SECONDS
) -> str | None:
    """Gives None if the call should be served, or else its outcome for `usage()`.

    `kernel` is equal for calls that share their compiled code. `saving` is the library's time for this call
    less poolkit's, and `compilation` the time to compile, both in seconds. `exact` says that poolkit's result
    has the library's very bits.
    """
    if always:
        return None
    if saving <= 0:
        return SMALL
    if not exact and _is_worker():
        # Timing decides which calls a worker has had so far, and it must not decide how a result is rounded.
        return None if saving * _CALLS_PER_WORKER >= compilation else NOT_YET
    saved = _saved[exact]
    if len(saved) >= _MOST_KERNELS:
        saved.clear()
    total = saved[kernel] = saved.get(kernel, 0) + saving
    return None if total >= compilation else NOT_YET


def magnitudes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Rounds a shape for use in a `kernel` key.

    Arrays of about one size share their code, and others may not.
    """
    return tuple(map(int.bit_length, shape))


def _is_worker() -> bool:
    return threading.get_ident() != threading.main_thread().ident or bool(multiprocessing.parent_process())
