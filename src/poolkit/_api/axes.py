"""Which axes are pooled, and the arguments that hold one value for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._api.scalars import check_elements, check_length, integer, is_sequence
from poolkit._geometry import Shape, with_extents
from poolkit._ops.depth_space import PACKED_CHANNELS

Integers = int | Sequence[int]

PACKED_LAYOUT = "NCHW_VECT_C"
# Time passes through an image's axes. Beside D, H and W it is refused, since video networks pool it.
_POOLED_FAMILIES = ("DHW", "TZYX", "L")


class PooledAxes(NamedTuple):
    """The pooled axes in the caller's order. They are `implied` when neither layout nor axes was given."""

    axes: tuple[int, ...]
    implied: bool

    @property
    def ascending(self) -> tuple[int, ...]:
        return tuple(sorted(self.axes))

    def entries(self, name: str, value: Any, *, neutral: int | None = None) -> list[Any]:
        """Expands an argument to one entry for each pooled axis, in ascending order of the axes.

        Beyond two implied axes a single value is ambiguous, and is refused unless it is `neutral`.
        """
        count = len(self.axes)
        if not is_sequence(value):
            if self.implied and count > 2 and value != neutral:
                raise ValueError(
                    f"{name} is {value!r}, but the array has {count} axes and nothing says which to pool; "
                    f'give layout (such as "HWC") or axes, or one {name} per axis'
                )
            return [value] * count
        if len(value) != count:
            hint = ", or give layout or axes" if self.implied else ""
            raise ValueError(
                f"{name} {value!r} has {len(value)} entries for {count} pooled axes; give one per axis{hint}"
            )
        return [value[self.axes.index(axis)] for axis in self.ascending]

    def positive(self, name: str, value: Any, *, neutral: int | None = None) -> list[int]:
        return [integer(name, entry, least=1) for entry in self.entries(name, value, neutral=neutral)]

    def check_indexable(self) -> None:
        if self.implied and len(self.axes) > 2:
            raise ValueError(
                f"indices count positions among the pooled axes, and the array has {len(self.axes)} axes; "
                "give layout or axes"
            )

    def size(self, size: Any, name: str, shape: Shape) -> Shape:
        """Returns the pooled extents in `size`.

        It may also be a whole shape, which must agree with the array `name` on the other axes.
        """
        extents = self._extents(size, name, shape)
        check_elements("size", size, with_extents(shape, self.ascending, extents))
        return extents

    def _extents(self, size: Any, name: str, shape: Shape) -> Shape:
        if not is_sequence(size) or len(size) != len(shape) or len(shape) == len(self.axes):
            return tuple(self.positive("size", size))
        for axis in range(len(shape)):
            if axis not in self.axes and integer("size", size[axis], least=0) != shape[axis]:
                raise ValueError(
                    f"size {size!r} differs from {name}'s shape {shape} on axis {axis}, which is not pooled; "
                    "give the shape of the array that was pooled"
                )
        return tuple([integer("size", size[axis], least=1) for axis in self.ascending])


def pooled_axes(shape: Shape, layout: Any, axes: Any) -> PooledAxes:
    rank = len(shape)
    if layout is not None and axes is not None:
        raise ValueError(f"layout {layout!r} and axes {axes!r} are both given; give one of them")
    if rank == 0:
        raise ValueError("the array's shape is (), so it has no axis to pool; give it at least one")
    if layout is not None:
        letters = layout_letters(shape, layout)
        return PooledAxes(tuple([axis for axis in range(rank) if letters[axis] not in "NCT"]), False)
    if axes is None:
        return PooledAxes(tuple(range(rank)), True)
    given = axes if is_sequence(axes) else [axes]
    check_length("axes", given)
    numbers = tuple([integer("axes", axis, least=-rank, most=rank - 1) % rank for axis in given])
    if not numbers or len(set(numbers)) != len(numbers):
        raise ValueError(f"axes is {axes!r}; name at least one axis, and none twice")
    return PooledAxes(numbers, False)


def layout_letters(shape: Shape, layout: Any) -> str:
    """Checks a layout against a shape, and returns it in capitals, one letter for each axis."""
    if not isinstance(layout, str):
        raise TypeError(f'layout is {layout!r}; use a string such as "NCHW"')
    letters = layout.upper()
    if letters == PACKED_LAYOUT:
        if len(shape) != 5 or shape[4] != PACKED_CHANNELS:
            raise ValueError(f"layout {layout!r} does not fit shape {shape}; reshape it to (N, C/4, H, W, 4)")
        return "NCHWC"
    pooled = letters.replace("N", "").replace("C", "")
    for family in _POOLED_FAMILIES:
        if pooled.strip("T") and set(pooled) <= set(family) and len(set(letters)) == len(letters):
            break
    else:
        raise ValueError(
            f"layout is {layout!r}; use N and C for the axes that pass through and D, H, W "
            "(or Z, Y, X; or L) for the pooled ones, each at most once, or give axes instead; "
            "T passes through beside Z, Y and X"
        )
    if len(letters) != len(shape):
        raise ValueError(f"layout {layout!r} does not fit shape {shape}; give one letter per axis")
    return letters
