"""Quicker code for a stencil's usual tiles, and a fallback for the rest.

if tile meets no padding along the leading axes:
    sweep(tile), with no bounds or masks, and as if there were no NaN
if it does meet padding, or held a NaN:
    sweep(tile), by code that assumes nothing

With few channels or short rows, bounds and masks take as long as the arithmetic. And on x86, a maximum that
keeps NaN takes three instructions in place of one.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.no_nan import AssumeNoNaN, NaNDetector
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import first_group, groups_of
from poolkit._lang import MASK, Condition, Isa, Value, Variable, borrowed_stack, constant, unless, when
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.cpu.code_size import MOST_CODE

# Above this overlap, the cheaper merges of values alone save more than watching for a NaN costs.
_NO_NAN_OVERLAP = 4

# Padding is left to the fallback if `_LEAST_INSIDE` of the tiles meet none. From `_MOSTLY_INSIDE` on, the
# fallback hardly matters, and can do without tiles.
_LEAST_INSIDE, _MOSTLY_INSIDE = 0.5, 0.85

# A fallback may lengthen the code to this multiple of `MOST_CODE`. AVX-512's masks make a merge shorter.
_GROWTH, _GROWTH_WITH_MASKS = 1.25, 1.5


class Speculation(NamedTuple):
    inside: tuple[int, ...]  # the axes along which the quick code meets no padding
    no_nan: bool
    fallback: Literal["tiled", "untiled", "rolled"]  # each is shorter and slower than the last

    def careful(self, stencil: Stencil, leading: int) -> Stencil:
        if self.fallback != "rolled":
            return stencil if self.fallback == "tiled" else stencil.untiled()
        rolled = [axis._replace(tile=1, rolled=bool(axis.spec)) for axis in stencil.axes[:leading]]
        return stencil._replace(axes=(*rolled, *stencil.axes[leading:]))

    def trace(
        self,
        stencil: Stencil,
        tiles: Sequence[Value],
        lanes: int,
        sweep: Callable[[Stencil, Sequence[Value]], None],
    ) -> None:
        axes = tuple(axis._replace(inside=number in self.inside) for number, axis in enumerate(stencil.axes))
        is_done = Variable(constant(MASK, 0))
        for _ in when(self._is_inside(stencil, tiles)):
            detector = NaNDetector(stencil.reducer.state[0], lanes) if self.no_nan else None
            reducer = AssumeNoNaN(stencil.reducer, detector) if detector else stencil.reducer
            with borrowed_stack():
                sweep(stencil._replace(axes=axes, reducer=reducer), tiles)
            is_done.set(~detector.suspects_nan() if detector else 1)
        for _ in unless(is_done.get()):
            for groups in [tiles] if self.fallback == "tiled" else groups_of(stencil, tiles):
                sweep(self.careful(stencil, len(tiles)), groups)

    def _is_inside(self, stencil: Stencil, tiles: Sequence[Value]) -> Condition:
        is_inside: Condition = True
        for number in self.inside:
            axis, first = stencil.axes[number], first_group(stencil, number, tiles[number])
            left, right = axis.margins(complete=stencil.reducer.traits.has_scale)
            is_inside = (first >= left) & (first <= axis.groups.get() - (axis.tile + right)) & is_inside
        return is_inside


def choose(
    isa: Isa, nest: LoopNest, stencil: Stencil, leading: int, code_size: Callable[[Stencil], int]
) -> Speculation | None:
    """Returns the speculation that pays for a stencil with this many `leading` axes.

    It is None if there is none, or its code would be too long.
    """
    reducer, inside, share = nest.reducer, [], 1.0
    for number, axis in enumerate(stencil.axes[:leading]):
        margins = axis.margins(complete=reducer.traits.has_scale) if axis.spec and not axis.rolled else (0, 0)
        if any(margins):
            tiles = ceil_divide(axis.groups.argument, axis.tile)
            share *= max(1 - sum(ceil_divide(margin, axis.tile) for margin in margins) / tiles, 0)
            inside.append(number)

    # Only x86 is slow to keep a NaN.
    least_overlap = _NO_NAN_OVERLAP if reducer.traits.commutes else 1
    no_nan = isa.family == "x86" and reducer.traits.has_nnan_merge and nest.overlap > least_overlap
    candidates = []
    # Other reducers pay little for padding: an extreme only reads the nearest element again.
    if inside and share >= _LEAST_INSIDE and (nest.transposed or reducer.traits.needs_bounds):
        candidates.append(
            Speculation(tuple(inside), no_nan, "tiled" if share < _MOSTLY_INSIDE else "untiled")
        )
    if inside and share >= _MOSTLY_INSIDE and reducer.traits.is_sequential and nest.sources == 1:
        # Most fields of a lone element's state are known, unless it may be padding.
        candidates.append(Speculation(tuple(inside), no_nan, "rolled"))
    if no_nan:
        # Data may well have NaNs, but hardly where taps are wanted, which is mostly in training.
        candidates.append(Speculation((), True, "untiled" if reducer.traits.commutes else "rolled"))
    most = MOST_CODE * (_GROWTH_WITH_MASKS if isa.masks_arithmetic else _GROWTH)
    fitting = (
        each for each in candidates if code_size(stencil) + code_size(each.careful(stencil, leading)) <= most
    )
    return next(fitting, None)
