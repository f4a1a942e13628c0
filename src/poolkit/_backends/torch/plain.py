"""Whether a kernel may be given a tensor's memory without PyTorch's dispatcher hearing of it."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled
from torch._C import _dispatch_keys, _dispatch_tls_local_include_set, _is_torch_function_mode_enabled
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
    if forward_ad._current_level >= 0 or _is_torch_function_mode_enabled():
        return None
    if (_dispatch_keys(x).raw_repr() | _dispatch_tls_local_include_set().raw_repr()) & _SPECIAL_KEYS:
        return None
    return traits(x), x.requires_grad and is_grad_enabled() and not is_inference_mode_enabled()
