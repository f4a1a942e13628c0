"""Networks of minima and maxima that sort keys, or pick one rank in each of several overlapping windows."""

import functools
from collections.abc import Mapping, Sequence

from poolkit._kernels.comparators import greater, lesser
from poolkit._kernels.reducer import State
from poolkit._lang import Value

# Where an element lies, along each axis.
Spot = tuple[int, ...]


def merge_sorted(first: State, second: State) -> State:
    """Merges two sorted sequences of any lengths, by Batcher's odd-even network."""
    if not (first and second):
        return first + second
    if len(first) == len(second) == 1:
        return lesser(*first, *second), greater(*first, *second)
    evens, odds = merge_sorted(first[::2], second[::2]), merge_sorted(first[1::2], second[1::2])
    pairs = [merge_sorted((odd,), (even,)) for odd, even in zip(odds, evens[1:], strict=False)]
    return (
        evens[0],
        *(each for pair in pairs for each in pair),
        *odds[len(pairs) :],
        *evens[len(pairs) + 1 :],
    )


def sort_keys(keys: State) -> State:
    middle = len(keys) // 2
    return merge_sorted(sort_keys(keys[:middle]), sort_keys(keys[middle:])) if middle else keys


def select_in_windows(
    keys: Mapping[Spot, Value], windows: Sequence[frozenset[Spot]], rank: int, count: int
) -> list[State]:
    """Gives each window's `count` keys from `rank` on. The windows are equally large.

    What all the windows hold is sorted once. Then each half of them merges in what only that half shares, and
    so on down to single windows, so neighbours should be adjacent in the list. At each step, keys are dropped
    that lie too low or too high to reach the wanted ranks, whatever is still to come.
    """

    def narrow(
        group: Sequence[frozenset[Spot]], seen: frozenset[Spot], kept: State, dropped: int
    ) -> list[State]:
        shared = functools.reduce(frozenset.intersection, group)
        merged = merge_sorted(kept, sort_keys(tuple(keys[spot] for spot in sorted(shared - seen))))
        lowest = max(rank - (len(group[0]) - len(shared)), 0)
        kept = merged[lowest - dropped : rank + count - dropped]
        if len(group) == 1:
            return [kept]
        middle = len(group) // 2
        return narrow(group[:middle], shared, kept, lowest) + narrow(group[middle:], shared, kept, lowest)

    return narrow(windows, frozenset(), (), 0)
