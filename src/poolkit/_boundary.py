"""Maps positions in the padding to the elements they repeat, for arrays and traced values alike."""

from collections.abc import Callable, Sequence
from typing import Any

# What padding holds: nothing ("skip"), copies of elements as `numpy.pad` makes them, or a number.
Boundary = str | int | float

MODES = ("skip", "reflect", "symmetric", "edge", "wrap")

# The modes whose padding repeats elements from the same end of the axis.
NEARBY = ("reflect", "symmetric", "edge")

# A library's `where(condition, if_true, if_false)`.
Where = Callable[[Any, Any, Any], Any]


def mode_of(boundary: Boundary) -> str:
    return boundary if isinstance(boundary, str) else "number"


def source_of(position: Any, extent: Any, mode: str, where: Where) -> Any:
    """Returns the position within the axis that is read in place of this one, or -1 if there is none."""
    is_before = position < 0
    if mode == "edge":
        return where(is_before, 0, where(position < extent, position, extent - 1))
    if mode in ("skip", "number"):
        return where(is_before | (position >= extent), -1, position)
    # Only "reflect" leaves out the end itself. Mirroring first keeps the remainders' operands positive.
    gap = int(mode == "reflect")
    mirrored = where(is_before, gap - 1 - position, position)
    if mode == "wrap":
        return where(is_before, extent - 1 - mirrored % extent, mirrored % extent)
    # The last term gives a lone element a period too.
    period = 2 * (extent - gap) + gap // extent
    phase = mirrored % period
    return where(phase < extent, phase, period + (gap - 1) - phase)


def nearby_source(position: Any, last: Any, mode: str, maximum: Any, minimum: Any) -> Any:
    """Computes `source_of` without a division.

    The mode must be in `NEARBY`, and the position less than an extent outside the axis.
    """
    if mode == "edge":
        return minimum(maximum(position, 0), last)
    gap = int(mode == "symmetric")
    return minimum(maximum(position, -gap - position), 2 * last + gap - position)


def index_of_source(
    positions: Sequence[Any], extents: Sequence[Any], modes: Sequence[str], where: Where
) -> Any:
    """Applies `source_of` to several axes, and returns a row-major index, or -1."""
    index = source_of(positions[0], extents[0], modes[0], where)
    for position, extent, mode in zip(positions[1:], extents[1:], modes[1:], strict=True):
        source = source_of(position, extent, mode, where)
        index = where((index < 0) | (source < 0), -1, index * extent + source)
    return index


def index_in_source(
    index: Any, box: Sequence[tuple[Any, Any]], extents: Sequence[Any], modes: Sequence[str], where: Where
) -> Any:
    """Converts an index into a box of the padded array to an index into the source.

    `box` holds a start and a length for each axis.
    """
    rest, positions = where(index < 0, 0, index), []
    for start, length in reversed(box):
        positions.append(rest % length + start)
        rest = rest // length
    return where(index < 0, -1, index_of_source(positions[::-1], extents, modes, where))
