"""The registered operators, and the tensors and settings that reach the kernels through them."""

import math

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import poolkit as pk
import poolkit.torch
from memory import placed
from poolkit._ops.base import OPERATIONS

POOLING = (
    "int[] axes, SymInt[] window, SymInt[] stride, SymInt[] dilation, SymInt[] before, SymInt[] after, "
    "SymInt[] bins, bool ceil_mode"
)

SELECTION = "Tensor? where=None, int? min_count=None, int[] boundary=[], int[] integers=[], float[] floats=[]"
QUANTILE = (
    f"(Tensor x, {POOLING}, float q, str method, Scalar? nodata, ScalarType dtype, int[] order, {SELECTION})"
)

# Saved programs hold these. Any change but a trailing argument with a default breaks them.
SCHEMAS = {
    "extremum": f"(Tensor x, {POOLING}, bool largest, Scalar? nodata, bool values, bool indices, bool taps, "
    f"int[] order, {SELECTION}) -> Tensor[]",
    "quantile": f"{QUANTILE} -> Tensor",
    "quantile_taps": f"{QUANTILE} -> Tensor[]",
    "count": f"(Tensor x, {POOLING}, Scalar? nodata, ScalarType dtype, int[] order, {SELECTION}) -> Tensor",
    "pick": f"(Tensor x, Tensor taps, {POOLING}, int[] order) -> Tensor",
    "spread_pick": f"(Tensor dy, Tensor taps, {POOLING}, SymInt[] size, int[] order) -> Tensor",
    "total": f"(Tensor x, {POOLING}, int? divisor, bool count_include_pad, Scalar? nodata, ScalarType dtype, "
    f"int[] order, {SELECTION}) -> Tensor",
    "spread_total": f"(Tensor dy, {POOLING}, int? divisor, bool count_include_pad, SymInt[] size, "
    "ScalarType dtype, int[] order) -> Tensor",
    "norm": f"(Tensor x, {POOLING}, float power, int[] order) -> Tensor",
    "variance": f"(Tensor x, {POOLING}, bool root, float ddof, Scalar? nodata, ScalarType dtype, "
    f"int[] order, {SELECTION}) -> Tensor",
    "mode": f'(Tensor x, {POOLING}, Scalar? nodata, int[] order, {SELECTION}, str ties="smallest") -> Tensor',
    "gather": "(Tensor x, Tensor indices, int[] axes, int[] order) -> Tensor",
    "gather_last": "(Tensor x, Tensor indices, int[] axes, int[] order) -> Tensor",
    "scatter": "(Tensor dy, Tensor indices, int[] axes, SymInt[] size, bool adds, int[] order) -> Tensor",
    "move": "(Tensor x, bool to_space, int channel_axis, int[] axes, SymInt[] blocks, bool blocks_first, "
    "bool packed, int[] order) -> Tensor",
}

# The trailing arguments that operators have gained since commit 86c9b71.
ANY_WINDOW = ", int[] footprint=[], float[] weights=[], bool weights_by_axis=False, float[] heights=[]"
GAINED = {
    **dict.fromkeys(["spread_total", "norm"], ANY_WINDOW),
    **dict.fromkeys(["pick", "spread_pick"], f", bool box_extremes=False{ANY_WINDOW}"),
    **{name: f", Scalar? fill=None{ANY_WINDOW}" for name, schema in SCHEMAS.items() if SELECTION in schema},
}

X = torch.tensor([[1.0, 5.0, 2.0, 0.0, -3.0, 4.0], [9.0, 8.0, 7.0, 7.5, 6.0, 6.5]])
Y = torch.tensor([[10.0, 20.0, 30.0], [40.0, 50.0, 60.0]])
TAPS = torch.tensor([[1, 0, 1], [0, 255, 1]], dtype=torch.uint8)
INDICES = torch.tensor([[1, 1, 5], [0, -1, 3]])
PAIRS = {
    "axes": [1],
    "window": [2],
    "stride": [2],
    "dilation": [1],
    "before": [0],
    "after": [0],
    "bins": [0],
    "ceil_mode": False,
}
QUARTILE = {"q": 0.25, "method": "linear", "nodata": None, "dtype": torch.float32}
MEAN = {"divisor": None, "count_include_pad": False, "dtype": torch.float32}

# Each operator's arguments, and the second row of its first result.
CALLS = {
    "extremum": (
        {"x": X, **PAIRS, "largest": True, "nodata": 9.0, "values": True, "indices": True, "taps": False},
        [8, 7.5, 6.5],
    ),
    "pick": ({"x": X, "taps": TAPS, **PAIRS}, [9, 0, 6.5]),
    "spread_pick": ({"dy": Y, "taps": TAPS, **PAIRS, "size": [6]}, [40, 0, 0, 0, 0, 60]),
    "total": ({"x": X, **PAIRS, **MEAN, "nodata": None}, [8.5, 7.25, 6.25]),
    "spread_total": ({"dy": Y, **PAIRS, **MEAN, "size": [6]}, [20, 20, 25, 25, 30, 30]),
    "norm": ({"x": X, **PAIRS, "power": 1.0}, [17, 14.5, 12.5]),
    "variance": (
        {"x": X, **PAIRS, "root": True, "ddof": 0.0, "nodata": None, "dtype": X.dtype},
        [0.5, 0.25, 0.25],
    ),
    "quantile": ({"x": X, **PAIRS, **QUARTILE}, [8.25, 7.125, 6.125]),
    "quantile_taps": ({"x": X, **PAIRS, **QUARTILE}, [1, 0, 0]),
    "count": (
        {"x": X, **PAIRS, "nodata": None, "dtype": torch.int32, "where": X > 6, "before": [1], "after": [1]}
        | {"boundary": [5], "floats": [0.0]},
        [2, 2, 1, 2],
    ),
    "mode": ({"x": X.long(), **PAIRS, "nodata": None}, [8, 7, 6]),
    "gather": ({"x": X, "indices": INDICES, "axes": [1]}, [9, 0, 7.5]),
    "gather_last": ({"x": X, "indices": INDICES, "axes": [1]}, [9, 0, 7.5]),
    "scatter": ({"dy": Y, "indices": INDICES, "axes": [1], "size": [6], "adds": False}, [40, 0, 0, 60, 0, 0]),
    "move": (
        {"x": X, "to_space": False, "channel_axis": 0, "axes": [1], "blocks": [2]}
        | {"blocks_first": False, "packed": False},
        [5, 0, 4],
    ),
}


def operator_and_arguments(name, device=None, **changes):
    operator = getattr(torch.ops.poolkit, name).default
    usual = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), CALLS[name][0])
    named = {**usual, "order": [0, 1], **changes}
    return operator, [
        named.get(argument.name, argument.default_value) for argument in operator._schema.arguments
    ]


def call(name, **changes):
    operator, arguments = operator_and_arguments(name, **changes)
    return operator(*arguments)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.results = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.results[operator] = operator(*arguments, **(keywords or {}))
        return self.results[operator]


def test_schemas_are_pinned():
    registered = {name: str(getattr(torch.ops.poolkit, name).default._schema) for name in OPERATIONS}
    assert registered == {
        name: f"poolkit::{name}{schema.replace(') ->', GAINED.get(name, '') + ') ->')}"
        for name, schema in SCHEMAS.items()
    }


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_meaning_of_the_arguments_is_pinned(name, device):
    result = call(name, device=device)
    assert (result[0] if isinstance(result, list) else result)[1].tolist() == CALLS[name][1]


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.sampled(2)
def test_opcheck(name, device):
    operator, (first, *rest) = operator_and_arguments(name, device, order=[1, 0])
    torch.library.opcheck(operator, (first.clone().requires_grad_(first.is_floating_point()), *rest))


BAD_CALLS = [
    ("extremum", {"axes": [2]}),
    ("extremum", {"axes": [-1]}),
    ("extremum", {"where": X[0] > 0}),
    ("extremum", {"where": X[:, :5] > 0}),
    ("extremum", {"boundary": [9]}),
    ("extremum", {"boundary": [5]}),
    ("extremum", {"boundary": [1, 1]}),
    ("extremum", {key: value * 2 for key, value in PAIRS.items() if key != "ceil_mode"}),
    ("extremum", {key: [] for key in PAIRS if key != "ceil_mode"}),
    ("extremum", {"window": [2, 2]}),
    ("extremum", {"window": [0]}),
    ("extremum", {"window": [7]}),
    ("extremum", {"stride": [0]}),
    ("extremum", {"stride": [2**62]}),
    ("extremum", {"dilation": [-1]}),
    ("extremum", {"before": [-1]}),
    ("extremum", {"bins": [-1]}),
    ("extremum", {"order": [0, 0]}),
    ("extremum", {"order": [0]}),
    ("extremum", {"values": False, "indices": False}),
    ("extremum", {"x": X[:, :0], "before": [2]}),
    ("extremum", {"x": X.to(torch.complex64)}),
    ("extremum", {"x": X.to(torch.int8), "nodata": 300}),
    ("pick", {"taps": TAPS[:, :2]}),
    ("pick", {"taps": TAPS.long()}),
    ("pick", {"taps": TAPS.to("meta")}),
    ("spread_pick", {"size": [8]}),
    ("spread_pick", {"size": []}),
    ("spread_pick", {"taps": TAPS[:1]}),
    ("total", {"divisor": 0}),
    ("total", {"dtype": torch.int32}),
    ("spread_total", {"size": [4]}),
    ("spread_total", {"size": [0], "bins": [3]}),
    ("norm", {"power": math.nan}),
    ("norm", {"x": X.long()}),
    ("mode", {"ties": "last"}),
    ("gather", {"indices": INDICES[:1]}),
    ("gather", {"indices": INDICES[0]}),
    ("gather", {"indices": INDICES.float()}),
    ("scatter", {"indices": INDICES[:, :2]}),
    ("scatter", {"size": [-1]}),
    ("move", {"blocks": [4]}),
    ("move", {"blocks": [0]}),
    ("move", {"blocks": [3], "to_space": True}),
    ("move", {"channel_axis": 1}),
    ("move", {"packed": True}),
]


@pytest.mark.parametrize(("name", "changes"), BAD_CALLS)
def test_operators_refuse_arguments_that_do_not_fit_their_tensors(name, changes):
    with pytest.raises(ValueError):
        call(name, **changes)


@pytest.mark.parametrize("guard", ["before", "after"])
@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize(("window", "dtype"), [(3, torch.uint8), (301, torch.int16)])
def test_no_tap_leads_a_kernel_outside_its_tensors(guard, channels, window, dtype):
    def guarded(*shape):
        return torch.from_numpy(placed(np.ones(shape, np.float32), guard=guard))

    x, dy = guarded(1, 39, channels), guarded(1, 20, channels)
    windows = {"window": [window], "before": [window // 2], "after": [window // 2], "order": [0, 1, 2]}
    for tap in (0, window - 1, window, 200, -2, -30000, 30000):
        taps = torch.full(dy.shape, tap).to(dtype)
        assert set(call("pick", x=x, taps=taps, **windows).unique().tolist()) <= {0, 1}
        assert set(call("spread_pick", dy=dy, taps=taps, size=[39], **windows).unique().tolist()) <= {0, 1}


def test_a_result_larger_than_memory_is_refused():
    with pytest.raises(ValueError, match="GiB of memory"):
        pk.max_pool(X, 1, padding=2**40, axes=1)


def test_inference_computes_no_taps():
    for x, results in ((X, 1), (X.clone().requires_grad_(), 2)):
        with Recorder() as recorder:
            pk.max_pool(x, 2, axes=1)
        assert len(recorder.results[torch.ops.poolkit.extremum.default]) == results


def test_plain_tensors_pass_the_operators_by():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pk.max_pool(torch.nn.Parameter(X), 2, axes=1).sum().backward()
        with torch.inference_mode(), torch.autocast("cpu"):
            pk.max_pool(X + 1, 2, axes=1)
    assert not [event.name for event in profile.events() if event.name.startswith("poolkit::")]


def test_the_largest_nodata_passes_through_an_operator():
    x = torch.tensor([2**64 - 1, 3], dtype=torch.uint64)
    with Recorder():
        assert pk.max_pool(x, 2, nodata=2**64 - 1).tolist() == [3]


def test_meta_tensors():
    x = torch.empty(2, 8, 9, 9, device="meta").to(memory_format=torch.channels_last).requires_grad_()
    y, indices = pk.max_pool(x, 3, 2, layout="NCHW", return_indices=True)
    assert (y.shape, y.stride(), indices.dtype) == ((2, 8, 4, 4), (128, 1, 32, 8), torch.int64)
    assert torch.autograd.grad(y.sum(), x)[0].stride() == x.stride()


def test_fake_cuda_tensors():
    with FakeTensorMode():
        y = poolkit.torch.avg_pool2d(torch.empty(2, 8, 9, 9, device="cuda", dtype=torch.float16), 3, 2)
    assert (y.shape, y.device.type, y.dtype) == ((2, 8, 4, 4), "cuda", torch.float16)


def test_unpooling_on_cuda_is_row_major_as_pytorchs_is():
    with FakeTensorMode():
        y = torch.empty(2, 8, 4, 4, device="cuda", memory_format=torch.channels_last)
        assert poolkit.torch.max_unpool2d(y, torch.empty_like(y, dtype=torch.int64), 2).is_contiguous()


@pytest.mark.parametrize("power", [1, 2, math.inf])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_lp_pools_have_pytorchs_dtypes_under_cuda_autocast(rank, power):
    torch.set_autocast_enabled("cuda", True)  # The context manager would refuse without a GPU.
    try:
        with FakeTensorMode():
            x = torch.empty(2, 3, *[4] * rank, device="cuda", dtype=torch.float16)
            ours = getattr(poolkit.torch, f"lp_pool{rank}d")(x, power, 2)
    finally:
        torch.set_autocast_enabled("cuda", False)
    # PyTorch's are built on `pow`, which autocast widens, except for the infinite power.
    assert ours.dtype == (torch.float16 if power == math.inf else torch.float32)


@pytest.mark.skipif(
    not hasattr(torch.Tensor, "const_data_ptr"), reason="this PyTorch has no read-only pointer"
)
def test_a_lazy_clone_is_copied_only_if_it_is_written():
    original = torch.zeros(2, 3)
    x, out = X._lazy_clone(), original._lazy_clone()
    assert pk.max_pool(x, 2, axes=1, out=out)[0].tolist() == [5, 2, 4]
    assert torch._C._is_cow_tensor(x) and not original.any()


def test_a_recycled_result_has_a_new_tensors_version():
    x, seen = torch.zeros(1024, 1024), []
    for _ in range(4):
        y = pk.max_pool(x, 1)
        seen.append((y.data_ptr(), y._version))
        del y
    assert seen[-1] == seen[-2] and {version for _, version in seen} == {0}


def test_another_default_device_does_not_move_the_result():
    with torch.device("meta"):
        assert pk.max_pool(X, 2, axes=1)[0].tolist() == [5, 2, 4]


def test_inference_mode_and_autocast_change_nothing():
    expected = pk.avg_pool(X, 2, axes=1)
    with torch.inference_mode(), torch.autocast("cpu"):
        y = pk.avg_pool(X.clone().requires_grad_(), 2, axes=1)
    assert y.is_inference()
    torch.testing.assert_close(y, expected, rtol=0, atol=0)


def test_negative_and_conjugate_bits_are_resolved():
    conjugated = torch.complex(X, X).conj()
    assert conjugated.imag.is_neg()
    assert torch.equal(pk.max_pool(conjugated.imag, 2, axes=1), pk.max_pool(-X, 2, axes=1))
    moved = pk.space_to_depth(conjugated, 2, layout="CL")
    assert torch.equal(moved, pk.space_to_depth(conjugated.resolve_conj(), 2, layout="CL"))

    out = torch.zeros(2, 3, dtype=torch.complex64).conj().imag
    assert torch.equal(pk.max_pool(X, 2, axes=1, out=out), pk.max_pool(X, 2, axes=1))


def test_a_subclass_is_kept():
    class Image(torch.Tensor):
        pass

    assert type(pk.max_pool(X.as_subclass(Image), 2, axes=1)) is Image


def test_out_bumps_the_version_counter():
    out, weight = torch.zeros(2, 3), torch.ones((), requires_grad=True)
    loss = (out * weight).sum()
    assert pk.max_pool(X, 2, axes=1, out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_is_refused_with_gradients():
    x, out = X.clone().requires_grad_(), torch.zeros(2, 3, requires_grad=True)
    for arguments in ((x, out.detach()), (X, out)):
        with pytest.raises(ValueError, match="out is given"):
            pk.max_pool(arguments[0], 2, axes=1, out=arguments[1])
    with torch.no_grad():
        assert pk.max_pool(x, 2, axes=1, out=out)[0].tolist() == [5, 2, 4]


def test_out_is_checked_on_the_way_through_an_operator():
    with Recorder():
        with pytest.raises(ValueError, match="out has shape"):
            pk.max_pool(X, 2, axes=1, out=torch.zeros(4, 2, 3))
        with pytest.raises(TypeError, match="out has dtype"):
            pk.max_pool(X, 2, axes=1, out=torch.zeros(2, 3, dtype=torch.float64))
