"""Forces every operation through every schedule that accepts it, forward and backward.

A forced schedule takes whatever it can compute, however slowly, so small arrays reach all of them. A schedule
that relies on more than its reducers guarantee then gives a wrong value or a wrong gradient here.
"""

import contextlib
import functools
import itertools
import random
import zlib
from unittest import mock

import numpy as np
import pytest
import torch

import poolkit as pk
import reference_windows
from poolkit._backends import call_cache
from poolkit._kernels.winners import WinnersGradient
from poolkit._runtime import override, overriding
from poolkit._schedules import cpu, gpu
from tensor_targets import running_tensors_on

pytestmark = pytest.mark.backends(
    "native", "baseline", "vector256", "vector512", "simulated_gpu", "torch_cuda"
)

# The function, the dtype, and further arguments. True stands for a random mask, weights or heights.
OPERATIONS = {
    "max": ("max_pool", "float32", {}),
    "min of halves": ("min_pool", "float16", {}),
    "max of bytes": ("max_pool", "uint8", {}),
    "masked max": ("max_pool", "float32", {"where": True}),
    "mean": ("avg_pool", "float32", {}),
    "masked mean": ("avg_pool", "float64", {"where": True, "min_count": 2}),
    "sum of integers": ("sum_pool", "int16", {}),
    "variance of bytes": ("var_pool", "uint8", {}),
    "deviation": ("std_pool", "float32", {}),
    "masked variance of halves": ("var_pool", "float16", {"where": True, "ddof": 1}),
    "deviation of doubles": ("std_pool", "float64", {"where": True}),
    "cubic norm": ("lp_pool", "float32", {"p": 3}),
    "norm": ("lp_pool", "float32", {"p": 2.5}),
    "norm of ratios": ("lp_pool", "float64", {"p": 1 / 32}),
    "maximum norm": ("lp_pool", "float32", {"p": np.inf}),
    "median": ("median_pool", "float32", {}),
    "median of bytes": ("median_pool", "uint8", {"method": "lower"}),
    "masked quantile": ("quantile_pool", "float64", {"q": 0.3, "where": True}),
    "weighted mean": ("avg_pool", "float32", {"weights": True}),
    "weighted deviation": ("std_pool", "float32", {"weights": True, "where": True}),
    "max with heights": ("max_pool", "float32", {"heights": True}),
    "mode": ("mode_pool", "int32", {"ties": "first"}),
}

# The shape, with the channels last; then the window, and further arguments.
GEOMETRIES = [
    ((9, 70, 1), (3, 5), {"stride": 1, "padding": "same"}),
    ((12, 22, 3), (5, 4), {"stride": 1, "padding": "same"}),
    ((8, 150, 1), (4, 3), {"stride": 1, "padding": (2, 1), "boundary": "reflect"}),
    ((7, 9, 20), (3, 3), {"stride": 2, "padding": 1, "ceil_mode": True}),
    ((9, 41, 1), (2, 3), {"stride": (1, 2), "padding": 1, "dilation": 2}),
    ((11, 13, 9), (3, 2), {"stride": 1, "padding": (1, 2), "dilation": (2, 3)}),
    ((9, 90, 1), (1, 21), {"stride": 1, "padding": (0, 10)}),
    ((3, 130, 1), (1, 24), {"stride": (1, 4), "padding": (0, 3)}),
    ((5, 6, 14, 1), (3, 3, 3), {"stride": 1, "padding": "same"}),
    ((6, 40, 1), (1, 40), {}),
    ((2, 37, 530), (1, 36), {"stride": 1}),
    ((9, 70, 1), np.tri(4, 5, 1, dtype=bool) ^ np.eye(4, 5, dtype=bool), {"stride": 1, "padding": "same"}),
    ((8, 11, 12), ~np.eye(3, dtype=bool), {"stride": 2, "padding": 1, "boundary": "edge"}),
]


def inputs(operation, geometry):
    """Gives a tensor, the window and the other arguments. Floats are all different, so no gradient ties."""
    (function, dtype, options), (shape, window, settings) = OPERATIONS[operation], geometry
    generator = np.random.default_rng(zlib.crc32(f"{operation}{shape}".encode()))
    options = {**settings, **options, "axes": tuple(range(len(shape) - 1))}
    if function == "lp_pool":
        options.pop("boundary", None)
    if "where" in options:
        options["where"] = torch.from_numpy(generator.random(shape) < 0.7)
    sizes = window if isinstance(window, tuple) else window.shape
    if "weights" in options:
        options["weights"] = tuple(generator.random(size) for size in sizes)
    if "heights" in options:
        options["heights"] = generator.integers(-9, 9, sizes) * 2.0**-13
    if dtype.startswith("float"):
        values = (generator.permutation(np.prod(shape)).reshape(shape) % 2039 - 1000.25) / 128
    else:
        values = generator.integers(0, 5 if function == "mode_pool" else 256, shape)
    return torch.from_numpy(values.astype(dtype)), window, options


def value_and_gradient(pool, x, window, options):
    """Gives the result and, for floats, the gradient under a dense random upstream one."""
    x = x.detach().requires_grad_(x.is_floating_point())
    moved = {name: each.to(x.device) if torch.is_tensor(each) else each for name, each in options.items()}
    y = pool(x, window, **moved)
    if not x.requires_grad:
        return [y]
    upstream = torch.from_numpy(np.random.default_rng(0).integers(-64, 64, y.shape) / 32 + 1 / 64)
    with torch.no_grad():  # Inference takes other reducers than training does.
        inferred = pool(x, window, **moved)
    return [y.detach(), inferred, *torch.autograd.grad(y, x, upstream.to(y))]


def computed(operation, geometry, device):
    x, window, options = inputs(operation, geometry)
    return value_and_gradient(getattr(pk, OPERATIONS[operation][0]), x.to(device), window, options)


@functools.cache
def expected(operation, number):
    x, window, options = inputs(operation, GEOMETRIES[number])
    pool = functools.partial(reference_windows.pool, OPERATIONS[operation][0])
    return value_and_gradient(pool, x.double() if x.is_floating_point() else x, window, options)


def forcing(schedule):
    return overriding(override()._replace(forced=schedule.name))


def schedules_of(backend):
    return gpu.SCHEDULES if backend.follows_gpu_rules else cpu.SCHEDULES


def accepts(schedule, operation, geometry, device):
    with forcing(schedule):
        return f" {schedule.name} accepted" in pk.explain(computed, operation, geometry, device)


def check(schedule, operation, number, device):
    with forcing(schedule):
        results = computed(operation, GEOMETRIES[number], device)
    for actual, wanted in zip(results, expected(operation, number), strict=True):
        # A few roundings of the dtype, relative to the largest result, since sums may cancel.
        error = 16 * torch.finfo(actual.dtype).eps if actual.is_floating_point() else 0
        if OPERATIONS[operation][0] == "lp_pool":
            error /= min(OPERATIONS[operation][2]["p"], 1)  # The root magnifies the rounding of the powers.
        torch.testing.assert_close(
            actual.cpu().double(),
            wanted,
            rtol=0,
            atol=error * float(wanted.nan_to_num(0, 0, 0).abs().max()),
            equal_nan=True,
            msg=lambda text: f"{schedule.name} on {GEOMETRIES[number]}: {text}",
        )


def test_every_schedule_is_reached(backend):
    calls = list(itertools.product(OPERATIONS, GEOMETRIES))
    random.Random(0).shuffle(calls)  # Neighbours are alike, so this finds a taker sooner.
    with running_tensors_on(backend) as device:
        unreached = [
            each.name
            for each in schedules_of(backend)
            if not any(accepts(each, *call, device) for call in calls)
        ]
    assert not unreached, "add an operation or a geometry that these take"


@pytest.mark.parametrize("number", range(len(GEOMETRIES)))
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.sampled(40)
def test_every_operation_through_every_schedule(backend, operation, number):
    with running_tensors_on(backend) as device:
        accepting = [
            each for each in schedules_of(backend) if accepts(each, operation, GEOMETRIES[number], device)
        ]
        assert accepting
        for schedule in accepting:
            check(schedule, operation, number, device)


@pytest.mark.backends("native", "simulated_gpu", "torch_cuda")
@pytest.mark.parametrize("is_false", [False, True])
def test_a_false_guarantee_is_caught(backend, monkeypatch, is_false):
    """A median's taps are no box's extremes. Its gradient is right, and wrong if they claim to be."""
    if is_false:
        traits = WinnersGradient.traits.fget
        monkeypatch.setattr(
            WinnersGradient, "traits", property(lambda own: traits(own)._replace(box_extremes=True))
        )
    relying = [each for each in schedules_of(backend) if "box_extremes" in each.needs]
    assert relying
    for schedule in relying:
        outcome = pytest.raises(AssertionError, match=schedule.name) if is_false else contextlib.nullcontext()
        with running_tensors_on(backend) as device, outcome, mock.patch.dict(call_cache._calls, clear=True):
            check(schedule, "median", 0, device)
