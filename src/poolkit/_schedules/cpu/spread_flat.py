"""The gradient of a max pool at stride 1, computed on flattened arrays.

A tap never names padding, so a window is harmless beyond the end of its row or plane. The arrays can thus be
taken as flat, with every lane in use however short their rows. Where the gradient's planes are smaller than
the result's, the first pass goes row by row, and fills each row up with windows that chose nothing.

    for run in flat elements:
        for axis in pooled axes:    # from buffer to buffer, with the margins that the next axes need
            for element in run:
                sums[element] = fold(sums[element + before - tap * step] for tap in axis)
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from poolkit._frozen import frozen
from poolkit._geometry import ceil_divide, dense_strides
from poolkit._kernels.buffers import Buffer, capacity
from poolkit._kernels.grid import Grid
from poolkit._kernels.reducer import OutputVector, State
from poolkit._kernels.reductions import merge_in_loop
from poolkit._kernels.winners import WinnersGradient, WinningRowsGradient
from poolkit._lang import (
    CACHE_LINE,
    INT64,
    Condition,
    Integer,
    Parameter,
    Pointer,
    Type,
    Value,
    Variable,
    array,
    clamp,
    constant,
    local,
    loop,
    maximum,
    minimum,
    select,
    splat,
    unless,
    unsigned,
    when,
)
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.nontemporal import wants_nontemporal
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._schedules.cpu.operands import is_packed

GRADIENT, TAPS, RESULT = range(3)

# With more taps along all the axes together, scattering each gradient to its winner is cheaper. Scattering is
# quickest across channels.
_MOST_TAPS, _MOST_TAPS_ACROSS_CHANNELS = 28, 18

# With AVX-512's masks, a stencil is as quick for windows this small, if the last axis fills its vectors.
_FEW_TAPS = 9

# Going row by row is slower, and so pays for fewer windows.
_FEW_TAPS_BY_ROWS, _MOST_TAPS_BY_ROWS = 4, 14

# Enough that an addition seldom waits for the last.
_VECTORS = 4

# A run should stay in the first-level cache, and be long beside its margins, which are computed twice.
_RUN_ELEMENTS, _RUN_MARGINS = 2048, 8


class _Pass(NamedTuple):
    """One pass along an axis, with distances in elements.

    It starts `lead` before a run, and adds `margins` to its length.
    """

    reducer: WinningRowsGradient
    tap_stride: int
    size: int
    before: Parameter
    step: Parameter
    lead: Parameter
    margins: Parameter


class _Rows(NamedTuple):
    """The planes of a gradient that has another shape than the result. A width counts channels too."""

    source_width: Parameter
    result_width: Parameter
    source_height: Parameter
    result_height: Parameter
    before: Parameter  # in rows
    dilation: Parameter
    last: Parameter  # the number of the result's last row


@schedule("SpreadFlat", "box_extremes", serves=WinnersGradient)
def spread_flat(plan: PlanBuilder, nest: LoopNest) -> None:
    whole, arrays, windows = nest.reducer, nest.views(), [pooled.window for pooled in nest.reduced]
    assert isinstance(whole, WinnersGradient)
    is_dense = all(window.stride == 1 and not window.bins for window in windows)
    require(len(windows) > 1 and is_dense and whole.accumulator, "it takes several axes, all at stride 1")
    result, sizes = arrays[RESULT], [window.size for window in windows]
    steps, elements = dense_strides(result.shape, range(len(result.shape))), math.prod(result.shape)
    require(all(map(is_packed, arrays)), "the arrays have gaps, or are laid out differently")
    reducer = partial(
        WinningRowsGradient,
        whole.stored,
        whole.accumulator,
        whole.box_extremes,
        unsigned(arrays[TAPS].type.bits),
    )
    state = reducer(1).state
    vector, last = plan.isa.vector_bytes // state[0].size, next(n for n in reversed(result.shape) if n > 1)
    has_masks, has_channels = plan.isa.masks_arithmetic, nest.dimensions[-1].results >= vector
    most = _MOST_TAPS_ACROSS_CHANNELS if has_channels and not has_masks else _MOST_TAPS
    prefer(nest, sum(sizes) <= most, "scattering each gradient to its winner is quicker")
    is_few = has_masks and math.prod(sizes) <= _FEW_TAPS
    prefer(nest, not is_few or last < vector, "a stencil is as quick for so few taps")

    passes: list[_Pass] = []
    lead = margins = 0
    for axis, pooled in nest.passes:
        window, step = pooled.window, steps[axis]
        numbers = map(Parameter, (window.before * step, window.dilation * step, lead, margins))
        passes.insert(0, _Pass(reducer(pooled.tap_stride), pooled.tap_stride, window.size, *numbers))
        lead, margins = lead + window.lead * step, margins + (window.span - 1) * step
    lanes, margins = _VECTORS * vector, passes[0].margins.argument
    rows = None if arrays[GRADIENT].shape == result.shape else _rows(nest, lanes, margins)
    if rows:
        pays = math.prod(sizes) > _FEW_TAPS_BY_ROWS and (has_channels or sum(sizes) <= _MOST_TAPS_BY_ROWS)
        prefer(nest, pays and rows.source_width.argument >= 2 * lanes, "going row by row does not pay")
    # Each pass may overrun its end by its lanes, and the first its start too.
    room = capacity(state, len(passes) - 1) - (len(passes) + 1) * lanes - margins
    run = min(room, max(_RUN_ELEMENTS, _RUN_MARGINS * margins)) // lanes * lanes
    require(
        run >= max(margins, lanes) and elements >= lanes, "no run both fits the buffers and fills a vector"
    )
    nontemporal = wants_nontemporal(plan, arrays[:RESULT], result) and result.size % CACHE_LINE == 0
    ahead = run + margins - passes[0].lead.argument + passes[0].before.argument
    types = (result.type, state[1], result.type)
    kernel = SpreadFlat(
        tuple(passes), rows, types, lanes, nontemporal, *map(Parameter, (elements, run, ahead))
    )
    plan.launch(kernel, Grid.of([ceil_divide(elements, run)]), arrays, lanes=lanes, relative_cost=3)


def _rows(nest: LoopNest, lanes: int, margins: int) -> _Rows:
    *_, above, row, channels = nest.dimensions
    is_plane = (
        len(nest.reduced) == 2 and above.reduced and row.reduced and above.reduced.rank < row.reduced.rank
    )
    require(is_plane, "it takes a gradient of another shape only along the last two axes")
    assert above.reduced
    widths, window = (row.sources * channels.results, row.results * channels.results), above.reduced.window
    require(widths[0] >= lanes, "the gradient's rows do not fill the vectors")
    require(max(widths[0], margins) <= widths[1], "the padding is too wide")
    last = nest.result_count // widths[1] - 1
    return _Rows(
        *map(Parameter, (*widths, above.sources, above.results, window.before, window.dilation, last))
    )


@frozen
class SpreadFlat:
    passes: tuple[_Pass, ...]  # from the first pooled axis
    rows: _Rows | None
    types: tuple[Type, ...]  # of the arrays
    lanes: int
    nontemporal: bool
    elements: Parameter
    run: Parameter
    ahead: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        lanes, elements, run = self.lanes, self.elements.get(), self.run.get()
        *buffered, last = self.passes
        buffers = [Buffer(last.reducer.state, capacity(last.reducer.state, len(buffered))) for _ in buffered]
        store = Pointer.store_nontemporal if self.nontemporal else Pointer.store
        for unit in loop(begin, end):
            first = minimum(unit * run, elements - lanes)
            length = minimum(run, elements - first)
            fold: Callable[[_Pass, Value], State] = self._fold_sources
            origin = first
            for each, buffer in zip(buffered, buffers, strict=True):
                start, count = origin - each.lead.get(), length + each.margins.get()
                if self.rows:
                    self._fill_by_rows(self.rows, buffer, start, start + count)
                else:
                    for place in loop(0, count, lanes):
                        buffer.put(place + lanes, lanes, fold(each, start + place))
                        # Each pass fetches for the other, so that memory is busy throughout.
                        if each is buffered[0] and not self.nontemporal:
                            self._prefetch(RESULT, first + place)
                fold, origin = partial(_fold, partial(buffer.get, lanes=lanes)), each.lead.get() + lanes
            for unshifted in loop(0, length, lanes):
                place = minimum(unshifted, length - lanes)
                result = last.reducer.rounded(fold(last, origin + place))
                store(self._at(RESULT, first + place), result)
                for source in () if self.rows else (GRADIENT, TAPS):
                    self._prefetch(source, first + place + self.ahead.get())

    def _at(self, operand: int, place: Value) -> Pointer:
        return array(operand).advance(place, self.types[operand].size)

    def _prefetch(self, operand: int, place: Value) -> None:
        self._at(operand, place).prefetch(self.lanes * self.types[operand].size)

    def _fill_by_rows(self, rows: _Rows, buffer: Buffer, start: Value, stop: Value) -> None:
        """Runs the first pass row by row, from `start` to `stop` of the flat result.

        Past the result's ends, reading any row is harmless.
        """
        along, lanes = self.passes[0], self.lanes
        fold, width, real = along.reducer.fold(), rows.result_width.get(), rows.source_width.get()
        height = rows.source_height.get()
        for row in loop((start + width) // width - 1, (stop + width - 1) // width):
            left, number = row * width, clamp(row, 0, rows.last.get())
            plane, top = (
                number // rows.result_height.get(),
                number % rows.result_height.get() + rows.before.get(),
            )
            sources = [top - rows.dilation.get() * tap for tap in range(along.size)]
            firsts = [(plane * height + clamp(each, 0, height - 1)) * real for each in sources]
            no_tap = constant(self.types[TAPS], -1)
            absent = [select((each >= 0) & (each < height), 0, no_tap) for each in sources]
            low, high = maximum(start - left, 0), minimum(stop - left, width)
            for unshifted in loop(low, minimum(high, real), lanes):
                column, states = minimum(unshifted, real - lanes), []
                for tap in range(along.size):
                    gradient, taps = self._load_sources(firsts[tap] + column)
                    states.append(
                        fold.lift(_FlatElement((gradient, taps | absent[tap]), tap * along.tap_stride))
                    )
                buffer.put(left - start + lanes + column, lanes, reduce(fold.merge, states))
                for source in (GRADIENT, TAPS):
                    self._prefetch(source, firsts[0] + column + self.run.get())
                if not self.nontemporal:
                    self._prefetch(RESULT, left + column)
            for column in loop(maximum(low, real), high, lanes):
                buffer.put(left - start + lanes + column, lanes, fold.identity)

    def _fold_sources(self, along: _Pass, place: Value) -> State:
        """Runs the first pass for one vector. Only near the arrays' ends does it test each tap's place."""
        fold, first, step = along.reducer.fold(), place + along.before.get(), along.step.get()
        is_inside = (first >= step * (along.size - 1)) & (first + self.lanes <= self.elements.get())
        state = [Variable(splat(field, self.lanes)) for field in fold.identity]

        def keep(folded: State) -> None:
            for variable, field in zip(state, folded, strict=True):
                variable.set(field)

        for _ in when(is_inside):
            keep(_fold(self._load_sources, along, place))
        for _ in unless(is_inside):
            elements = (
                _FlatElement(self._load_near_end(first - tap * step), tap * along.tap_stride)
                for tap in loop(constant(INT64, 0), along.size)
            )
            keep(merge_in_loop(fold, map(fold.lift, elements), self.lanes))
        return tuple(variable.get() for variable in state)

    def _load_sources(self, start: Value) -> State:
        return tuple(self._at(each, start).load(self.types[each], self.lanes) for each in (GRADIENT, TAPS))

    def _load_near_end(self, start: Value) -> State:
        """Loads gradients and taps. Across an end of the arrays it reads a copy, padded with no tap."""
        lanes, left = self.lanes, self.elements.get() - start
        is_inside = (start >= 0) & (left >= lanes)
        copies = {source: local(lanes * self.types[source].size) for source in (GRADIENT, TAPS)}
        for _ in unless(is_inside):
            for source, copy in copies.items():
                element = self.types[source]
                copy.store(splat(constant(element, -1), lanes))
                for lane in loop(maximum(-start, 0), minimum(left, lanes)):
                    copy.advance(lane, element.size).store(self._at(source, start + lane).load(element))
        return tuple(
            self._at(source, start).where(is_inside, copy).reload(self.types[source], lanes)
            for source, copy in copies.items()
        )


def _fold(read: Callable[[Value], State], along: _Pass, place: Value) -> State:
    fold, first, step = along.reducer.fold(), place + along.before.get(), along.step.get()
    elements = (_FlatElement(read(first - step * tap), tap * along.tap_stride) for tap in range(along.size))
    return reduce(fold.merge, map(fold.lift, elements))


class _FlatElement(NamedTuple):
    """The operands of the windows that hold a vector of results at tap `number`."""

    operands: State
    number: Integer

    @property
    def output(self) -> OutputVector:
        raise TypeError("flat arrays do not tell where their windows lie")

    def load(self, operand: int) -> Value:
        return self.operands[operand]

    def tap(self) -> Integer:
        return self.number

    def is_valid(self) -> Condition:
        return True
