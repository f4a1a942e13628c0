"""Lowering rules for the CPU that take the place of JAX's own, and fall back on them."""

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

from poolkit._switch import count
from poolkit.jax._devices import lower_per_device
from poolkit.jax._serving import SERVERS, Declined, Server
from poolkit.jax._sum_gradient import as_gradient

# JAX's entry for each primitive that is switched over, or None where it has no rule for the CPU alone.
_displaced: dict[Primitive, Any] = {}
_switching = threading.Lock()

# One stock rule may lower to another primitive, which is then no call of the user's.
_in_stock_rule = ContextVar("in_stock_rule", default=False)

# A primitive as JAX lowers it without poolkit, for the values on which the two differ.
_STOCK = Primitive("poolkit_stock")


def switch(*, on: bool) -> bool:
    """Returns whether it was on before."""
    entries = _platform_specific_lowerings["cpu"]
    with _switching:
        was_on = bool(_displaced)
        if on and not was_on:
            stock = {each: (entries.get(each) or _lowerings[each]).rule for each in SERVERS}
            _displaced.update({each: entries.get(each) for each in SERVERS})
            for each, rule in stock.items():
                mlir.register_lowering(each, functools.partial(_lower, each, rule), platform="cpu")
        while _displaced and not on:
            primitive, entry = _displaced.popitem()
            if entry is None:
                del entries[primitive]
            else:
                entries[primitive] = entry
        if on != was_on:
            # A cached rule is lowered in a function of its own, and cannot see what made its operand.
            (_uncacheable_primitives.add if on else _uncacheable_primitives.discard)(reduce_window_sum_p)
            jax.clear_caches()
    return was_on


def _lower(primitive: Primitive, rule: Any, context: Any, *operands: Any, **parameters: Any) -> Any:
    if not _in_stock_rule.get():
        stock = functools.partial(
            _STOCK.bind, original=primitive, rule=rule, parameters=tuple(parameters.items())
        )
        try:
            server = _server(primitive, context, stock, parameters)
        except Declined as reason:
            count("jax", primitive.name, str(reason))
        else:
            count("jax", primitive.name)
            return _lower_served(primitive, server, context, *operands)
    return _lower_stock(context, *operands, original=primitive, rule=rule, parameters=parameters)


def _lower_served(primitive: Primitive, server: Server, context: Any, *operands: Any) -> Any:
    (result,) = context.avals_out
    if primitive is reduce_window_sum_p and (gradient := as_gradient(server, operands[0], result.shape)):
        server, dy = gradient
        operands = (dy,)
        context = context.replace(avals_in=[jax.core.ShapedArray(tuple(dy.type.shape), result.dtype)])
    return lower_per_device(context, server.run, server.axes, *operands)


def _server(primitive: Primitive, context: Any, stock: Any, parameters: dict[str, Any]) -> Server:
    module, arrays = context.module_context, context.avals_in
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        raise Declined("exported")
    axes = module.axis_context
    if isinstance(axes, mlir.SPMDAxisContext) and axes.manual_axes != set(axes.mesh.axis_names):
        raise Declined("a shard_map over part of a mesh")
    server = SERVERS[primitive](stock, *arrays, **parameters)
    specs = [array.sharding.spec for array in arrays if array.ndim]
    if any(spec[axis] is not None for spec in specs for axis in server.axes):
        raise Declined("a pooled axis is sharded")
    try:
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            jax.eval_shape(server.run, *(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays))
    except (ValueError, TypeError) as error:
        raise Declined("arguments that poolkit refuses") from error
    return server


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
