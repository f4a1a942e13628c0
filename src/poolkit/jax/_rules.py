"""Lowering rules that take the place of JAX's own, and fall back on them."""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import functools
import threading
from contextvars import ContextVar
from typing import Any

import jax
from jax._src.interpreters.mlir import _lowerings, _platform_specific_lowerings, _uncacheable_primitives
from jax.extend.core import Primitive
from jax.extend.core.primitives import reduce_window_sum_p
from jax.interpreters import mlir

from poolkit._backends.jax import devices, handlers
from poolkit._switch import count
from poolkit.jax._gains import is_needed_for_determinism, why_no_gain
from poolkit.jax._serving import SERVERS, Declined, Server, why_values_differ
from poolkit.jax._sum_gradient import as_gradient

# JAX's entry for each platform and primitive that is switched over, or None where it has only a general rule.
_displaced: dict[tuple[str, Primitive], Any] = {}
_switching = threading.Lock()

# One stock rule may lower to another primitive, which is then no call of the user's.
_in_stock_rule = ContextVar("in_stock_rule", default=False)

# A primitive as JAX lowers it without poolkit, for the values on which the two differ.
_STOCK = Primitive("poolkit_stock")


def switch(platforms: frozenset[str]) -> frozenset[str]:
    """Serves these platforms and no others, and returns those that were served before."""
    with _switching:
        before = frozenset(platform for platform, _ in _displaced)
        for platform in platforms - before:
            _take_over(platform)
        for platform in before - platforms:
            _give_back(platform)
        if platforms != before:
            # A cached rule is lowered in a function of its own, and cannot see what made its operand.
            (_uncacheable_primitives.add if platforms else _uncacheable_primitives.discard)(
                reduce_window_sum_p
            )
            jax.clear_caches()
    return before


def _take_over(platform: str) -> None:
    entries = _platform_specific_lowerings[platform]
    stock = {primitive: (entries.get(primitive) or _lowerings[primitive]).rule for primitive in SERVERS}
    for primitive, rule in stock.items():
        _displaced[platform, primitive] = entries.get(primitive)
        mlir.register_lowering(primitive, functools.partial(_lower, platform, primitive, rule), platform)


def _give_back(platform: str) -> None:
    entries = _platform_specific_lowerings[platform]
    for primitive in SERVERS:
        entry = _displaced.pop((platform, primitive))
        if entry is None:
            del entries[primitive]
        else:
            entries[primitive] = entry


def _lower(
    platform: str, primitive: Primitive, rule: Any, context: Any, *operands: Any, **parameters: Any
) -> Any:
    jaxs_own = {"original": primitive, "rule": rule, "parameters": tuple(parameters.items())}
    if _in_stock_rule.get():
        return _lower_stock(context, *operands, **jaxs_own)
    try:
        _check_program(platform, context)
        server = SERVERS[primitive](
            functools.partial(_STOCK.bind, **jaxs_own), *context.avals_in, **parameters
        )
        _check_sharding(context, server)
        server, inner, inputs = _without_zeros(primitive, server, context, operands)
        _check_call(platform, primitive, inner, server)
    except Declined as reason:
        count("jax", primitive.name, str(reason))
        return _lower_stock(context, *operands, **jaxs_own)
    count("jax", primitive.name)
    return devices.lower_per_device(inner, server.run, server.axes, *inputs, splits_again=True)


def _without_zeros(
    primitive: Primitive, server: Server, context: Any, operands: Any
) -> tuple[Server, Any, Any]:
    """Rewrites the gradient of a sum to read its operand from before JAX spaced it out with zeros.

    Any other call is returned as it is.
    """
    (result,), source = context.avals_out, context.avals_in[0]
    if primitive is reduce_window_sum_p and (gradient := as_gradient(server, operands[0], result.shape)):
        server, dy = gradient
        return server, context.replace(avals_in=[source.update(shape=tuple(dy.type.shape))]), (dy,)
    return server, context, operands


def _check_program(platform: str, context: Any) -> None:
    """Declines a program that can hold no call of poolkit's."""
    module = context.module_context
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        raise Declined("exported")
    if platform not in module.platforms:
        raise Declined("offloaded to the host")
    if devices.is_in_shard_map(context) and devices.spans_devices(context):
        raise Declined("a shard_map over part of a mesh")


def _check_sharding(context: Any, server: Server) -> None:
    specs = [array.sharding.spec for array in context.avals_in if array.ndim]
    if any(spec[axis] is not None for spec in specs for axis in server.axes):
        raise Declined("a pooled axis is sharded")


def _check_call(platform: str, primitive: Primitive, context: Any, server: Server) -> None:
    """Declines a call that poolkit would slow down, change or fail on."""
    arrays = context.avals_in
    if not is_needed_for_determinism(platform, primitive):
        reason = why_no_gain(platform, context, server)
        if reason := reason or why_values_differ(platform, primitive, str(arrays[0].dtype), server):
            raise Declined(reason)
    if platform == "cuda" and not handlers.can_launch_on_gpus():
        raise Declined("no CUDA driver or bindings")
    try:
        with jax.sharding.use_abstract_mesh(devices.NO_MESH):
            jax.eval_shape(server.run, *(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays))
    except (ValueError, TypeError) as error:
        raise Declined("arguments that poolkit refuses") from error


def _lower_stock(context: Any, *operands: Any, original: Primitive, rule: Any, parameters: Any) -> Any:
    token = _in_stock_rule.set(True)
    try:
        return rule(context, *operands, **dict(parameters))
    finally:
        _in_stock_rule.reset(token)


def _stock_type(*arrays: Any, original: Primitive, rule: Any, parameters: Any) -> Any:
    result, _ = original.abstract_eval(*arrays, **dict(parameters))
    return result


_STOCK.def_abstract_eval(_stock_type)
mlir.register_lowering(_STOCK, _lower_stock)
