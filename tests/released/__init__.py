"""What users may have stored with each release, in a folder that is named after the release's commit.

A folder's `write.py` wrote its files with that commit. No later version may write them again.
"""

from pathlib import Path

import torch

HERE = Path(__file__).parent


def outcomes(model, x):
    """The results, and the gradient of their floats."""
    x = x.clone().requires_grad_()
    results = model(x)
    results = results if isinstance(results, (tuple, list)) else [results]
    (gradient,) = torch.autograd.grad(sum(y.square().sum() for y in results if y.is_floating_point()), x)
    return [*(y.detach() for y in results), gradient]
