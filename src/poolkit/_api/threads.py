"""How many CPU threads a call may use."""

from poolkit._api.scalars import integer
from poolkit._runtime import thread_pool


def set_num_threads(n: int) -> None:
    """Use at most `n` CPU threads per call. Results do not depend on it.

    >>> set_num_threads(get_num_threads())
    """
    thread_pool.set_limit(integer("n", n, least=1))


def get_num_threads() -> int:
    """The most CPU threads a call uses: by default POOLKIT_NUM_THREADS, else the usable cores.

    >>> get_num_threads() >= 1
    True
    """
    return thread_pool.limit()
