"""What each release stored still loads, and gives the results and gradients that it gave then."""

import pickle

import pytest
import torch

import poolkit.torch  # noqa: F401  (registers the operators)
from released import HERE, outcomes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LOADERS = {
    ".pt2": lambda path: torch.export.load(path).module(),
    ".pt": torch.jit.load,
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
}


def load(release, name):
    """The stored model, and what the release computed."""
    path = HERE / release / name
    return LOADERS[path.suffix](path), torch.load(path.with_name("expected.pt"))


@pytest.mark.parametrize("name", ["exported.pt2", "traced.pt", "modules.pickle"])
@pytest.mark.parametrize("release", ["2590814", "86c9b71"])
def test_a_stored_model(release, name):
    model, expected = load(release, name)
    wanted = expected["modules" if name == "modules.pickle" else "operators"]
    torch.testing.assert_close(outcomes(model, expected["x"]), wanted)


@pytest.mark.parametrize("name", ["exported_backward.pt2", "traced_backward.pt"])
def test_a_stored_backward_pass(name):
    gradient, expected = load("86c9b71", name)
    torch.testing.assert_close(gradient(expected["x"]), expected["operators"][-1])


def test_a_stored_gradient_of_overlapping_medians_is_right():
    x = (torch.randperm(144, generator=torch.Generator().manual_seed(0)) / 7).view(12, 12).requires_grad_()
    windows = torch.nn.functional.pad(x, (2,) * 4, value=torch.nan).unfold(0, 5, 1).unfold(1, 5, 1)
    (expected,) = torch.autograd.grad(windows.flatten(2).nanquantile(0.5, 2).square().sum(), x)
    gradient, _ = load("86c9b71", "exported_median_backward.pt2")
    torch.testing.assert_close(gradient(x.detach()), expected)
