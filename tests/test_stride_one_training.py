"""The winners of boxes at stride 1 and their gradients, in every way that the work is cut up."""

import math

import numpy as np
import pytest

import poolkit as pk
from cases import Case, Input, check
from poolkit._runtime import override, override_host, overriding
from poolkit._runtime.cpu import CpuTarget, host_module, host_processor

pytestmark = pytest.mark.backends("native", "baseline", "vector256", "vector512")

# The shape, with the channels last; then window, padding and dilation.
GEOMETRIES = {
    "joined rows": ((3, 20, 20, 1), 5, 2, 1),
    "rows shorter than a vector": ((5, 11, 3, 1), 3, 1, 1),
    "joined rows of three channels in bands": ((1, 130, 13, 3), (4, 2), [(3, 0), (0, 1)], 1),
    "segments and bands": ((2, 37, 150, 1), (3, 5), [(0, 2), (4, 1)], 1),
    "windows wider than a segment": ((2, 6, 9, 70), (2, 5), [(1, 1), (2, 2)], 1),
    "dilated, without padding": ((2, 14, 41, 1), 3, 0, 2),
    "dilated past the edges": ((2, 5, 7, 5), (3, 4), [(6, 5), (7, 9)], (3, 3)),
}


# The same, for gradients that have another shape than the input.
SMALLER_GRADIENTS = {
    "rows in several runs": ((2, 4, 37, 70), (3, 2), 0, 1),
    "runs of several rows": ((3, 31, 71, 1), 3, 0, 2),
    "padding on one side": ((2, 9, 30, 3), (4, 5), [(3, 0), (0, 2)], 1),
    "more rows of windows than of elements": ((2, 3, 75, 1), (3, 4), [(4, 4), (1, 0)], (2, 1)),
}


def forced(schedule="RowsThenColumns"):
    return overriding(override()._replace(forced=schedule))


@pytest.mark.parametrize("name", GEOMETRIES | SMALLER_GRADIENTS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.sampled(12)
def test_ties_infinities_and_nans_go_to_the_right_element(backend, name, dtype):
    shape, window, padding, dilation = (GEOMETRIES | SMALLER_GRADIENTS)[name]
    schedule = "RowsThenColumns" if name in GEOMETRIES else "SpreadFlat"
    options = {"window": window, "stride": 1, "padding": padding, "dilation": dilation, "layout": "NHWC"}
    upstream = Input(pk.output_shape(shape, **options), dtype)
    with forced(schedule):
        for seed, kind in enumerate(["plain", "ties", "masked", "not_finite"] * 3):
            case = Case("max_pool_grad", [Input(shape, dtype, kind), upstream], options, seed=seed)
            check(backend, case)
        assert f"{schedule} accepted" in pk.explain(case.call, *case.arrays())


@pytest.mark.parametrize("shape", [(7, 10, 1), (3, 140, 1), (3, 6, 70)])
@pytest.mark.sampled(4)
def test_a_lone_nan_wins_wherever_it_lies(backend, shape):
    """Windows are first merged as if there were none. Each image has it in another place."""
    count = math.prod(shape)
    x = np.random.default_rng(0).standard_normal((count, count), np.float32)
    np.fill_diagonal(x, np.nan)
    x = x.reshape(count, *shape)
    options = {"window": (3, 5), "stride": 1, "padding": (1, 2), "layout": "NHWC"}
    is_won = np.isnan(pk.max_pool(x, **options)).astype(np.float32)
    with forced():
        gradient = backend.call("max_pool_grad", x, is_won, **options)
    np.testing.assert_array_equal(gradient, np.isnan(x) * is_won.sum((1, 2, 3), keepdims=True))


@pytest.mark.backends("native")
def test_no_kernel_switches_between_sse_and_avx(backend):
    """On AMD, LLVM would shift the taps at a row's ends with SSE4a, which makes this ten times as slow."""
    machine, isa = host_processor()
    if isa.family != "x86":
        pytest.skip("only x86 has both")
    machine, isa = machine._replace(processor="znver3"), isa._replace(vector_bytes=32)
    target, plans, x = CpuTarget(machine, isa), [], np.zeros((8, 20, 20), np.float32)
    with override_host(target), overriding(override()._replace(dry_run=lambda plan, _: plans.append(plan))):
        pk.max_pool_grad(x, x[:, 2:, 2:].copy(), 3, 1, layout="CHW")
    module = host_module(target.trace(plans[-1].steps[-1].kernel), target.machine)
    assert "addps" in machine.assembly(module)
    assert "insertq" not in machine.assembly(module)
