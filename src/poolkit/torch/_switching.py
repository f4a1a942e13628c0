"""Switches a model's pooling modules to poolkit and back.

A module keeps its class, by which tools such as Captum choose their rules. It only gains methods of its own.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn import functional as F  # noqa: F401  (TorchScript looks it up here; see `_standing_in`)

from poolkit._backends.torch.autograd import needs_gradient
from poolkit.torch import _deferring, _modules
from poolkit.torch._dispatch import is_served
from poolkit.torch._graphs import keep_connected

Model = TypeVar("Model", bound=nn.Module)
Forward = Callable[..., Any]

_UNPOOLS = (nn.MaxUnpool1d, nn.MaxUnpool2d, nn.MaxUnpool3d)
_MOVES = (*_UNPOOLS, nn.PixelShuffle, nn.PixelUnshuffle)

# Version 0.1 changed a module's class, and its pickles hold the original under this name.
_ORIGINAL = "_poolkit_original_class"


def accelerate(model: Model, defer_relu: bool = False) -> Model:
    """Switches the pooling modules of `model` to poolkit, in place, and returns it.

    >>> import torch
    >>> model = accelerate(torch.nn.Sequential(torch.nn.MaxPool1d(2)))
    >>> model(torch.tensor([[1.0, 5.0, 2.0, 0.0]]))
    tensor([[5., 2.]])

    A module with a `forward` of its own is left alone, as are calls to `torch.nn.functional`.

    `defer_relu` saves memory in training: a ReLU whose only reader is a max pool is differentiated after that
    pool, and so need not keep its result.
    """
    pools = [module for module in _modules_of(model) if not isinstance(module, nn.ReLU)]
    for module in pools + (_deferring.deferrable_relus(model) if defer_relu else []):
        if "forward" not in vars(module):
            _switch(module)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, in place, and returns the model.

    >>> import torch
    >>> model = restore(accelerate(torch.nn.Sequential(torch.nn.MaxPool2d(2))))
    """
    for module in _modules_of(model):
        for name in (*_added_names(module), _ORIGINAL):
            vars(module).pop(name, None)
    return model


def _modules_of(model: object) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; pass a torch.nn.Module")
    return list(model.modules())


def _switch(module: nn.Module) -> nn.Module:
    for base, forward in _FORWARDS.items():
        if isinstance(module, base) and type(module).forward is base.forward:
            # A copy must get methods that are bound to itself, so the two ways of copying are replaced too.
            methods: dict[str, Forward] = {
                "forward": forward,
                "__reduce_ex__": _reduce,
                "_replicate_for_data_parallel": _replicate,
            }
            vars(module).update({name: MethodType(method, module) for name, method in methods.items()})
    return module


def _added_names(module: nn.Module) -> list[str]:
    ours = (*_FORWARDS.values(), _reduce, _replicate)
    return [
        name for name, value in vars(module).items() if type(value) is MethodType and value.__func__ in ours
    ]


def _reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
    added = _added_names(module)
    state = module.__getstate__()  # type: ignore[no-untyped-call]
    return _new_module, (type(module),), {name: value for name, value in state.items() if name not in added}


def _new_module(original: type[nn.Module], replacement: object = None) -> nn.Module:
    """Makes an empty, switched module.

    Pickles call this by name, those of version 0.1 with a `replacement`.
    """
    return _switch(object.__new__(original))


def _replicate(module: nn.Module) -> nn.Module:
    return _switch(type(module)._replicate_for_data_parallel(module))  # type: ignore[no-untyped-call]


def _set_state(module: nn.Module, state: dict[str, Any]) -> None:
    """Loads a drop-in module, which may be one that version 0.1 had put in the place of PyTorch's."""
    nn.Module.__setstate__(module, state)  # type: ignore[no-untyped-call]
    if _ORIGINAL in state:
        module.__class__ = vars(module).pop(_ORIGINAL)
        _switch(module)


def _standing_in(forward: Forward, base: type[nn.Module]) -> Forward:
    """Marks a `forward` as a wrapper of PyTorch's, so that TorchScript compiles the module as it was."""
    forward.__wrapped__ = base.forward  # type: ignore[attr-defined]
    forward.__name__ = "forward"
    return forward


def _pooling_forward(base: type[nn.Module], drop_in: type[nn.Module]) -> Forward:
    def pool(self: Any, input: Tensor, *others: Any, **keywords: Any) -> Any:
        results = drop_in.forward(self, input, *others, **keywords)
        if base not in _MOVES and is_served(input):
            keep_connected(input, results[0] if isinstance(results, tuple) else results)
        return results

    def forward(self: Any, input: Tensor, *others: Any, **keywords: Any) -> Any:
        # A drop-in has other gradients for repeated indices, and for a power that is a tensor.
        differs = base in _UNPOOLS and isinstance(input, Tensor) and needs_gradient(input)
        if differs or isinstance(getattr(self, "norm_type", None), Tensor):
            return base.forward(self, input, *others, **keywords)
        try:
            if base in _deferring.MAX_POOLS:
                return _deferring.pool_then_rectify(self, pool, input)
            return pool(self, input, *others, **keywords)
        except (TypeError, ValueError):
            pass
        return base.forward(self, input, *others, **keywords)

    return _standing_in(forward, base)


def _relu_forward(self: nn.ReLU, input: Tensor) -> Tensor:
    return _deferring.rectify(self, input)


_FORWARDS: dict[type[nn.Module], Forward] = {nn.ReLU: _standing_in(_relu_forward, nn.ReLU)}
for _name, _drop_in in vars(_modules).items():
    if isinstance(_drop_in, type) and hasattr(nn, _name):
        _FORWARDS[getattr(nn, _name)] = _pooling_forward(getattr(nn, _name), _drop_in)
        _drop_in.__setstate__ = _set_state  # type: ignore[attr-defined]
