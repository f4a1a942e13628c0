"""`accelerate(model, defer_relu=True)` keeps less for the backward pass, and changes nothing else."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.flop_counter import FlopCounterMode

from poolkit.torch import accelerate, restore


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def block(inputs, inplace=False):
    return [nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace)]


def flat(inplace=False):
    return nn.Sequential(*block(3, inplace), nn.MaxPool2d(2), *block(8, inplace), nn.MaxPool2d(2))


class Stem(nn.Module):
    """With a check that FX cannot decide, a side effect, and a reader that can be added later."""

    def __init__(self):
        super().__init__()
        self.pool, self.block = nn.MaxPool2d(3, 2, 1), nn.Sequential(*block(3, inplace=True))
        self.calls, self.skips = [], False

    def forward(self, x):
        if x.shape[1] != 3:
            raise ValueError
        self.calls.append(1)
        x = self.block(x)
        return self.pool(x).mul_(2) + (x.mean() if self.skips else 0)


def step(model, run=lambda model, x: model(x)):
    """The results with their gradients, and the bytes that were saved for those."""
    saved = {}

    def pack(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    x = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(1), requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = run(model, x)
    y.backward(y.detach().cos())
    return (y, x.grad, [weight.grad for weight in model.parameters()]), sum(saved.values())


def versions(model):
    return accelerate(copy.deepcopy(model)), accelerate(model, defer_relu=True)


@pytest.mark.parametrize("build", [flat, lambda: flat(inplace=True), Stem])
def test_less_is_saved_for_the_same_values_and_gradients(build):
    (expected, before), (results, after) = map(step, versions(build()))
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    assert after <= 0.7 * before


@pytest.mark.parametrize("inplace", [False, True])
def test_the_activation_is_freed(inplace):
    for model, is_freed in zip(versions(flat(inplace)), (False, True), strict=True):
        x = model[:3](torch.randn(2, 3, 8, 8))
        activation = StorageWeakRef(x.untyped_storage())
        x = model[3](x)
        assert activation.expired() == is_freed


def test_the_search_leaves_no_trace():
    model = Stem()
    state = torch.get_rng_state()
    assert not accelerate(model, defer_relu=True).calls and torch.equal(torch.get_rng_state(), state)
    assert all("forward" not in vars(module) for module in restore(model).modules())


def with_skip():
    model = Stem()
    model.skips = True
    return model


def hooked(place):
    model = flat()[:4]
    model[place].register_forward_hook(lambda *arguments: None)
    return model


@pytest.mark.parametrize(
    "build",
    [
        with_skip,
        lambda: hooked(2),
        lambda: hooked(3),
        lambda: nn.Sequential(*block(3), nn.MaxPool2d(2, return_indices=True)),
        lambda: nn.Sequential(*block(3), nn.MaxPool2d(2, 1, 1, 40)),
        lambda: nn.Sequential(*block(3), nn.AvgPool2d(2)),
    ],
)
def test_other_pairs_are_left_alone(build):
    relus = [module for module in accelerate(build(), defer_relu=True).modules() if type(module) is nn.ReLU]
    assert relus and all("forward" not in vars(relu) for relu in relus)


def test_a_reader_that_comes_later_gets_its_values_and_gradients():
    models = versions(Stem())
    for model in models:
        model.skips = True
    torch.testing.assert_close(*(step(model)[0] for model in models))


def watch_relu(model, x):
    seen = []
    model[2].register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0]))
    torch.autograd.grad(model(x).sum(), x)
    return model(x) + seen[0].sum()


def penalty(model, x):
    return torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "run",
    [
        watch_relu,
        penalty,
        lambda model, x: model[:3](x),
        lambda model, x: model[3:](model[:3](x) - 1),
        lambda model, x: checkpoint_sequential(model, 2, x, use_reentrant=False),
        lambda model, x: checkpoint_sequential(model, 8, x, use_reentrant=False),
        lambda model, x: checkpoint_sequential(model, 8, x, use_reentrant=True),
        lambda model, x: torch.jit.script(model)(x),
        lambda model, x: torch.compile(model, fullgraph=True, backend="eager")(x),
    ],
)
@pytest.mark.sampled(2)
def test_other_ways_to_run_a_model(run):
    torch.testing.assert_close(*(step(model, run)[0] for model in versions(flat())))


def test_a_checkpoint_is_recomputed_under_a_mode():
    x, gradients = torch.randn(2, 3, 8, 8, requires_grad=True).clone(), []
    for model in versions(flat()):
        y = checkpoint(model, x, use_reentrant=False).sum()
        with FlopCounterMode(display=False):
            gradients.append(torch.autograd.grad(y, x))
    torch.testing.assert_close(*gradients)


def test_it_runs_where_hooks_are_forbidden():
    with torch.autograd.graph.disable_saved_tensors_hooks("forbidden"):
        x = torch.randn(2, 3, 8, 8, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(model(x).sum(), x) for model in versions(flat())))


def test_copies_stay_deferred():
    model = accelerate(flat(), defer_relu=True)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert [step(twin)[1] for twin in copies] == [step(model)[1]] * 2
