"""The operators `torch.ops.poolkit.*`, each with its kernel, shapes, gradients and batching.

Both modes of differentiation sit at the operator's own Autograd key, as they do for PyTorch's operators, so
they hold wherever it is called from: eager code, torch.func, or a compiled, traced or exported program.
`torch.library.register_autograd` would not do: under it, torch.func.grad raises and jvp gives zeros.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from poolkit._buffers.torch import DTYPES, TORCH
from poolkit._buffers.traced import connect
from poolkit._frameworks.torch.autograd import differentiated, needs_gradient
from poolkit._frameworks.torch.schemas import SCHEMAS, decode, encode
from poolkit._frameworks.torch.validation import Outline, validate
from poolkit._primitives.evaluate import evaluate
from poolkit._primitives.rules import batched, result_dtypes, result_shape
from poolkit._problem import Operation


def call_operator(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    name, arguments = encode(operation)
    results = _as_tuple(getattr(torch.ops.poolkit, name).default(*inputs, *arguments))
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        connect(results[0], (*inputs, *arguments))
    return results


def _as_tuple(returned: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (returned,) if isinstance(returned, Tensor) else tuple(returned)


def _as_returned(name: str, results: Sequence[Tensor]) -> Tensor | list[Tensor]:
    return list(results) if SCHEMAS[name].endswith("[]") else results[0]


def _split(arguments: Sequence[Any]) -> tuple[Sequence[Tensor], Sequence[Any]]:
    tensors = 2 if isinstance(arguments[1], Tensor) else 1
    return arguments[:tensors], [
        tuple(value) if isinstance(value, list) else value for value in arguments[tensors:]
    ]


def _operation(name: str, outlines: tuple[Outline, ...], *fields: Any) -> Operation:
    operation = decode(name, fields, outlines[0].shape, outlines[0].dtype)
    validate(name, operation, outlines)
    return operation


def _checked(
    name: str, arguments: Sequence[Any], find: Callable[..., Operation] = _operation
) -> tuple[Operation, Sequence[Tensor]]:
    inputs, fields = _split(arguments)
    outlines = [Outline(tuple(tensor.shape), TORCH.dtype(tensor), tensor.device) for tensor in inputs]
    return find(name, tuple(outlines), *fields), inputs


# Only for real tensors: symbolic extents cannot be hashed.
_remembered_operation = functools.lru_cache(maxsize=1024, typed=True)(_operation)


def _compute(name: str, *arguments: Any) -> Tensor | list[Tensor]:
    operation, inputs = _checked(name, arguments, _remembered_operation)
    TORCH.check("x", inputs[0])
    return _as_returned(name, evaluate(TORCH, operation, inputs))


def _fake(name: str, *arguments: Any) -> Tensor | list[Tensor]:
    operation, inputs = _checked(name, arguments)
    first = inputs[0]
    shape = result_shape(operation, [tuple(tensor.shape) for tensor in inputs])
    dtypes = [DTYPES[dtype] if dtype else first.dtype for dtype in result_dtypes(operation)]
    results = [
        torch.empty_permuted(shape, operation.order, dtype=dtype, device=first.device) for dtype in dtypes
    ]
    return _as_returned(name, results)


def _differentiate(name: str, keys: torch.DispatchKeySet, *arguments: Any) -> Any:
    operator = getattr(torch.ops.poolkit, name).default
    keys_below = keys & torch._C._after_autograd_keyset
    # PyTorch has one level of tangents. Compiled programs enter it without telling `forward_ad`.
    is_dual = forward_ad.unpack_dual(arguments[0], level=0).tangent is not None
    if not is_dual and not needs_gradient(arguments[0]):
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys_below, *arguments)

    operation, inputs = _checked(name, arguments)
    tangents_enabled = torch._C._is_fwd_grad_enabled()

    def compute(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        # A Function switches both modes off, but the enclosing torch.func transforms still need them.
        with (
            torch.enable_grad(),
            forward_ad._set_fwd_grad_enabled(tangents_enabled),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return _as_tuple(operator.redispatch(keys_below, *inputs, *encode(operation)[1]))

    with enable_single_level_autograd_function():
        return _as_returned(name, differentiated(operation, inputs, compute, call_operator, is_dual=is_dual))


def _batch(name: str, info: Any, batch_axes: Sequence[int | None], *arguments: Any) -> tuple[Any, int]:
    tensors, fields = _split(arguments)
    inputs = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, batch_axes, strict=False)
    ]
    operation = decode(name, fields, inputs[0].shape[1:], TORCH.dtype(inputs[0]))
    return _as_returned(name, call_operator(batched(operation), inputs)), 0


def _register() -> torch.library.Library:
    library = torch.library.Library("poolkit", "DEF")
    for name, schema in SCHEMAS.items():
        # The kernels take any strides, so a compiler need not copy an input to restore those it traced.
        library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout))
        for device in ("CPU", "CUDA"):
            library.impl(name, functools.partial(_compute, name), device)
        library.impl(name, functools.partial(_differentiate, name), "Autograd", with_keyset=True)
        torch.library.register_fake(f"poolkit::{name}", functools.partial(_fake, name), lib=library)
        torch.library.register_vmap(f"poolkit::{name}", functools.partial(_batch, name), lib=library)
    return library


# The registrations last as long as this object.
_LIBRARY = _register()
