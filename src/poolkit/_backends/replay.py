"""Prepares an operation for a shape that is new, by replaying how a like shape was planned.

Planning takes far longer than pooling a small array, and detectors and ragged batches bring a new shape with
nearly every call. Once a family of calls has had a few shapes, its plans are recorded too. A shape for which
the planner would decide the same then gets the same kernels, and only their parameters are worked out.
"""

import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from poolkit._arrays import Layout
from poolkit._geometry import Window
from poolkit._ops.base import Operation
from poolkit._recording import DecisionTree, Recording, Unrecordable, value_of
from poolkit._runtime import override
from poolkit._runtime.base import Launch, Mending, Plan, Run, Target, identity_of

# A network of fixed size brings a family this many shapes or fewer, and would gain nothing from recordings.
_SHAPES_BEFORE_RECORDING = 8

# A recording takes as long as three plans. Where paths never recur, a family's allowance of recordings runs
# out, and then they add a tenth to its planning.
_FIRST_ALLOWANCE, _EARNED_BY_REPLAY, _EARNED_BY_PLAN = 32, 1 / 3, 1 / 32

# Of families and paths together. Each path holds some 30 KB, and keeps its kernels loaded.
_MOST_KEPT = 1024


class _Outline(NamedTuple):
    """What the shapes on one path share. Its launches hold the numbers of the shape that was recorded."""

    launches: Sequence[Launch]
    mendings: Sequence[Mending]


class _Family:
    """The calls that differ only in their extents, strides and windows."""

    def __init__(self) -> None:
        self.paths: DecisionTree[_Outline] = DecisionTree()
        self.shapes, self.allowance = 0, float(_FIRST_ALLOWANCE)


class _Families(dict[Hashable, _Family]):
    kept = 0

    def clear(self) -> None:
        super().clear()
        self.kept = 0

    def make_room(self) -> None:
        """Makes room for one more family or path. A full cache is emptied, which costs no compilation."""
        if self.kept >= _MOST_KEPT:
            self.clear()
        self.kept += 1


families = _Families()


def prepare(target: Target, operation: Operation, layouts: Sequence[Layout]) -> tuple[Run, Sequence[int]]:
    """Gives what runs the operation on arrays with these layouts, and the sizes of its scratch arrays."""
    numbers, rest = _taken_apart(operation, layouts)
    key = (target, override(), *rest)
    if (family := families.get(key)) is None:
        families.make_room()
        family = families[key] = _Family()

    if replayed := family.paths.replay(numbers):
        family.allowance = min(family.allowance + _EARNED_BY_REPLAY, _FIRST_ALLOWANCE)
        results, (recorded, mendings) = replayed
        launches, scratch = _with_results(recorded, results)
        mendings = [
            Mending(each.flags, functools.partial(_mending_plan, target, operation, layouts, n), each.arrays)
            for n, each in enumerate(mendings)
        ]
        return target.bind_mended(launches, mendings), scratch

    plan = operation.plan(target.isa, layouts)
    launches = target.load(plan)
    family.shapes += 1
    family.allowance += _EARNED_BY_PLAN
    if family.shapes > _SHAPES_BEFORE_RECORDING and family.allowance >= 1:
        family.allowance -= 1
        families.make_room()
        # NumPy and others raise their own errors for a recorded number. The plain plan stands either way.
        with contextlib.suppress(Exception):
            recording = Recording(numbers)
            recorded_operation, recorded_layouts = _put_together(iter(recording.inputs), operation, layouts)
            again = recorded_operation.plan(target.isa, recorded_layouts)
            family.paths.add(recording, _results(again, plan, launches), _Outline(launches, plan.mendings))
    return target.bind_mended(launches, plan.mendings), plan.scratch


def _taken_apart(operation: Operation, layouts: Sequence[Layout]) -> tuple[list[int], list[Hashable]]:
    """Gives the numbers that may change with the shape, and everything else that a plan depends on."""
    fields = dict(vars(operation))
    numbers, pooling = list(fields.pop("size", ())), fields.pop("pooling", None)
    rest: list[Hashable] = [type(operation), len(numbers), *fields.values()]
    if pooling:
        rest += (pooling.axes, pooling[2:])
        for size, stride, dilation, before, after, bins in pooling.windows:
            numbers += (size, stride, before, after)
            rest += (dilation, bins)
    for layout in layouts:
        numbers += (*layout.shape, *layout.strides)
        rest += (len(layout.shape), layout[2:])
    return numbers, rest


def _put_together(
    numbers: Iterator[int], operation: Operation, layouts: Sequence[Layout]
) -> tuple[Operation, list[Layout]]:
    """Gives the operation and the layouts with these numbers in place of those that are `_taken_apart`."""

    def take(count: int) -> tuple[int, ...]:
        return tuple(itertools.islice(numbers, count))

    def renumbered(window: Window) -> Window:
        size, stride, before, after = take(4)
        return window._replace(size=size, stride=stride, before=before, after=after)

    fields = vars(operation)
    if "size" in fields:
        operation = operation.replace(size=take(len(fields["size"])))
    if pooling := fields.get("pooling"):
        operation = operation.replace(
            pooling=pooling._replace(windows=tuple(map(renumbered, pooling.windows)))
        )
    return operation, [
        each._replace(shape=take(len(each.shape)), strides=take(len(each.shape))) for each in layouts
    ]


def _results(recorded: Plan, plain: Plan, launches: Sequence[Launch]) -> list[int]:
    """Gives the numbers of a recorded plan's launches and scratch, once it has proved equal to the plain."""
    results, expected = [], []
    for step, plain_step, launch in zip(recorded.steps, plain.steps, launches, strict=True):
        identity, parameters = identity_of(step)
        # Hashing decides on every number that is compiled in.
        if (identity, step.arrays) not in {(identity_of(plain_step)[0], plain_step.arrays)}:
            raise Unrecordable("it chose another kernel")
        results += [
            *(parameters[place].argument for place in launch.compiled.parameters),
            step.work,
            step.cost,
        ]
        expected += [*launch.values, launch.work, launch.cost]
    results += recorded.scratch
    if [*map(value_of, results)] != [*expected, *plain.scratch]:
        raise Unrecordable("it gave other numbers")
    return results


def _with_results(recorded: Sequence[Launch], results: list[int]) -> tuple[list[Launch], list[int]]:
    """Gives the launches with these `_results` put in, and the scratch."""
    launches, start = [], 0
    for compiled, arrays, values, _, _ in recorded:
        stop = start + len(values)
        launches.append(
            Launch(compiled, arrays, tuple(results[start:stop]), results[stop], results[stop + 1])
        )
        start = stop + 2
    return launches, results[start:]


def _mending_plan(target: Target, operation: Operation, layouts: Sequence[Layout], number: int) -> Plan:
    return operation.plan(target.isa, layouts).mendings[number].plan()
