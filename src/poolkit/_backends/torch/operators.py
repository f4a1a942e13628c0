"""The operators `torch.ops.poolkit.*`, each with its kernel, shapes, gradients and batching.

Both modes of differentiation sit at the operator's own Autograd key, as they do for PyTorch's operators, so
they hold wherever it is called from: eager code, torch.func, or a compiled, traced or exported program.
`torch.library.register_autograd` would not do: under it, torch.func.grad raises and jvp gives zeros.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from poolkit._arrays import TensorMeta
from poolkit._backends import call_cache
from poolkit._backends.torch.autograd import Differentiable, needs_gradient
from poolkit._backends.torch.schemas import decode, encode, returns_list, schema
from poolkit._backends.torch.tensors import DTYPES, Tensors
from poolkit._backends.torch.traced import connect
from poolkit._ops.base import OPERATIONS, Operation
from poolkit._runtime import override


class Operators(Tensors):
    def apply(
        self, operation: Operation, inputs: Sequence[Tensor], out: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        arguments = encode(operation, inputs)
        results = _as_tuple(getattr(torch.ops.poolkit, operation.name).default(*arguments))
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            connect(results[0], arguments)
        return results


OPERATORS = Operators()


def _as_tuple(returned: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (returned,) if isinstance(returned, Tensor) else tuple(returned)


def _as_returned(name: str, results: Sequence[Tensor]) -> Tensor | list[Tensor]:
    return list(results) if returns_list(name) else results[0]


def _split(name: str, arguments: Sequence[Any]) -> tuple[Sequence[Tensor], Sequence[Any]]:
    """Splits an operator's arguments into its tensors and its fields. Among those, True stands for a mask."""
    fields = [isinstance(each, Tensor) or each for each in arguments[len(OPERATIONS[name].operands) :]]
    return [each for each in arguments if isinstance(each, Tensor)], fields


def _checked(name: str, inputs: Sequence[Tensor], fields: Sequence[Any]) -> Operation:
    """Decodes and checks an operation, since a stored program calls the operators directly."""
    names = (*OPERATIONS[name].operands, "where")[: len(inputs)]
    metas = [
        TensorMeta(each, tuple(x.shape), OPERATORS.dtype(x)) for each, x in zip(names, inputs, strict=True)
    ]
    try:
        if any(tensor.device != inputs[0].device for tensor in inputs):
            raise ValueError(f"{' and '.join(names)} are on different devices; move one of them")
        operation = decode(name, fields, metas[0])
        operation.check(metas)
    except (TypeError, ValueError) as error:
        raise ValueError(f"poolkit::{name}: {error}") from None
    return operation


def _compute(name: str, *arguments: Any) -> Tensor | list[Tensor]:
    inputs, fields = _split(name, arguments)
    key = (name, call_cache.typed_key(fields), override(), *map(OPERATORS.traits, inputs))
    call = call_cache.get(key)
    if call is None:
        OPERATORS.check("x", inputs[0])
        call = OPERATORS.bind((_checked(name, inputs, fields),), inputs, ())
        if key[1] is not None:
            call_cache.put(key, call)
    return _as_returned(name, call(*inputs))


def _fake(name: str, *arguments: Any) -> Tensor | list[Tensor]:
    inputs, fields = _split(name, arguments)
    operation, first = _checked(name, inputs, fields), inputs[0]
    shape = operation.result_shape([tuple(tensor.shape) for tensor in inputs])
    dtypes = [DTYPES[dtype] if dtype else first.dtype for dtype in operation.result_dtypes()]
    results = [
        torch.empty_permuted(shape, operation.order, dtype=each, device=first.device) for each in dtypes
    ]
    return _as_returned(name, results)


def _differentiate(name: str, keys: torch.DispatchKeySet, *arguments: Any) -> Any:
    operator, (inputs, fields) = getattr(torch.ops.poolkit, name).default, _split(name, arguments)
    keys_below = keys & torch._C._after_autograd_keyset
    # PyTorch has one level of tangents. Compiled programs enter it without telling `forward_ad`.
    is_dual = forward_ad.unpack_dual(inputs[0], level=0).tangent is not None
    operation = _checked(name, inputs, fields) if is_dual or needs_gradient(inputs[0]) else None
    if operation is None or not operation.is_continuous:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys_below, *arguments)
    tangents_enabled = torch._C._is_fwd_grad_enabled()

    def compute(training: Operation, *inputs: Tensor) -> tuple[Tensor, ...]:
        # A Function switches both modes off, but the enclosing torch.func transforms still need them.
        with (
            torch.enable_grad(),
            forward_ad._set_fwd_grad_enabled(tangents_enabled),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return _as_tuple(operator.redispatch(keys_below, *encode(training, inputs)))

    step = Differentiable(
        OPERATORS, operation, inputs[0], lambda training: functools.partial(compute, training)
    )
    with enable_single_level_autograd_function():
        return _as_returned(name, (step.with_tangent if is_dual else step)(*inputs))


def _batch(name: str, info: Any, batch_axes: Sequence[int | None], *arguments: Any) -> tuple[Any, int]:
    _, fields = _split(name, arguments)
    inputs = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(arguments, batch_axes, strict=False)
        if isinstance(tensor, Tensor)
    ]
    operation = decode(name, fields, TensorMeta("x", tuple(inputs[0].shape[1:]), OPERATORS.dtype(inputs[0])))
    return _as_returned(name, OPERATORS.apply(operation.batched(), inputs)), 0


def _register() -> torch.library.Library:
    library = torch.library.Library("poolkit", "DEF")
    for name in OPERATIONS:
        # The kernels take any strides, so a compiler need not copy an input to restore those it traced.
        library.define(schema(name), tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout))
        for device in ("CPU", "CUDA"):
            library.impl(name, functools.partial(_compute, name), device)
        library.impl(name, functools.partial(_differentiate, name), "Autograd", with_keyset=True)
        torch.library.register_fake(f"poolkit::{name}", functools.partial(_fake, name), lib=library)
        torch.library.register_vmap(f"poolkit::{name}", functools.partial(_batch, name), lib=library)
    return library


# The registrations last as long as this object.
_LIBRARY = _register()
