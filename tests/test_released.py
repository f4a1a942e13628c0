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
