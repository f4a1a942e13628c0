"""What version 0.1.0 stored still loads, and gives the results and gradients that it gave then."""

import pickle

import pytest
import torch

from released.write import HERE, outcomes

LOADERS = {
    "exported": ("operators", lambda: torch.export.load(HERE / "exported.pt2").module()),
    "traced": ("operators", lambda: torch.jit.load(HERE / "traced.pt")),
    "pickled": ("modules", lambda: pickle.loads((HERE / "modules.pickle").read_bytes())),
}


@pytest.mark.parametrize("form", LOADERS)
def test_a_stored_model(form):
    (name, load), expected = LOADERS[form], torch.load(HERE / "expected.pt")
    torch.testing.assert_close(outcomes(load(), expected["x"]), expected[name])
