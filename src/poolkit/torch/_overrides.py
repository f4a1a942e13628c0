"""The kernel that stands in for one of PyTorch's: it serves a call, or passes it on and says why.

An operator is overridden twice. Above autograd, poolkit records its own backward pass, which saves less. But
a dispatch mode, a tensor subclass, a checkpoint or an exporter must see PyTorch's operator, so their calls
pass through and are served below autograd, if they get there with real tensors.
"""

# mypy: allow-untyped-calls

import threading
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _functorch
from torch._subclasses.functional_tensor import FunctionalTensor

from poolkit._backends import call_cache
from poolkit._backends.call_cache import Call
from poolkit._backends.torch import TORCH
from poolkit._backends.torch.autograd import needs_gradient
from poolkit._switch import SERVED, count
from poolkit.torch._aten import INVALID, Declined, Operator, check_ordinary
from poolkit.torch._compilers import compiler
from poolkit.torch._costs import check_worthwhile
from poolkit.torch._graphs import is_checkpointing, keep_connected
from poolkit.torch._zeros import prepare_maximum

# Called with the dispatcher's keys, and then the operator's arguments.
Kernel = Callable[..., Any]

Results = Sequence[Tensor]

# How to serve a call, or why not to.
Verdict = Call | str


class _Thread(threading.local):
    # PyTorch's kernels call further operators, which must not judge and count the same call again.
    has_declined = False


_thread = _Thread()


@dataclass(frozen=True)
class Override:
    """A kernel for tensors on `devices`. One that `is_backend` is the last that a call can reach.

    `shortcut` does what `stock` does for a CPU tensor without a gradient, but meets no other override.
    """

    operator: Operator
    stock: Kernel
    shortcut: Kernel
    devices: Container[str]
    is_backend: bool
    _identity: object = field(default_factory=object)  # sets its verdicts apart in the call cache

    def __call__(self, keys: DispatchKeySet, x: Tensor, *arguments: Any) -> Any:
        if _thread.has_declined:
            return self.stock(keys, x, *arguments)
        with torch._C.DisableTorchFunction():
            source = x.detach() if x.requires_grad and self._is_below_autograd() else x
            key = None if self.operator.is_unpool else self._key(source, arguments)
            is_bare = key is not None and x.is_cpu and not x.requires_grad
            outcome, results = self._attempt(key, source, arguments)
            if outcome is not None and (key is not None or not _is_rehearsal(x)):
                count("torch", self.operator.name, outcome)
        if results:
            return results if self.operator.returns_indices else results[0]
        _thread.has_declined = outcome is not None
        try:
            return (self.shortcut if is_bare else self.stock)(keys, x, *arguments)
        finally:
            _thread.has_declined = False

    def _key(self, x: Tensor, arguments: Sequence[Any]) -> Hashable | None:
        """The schema has fixed the arguments' types, so their values are enough."""
        values = [tuple(each) if type(each) is list else each for each in arguments]
        return call_cache.key_of((self._identity, *values), (x,))

    def _is_below_autograd(self) -> bool:
        is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
        return self.is_backend or is_excluded(DispatchKey.AutogradFunctionality)

    def _attempt(self, key: Hashable, x: Tensor, arguments: Sequence[Any]) -> tuple[str | None, Results]:
        """The outcome, unless the call passes through, and the results if it is served."""
        if x.requires_grad and is_checkpointing():
            return None, ()
        try:
            verdict = call_cache.get(key) or self._judge(key, x, arguments)
            if not callable(verdict):
                return verdict, ()
            results = verdict(x)
            if x.requires_grad and self.operator.is_pool:
                keep_connected(x, results[0])
            return SERVED, results
        except (ValueError, TypeError, IndexError):
            return INVALID, ()
        except (MemoryError, OSError, RuntimeError) as error:
            return f"poolkit raised {type(error).__name__}", ()

    def _judge(self, key: Hashable, x: Tensor, arguments: Sequence[Any]) -> Verdict | None:
        whole = _unwrapped(x)
        if not self.is_backend and self._passes_through(whole):
            return None
        verdict: Verdict
        try:
            if whole.device.type not in self.devices:
                raise Declined(f"device {whole.device.type}")
            check_ordinary(whole)
            check_worthwhile(self.operator, whole, arguments)
            verdict = self._prepare(x, arguments, is_plain=key is not None)
        except Declined as reason:
            verdict = str(reason)
        return verdict if key is None else call_cache.put(key, verdict)

    def _prepare(self, x: Tensor, arguments: Sequence[Any], *, is_plain: bool) -> Call:
        operation = self.operator.describe(x, self.operator.rank, *arguments)
        if self.operator.returns_maxima_alone and x.is_floating_point() and not needs_gradient(x):
            if is_plain:
                return prepare_maximum(operation, x, self.operator.overlap(arguments))
            operation = operation.for_training()
        if is_plain:
            return TORCH.prepare(operation, (x,))
        indices = arguments[:1] if self.operator.is_unpool else ()
        return lambda x: TORCH.apply(operation, (x, *indices))

    def _passes_through(self, x: Tensor) -> bool:
        """An unpool does, to keep PyTorch's gradient of repeated indices."""
        if type(x) is FunctionalTensor:
            return compiler() is None or (compiler() != "inductor" and self.operator.is_unpool)
        is_subclass = torch._C._dispatch_keys(x).has(DispatchKey.Python)
        return is_subclass or torch._C._len_torch_dispatch_stack() > 0 or self.operator.is_unpool or x.is_meta


def _is_rehearsal(x: Tensor) -> bool:
    """The compiler runs a function once for its shapes before it traces it."""
    tracer = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return tracer is None and type(_unwrapped(x)) is FunctionalTensor


def _unwrapped(x: Tensor) -> Tensor:
    """The tensor under all of torch.func's transforms."""
    while type(x) is Tensor and _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return x
