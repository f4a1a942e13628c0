"""From SciPy's size, footprint, mode, origin and axes to poolkit's window, padding and boundary."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._api.arrays import any_array
from poolkit._api.axes import pooled_axes
from poolkit._api.scalars import integer, is_sequence, real
from poolkit._geometry import Shape

Modes = str | Sequence[str]

# SciPy's "reflect" repeats the edge and NumPy's does not. None stands for `cval`.
_BOUNDARIES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": None,
    "grid-constant": None,
}


class Side(NamedTuple):
    """A box along one axis."""

    axis: int
    size: int
    before: int
    boundary: str | None


class Box(NamedTuple):
    """It lists only the sides that are longer than one element."""

    sides: list[Side]

    @property
    def taps(self) -> int:
        return math.prod([side.size for side in self.sides])

    @property
    def reads_cval(self) -> bool:
        return any(side.boundary is None for side in self.sides)

    def arguments(self, cval: float) -> dict[str, Any]:
        return {
            "window": tuple([side.size for side in self.sides]),
            "stride": 1,
            "padding": tuple([(side.before, side.size - 1 - side.before) for side in self.sides]),
            "axes": tuple([side.axis for side in self.sides]),
            "boundary": tuple([side.boundary or cval for side in self.sides]),
        }


def box_along(shape: Shape, size: Any, axis: Any, mode: Any, origin: Any) -> Box:
    number = integer("axis", axis, least=-len(shape), most=len(shape) - 1) % len(shape)
    return _box([number], [size], [origin], [mode])


def separable_box(shape: Shape, size: Any, footprint: Any, mode: Any, origin: Any, axes: Any) -> Box:
    """SciPy's extremes and means drop a size's fraction, and leave out an axis whose size is 0 or 1."""
    filtered = _axes(shape, axes)
    sizes = [_whole(each) for each in _sizes(size, footprint, filtered)]
    origins = [each if sizes[n] > 1 else 0 for n, each in enumerate(_per_axis("origin", origin, filtered))]
    return _box(filtered, sizes, origins, _per_axis("mode", mode, filtered))


def box_of_ranks(shape: Shape, size: Any, footprint: Any, mode: Any, origin: Any, axes: Any) -> Box:
    """SciPy's rank filters read sizes in the array's order of axes, and origins too if all are named."""
    filtered = _axes(shape, axes)
    places = [sorted(filtered).index(axis) for axis in filtered]
    sizes, origins = _sizes(size, footprint, filtered), _per_axis("origin", origin, filtered)
    if len(filtered) == len(shape):
        origins = [origins[place] for place in places]
    return _box(filtered, [sizes[place] for place in places], origins, _per_axis("mode", mode, filtered))


def _box(axes: Sequence[int], sizes: Sequence[Any], origins: Sequence[Any], modes: Sequence[Any]) -> Box:
    sides = []
    for axis, given, origin, mode in zip(axes, sizes, origins, modes, strict=True):
        size = integer("size", given, least=1)
        before = size // 2 + integer("origin", origin, least=-(size // 2), most=(size - 1) // 2)
        if not isinstance(mode, str) or mode not in _BOUNDARIES:
            raise ValueError(f"mode is {mode!r}; use one of {tuple(_BOUNDARIES)}")
        if size > 1:
            sides.append(Side(axis, size, before, _BOUNDARIES[mode]))
    return Box(sides)


def _axes(shape: Shape, axes: Any) -> Sequence[int]:
    if axes is None:
        return range(len(shape))
    return () if is_sequence(axes) and len(axes) == 0 else pooled_axes(shape, None, axes).axes


def _per_axis(name: str, value: Any, axes: Sequence[int]) -> Sequence[Any]:
    if not is_sequence(value):
        return [value] * len(axes)
    if len(value) != len(axes):
        raise ValueError(
            f"{name} {value!r} has {len(value)} entries for {len(axes)} filtered axes; give one per axis"
        )
    return list(value)


def _sizes(size: Any, footprint: Any, axes: Sequence[int]) -> Sequence[Any]:
    if footprint is None:
        if size is None:
            raise ValueError("size and footprint are both None; give one of them")
        return _per_axis("size", size, axes)
    if size is not None:
        warnings.warn("size has no effect, since footprint is given too", stacklevel=4)
    given = any_array("footprint", footprint)
    if len(given.shape) != len(axes):
        raise ValueError(
            f"footprint has shape {given.shape}; give it {len(axes)} axes, one per filtered axis"
        )
    if 0 in given.shape or not given.array.all():
        raise ValueError("footprint is not a full box, the only shape that poolkit filters with; give size")
    return given.shape


def _whole(size: Any) -> int:
    number = real("size", size)
    if not 0 <= number < math.inf:
        raise ValueError(f"size has the value {size!r}; use 1 or more")
    return max(int(number), 1)
