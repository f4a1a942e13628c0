"""Whether a kernel may be given a tensor's memory without PyTorch's dispatcher hearing of it."""

import torch
from torch import Tensor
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


def is_plain(tensor: Tensor) -> bool:
    if is_dynamo_compiling() or forward_ad._current_level >= 0 or _is_torch_function_mode_enabled():
        return False
    if type(tensor) not in PLAIN_TYPES:
        return False
    return (
        not (_dispatch_keys(tensor).raw_repr() | _dispatch_tls_local_include_set().raw_repr()) & _SPECIAL_KEYS
    )
