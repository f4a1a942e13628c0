"""How many CPU threads a call may use."""

from poolkit._api.scalars import integer
from poolkit._runtime import thread_pool


def set_num_threads(n: int) -> None:
    """Lets each later call use at most `n` CPU threads. Results do not depend on the number.

    >>> set_num_threads(get_num_threads())
    """
    thread_pool.set_limit(integer("n", n, least=1))


def get_num_threads() -> int:
    """Returns the most CPU threads that a call uses.

    >>> get_num_threads() >= 1
    True

    The default is `POOLKIT_NUM_THREADS` if that is set, and otherwise the number of usable cores.
    """
    return thread_pool.limit()
