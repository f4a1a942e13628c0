"""JAX: one primitive for all operations, with its derivative and its lowering to XLA handlers."""

import math
from collections.abc import Sequence

import jax
from jax.interpreters import ad

from poolkit._buffers.jax import JAX
from poolkit._dtypes import INTEGER_RANGES
from poolkit._frameworks.jax import derivatives, lowering
from poolkit._frameworks.jax.primitive import PRIMITIVE, bind
from poolkit._primitives.evaluate import check_indices
from poolkit._problem import Extremum, Gather, Operation, Scatter, Total

ad.primitive_jvps[PRIMITIVE] = derivatives.push_forward
ad.primitive_transposes[PRIMITIVE] = derivatives.pull_back
lowering.register()


def apply_to_jax_arrays(
    operation: Operation, inputs: Sequence[jax.Array], out: Sequence[jax.Array] | None
) -> tuple[jax.Array, ...]:
    if out is not None:
        JAX.refuse_out()
    if isinstance(operation, Total):
        operation = _in_available_dtype(operation)
    elif isinstance(operation, Extremum) and "indices" in operation.results:
        _check_positions_fit(math.prod(inputs[0].shape[axis] for axis in operation.pooling.axes))
    elif isinstance(operation, Scatter) and all(map(_is_in_host_memory, inputs)):
        check_indices(JAX, inputs[1], math.prod(operation.size))
    elif isinstance(operation, Gather) and all(map(_is_in_host_memory, inputs)):
        check_indices(JAX, inputs[1], math.prod(inputs[0].shape[axis] for axis in operation.axes))
    return tuple(bind(operation, *inputs))


def _in_available_dtype(total: Total) -> Total:
    dtype = JAX.available_dtype(total.dtype)
    lowest, highest = INTEGER_RANGES.get(dtype, (-math.inf, math.inf))
    if isinstance(total.nodata, int) and not lowest <= total.nodata <= highest:
        raise ValueError(
            f"nodata is {total.nodata!r}, which the result's dtype {dtype} cannot hold; "
            "give another dtype, or set jax_enable_x64"
        )
    return total._replace(dtype=dtype)


def _check_positions_fit(positions: int) -> None:
    if positions - 1 > INTEGER_RANGES[JAX.widest_integer()][1]:
        raise ValueError(
            f"return_indices must number {positions} positions, which {JAX.widest_integer()} cannot; "
            "set jax_enable_x64"
        )


def _is_in_host_memory(array: jax.Array) -> bool:
    if isinstance(array, jax.core.Tracer):
        return False
    return array.is_fully_addressable and all(device.platform == "cpu" for device in array.devices())
