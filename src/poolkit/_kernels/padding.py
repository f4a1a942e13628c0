"""What a kernel reads in place of a position that lies outside its array."""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit._boundary import nearby_source, source_of
from poolkit._lang import Condition, Parameter, Value, maximum, minimum, select


class Padding(NamedTuple):
    """The boundary of one pooled axis."""

    mode: str
    is_near: bool  # No position lies a whole extent outside, so none needs a division.
    extent: Parameter
    rank: int
    numbers: tuple[Parameter, ...]  # what each source holds there, if the mode is "number"

    def holds(self, position: Value, *, may_precede: bool = True, may_follow: bool = True) -> Condition:
        """Whether a position lies inside the axis. The caller may know an end that it cannot pass."""
        extent = self.extent.get(position.type)
        return (not may_precede or position >= 0) & (not may_follow or position < extent)

    def source(self, position: Value, *, may_precede: bool = True, may_follow: bool = True) -> Value:
        """Returns the position to read in place of this one. For a skip or a number, it is the nearest."""
        extent = self.extent.get(position.type)
        found: Value = position
        if self.mode in ("skip", "number", "edge"):
            found = maximum(found, 0) if may_precede else found
            return minimum(found, extent - 1) if may_follow else found
        if not (may_precede or may_follow):
            return position
        if not self.is_near:
            found = source_of(position, extent, self.mode, select)
        elif self.mode == "wrap":
            found = position + select(position < 0, extent, select(position < extent, 0 * extent, -extent))
        else:
            found = nearby_source(position, extent - 1, self.mode, maximum, minimum)
        return found


def filled(loaded: Value, operand: int, places: Sequence[tuple[Padding, Condition]]) -> Value:
    """Puts a number in place of what was loaded, unless its position lies inside along each of these axes.

    In a corner, the number of the last pooled axis holds, as it does for `numpy.pad`.
    """
    for padding, is_inside in sorted(places, key=lambda place: place[0].rank):
        if padding.numbers:
            loaded = select(is_inside, loaded, padding.numbers[operand].get())
    return loaded
