"""Moves a ReLU behind the max pool that reads it, in the backward graph: max(relu(x)) is relu(max(x)).

The ReLU still gives its usual result, so a reader that the search here missed gets the right values and
gradients. But the pool connects to what came before the ReLU. With no other reader, the ReLU's node is then
freed along with its result, and what stays is a mask of the pool's size.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from poolkit._backends.torch.autograd import needs_gradient
from poolkit._backends.torch.plain import is_plain
from poolkit.torch._graphs import is_checkpointing, packing_hook

MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)

_BYPASS = "_poolkit_bypass"


def rectify(relu: nn.ReLU, input: Tensor) -> Tensor:
    if not is_plain(input) or not needs_gradient(input) or _has_hooks(relu) or is_checkpointing():
        return nn.ReLU.forward(relu, input)
    # Unlike a view, this keeps its place in the graph when the input is changed in place.
    bypass = torch.ops.aten._unsafe_view(input, input.shape)
    # Hooks that offload or compress what is saved should not spend time on what is about to be freed.
    with _saving_plainly() if packing_hook() else contextlib.nullcontext():
        rectified = nn.ReLU.forward(relu, input)
    bypass.data = rectified.detach()
    vars(rectified)[_BYPASS] = bypass, rectified._version
    return rectified


def pool_then_rectify(pool: nn.Module, forward: Callable[..., Any], x: Tensor) -> Any:
    """Calls `forward(pool, x)`, but bypasses a deferred ReLU if `x` is its unchanged result."""
    if not is_plain(x) or _BYPASS not in vars(x):
        return forward(pool, x)
    bypass, version = vars(x).pop(_BYPASS)
    is_watched = x.retains_grad or x._backward_hooks
    if x._version != version or is_watched or not _commutes(pool) or is_checkpointing():
        return forward(pool, x)
    pooled = forward(pool, bypass)
    # Not `relu`, which saves its result: the next layer may change that in place.
    return pooled.masked_fill_(pooled <= 0, 0)


def _saving_plainly() -> contextlib.AbstractContextManager[None]:
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)


def deferrable_relus(model: nn.Module) -> list[nn.Module]:
    """Finds the ReLUs that some module's `forward` calls only to pass the result to a max pool."""
    # Tracing runs the caller's code, which may change its modules and draw random numbers.
    attributes = [value for module in model.modules() for value in vars(module).values()]
    shared = {id(value): value for value in (*model.parameters(), *attributes) if isinstance(value, Tensor)}
    twin = copy.deepcopy(model, shared)
    originals = dict(zip(twin.modules(), model.modules(), strict=True))
    transparent: set[nn.Module] = set()
    relus: list[nn.Module] = []
    for module in reversed(originals):
        if not any(isinstance(part, (nn.ReLU, *MAX_POOLS)) for part in list(module.modules())[1:]):
            continue
        # Whatever stops a trace, the module stays opaque, and its parts have been searched already.
        with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
            relus += _paired_relus(module, _Tracer(transparent).trace(module))
            transparent.add(module)
    return [originals[relu] for relu in relus]


class _Tracer(fx.Tracer):
    def __init__(self, transparent: set[nn.Module]) -> None:
        super().__init__()
        self._transparent = transparent

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return m not in self._transparent or _has_hooks(m)

    def to_bool(self, obj: fx.Proxy) -> bool:
        """Takes every test on a tensor as false, since most guard an error."""
        return False


def _paired_relus(root: nn.Module, graph: fx.Graph) -> list[nn.Module]:
    called = {node: root.get_submodule(str(node.target)) for node in graph.nodes if node.op == "call_module"}
    is_paired: dict[nn.Module, bool] = {}
    for node, module in called.items():
        if isinstance(module, nn.ReLU) and not _has_hooks(module):
            readers = [called.get(user) for user in node.users]
            is_paired[module] = is_paired.get(module, True) and len(readers) == 1 and _commutes(readers[0])
    return [relu for relu, always in is_paired.items() if always]


def _commutes(pool: nn.Module | None) -> bool:
    if not isinstance(pool, MAX_POOLS) or pool.return_indices or _has_hooks(pool):
        return False
    # A dilated window may hold only padding, whose -inf a later ReLU would change.
    return pool.padding == 0 or pool.dilation == 1


def _has_hooks(module: nn.Module) -> bool:
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hooks) or bool(nn.modules.module._has_any_global_hook())  # type: ignore[no-untyped-call]
