"""Counts the calls that reach a switch, by what became of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import get_ident

SERVED = "served"

Counts = Counter[tuple[str, str, str]]

# Each thread adds to keys of its own. So no count is lost without the GIL, and a fork finds no lock held.
_calls: defaultdict[tuple[int, str, str, str], int] = defaultdict(int)
_before_last_enable: Counts = Counter()


def count(library: str, operator: str, outcome: str = SERVED) -> None:
    """Records one call. `library` is the name that it is imported by, and `operator` its own name for it."""
    _calls[get_ident(), library, operator, outcome] += 1


def totals() -> Counts:
    """Returns the counts of all calls since the process began."""
    counts: Counts = Counter()
    for key, number in _calls.copy().items():
        counts[key[1:]] += number
    return counts


def usage() -> Counts:
    """Counts the calls that reached poolkit since the last `enable()`, and what became of them.

    >>> usage()  # doctest: +SKIP
    Counter({('torch', 'max_pool2d', 'served'): 1})

    The result is a `Counter` whose keys are `(library, operator, outcome)`. The outcome is `"served"`, or
    else the reason why the library's own kernel ran. Under a compiler, each trace counts, and not each run.
    """
    return totals() - _before_last_enable


def switched_on(undo: Callable[[], object]) -> AbstractContextManager[object]:
    """Starts `usage()` afresh, and returns the context manager that a library's `enable()` returns.

    `undo` must bring back the state before that call, so that a `with` block leaves on what was on already.
    """
    global _before_last_enable
    _before_last_enable = totals()
    context = ExitStack()
    context.callback(undo)
    return context


@contextmanager
def keeping_usage() -> Iterator[None]:
    """Keeps an `enable()` inside this block from starting `usage()` afresh."""
    global _before_last_enable
    before = _before_last_enable
    try:
        yield
    finally:
        _before_last_enable = before
