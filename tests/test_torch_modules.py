"""The modules of poolkit.torch, `accelerate` and `restore`, and whole models."""

import copy
import os
import pickle
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional

import poolkit.torch
from benchmarks.models import RESNET, ResNet50, UNet3d
from platforms import on_linux
from poolkit.torch import accelerate, restore

ARGUMENTS = {
    "MaxPool": (3, 2, 1, 2, True, True),
    "AvgPool": (3, 2, 1, True, False),
    "AdaptiveMaxPool": (3, True),
    "AdaptiveAvgPool": (3,),
    "LPPool": (2, 3, 2, True),
    "MaxUnpool": (3, 2, 1),
}
MODULES = [(f"{family}{rank}d", rank, ARGUMENTS[family]) for family in ARGUMENTS for rank in (1, 2, 3)]
MODULES += [("PixelShuffle", 2, (2,)), ("PixelUnshuffle", 2, (2,))]


class Halving(nn.MaxPool2d):
    def __init__(self):
        super().__init__(2)


class Doubling(nn.MaxPool2d):
    def forward(self, input):
        return 2 * super().forward(input)


def uses_poolkit(module):
    return type(module(torch.randn(1, 2, 4, 4, requires_grad=True)).grad_fn).__name__ == "PoolBackward"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "rank", "arguments"), MODULES)
@pytest.mark.sampled(2)
def test_each_module_matches_pytorchs(name, rank, arguments, device):
    inputs = [torch.randn(2, 4, *[6] * rank)]
    if "Unpool" in name:
        inputs.append(torch.arange(6**rank).reshape([6] * rank).expand(inputs[0].shape).contiguous())
    inputs = [tensor.to(device) for tensor in inputs]
    ours, theirs = getattr(poolkit.torch, name)(*arguments), getattr(nn, name)(*arguments)
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    assert type(accelerate(theirs)) is getattr(nn, name)
    assert "poolkit::" in str(torch.jit.trace(theirs, inputs).inlined_graph)
    torch.testing.assert_close(theirs(*inputs), ours(*inputs))
    # PyTorch cannot script its own unpools.
    if "Unpool" not in name:
        scripted = torch.jit.script(theirs)
        assert "poolkit::" not in str(scripted.graph)
        torch.testing.assert_close(scripted(*inputs), ours(*inputs))


def test_accelerate_keeps_the_modules_their_hooks_and_the_state():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Sequential(nn.MaxPool2d(2))).eval()
    pool, seen = model[1][0], []
    pool.register_forward_hook(lambda module, inputs, output: seen.append(module))
    state = copy.deepcopy(model.state_dict())
    assert accelerate(model) is model and uses_poolkit(model)
    assert seen == [pool] and model[1][0] is pool and not pool.training
    torch.testing.assert_close(model.state_dict(), state)


@pytest.mark.parametrize("original", [nn.MaxPool2d(2), Halving()], ids=["class", "subclass"])
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model._replicate_for_data_parallel(),
    ],
)
def test_copies_stay_accelerated_and_can_be_restored(original, duplicate):
    twin = duplicate(accelerate(accelerate(copy.deepcopy(original))))
    assert uses_poolkit(twin) and twin.forward.__self__ is twin
    vars(twin).pop("_is_replica", None)
    assert restore(twin) is twin and not uses_poolkit(twin)
    assert type(twin) is type(original) and vars(twin) == vars(original)


def test_a_model_pickled_by_version_0_1_loads_accelerated_with_its_own_classes():
    model = pickle.loads((Path(__file__).parent / "released/2590814/accelerated.pickle").read_bytes())
    assert [type(module) for module in model] == [nn.MaxPool2d, Halving, poolkit.torch.AvgPool2d]
    assert all(map(uses_poolkit, copy.deepcopy(model)))
    assert [uses_poolkit(module) for module in restore(model)] == [False, False, True]
    assert b"poolkit" not in pickle.dumps(model[:2])


@on_linux
def test_attributions_do_not_change():
    from captum.attr import DeepLift

    model = accelerate(nn.Sequential(nn.MaxPool1d(2), nn.Flatten()))
    with pytest.warns(UserWarning):
        shares = DeepLift(model).attribute(torch.tensor([[[5.0, 1]]]), torch.tensor([[[0.0, 3]]]), target=0)
    assert shares.tolist() == [[[2, 0]]]


def test_data_parallel():
    assert uses_poolkit(nn.DataParallel(accelerate(nn.MaxPool2d(2))))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float8_e4m3fn])
@pytest.mark.parametrize(
    "module", [nn.AdaptiveAvgPool2d(1), nn.MaxPool2d(2), nn.PixelShuffle(2), nn.AvgPool2d(9)]
)
def test_other_dtypes_get_pytorchs_result_or_error(module, dtype):
    x = torch.randn(1, 4, 4, 4).to(dtype)

    def outcome(module):
        try:
            return module(x).to(torch.complex64).tolist()
        except RuntimeError as error:
            return str(error)

    assert outcome(accelerate(copy.deepcopy(module))) == outcome(module)


def test_errors_and_the_gradient_of_repeated_indices_stay_pytorchs():
    with pytest.raises(RuntimeError, match="Output size is too small"):
        accelerate(nn.MaxPool2d(9))(torch.randn(1, 4, 4))
    y = torch.ones(1, 1, 2, requires_grad=True)
    accelerate(nn.MaxUnpool1d(2))(y, indices=torch.tensor([[[1, 1]]])).sum().backward()
    assert y.grad.tolist() == [[[1, 1]]]


def test_a_subclass_that_watches_functions_sees_pytorchs():
    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            seen.append(function)
            return super().__torch_function__(function, types, arguments, keywords)

    seen = []
    accelerate(nn.AvgPool2d(2))(torch.randn(1, 4, 4).as_subclass(Watching))
    assert functional.avg_pool2d in seen


def test_a_module_with_its_own_forward_is_left_alone():
    patched = nn.MaxPool2d(2)
    patched.forward = torch.relu
    doubling, _ = accelerate(nn.Sequential(Doubling(2), patched))
    assert "forward" not in vars(doubling) and restore(patched).forward is torch.relu


def test_restore_leaves_modules_that_were_built_from_poolkit():
    assert uses_poolkit(restore(accelerate(poolkit.torch.MaxPool2d(2, padding="same"))))


def test_accelerate_takes_a_module():
    with pytest.raises(TypeError, match="model is of type list"):
        accelerate([nn.MaxPool2d(2)])


def test_fx_traces_accelerated_models_and_drop_ins():
    model, x = (
        nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)),
        torch.randn(1, 2, 8, 8),
    )
    expected = model(x)
    torch.testing.assert_close(torch.fx.symbolic_trace(accelerate(model))(x), expected)
    drop_in = torch.fx.symbolic_trace(poolkit.torch.AvgPool2d(2))
    assert "poolkit" not in drop_in.code and torch.equal(drop_in(x), functional.avg_pool2d(x, 2))


@pytest.mark.slow
def test_resnet50_gives_the_same_logits_on_a_photograph():
    import skimage.data  # A machine that runs only the GPU's tests need not have it.

    try:
        model = ResNet50().eval()
    except OSError as error:
        pytest.skip(f"{RESNET} could not be downloaded: {error}")
    cat = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    image = (functional.interpolate(cat, (224, 224), mode="bilinear", antialias=True) - mean) / deviation
    with torch.inference_mode():
        expected = model(image)
        logits = accelerate(model)(image)
    switched = {type(module) for module in model.modules() if "forward" in vars(module)}
    assert switched == {nn.MaxPool2d, nn.AdaptiveAvgPool2d}
    torch.testing.assert_close(logits, expected)
    assert "cat" in model.network.config.id2label[int(logits.argmax())]


def unet_losses(*wrappers, seed=0):
    torch.manual_seed(0)
    model = UNet3d(width=4)
    for wrap in wrappers:
        model = wrap(model)
    torch.manual_seed(seed)
    volumes = torch.randn(2, 1, 16, 16, 16)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(model(volumes), (volumes > 1).float())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_a_unet_trains_to_the_same_losses():
    losses = unet_losses(accelerate)
    assert losses == unet_losses() and losses[-1] < losses[0]


def train_distributed(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    try:
        parallel = nn.parallel.DistributedDataParallel
        assert unet_losses(accelerate, parallel, seed=rank) == unet_losses(parallel, seed=rank)
    finally:
        distributed.destroy_process_group()


@pytest.mark.slow
def test_a_unet_trains_to_the_same_losses_in_two_processes(tmp_path):
    torch.multiprocessing.spawn(train_distributed, ((tmp_path / "store").as_uri(),), nprocs=2)
