"""Whether a kernel may be given a tensor's memory without PyTorch's dispatcher hearing of it."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled
from torch._C import (
    _dispatch_keys,
    _dispatch_tls_local_include_set,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling


def _all_keys_but(*names: str) -> int:
    bits = 0
    for name in names:
        bits |= torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()
    return ~bits


# Listing the harmless keys, not the harmful ones, sends any feature that PyTorch adds to the operators.
# Among the rest are meta, negated, conjugated, batched and functional tensors, the tracer and dispatch modes.
_SPECIAL_KEYS = _all_keys_but(
    "CPU", "CUDA", "AutogradCPU", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView", "BackendSelect"
)

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# The `guard` and the `plain_traits` of the latest plain tensor, by its need of a gradient and by its size.
_latest: dict[tuple[bool, int], tuple[Callable[..., bool], Hashable]] = {}
_MOST_KINDS = 1024

# `data_ptr` makes a copy-on-write tensor copy its memory. Older versions of PyTorch have nothing else.
read_only_address: Callable[[Tensor], int] = getattr(Tensor, "const_data_ptr", Tensor.data_ptr)


def is_plain(tensor: Tensor) -> bool:
    return not is_dynamo_compiling() and type(tensor) in PLAIN_TYPES and plain_traits(tensor) is not None


def traits(array: Tensor) -> Hashable:
    if array.is_cpu:
        return array.shape, array.stride(), array.dtype
    return array.shape, array.stride(), array.dtype, array.get_device(), read_only_address(array) % 16


def plain_traits(x: Tensor) -> Hashable | None:
    """Returns `Tensors.traits` and whether a gradient is needed, or None if the tensor is not plain.

    It takes one of `PLAIN_TYPES`, outside `torch.compile`.
    """
    if is_watched():
        return None
    needs_gradient = x.requires_grad and is_grad_enabled() and not is_inference_mode_enabled()
    try:
        latest = _latest.get(kind := (needs_gradient, x.nbytes))
    except (RuntimeError, TypeError):  # It is sparse, or has symbolic extents.
        return None
    if latest and latest[0](x):
        return latest[1]
    if (_dispatch_keys(x).raw_repr() | _dispatch_tls_local_include_set().raw_repr()) & _SPECIAL_KEYS:
        return None
    found = traits(x), needs_gradient
    if is_alike := guard(x):
        if len(_latest) >= _MOST_KINDS:
            _latest.clear()
        _latest[kind] = is_alike, found
    return found


def is_watched() -> bool:
    """Whether forward-mode gradients, a function mode or a dispatch mode are on, which no `guard` notices."""
    return (
        forward_ad._current_level >= 0 or _is_torch_function_mode_enabled() or _len_torch_dispatch_stack() > 0
    )


def guard(*tensors: Tensor) -> Callable[..., bool] | None:
    """Returns a test of whether other tensors have the class, dispatch keys and `traits` of these plain ones.

    It is torch.compile's own, and takes a tenth of the time that asking for each of those does. A GPU's
    tensors have none, since their traits depend on their addresses.
    """
    if not tensors[0].is_cpu:
        return None
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
