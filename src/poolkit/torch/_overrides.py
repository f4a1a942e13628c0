"""The base of the kernels that stand in for PyTorch's. Each serves a call, or passes it on and counts why."""

# mypy: allow-untyped-calls

import threading
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    DisableTorchFunction,
    DispatchKeySet,
    _functorch,
    _get_deterministic_algorithms,
    _is_torch_function_mode_enabled,
)
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from poolkit._backends import call_cache
from poolkit._backends.call_cache import Call
from poolkit._backends.torch.plain import plain_traits
from poolkit._ops.base import Operation
from poolkit._runtime import override
from poolkit._switch import SERVED, count
from poolkit.torch._aten import FAILURES, INVALID, SPECIAL, Declined, Operator, check_ordinary
from poolkit.torch._costs import check_worthwhile

# Called with the dispatcher's keys, and then the operator's arguments.
Kernel = Callable[..., Any]

# An operator's name and a dispatch key.
Place = tuple[str, str]

# How to serve a call, given its tensors; or why not to; or None if it passes through.
Verdict = Call | str | None

_RAISED = "poolkit raised"

_MOST_KINDS = 256
_MOST_SETTINGS = 8


class _Thread(threading.local):
    # PyTorch's kernels call further operators, which must not judge and count the same call again.
    has_declined = False
    is_tracing = False


_thread = _Thread()
_may_meet_tangents = False


class Override:
    """A kernel of `operator` for tensors on `devices`, in the place of `stocks[place]`."""

    _input = 0  # the place of the pool's input among the arguments

    def __init__(
        self, operator: Operator, place: Place, stocks: Mapping[Place, Kernel], devices: Container[str]
    ) -> None:
        self.operator, self.stock, self.stocks, self.devices = operator, stocks[place], stocks, devices
        # The arguments that are not tensors.
        is_last_indices = self._input and operator.is_maximum
        self._settings = slice(self._input + 1 + operator.is_unpool, -1 if is_last_indices else None)
        # Judging a call takes several times as long as PyTorch needs for a tiny one. So for each kind of
        # input, this holds the settings that were declined, with the reason and the shortest way to PyTorch.
        self._declined: dict[Hashable, list[tuple[Sequence[Any], str, Kernel]]] = {}

    def __call__(self, keys: DispatchKeySet, *arguments: Any) -> Any:
        if _thread.has_declined:
            return self.stock(keys, *arguments)
        kind = _kind_of(keys, arguments[self._input])
        for settings, reason, shortcut in self._declined.get(kind, ()):
            if settings == arguments[self._settings]:
                self._count(reason)
                return _as_declined(shortcut, keys, arguments)
        return self._judge_and_run(keys, arguments, kind)

    def _judge_and_run(self, keys: DispatchKeySet, arguments: Sequence[Any], kind: Hashable) -> Any:
        x = arguments[self._input]
        with DisableTorchFunction():
            outcome, results = self._attempt(arguments)
            if outcome and not _is_rehearsal(x):
                self._count(outcome)
        if results:
            return tuple(results) if self._returns_indices else results[0]
        if outcome is None:
            return self.stock(keys, *arguments)
        returned = _as_declined(self.stock, keys, arguments)
        # Only now is the call known to be valid. A shortcut might have worded an error differently.
        if kind and outcome not in (INVALID, SPECIAL) and not outcome.startswith(_RAISED):
            self._remember_declined(kind, arguments, outcome)
        return returned

    def _remember_declined(self, kind: Hashable, arguments: Sequence[Any], reason: str) -> None:
        x, settings = arguments[self._input], arguments[self._settings]
        with DisableTorchFunction():
            shortcut = self._shortcut(x, settings) if plain_traits(x) else self.stock
        if len(self._declined) >= _MOST_KINDS:
            self._declined.clear()
        self._declined[kind] = [(settings, reason, shortcut), *self._declined.get(kind, [])[:_MOST_SETTINGS]]

    def _attempt(self, arguments: Sequence[Any]) -> tuple[str | None, Sequence[Tensor]]:
        """Tries to serve a call. Returns the outcome, or None if it passes through, and any results."""
        try:
            verdict = self._verdict(*arguments)
            if not callable(verdict):
                return verdict, ()
            return SERVED, verdict(*[each for each in arguments if isinstance(each, Tensor)])
        except (ValueError, TypeError, IndexError):
            return INVALID, ()
        except FAILURES as error:
            return f"{_RAISED} {type(error).__name__}", ()

    def _shortcut(self, x: Tensor, arguments: Sequence[Any]) -> Kernel:
        """Returns a kernel that acts like `stock` on this plain tensor, but meets fewer overrides."""
        return self.stock

    @property
    def _returns_indices(self) -> bool:
        return self.operator.returns_indices

    def _count(self, outcome: str) -> None:
        count("torch", self.operator.name, outcome)

    def _verdict(self, *arguments: Any) -> Verdict:
        raise NotImplementedError

    def _remembered(self, kind: Hashable, prepare: Callable[..., Call], arguments: Sequence[Any]) -> Verdict:
        """Returns the cached verdict of `prepare(*arguments)`.

        `kind` must hold all that matters about the tensors.
        """
        # The schema has fixed the arguments' types, so their values are enough.
        values = [
            tuple(each) if type(each) is list else each for each in arguments if not isinstance(each, Tensor)
        ]
        key = (self, kind, override(), _get_deterministic_algorithms(), *values)
        return call_cache.get(key) or call_cache.put(key, judged(prepare, arguments))

    def _describe(self, x: Tensor, arguments: Sequence[Any]) -> Operation:
        """Returns the operation for a call, or raises `Declined`."""
        whole = unwrapped(x)
        if whole.device.type not in self.devices:
            raise Declined(f"device {whole.device.type}")
        check_ordinary(whole)
        check_worthwhile(self.operator, whole, arguments)
        return self.operator.describe(x, self.operator.rank, *arguments)


def while_tracing(stock: Kernel) -> Kernel:
    """Wraps the kernel of `torch.jit.trace`'s key to note the tracing, which it hides from those below."""

    def kernel(*arguments: Any) -> Any:
        _thread.is_tracing = True
        try:
            return stock(*arguments)
        finally:
            _thread.is_tracing = False

    return kernel


def _kind_of(keys: DispatchKeySet, x: Tensor) -> Hashable | None:
    """Returns all that declining a call depends on, apart from its settings.

    It is None if the call must be judged every time.
    """
    global _may_meet_tangents
    # A compiled program enters forward mode unseen, but not while it is being traced.
    _may_meet_tangents = _may_meet_tangents or forward_ad._current_level >= 0
    # A mode would see the questions that are put to the tensor.
    if _may_meet_tangents or type(x) is not Tensor or _is_torch_function_mode_enabled():
        return None
    try:
        layout = x.shape, x.stride(), x.dtype
    except RuntimeError:  # It is sparse or nested.
        return None
    return keys.raw_repr(), layout, x.requires_grad and is_grad_enabled(), _get_deterministic_algorithms()


def _as_declined(kernel: Kernel, keys: DispatchKeySet, arguments: Sequence[Any]) -> Any:
    _thread.has_declined = True
    try:
        return kernel(keys, *arguments)
    finally:
        _thread.has_declined = False


def is_tracing() -> bool:
    return _thread.is_tracing


def judged(prepare: Callable[..., Call], arguments: Sequence[Any]) -> Call | str:
    try:
        return prepare(*arguments)
    except Declined as reason:
        return str(reason)


def _is_rehearsal(x: Tensor) -> bool:
    """Whether this is the run in which the compiler finds a function's shapes, before it traces it."""
    is_compiled = type(unwrapped(x)) is FunctionalTensor
    return is_compiled and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is None


def unwrapped(x: Tensor) -> Tensor:
    """Returns the tensor under all of `torch.func`'s transforms."""
    while type(x) is Tensor and _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return x
