"""Estimates how long a stencil's code will be, so that a plan can keep its first call short.

The weights were fitted to compile times.
"""

import functools
import math
from collections.abc import Iterable, Iterator

from poolkit._geometry import ceil_divide
from poolkit._kernels.stencil import Axis, Operand, Stencil
from poolkit._lang import Isa, Type
from poolkit._plan.loop_nest import LoopNest
from poolkit._schedules.cpu import operands

# With this much, a kernel compiles in about half a second on a slow processor.
MOST_CODE = 4000

# For each register that is merged, finished or loaded, and for each loop over taps.
_MERGE, _FINISH, _LOAD, _LOOP = 8, 9, 12, 100

# For each register that is shuffled by an odd distance, if its elements are bytes. Wider ones take less.
_ODD_SHUFFLE = 80

# Moving narrow lanes or odd numbers of channels along a row takes several instructions.
_ALONG_ROW = 1.4


def shorter_stencils(
    isa: Isa, nest: LoopNest, rolled: set[int], axes: int, *, along_row: bool
) -> Iterator[Stencil]:
    """Yields stencils of ever less code: with smaller tiles, and then with loops over the first `axes`."""
    for depth in (operands.TILE_DEPTH, 2, 1):
        stencil = operands.make_stencil(isa, nest, rolled, along_row=along_row, depth=depth)
        yield stencil
    # A reducer that is not splittable may need its taps written out to sort them, and sets its own limit.
    if nest.traits.splittable or rolled:
        for number, dimension in enumerate(nest.dimensions[:axes]):
            if dimension.reduced and number not in rolled:
                rolled = rolled | {number}
                yield operands.make_stencil(isa, nest, rolled, along_row=along_row)


def tile_code_size(isa: Isa, stencil: Stencil, pixels: int, channels: int) -> int:
    lanes, reducer, sources = pixels * channels, stencil.reducer, stencil.operands[: stencil.sources]
    axes = [axis for axis in stencil.axes if axis.spec and not axis.rolled]
    results, read = math.prod(map(_results, axes)), [*map(_sources, axes)]
    registers = functools.partial(_registers, isa, lanes)

    def shuffle(step: int, element: Type) -> int:
        if step == 1 or pixels == 1:
            return 0
        return _ODD_SHUFFLE // min(element.size, 4) if (channels * step).bit_count() > 1 else step

    folds = reducer.traits.merges_per_tap or math.prod(axis.window.size for axis in axes)
    merges = folds * math.prod(axis.tile * axis.window.size for axis in axes)
    row = stencil.axes[-2]
    if reducer.traits.separable:
        # A tile's results share what the inner axes fold.
        merges = sum(
            math.prod([*read[:number], _merges(axis), *map(_results, axes[number + 1 :])])
            for number, axis in enumerate(axes)
        )
        if pixels > 1 and row.source_step > 1 and row.window.dilation == len(reducer.state) == 1:
            # Rows are merged before they are picked apart.
            read[-1] = min(read[-1], row.source_step + 1)
            merges = math.prod(read)
    loads = math.prod(read) * sum(_loads(each, lanes, channels) for each in sources)
    stored = [each.type for each in stencil.operands[stencil.sources :]]
    loops = folds * sum(axis.rolled * (3 if axis.transposed else 1) for axis in stencil.axes)
    size = (
        _MERGE * merges * registers(reducer.state)
        + (_LOAD + shuffle(row.source_step, sources[0].type)) * loads
        + results
        * registers(stored)
        * (_FINISH * (4 if reducer.traits.gives_indices else 1) + shuffle(row.result_step, stored[0]))
        + results * (_FINISH * registers(reducer.state) + _LOOP * loops)
    )
    if pixels == 1 or (sources[0].type.size > 2 and channels.bit_count() == 1):
        return size
    weight = _ALONG_ROW
    # Moving lanes costs most between comparisons of 16-bit floats.
    if sources[0].type.is_half and reducer.traits.needs_bounds and len(reducer.state) > 1:
        weight += (row.source_step > 1) / 2 + (len(axes) > 2 and row.window.dilation > 1)
    return int(size * weight)


def doubling_code_size(isa: Isa, stencil: Stencil, pixels: int, channels: int) -> int:
    """Estimates the code for a tile of `DoubledRow`s, which also computes most of the previous vector."""
    (*leading, row, _), lanes, state = stencil.axes, pixels * channels, stencil.reducer.state
    axes, width = [axis for axis in leading if axis.spec and not axis.rolled], row.window.size
    results, taps = math.prod(map(_results, axes)), math.prod(axis.window.size for axis in axes)
    sources = stencil.operands[: stencil.sources]
    loads = math.prod(map(_sources, axes)) * sum(_loads(each, lanes, channels) for each in sources)
    # Past the second, the fields of a lone element are mostly known.
    across = _LOAD * loads + _MERGE * results * (taps - 1) * _registers(isa, lanes, state[:2])
    along = _MERGE * (width.bit_length() + width.bit_count() - 2) + _FINISH
    size = 2 * row.source_step * across + results * along * _registers(isa, lanes, state)
    return size if channels.bit_count() == 1 else int(size * _ALONG_ROW)


def _registers(isa: Isa, lanes: int, types: Iterable[Type]) -> int:
    return sum(ceil_divide(lanes * each.size, isa.vector_bytes) for each in types)


def _merges(axis: Axis) -> int:
    """Counts a tile's merges along an axis. Neighbours at stride 1 share some."""
    size = axis.window.size
    return min(axis.tile * (size - 1), size + 2 * axis.tile) if axis.window.stride == 1 else axis.tile * size


def _loads(operand: Operand, lanes: int, channels: int) -> int:
    if operand.chunk <= 1:
        # Lanes that are loaded one by one need no shuffles, and so are short to compile.
        return ceil_divide(lanes * operand.chunk, 2)
    along, across = operand.spacing or (channels, 1)
    return ceil_divide(max(lanes * abs(along) // channels, lanes * abs(across)), operand.chunk)


def _results(axis: Axis) -> int:
    return axis.tile * axis.result_step


def _sources(axis: Axis) -> int:
    return len({offset for result in range(_results(axis)) for _, offset in axis.taps(result)})
