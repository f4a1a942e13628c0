"""Keeps poolkit out of TensorFlow's converters: TFLite's, the quantisers, and those to MLIR and StableHLO.

A converter holds the GIL while threads of its own fold constants by running kernels. A kernel that asked for
the GIL there would hang, so the relays run the stock kernels for as long as a converter does.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from poolkit.tf._relay import paused

# The modules through which Python reaches them. Some are imported late, and some versions lack some.
_MODULES = (
    "tensorflow.compiler.mlir.lite.python._pywrap_converter_api",
    "tensorflow.compiler.mlir.quantization.stablehlo.python.pywrap_quantization",
    "tensorflow.compiler.mlir.quantization.tensorflow.python.pywrap_quantize_model",
    "tensorflow.compiler.mlir.tensorflow_to_stablehlo.python.pywrap_tensorflow_to_stablehlo",
    "tensorflow.python.pywrap_mlir",
)


def watch() -> None:
    """Makes every native function of the converters' modules pause poolkit while it runs."""
    for name in _MODULES:
        wrapt.register_post_import_hook(_wrap_native_functions, name)


def _wrap_native_functions(module: ModuleType) -> None:
    for name, function in inspect.getmembers(module, inspect.isbuiltin):
        setattr(module, name, _pausing(function))


def _pausing(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with paused():
            return function(*arguments, **keywords)

    return call
