"""`enable()` changes nothing that a caller can observe of a pool's place in the backward graph.

Each probe below looks at one thing. It must see the same with and without, for every operator and layout.
"""

import functools
import math
import weakref

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from poolkit.torch import enable
from test_torch_enable import any_size, bound, outcomes, switched_off  # noqa: F401
from test_torch_functions import RANKS, first, significant_strides

pytestmark = [pytest.mark.usefixtures("any_size"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


VOLUME = (6, 4, 8)


def unpool(rank):
    def function(x):
        plane = torch.arange(math.prod(x.shape[-rank:]), device=x.device).view(x.shape[-rank:])
        indices, size = (2 * plane).expand(x.shape).contiguous(), [2 * each for each in VOLUME[-rank:]]
        return getattr(torch.ops.aten, f"max_unpool{rank}d")(
            x, indices, size, *[[2] * 3, [0] * 3] * (rank == 3)
        )

    return function


FUNCTIONS = {
    f"{name}{rank}d": (rank, function)
    for rank in RANKS
    for name, function in {
        "max": bound(f"max_pool{rank}d", 3, 2, 1),
        "max_with_indices": bound(f"max_pool{rank}d", 2, None, 0, 2, True, True),
        "avg": bound(f"avg_pool{rank}d", 3, 2, 1, False, False),
        "adaptive_max": bound(f"adaptive_max_pool{rank}d", 3),
        "adaptive_avg": bound(f"adaptive_avg_pool{rank}d", 3),
        "global_avg": bound(f"adaptive_avg_pool{rank}d", 1),
        "lp": bound(f"lp_pool{rank}d", 2, 2),
    }.items()
} | {
    "unpool2d": (2, unpool(2)),
    "unpool3d": (3, unpool(3)),
    "shuffle": (2, bound("pixel_shuffle", 2)),
    "unshuffle": (2, bound("pixel_unshuffle", 2)),
}


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def reversed_order(x):
    axes = list(reversed(range(x.dim())))
    return x.permute(axes).contiguous().permute(axes)


LAYOUTS = {
    "row-major": lambda x: x,
    "channels-last": channels_last,
    "reversed": reversed_order,
    "sliced channels-last": lambda x: channels_last(torch.cat([x, x], 1))[:, : x.shape[1]],
    "expanded": lambda x: x[:1].expand(x.shape),
    "unbatched": lambda x: x[0],
    "unbatched channels-last": lambda x: channels_last(x)[0],
}


def upstream(y):
    return (torch.arange(y.numel(), device=y.device).view(y.shape) * 0.37).sin().to(y.dtype)


def with_strides(*tensors):
    return [(each, significant_strides(each)) for each in tensors]


def attempt(action):
    """The result, or the first words of the error."""
    try:
        return action()
    except RuntimeError as error:
        return list(str(error)[:40].encode())


def results(function, x):
    found = function(x)
    tensors = found if isinstance(found, tuple) else (found,)
    return with_strides(*tensors), [each.requires_grad for each in tensors]


def gradients(function, x):
    y = first(function(x))
    dense = upstream(y)
    given = [dense, reversed_order(dense), dense.flatten()[1].expand(y.shape)]
    # PyTorch's unbatched 3-D max pool refuses a gradient that looks like a channels-last batch of images.
    given += [channels_last(dense)] * (x.shape[-3:] != VOLUME or x.dim() == 5)
    return with_strides(*[torch.autograd.grad(y, x, each, retain_graph=True)[0] for each in given])


def second_backward(function, x):
    y = first(function(x))
    return [attempt(lambda: torch.autograd.grad(y, x, upstream(y))) for _ in range(2)]


def second_derivative(function, x):
    y = first(function(x))
    dy = upstream(y).requires_grad_()
    (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
    second = torch.autograd.grad(dx, (x, dy), upstream(dx), allow_unused=True)
    return with_strides(dx, *[each for each in second if each is not None])


def gradient_penalty(function, x):
    (dx,) = torch.autograd.grad(first(function(x)).sin().sum(), x, create_graph=True)
    return with_strides(*torch.autograd.grad(dx, x, upstream(dx)))


def hooks(function, x):
    seen, y = [], first(function(x))
    y.grad_fn.register_prehook(lambda incoming: (incoming[0] * 2,))
    y.grad_fn.register_hook(lambda outgoing, incoming: seen.append((len(outgoing), incoming)))
    y.retain_grad()
    return torch.autograd.grad(y, x, upstream(y)), y.grad, seen, len(y.grad_fn.next_functions), y.output_nr


def changes_in_place(function, x):
    def gradient_after_changing(number):
        inner = x * 1
        found = function(inner)
        with torch.no_grad():
            (inner, first(found), found[-1] if isinstance(found, tuple) else inner)[number].mul_(1)
        return torch.autograd.grad(first(found), x, upstream(first(found)))

    return [attempt(functools.partial(gradient_after_changing, number)) for number in range(3)]


def offloading(function, x):
    def pack(saved):
        saved.abs().max()  # Hooks that compress do this, which an empty tensor would not survive.
        return saved.detach().clone()

    inner = x * 1
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        y = first(function(inner))
    inner.detach().zero_()
    return torch.autograd.grad(y, x, upstream(y))


def checkpointing(function, x):
    y = first(checkpoint(function, x, use_reentrant=False))
    return with_strides(*torch.autograd.grad(y, x, upstream(y)))


def transform(function, x):
    y, pull_back = torch.func.vjp(lambda x: first(function(x)), x)
    assert "poolkit" not in make_fx(lambda dy: pull_back(dy))(upstream(y)).code
    return with_strides(y, *pull_back(upstream(y)))


def backward_traced_alone(function, x):
    y = first(function(x))
    graph = make_fx(lambda dy: torch.autograd.grad(y, x, dy, retain_graph=True))(upstream(y))
    assert "poolkit" not in graph.code
    return with_strides(*graph(upstream(y).cos()))


def both_passes_traced(function, x):
    def step(x):
        return torch.autograd.grad(first(function(x)).sin().sum(), x)

    traced = torch.jit.trace(step, x, check_trace=False)
    return [list(node.kind().encode()) for node in traced.graph.nodes()], traced(-x.detach())


PROBES = [
    results,
    gradients,
    second_backward,
    second_derivative,
    gradient_penalty,
    hooks,
    changes_in_place,
    offloading,
    checkpointing,
    transform,
    backward_traced_alone,
]


def example(rank, device):
    return torch.randn(2, 4, *VOLUME[-rank:], device=device)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sampled(20)
def test_nothing_observable_changes(name, layout, device):
    rank, function = FUNCTIONS[name]
    x = LAYOUTS[layout](example(rank, device)).requires_grad_()
    # torch.jit.trace cannot follow the gradient of PyTorch's own 1-D and Lp pools.
    for probe in PROBES + [both_passes_traced] * (rank > 1 and not name.startswith("lp")):
        expected = probe(function, x)
        with enable():
            actual = probe(function, x)
        torch.testing.assert_close(actual, expected, msg=lambda text: f"{probe.__name__}: {text}")  # noqa: B023
        assert outcomes() <= {"served", "memory format"}, probe.__name__
        assert outcomes() or name.startswith("global"), probe.__name__


@pytest.mark.parametrize("layout", ["row-major", "channels-last"])
def test_a_global_mean_can_be_differentiated_twice_and_gives_row_major_gradients(layout):
    x = LAYOUTS[layout](example(2, "cpu")).requires_grad_()
    with enable():
        y = functional.adaptive_avg_pool2d(x, 1)
        for _ in range(2):
            assert torch.autograd.grad(y.sum(), x)[0].view(2, -1).tolist()[0] == pytest.approx([1 / 32] * 128)
    assert outcomes() == {"served"}


@pytest.mark.parametrize("name", ["max2d", "adaptive_max2d", "avg2d"])
def test_the_graph_keeps_no_input_alive_and_is_freed_with_its_result(name):
    inner = example(2, "cpu").requires_grad_() * 1
    memory = weakref.ref(inner.untyped_storage())
    with enable():
        y = FUNCTIONS[name][1](inner)
    node = weakref.ref(y.grad_fn)
    del inner
    assert memory() is None and node() is not None
    del y
    assert node() is None


def test_a_failure_in_the_backward_pass_leaves_it_to_pytorch(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    x, (_, function) = example(2, "cpu").requires_grad_(), FUNCTIONS["max2d"]
    with enable():
        y = function(x)
        monkeypatch.setattr("poolkit._backends.torch.TORCH.apply", fail)
        monkeypatch.setattr("poolkit._backends.torch.TORCH.bind", fail)
        actual = torch.autograd.grad(y, x, upstream(y))
    torch.testing.assert_close(actual, torch.autograd.grad(function(x), x, upstream(y)))


def test_compiled_autograd_is_given_only_pytorchs_operators():
    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def loss():
        names = "max1d", "max_with_indices2d", "avg2d", "adaptive_max2d", "global_avg2d"
        return sum(first(FUNCTIONS[name][1](x[0] if "1d" in name else x)).sin().sum() for name in names)

    graphs, x = [], example(2, "cpu").requires_grad_()
    (expected,) = torch.autograd.grad(loss(), x)
    with enable():
        total = loss()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
            total.backward()
    torch.testing.assert_close(x.grad, expected)
    assert outcomes() == {"served"} and graphs and "poolkit" not in "".join(graphs)


@pytest.fixture
def mesh():
    """Of two ranks, of which this process plays the first. Nothing is sent anywhere."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield init_device_mesh("cpu", (2,))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "name", ["max2d", "max_with_indices2d", "avg2d", "adaptive_max2d", "adaptive_avg2d", "shuffle"]
)
@pytest.mark.parametrize("sharded_axis", [None, 0, 1])
@pytest.mark.sampled(9)
def test_a_sharded_tensor_keeps_its_values_placements_and_strides(name, sharded_axis, mesh):
    from torch.distributed.tensor import DTensor, Replicate, Shard

    def observe():
        placement = Replicate() if sharded_axis is None else Shard(sharded_axis)
        x = DTensor.from_local(local, mesh, [placement]).requires_grad_()
        y = first(FUNCTIONS[name][1](x))
        # PyTorch cannot shard the gradients of all pools.
        return described(y), attempt(lambda: described(*torch.autograd.grad(y, x, y.detach().cos())))

    def described(tensor):
        return with_strides(tensor.to_local()), list(str(tensor.placements).encode())

    local = channels_last(example(2, "cpu"))
    expected = observe()
    with enable():
        torch.testing.assert_close(observe(), expected)
    assert outcomes() == {"served"}
