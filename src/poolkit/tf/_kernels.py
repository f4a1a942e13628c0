"""Puts a relay in the place of each stock pooling kernel, and answers the relays' calls."""

import functools
import warnings
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.kernel_def_pb2 import KernelDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.eager.context import context as eager_context

from poolkit._switch import SERVED, count
from poolkit.tf import _asynchrony, _converters, _registry
from poolkit.tf._c_api import Status, Tensors, functions, node_in
from poolkit.tf._node import Declined, Node
from poolkit.tf._relay import HANDLED, PASSED, Kernel, compile_relay, is_on
from poolkit.tf._serving import CHANNELS_FIRST, OPS, serve

_XLA_DEVICE = "XLA_CPU_JIT"
_ONEDNN_PREFIX = "_MklNative"
_XLA, _ONEDNN = "compiled by XLA", "rewritten for oneDNN"

# The kernels that TensorFlow lacks on the CPU: an op, and the data_format that it lacks.
_LACKING = {"DepthToSpace": "NCHW", "SpaceToDepth": "NCHW", "MaxPoolGradGradWithArgmax": None}

_xla_constructors: set[int] = set()

# Each distinct node, with the reason if none of its calls is served. A kernel holds its number, from 1.
_nodes: list[tuple[Node, str | None]] = []


def switch_on() -> None:
    _install()
    is_on.value = 1
    _asynchrony.leave_if_asynchronous(eager_context())


@functools.cache
def _install() -> None:
    """Installs the relays, once for the process. Whatever can fail comes before the first change."""
    functions()
    clear_kernel_cache = eager_context().clear_kernel_cache
    stock = _registry.stock_constructors({*OPS, *(_ONEDNN_PREFIX + op for op in OPS)}, ("CPU", _XLA_DEVICE))
    refusal = Status(
        tf.errors.INVALID_ARGUMENT,
        "TensorFlow has no CPU kernel for this op in this data_format; call poolkit.tf.enable()",
    )
    relay, replacements = compile_relay([each.field.value for each in stock], _prepare, _serve, refusal)
    _xla_constructors.update(each.field.value for each in stock if each.device == _XLA_DEVICE)
    for constructor, replacement in zip(stock, replacements, strict=True):
        constructor.field.value = replacement
    for op, data_format in _LACKING.items():
        _registry.register(_definition(op, data_format), relay)
    _asynchrony.watch()
    _converters.watch()
    # An op or a function that has already run would keep its stock kernel.
    clear_kernel_cache()


def _definition(op: str, data_format: str | None) -> KernelDef:
    definition = KernelDef(op=op, device_type="CPU")
    dtypes = [tf.as_dtype(dtype).as_datatype_enum for dtype in OPS[op].dtypes]
    definition.constraint.add(name="T").allowed_values.list.type.extend(dtypes)
    if data_format:
        definition.constraint.add(name="data_format").allowed_values.list.s.append(data_format.encode())
    return definition


def _prepare(address: int, construction: int) -> int:
    node, _ = _node_of(address)
    # A stock constructor may refuse the node, which is right only while poolkit is off.
    return PASSED if node.has_stock_kernel else HANDLED


def _node_of(address: int) -> tuple[Node, str | None]:
    """Returns a kernel's entry in `_nodes`.

    It is made at first use, since the kernel may have been built while poolkit was off.
    """
    kernel = Kernel.from_address(address)
    if not kernel.number:
        kernel.number = _number(*_described(kernel))
    return _nodes[int(kernel.number) - 1]


def _described(kernel: Kernel) -> tuple[Node, str | None]:
    definition = node_in(kernel.definition)
    op, dtype = definition.op.removeprefix(_ONEDNN_PREFIX), tf.as_dtype(definition.attr["T"].type).name
    node = Node(op, dtype, bool(kernel.constructor), op != definition.op, **_attributes(definition))
    reason = None
    # oneDNN's max pool hands its winners to its gradient, in a format of its own. So both stay with it.
    if node.is_onednn and op.startswith("Max") and (node.workspace_enabled or op.endswith("Grad")):
        reason = _ONEDNN
    elif kernel.constructor in _xla_constructors:
        reason = _XLA
    elif dtype not in OPS[op].dtypes:
        reason = f"dtype {dtype}"
    elif node.data_format == "NCHW_VECT_C":
        reason = "packed channels"
    elif node.data_format in CHANNELS_FIRST and not node.is_onednn:
        node = node._replace(has_stock_kernel=False)
    return node, reason


def _attributes(definition: NodeDef) -> dict[str, Any]:
    values = {}
    for name in Node._field_defaults.keys() & definition.attr.keys():
        value = definition.attr[name]
        field = value.WhichOneof("value")
        plain: Any = tuple(value.list.i) if field == "list" else getattr(value, field)
        values[name] = plain.decode() if field == "s" else plain
    return values


@functools.cache
def _number(node: Node, reason: str | None) -> int:
    _nodes.append((node, reason))
    return _nodes.index((node, reason)) + 1


def _serve(address: int, context: int) -> int:
    node, reason = _node_of(address)
    outcome = reason or _run(node, context)
    count("tensorflow", node.op, outcome)
    if reason == _XLA:
        _warn_of_xla()
    return HANDLED if outcome == SERVED or not node.has_stock_kernel else PASSED


def _run(node: Node, context: int) -> str:
    tensors = Tensors(context)
    try:
        serve(node, tensors.inputs(), tensors.allocate)
        tensors.commit()
        return SERVED
    except Declined as reason:
        return str(reason)
    # No exception can cross into TensorFlow. Its own kernel gives the result, or the error in its own words.
    except Exception as error:
        is_invalid = isinstance(error, (ValueError, TypeError, IndexError))
        if not node.has_stock_kernel:
            code = tf.errors.INVALID_ARGUMENT if is_invalid else tf.errors.INTERNAL
            code = tf.errors.RESOURCE_EXHAUSTED if isinstance(error, MemoryError) else code
            functions().TF_OpKernelContext_Failure(context, Status(code, str(error)))
        return "arguments that poolkit refuses" if is_invalid else f"{type(error).__name__} in poolkit"
    finally:
        tensors.close()


def _warn_of_xla() -> None:
    try:
        warnings.warn(
            "XLA compiles a pool itself, so poolkit does not run it; set jit_compile=False to use poolkit",
            RuntimeWarning,
            stacklevel=1,
        )
    except RuntimeWarning as warning:
        # A filter has made it an error, which could not leave the kernel.
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)
