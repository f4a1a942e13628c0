"""Switches a model's pooling modules to poolkit and back.

Only each module's class changes, so its hooks, its attributes and every reference to it stay as they are.
"""

import functools
from typing import Any, TypeVar

from torch import nn

from poolkit.torch import _modules

Model = TypeVar("Model", bound=nn.Module)

_REPLACEMENTS: dict[type, type] = {
    getattr(nn, name): replacement
    for name, replacement in vars(_modules).items()
    if hasattr(nn, name) and isinstance(replacement, type)
}

# Pickled models hold this attribute's name.
_ORIGINAL = "_poolkit_original_class"


def accelerate(model: Model) -> Model:
    """Switch the pooling modules of `model` to poolkit, in place, and return it.

    >>> import torch
    >>> model = accelerate(torch.nn.Sequential(torch.nn.MaxPool1d(2)))
    >>> model(torch.tensor([[1.0, 5.0, 2.0, 0.0]]))
    tensor([[5., 2.]])

    A module with a `forward` of its own is left alone, as are calls to `torch.nn.functional`.
    """
    for module in _modules_of(model):
        original = type(module)
        accelerated = _accelerated_class(original)
        if accelerated is not None and "forward" not in vars(module):
            module.__class__ = accelerated
            vars(module)[_ORIGINAL] = original
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place, and return the model."""
    for module in _modules_of(model):
        if _ORIGINAL in vars(module):
            module.__class__ = vars(module).pop(_ORIGINAL)
    return model


def _modules_of(model: object) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; pass a torch.nn.Module")
    return list(model.modules())


def _accelerated_class(original: Any) -> type[nn.Module] | None:
    for base, replacement in _REPLACEMENTS.items():
        if original is base:
            return replacement
        if issubclass(original, base) and original.forward is base.forward:  # type: ignore[attr-defined]
            return _combined(original, replacement)
    return None


@functools.cache
def _combined(original: type, replacement: type) -> type[nn.Module]:
    """A subclass of the caller's subclass. Pickle cannot find it by name, so loading makes it again."""

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_module, (original, replacement), module.__getstate__()  # type: ignore[no-untyped-call]

    members = {"forward": vars(replacement)["forward"], "__reduce_ex__": reduce, "__module__": __name__}
    return type(original.__name__, (original,), members)


def _new_module(original: type, replacement: type) -> nn.Module:
    return object.__new__(_combined(original, replacement))
