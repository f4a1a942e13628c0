"""Translates SciPy's size, footprint, mode, origin and axes to poolkit's window, padding and boundary.

Where programs match on the wording of SciPy's message, ours contains the same phrase.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._api.arrays import any_array
from poolkit._api.scalars import check_constant, check_length, constant, integer, is_sequence
from poolkit._arrays import Array
from poolkit._backends.extras import computed, refuse_unit, warn
from poolkit._backends.stored import loaded
from poolkit._geometry import LARGEST_INTEGER, product
from poolkit.ndimage._errors import AxisError

Modes = str | Sequence[str]

# A NumPy array with one element per tap of a window: a footprint, weights or heights.
Table = np.ndarray[Any, Any]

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
    """A window along one axis. It starts `before` elements ahead of its result."""

    axis: int
    size: int
    before: int
    boundary: str | None

    @property
    def after(self) -> int:
        return self.size - 1 - self.before


class Window(NamedTuple):
    """The sides that are longer than one element, by ascending axis, and the footprint if it is no box."""

    sides: Sequence[Side]
    footprint: Table | None = None

    @property
    def taps(self) -> int:
        if self.footprint is None:
            return product([side.size for side in self.sides])
        return int(np.count_nonzero(self.footprint))

    @property
    def reads_cval(self) -> bool:
        return any(side.boundary is None for side in self.sides)

    def fitted(self, table: Table) -> Table:
        """Reshapes a table to have one axis for each axis that `pool` pools."""
        return table.reshape([side.size for side in self.sides] or 1)

    def pool(self, function: Callable[..., Array], x: Array, edge: float | str, **options: Any) -> Array:
        """Calls a pooling function for a result of `x`'s shape. `edge` is the boundary for `cval`."""
        if not self.sides:
            # Pooling needs an axis, and `x` may have none.
            return Window([Side(x.ndim, 1, 0, "skip")]).pool(function, x[..., None], edge, **options)[..., 0]
        return function(
            x,
            tuple([side.size for side in self.sides]) if self.footprint is None else self.footprint,
            1,
            tuple([(side.before, side.after) for side in self.sides]),
            axes=tuple([side.axis for side in self.sides]),
            boundary=tuple([side.boundary or edge for side in self.sides]),
            **options,
        )


class Placement(NamedTuple):
    """SciPy's `axes`, `origin` and `mode`, with one entry for each filtered axis in the caller's order."""

    rank: int
    axes: Sequence[int]
    origins: Sequence[Any]
    modes: Sequence[Any]
    has_one_mode: bool

    def mirrored(self, sizes: Sequence[int]) -> "Placement":
        """Returns the placement of a window of these sizes once it is flipped, as in a convolution."""
        shifts = [(size - 1) // 2 - size // 2 for size in sizes]  # -1 where a size is even
        return self._replace(origins=[shift - _origin(self.origins[n]) for n, shift in enumerate(shifts)])

    def box(self, sizes: Sequence[Any]) -> Window:
        """Acts like `along` for the separable filters, which disregard the origin of an axis of size 1."""
        origins = [0 if _is_one(size) else self.origins[n] for n, size in enumerate(sizes)]
        return self._replace(origins=origins).along(sizes)

    def along(self, sizes: Sequence[Any]) -> Window:
        """Returns a box whose sizes go with the axes in the order in which the caller named them."""
        sides = [_side(*each) for each in zip(self.axes, sizes, self.origins, self.modes, strict=True)]
        ascending = [sides[self.axes.index(axis)] for axis in sorted(self.axes)]
        return Window([side for side in ascending if not _is_one(side.size)])

    def of_table(self, sizes: Sequence[Any], footprint: Table | None = None) -> Window:
        """Returns the window of a table.

        SciPy lays a table's axes in the input's order, and the origins too if all axes are filtered.
        """
        places = [sorted(self.axes).index(axis) for axis in self.axes]
        origins = [self.origins[place] for place in places] if len(places) == self.rank else self.origins
        window = self._replace(origins=origins).along([sizes[place] for place in places])
        if footprint is None or footprint.all():
            return window
        self.check_one_mode("a footprint that is no box")
        return window._replace(footprint=window.fitted(footprint))

    def flat(self, size: Any, footprint: Table | None) -> Window:
        """Returns the window of a minimum or maximum, for which SciPy takes a full footprint as a size."""
        if footprint is None:
            return self.box(self.sizes(size))
        return self.box(footprint.shape) if footprint.all() else self.of_table(footprint.shape, footprint)

    def check_one_mode(self, what: str) -> None:
        if not self.has_one_mode:
            raise ValueError(f"mode is a sequence, but {what} takes one mode for all axes; give a string")

    def per_axis(self, name: str, value: Any) -> Sequence[Any]:
        return _per_axis(name, value, len(self.axes))

    def sizes(self, size: Any) -> Sequence[int]:
        """Parses `size` as the separable filters do, which drop a fraction, and skip an axis below 2."""
        return [_whole(each) for each in self.per_axis("size", size)]

    def table(self, name: str, value: Any) -> Table:
        """Parses a footprint, weights or a structure, which must have one axis for each filtered axis."""
        refuse_unit(name, value)
        table = constant_table(name, value)
        if table.ndim != len(self.axes):
            raise ValueError(
                f"{name} has shape {table.shape}, but {name}.ndim ({table.ndim}) must match len(axes) "
                f"({len(self.axes)}), as a sequence argument must have length equal to input rank"
            )
        if table.size == 0:
            raise ValueError(f"{name} has shape {table.shape}; give it at least one element")
        return table

    def footprint(self, size: Any, footprint: Any) -> Table | None:
        """Returns the footprint as a bool array, or None if the caller gave only a size."""
        if footprint is None:
            if size is None:
                raise ValueError("size and footprint are both None; give one of them")
            return None
        if size is not None:
            warn("ignoring size because footprint is set; give only one of them")
        taps = self.table("footprint", footprint).astype(bool, copy=False)
        if not taps.any():
            raise ValueError("footprint has no true element; give it at least one")
        return taps


def placement(rank: int, axes: Any, origin: Any, mode: Any) -> Placement:
    numbers = list(range(rank)) if axes is None else _axes(rank, axes)
    origins, modes = _per_axis("origin", origin, len(numbers)), _per_axis("mode", mode, len(numbers))
    return Placement(rank, numbers, origins, modes, isinstance(mode, str))


def placement_along(rank: int, axis: Any, origin: Any, mode: Any) -> Placement:
    return Placement(rank, [_axis("axis", rank, axis)], [origin], [mode], True)


def constant_table(name: str, value: Any) -> Table:
    """Copies the caller's list, or concrete array of any library, into a NumPy array."""
    table = (
        value.copy()
        if type(value) is np.ndarray
        else _on_the_host(name, computed(name, loaded(any_array(name, value).array)))
    )
    if table.dtype.kind not in "biufc" and table.dtype.name != "bfloat16":
        raise TypeError(f"{name} has dtype {table.dtype}; use numbers")
    return table


def _on_the_host(name: str, array: Array) -> Table:
    check_constant(name, array)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return np.array(array.tolist()).reshape(array.shape)
    return np.array(array.get() if hasattr(array, "get") else array)


def is_static(number: Any) -> bool:
    """Whether it is a plain integer, and not one that a traced program works out from its input's shape."""
    return type(number) is int


def static_real(name: str, value: Any) -> float:
    """Parses a number that sets a window's weights or a filter's steps, which a trace cannot follow."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor) and torch.jit.is_tracing():
        raise TypeError(f"{name} is a tensor, whose value the trace would freeze; pass a Python number")
    return constant(name, value)


def _is_one(size: Any) -> bool:
    return is_static(size) and size == 1


def _side(axis: int, given: Any, origin: Any, mode: Any) -> Side:
    size, shift = integer("size", given, least=1), _origin(origin)
    if not is_static(shift) or shift != 0:
        integer("origin", shift, least=-(size // 2), most=(size - 1) // 2)
    if not isinstance(mode, str) or mode not in _BOUNDARIES:
        raise ValueError(f"mode is {mode!r}; use one of {tuple(_BOUNDARIES)}")
    return Side(axis, size, size // 2 + shift, _BOUNDARIES[mode])


def _origin(origin: Any) -> int:
    return integer("origin", origin, least=-LARGEST_INTEGER)


def _axes(rank: int, axes: Any) -> list[int]:
    given = _entries("axes", axes)
    numbers = [_axis("axes", rank, axis) for axis in ([axes] if given is None else given)]
    if len(set(numbers)) != len(numbers):
        raise ValueError(f"axes is {axes!r}, but axes must be unique")
    return numbers


def _axis(name: str, rank: int, axis: Any) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{name} has the value {axis!r}, which cannot be interpreted as an integer")
    number = integer(name, axis, least=-LARGEST_INTEGER)
    if not -rank <= number < rank:
        raise AxisError(f"{name} has the value {number}, which is out of range for an input of {rank} axes")
    return number % rank


def _entries(name: str, value: Any) -> list[Any] | None:
    """Returns the entries of any iterable, or None for a single value."""
    if is_sequence(value):
        check_length(name, value)
        return list(value)
    is_single = value is None or isinstance(value, (int, float, str)) or hasattr(value, "ndim")
    return None if is_single or not isinstance(value, Iterable) else list(value)


def _per_axis(name: str, value: Any, count: int) -> Sequence[Any]:
    entries = _entries(name, value)
    if entries is not None and len(entries) != count:
        raise ValueError(
            f"{name} {value!r} has {len(entries)} entries for {count} filtered axes; "
            "a sequence argument must have length equal to input rank, or to that of axes"
        )
    return [value] * count if entries is None else entries


def _whole(size: Any) -> int:
    if isinstance(size, (bool, np.bool_)):
        return 1
    if isinstance(size, float) or "float" in str(getattr(size, "dtype", "")):
        number = static_real("size", size)
        if not abs(number) < math.inf:
            raise ValueError(f"size has the value {size!r}; use 1 or more")
        size = int(number)
    whole = integer("size", size, least=-LARGEST_INTEGER)
    return max(whole, 1) if is_static(whole) else whole
