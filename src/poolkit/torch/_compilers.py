"""Which of PyTorch's compilers may be given poolkit's operators, and what they must not cache."""

# mypy: allow-untyped-calls

import sys
from contextlib import ExitStack

import torch
import torch._functorch.config


def compiler() -> str | None:
    """Returns the backend of this thread's `torch.compile`, if that may be given poolkit's operators.

    Others may translate their graph for a runtime that does not know them, and so may whatever is saved.
    """
    dynamo = sys.modules.get("torch._dynamo.symbolic_convert")
    frame = dynamo and getattr(dynamo.tls, "current_tx", None)
    if frame is None or frame.export or frame.output.package is not None or torch.compiler.is_exporting():
        return None
    name = getattr(frame.output.compiler_fn, "__name__", None)
    return name if name in ("inductor", "aot_eager") else None


def bypass_trace_caches(undo: ExitStack) -> None:
    """Switches AOTAutograd's caches off while a compiler may be given poolkit's operators.

    They know a function by its source, so they would hand those operators to a process without them. They
    stay on for other compilers, since those that save their result do it through them. Inductor's own caches
    know a function by its operators, and are safe.
    """
    for name in ("enable_autograd_cache", "enable_remote_autograd_cache"):
        setting = torch._functorch.config._config[name]  # type: ignore[attr-defined]
        forced = property(lambda _, before=setting.env_value_force: False if compiler() else before)  # type: ignore[misc]
        undo.callback(setattr, setting, "__class__", type(setting))
        setting.__class__ = type("Bypassed", (type(setting),), {"env_value_force": forced})
