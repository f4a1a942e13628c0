"""A shape whose plan is replayed gets exactly the launches that planning it would give."""

import math
from unittest import mock

import numpy as np
import pytest
import torch

import poolkit as pk
from poolkit._backends import replay
from poolkit._lang import Isa
from poolkit._ops.base import Operation
from poolkit._recording import DecisionTree, Recording, Unrecordable, gcd, greatest
from poolkit._runtime import override_host
from poolkit._runtime.base import Compiled, Launch, Target, identity_of

NCHW = {"layout": "NCHW"}

ISAS = {
    "avx2": Isa("x86", 32, converts_half=True),
    "avx512": Isa("x86", 64, converts_half=True),
    "ptx": Isa("nvptx", 16, converts_half=True),
}

LAYERS = {
    "max": lambda x: pk.max_pool(x, 3, 2, 1, **NCHW),
    "mean": lambda x: pk.avg_pool(x, 2, ceil_mode=True, **NCHW),
    "global": lambda x: pk.avg_pool(x, x.shape[2:], **NCHW),
    "adaptive": lambda x: pk.adaptive_avg_pool(x, 3, **NCHW),
}

OTHERS = {
    "same": lambda x: pk.avg_pool(x, (3, 2), 2, "same", **NCHW),
    "indices": lambda x: pk.max_pool(x, 3, 1, 1, dilation=2, return_indices=True, **NCHW)[0],
    "growing windows": lambda x: pk.max_pool(x, min(x.shape[2:]) // 2, 1, **NCHW),
    "adaptive max": lambda x: pk.adaptive_max_pool(x, (5, 2), **NCHW),
    "masked mean": lambda x: pk.avg_pool(x, x.shape[2], axes=2, where=torch.empty(x.shape, dtype=torch.bool)),
    "reflected": lambda x: pk.sum_pool(x, 5, 1, 2, boundary="reflect", **NCHW),
    "wrapped": lambda x: pk.max_pool(x, 3, 1, 1, boundary="wrap", **NCHW),
    "variance": lambda x: pk.var_pool(x, 3, 2, **NCHW),
    "norm": lambda x: pk.lp_pool(x, 2, p=3, **NCHW),
    "median": lambda x: pk.median_pool(x, 3, 1, 1, **NCHW),
    "large median": lambda x: pk.median_pool(x.detach().byte(), 11, 1, 5, **NCHW),
    "integer sum": lambda x: pk.sum_pool(x.detach().short(), x.shape[2:], **NCHW),
    "disk": lambda x: pk.max_pool(x, np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool), 1, **NCHW),
    "blocks": lambda x: pk.space_to_depth(x[..., :6, : x.shape[3] // 2 * 2], 2, **NCHW),
}


class Listing(Target):
    """Numbers the kernels in place of compiling them, and passes them all their parameters."""

    def __init__(self, isa):
        super().__init__()
        self.isa, self.is_gpu, self.codes = isa, isa.family == "nvptx", {}

    def compile(self, step):
        identity, parameters = identity_of(step)
        code = self.codes.setdefault(identity, len(self.codes))
        compiled = Compiled(code, len(step.arrays), tuple(range(len(parameters))))
        return Launch(
            compiled, step.arrays, tuple(each.argument for each in parameters), step.work, step.cost
        )

    def build(self, kernel):
        raise NotImplementedError

    def bind(self, launches):
        self.bound = list(launches)
        return lambda *_: None


def share_replayed(isa, pool, draw, shapes):
    """Trains through a pool on many shapes, and compares each call's launches with its own plan's."""
    prepare, replayed = replay.prepare, []

    def compared(target, operation, layouts):
        with mock.patch.object(Operation, "plan", autospec=True, side_effect=Operation.plan) as planning:
            run, scratch = prepare(target, operation, layouts)
        replayed.append(not planning.called)
        plan = operation.plan(target.isa, layouts)
        assert (target.bound, tuple(scratch)) == (target.load(plan), plan.scratch), (operation, layouts)
        return run, scratch

    with override_host(Listing(ISAS[isa])), mock.patch.object(replay, "prepare", compared):
        for _ in range(shapes):
            y = pool(x := draw().requires_grad_())
            if y.requires_grad:
                torch.autograd.grad(y, x, torch.empty_like(y))
    return np.mean(replayed[len(replayed) // 2 :])


@pytest.mark.sampled(3)
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_seldom_planned_for_images_of_new_sizes(isa, memory_format, layer):
    sides = np.random.default_rng(0).integers

    least = 140 if isa == "ptx" else 40  # A GPU has a tile of its own for each short extent.

    def draw():
        return torch.empty(2, 32, *sides(least, least + 20, 2), memory_format=memory_format)

    assert share_replayed(isa, LAYERS[layer], draw, 80) > 0.5


@pytest.mark.sampled(4)
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", LAYERS | OTHERS)
def test_replayed_launches_are_the_planned_ones(isa, name, monkeypatch, for_seeds):
    monkeypatch.setattr(replay, "_SHAPES_BEFORE_RECORDING", 0)

    def check(generator):
        # Shapes near one another share paths, and now and then lie on both sides of a threshold.
        least = [generator.choice(each) for each in ([1, 3], [1, 3, 16, 70], [7, 30, 90], [7, 30, 250])]
        order, step = (
            generator.choice([[0, 1, 2, 3], [0, 2, 3, 1], [3, 2, 1, 0]]),
            generator.choice([1, 1, 2]),
        )

        def draw():
            *outer, width = map(int, least + generator.integers([2, 2, 9, 9]))
            return torch.empty_permuted((*outer, width * step), order.tolist())[..., ::step]

        share_replayed(isa, (LAYERS | OTHERS)[name], draw, 25)

    for_seeds(2, check)


def test_a_replayed_mean_is_right_and_is_mended_where_its_sum_overflows():
    huge, planned = np.finfo(np.float32).max, 0
    for length in range(70, 100):
        x = np.random.default_rng(length).uniform(0.5, 1, (5, length)).astype(np.float32)
        x[2] *= huge if length == 99 else 1
        planned = sum(family.shapes for family in replay.families.values())
        means = pk.avg_pool(x, length, axes=1)
        np.testing.assert_allclose(means, x.mean(1, np.float64, keepdims=True), rtol=1e-6)
    assert sum(family.shapes for family in replay.families.values()) == planned


def test_recording_stops_where_no_path_recurs():
    with (
        override_host(Listing(ISAS["avx2"])),
        mock.patch.object(replay, "Recording", wraps=Recording) as made,
    ):
        for length in range(10, 170):
            pk.max_pool(np.empty(length, np.float32), 3, 1, 1, boundary="wrap")
    assert 32 <= made.call_count <= 32 + 160 / 32


def awkward(a, b):
    """Uses its numbers in most of the ways that Python has."""
    first = [10, 20, 30][a % 3] + len([0] * (b & 3)) + len(range(a // 8))
    second = math.gcd(a % 4, 6) + gcd(b, 12) + greatest(a, b, 9) + max(a, b) + (a in {3, 4}) + (b in (1, 5))
    third = math.floor(a / 3 * 1.5) + (100 - b).bit_length() + (1 << (a % 5)) + abs(-b) + sum(divmod(50, a))
    kind = 1 if isinstance(a, int) and isinstance(a / 2, float) and np.int64(2) != b % 3 else 2
    return [first, second, third if a > 5 or not b % 2 else 0, kind, math.prod([a, b, 2]) ** 2]


def test_a_recorded_function_is_replayed_for_the_inputs_that_take_its_path():
    tree, replays = DecisionTree(), 0
    for numbers in np.random.default_rng(0).integers(1, 30, (800, 2)).tolist():
        if replayed := tree.replay(numbers):
            assert replayed == (awkward(*numbers), "label")
            replays += 1
        else:
            recording = Recording(numbers)
            tree.add(recording, awkward(*recording.inputs), "label")
    assert replays > 300


def test_a_number_cannot_slip_into_an_array_or_into_another_recording():
    (number,) = Recording([3]).inputs
    with pytest.raises(Unrecordable):
        np.array([number])
    with pytest.raises(Unrecordable):
        DecisionTree().add(other := Recording([4]), [other.inputs[0] + number], None)
