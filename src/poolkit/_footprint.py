"""What sets a window apart from a plain box: taps that are absent, weights, and heights.

torch.compile traces this module, so it uses nothing but plain Python.
"""

from collections.abc import Sequence
from typing import NamedTuple

# The most elements of a footprint, or of an array of weights or heights.
MOST_FOOTPRINT_TAPS = 2**20


class Footprint(NamedTuple):
    """A window's absent taps, weights and heights.

    Taps are numbered in row-major order of the window's box, and a tap whose weight is 0 is absent.
    """

    # Where each run of taps that are present starts, and where it stops. Empty if no tap is absent, and
    # whenever there are weights.
    runs: tuple[int, ...] = ()
    # One vector with a weight for every tap, or else one vector for each of several pooled axes.
    weights: tuple[tuple[float, ...], ...] = ()
    heights: tuple[float, ...] = ()  # one for every tap

    @property
    def is_by_axis(self) -> bool:
        return len(self.weights) > 1

    def count(self, box: int) -> int:
        """Gives how many taps are present, in a box of this many."""
        if not self.weights:
            return sum(self.runs[1::2]) - sum(self.runs[::2]) if self.runs else box
        count = 1
        for vector in self.weights:
            count *= len(vector) - vector.count(0)
        return count


def runs_of(present: Sequence[object]) -> tuple[int, ...]:
    """Gives the `runs` of the taps that are true."""
    runs: list[int] = []
    for tap, is_present in enumerate([*present, False]):
        if bool(is_present) != len(runs) % 2:
            runs.append(tap)
    return () if runs == [0, len(present)] else tuple(runs)
