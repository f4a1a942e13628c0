"""The kernel that stands in for one of PyTorch's: it serves a call, or passes it on and says why.

An operator is overridden twice. Above autograd, poolkit records its own backward pass, which saves less. But
a dispatch mode, a tensor subclass or an exporter must see PyTorch's operator, so their calls pass through and
are served below autograd, if they get there with real tensors.
"""

# mypy: allow-untyped-calls

import sys
import threading
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _functorch
from torch._subclasses.functional_tensor import FunctionalTensor

from poolkit._backends import call_cache
from poolkit._backends.torch import TORCH
from poolkit._switch import SERVED, count
from poolkit.torch._aten import INVALID, Declined, Operator, check_ordinary

# Called with the dispatcher's keys, and then the operator's arguments.
Kernel = Callable[..., Any]

Results = Sequence[Tensor]

# How to serve a call, or why not to.
Verdict = Callable[[Tensor], Results] | str

# With fewer reads than this, PyTorch's kernel is done before poolkit's has started.
FEWEST_READS = 4096

# Inductor fuses a pool with its neighbours. Unless windows overlap, that saves more than we would.
LEAST_OVERLAP_UNFUSED = 4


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
            key = None if self.operator.is_unpool else call_cache.key_of(self._identity, (source,), arguments)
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

    def _is_below_autograd(self) -> bool:
        is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
        return self.is_backend or is_excluded(DispatchKey.AutogradFunctionality)

    def _attempt(self, key: Hashable, x: Tensor, arguments: Sequence[Any]) -> tuple[str | None, Results]:
        """The outcome, unless the call passes through, and the results if it is served."""
        try:
            verdict = call_cache.get(key) or self._judge(key, x, arguments)
            return (SERVED, verdict(x)) if callable(verdict) else (verdict, ())
        except (ValueError, TypeError, IndexError):
            return INVALID, ()
        # Not every Exception: activation checkpointing stops a recomputation by raising its own.
        except (MemoryError, OSError, RuntimeError) as error:
            return f"poolkit raised {type(error).__name__}", ()

    def _judge(self, key: Hashable, x: Tensor, arguments: Sequence[Any]) -> Verdict | None:
        whole = _unwrapped(x)
        if not self.is_backend and self._passes_through(whole):
            return None
        verdict: Verdict
        try:
            self._check_worthwhile(whole, arguments)
            operation = self.operator.describe(x, self.operator.rank, *arguments)
        except Declined as reason:
            verdict = str(reason)
        else:
            if key is None:
                indices = arguments[:1] if self.operator.is_unpool else ()
                return lambda x: TORCH.apply(operation, (x, *indices))
            verdict = TORCH.prepare(operation, (x,))
        return verdict if key is None else call_cache.put(key, verdict)

    def _passes_through(self, x: Tensor) -> bool:
        """An unpool does, to keep PyTorch's gradient of repeated indices."""
        if type(x) is FunctionalTensor:
            # Other backends may translate their graph for a runtime that does not know poolkit's operators.
            compiler = _compiler()
            return compiler != "inductor" and (compiler != "aot_eager" or self.operator.is_unpool)
        is_subclass = torch._C._dispatch_keys(x).has(DispatchKey.Python)
        return is_subclass or torch._C._len_torch_dispatch_stack() > 0 or self.operator.is_unpool or x.is_meta

    def _check_worthwhile(self, x: Tensor, arguments: Sequence[Any]) -> None:
        if x.device.type not in self.devices:
            raise Declined(f"device {x.device.type}")
        check_ordinary(x)
        overlap, elements = self.operator.overlap(arguments), x.numel()
        # Asking for a symbolic size would tie the compiled program to it.
        if type(elements) is int and (elements == 0 or elements * overlap < FEWEST_READS):
            raise Declined("tiny tensor")
        if type(x) is FunctionalTensor and overlap < LEAST_OVERLAP_UNFUSED and _compiler() == "inductor":
            raise Declined("fused by the compiler")


def _is_rehearsal(x: Tensor) -> bool:
    """The compiler runs a function once for its shapes before it traces it."""
    tracer = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return tracer is None and type(_unwrapped(x)) is FunctionalTensor


def _unwrapped(x: Tensor) -> Tensor:
    """The tensor under all of torch.func's transforms."""
    while type(x) is Tensor and _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return x


def _compiler() -> str | None:
    """The backend of the `torch.compile` that this thread is in, unless its result will be saved."""
    dynamo = sys.modules.get("torch._dynamo.symbolic_convert")
    frame = dynamo and getattr(dynamo.tls, "current_tx", None)
    if frame is None or frame.export or torch.compiler.is_exporting():
        return None
    return getattr(frame.output.compiler_fn, "__name__", None)
