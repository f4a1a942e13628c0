"""Max pooling with TensorFlow's indices, and the gradients that follow them.

TensorFlow numbers the elements of an NHWC image, or of the whole batch, in row-major order. The native
functions do the same when they are told that those axes are pooled, so no index is ever rewritten.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from poolkit._api.arrays import Argument, float_array, real_array
from poolkit._api.gradients import max_pool_grad_from_indices, max_pool_grad_grad_from_indices
from poolkit._api.pooling import max_pool, output_shape
from poolkit._api.scalars import flag
from poolkit._arrays import Array
from poolkit._dtypes import INTEGER_RANGES
from poolkit._geometry import Shape
from poolkit._ops.checks import check_shape
from poolkit.tf._attributes import geometry, skipped_value


class OutputAndArgmax(NamedTuple):
    output: Array
    argmax: Array


def MaxPoolWithArgmax(
    input: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    Targmax: Any = "int64",
    include_batch_in_index: bool = False,
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> OutputAndArgmax:
    """Returns `MaxPool` of an NHWC batch, and each winner's index: `(y * W + x) * C + c`.

    >>> x = np.array([[[[1, 8], [3, 4]]]])
    >>> MaxPoolWithArgmax(x, [1, 1, 2, 1], [1, 1, 2, 1], "VALID")
    OutputAndArgmax(output=array([[[[3, 8]]]]), argmax=array([[[[2, 1]]]]))

    `include_batch_in_index` adds `b * H * W * C`. Where NaN is skipped, a window of NaN alone has index -1.
    """
    source = real_array("input", input)
    windows = numbered_geometry(source.shape, ksize, strides, padding, include_batch_in_index)
    index_dtype = _index_dtype(source, Targmax, windows["axes"])
    skipped = skipped_value(source, propagate_nans)
    output, argmax = max_pool(source.array, **windows, nodata=skipped, return_indices=True)
    return OutputAndArgmax(output, argmax if index_dtype == "int64" else _narrowed(argmax))


def MaxPoolGradWithArgmax(
    input: Array,
    grad: Array,
    argmax: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool = False,
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the gradient of `MaxPoolWithArgmax`: `grad` added up at `argmax`.

    Only the shape of `input` is used.

    >>> x = np.ones((1, 1, 2, 1))
    >>> MaxPoolGradWithArgmax(x, [[[[7]]]], [[[[1]]]], [1, 1, 2, 1], [1] * 4, "VALID").ravel()
    array([0., 7.])

    The indices have already settled which element won, so `propagate_nans` changes nothing.
    """
    source = float_array("input", input)
    windows = numbered_geometry(source.shape, ksize, strides, padding, include_batch_in_index)
    shape = output_shape(source.shape, **windows)
    dy, winners = source.gradient("grad", grad, shape), source.indices(argmax, "argmax")
    check_shape(winners.meta, shape)
    return max_pool_grad_from_indices(dy.array, winners.array, source.shape, axes=windows["axes"])


def MaxPoolGradGradWithArgmax(
    input: Array,
    grad: Array,
    argmax: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool = False,
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the second-order gradient of `MaxPoolWithArgmax`: `grad` read at `argmax`, and 0 at -1.

    >>> grad = np.array([[[[3.0], [7.0]]]])
    >>> MaxPoolGradGradWithArgmax(grad * 0, grad, [[[[1]]]], [1, 1, 2, 1], [1] * 4, "VALID")
    array([[[[7.]]]])

    As in `MaxPoolGradWithArgmax`, only the shape of `input` is used, and `propagate_nans` changes nothing.
    """
    source = float_array("input", input)
    windows = numbered_geometry(source.shape, ksize, strides, padding, include_batch_in_index)
    ddx, winners = source.gradient("grad", grad, source.shape), source.indices(argmax, "argmax")
    check_shape(winners.meta, output_shape(source.shape, **windows))
    return max_pool_grad_grad_from_indices(ddx.array, winners.array, axes=windows["axes"])


def numbered_geometry(
    shape: Shape, ksize: Any, strides: Any, padding: str, with_batch: bool
) -> dict[str, Any]:
    """Returns the native keywords, with a window of 1 on each further axis that the indices count."""
    windows = geometry(shape, ksize, strides, padding, "NHWC", ("NHWC",))
    counted = range(0 if flag("include_batch_in_index", with_batch) else 1, 4)
    # An empty axis cannot be pooled, and leaves nothing to number.
    axes = [axis for axis in counted if axis in windows["axes"] or shape[axis] > 0]
    sizes, steps = [ksize[axis] for axis in axes], [strides[axis] for axis in axes]
    return {"window": sizes, "stride": steps, "padding": windows["padding"], "axes": axes}


def _index_dtype(source: Argument, dtype: Any, axes: Sequence[int]) -> str:
    # A tf.DType has a name, but NumPy cannot read it.
    name = source.backend.dtype_name(getattr(dtype, "name", dtype))
    if name is None or name not in ("int32", "int64"):
        raise TypeError(f"Targmax is {dtype!r}; use int32 or int64")
    positions = math.prod([source.shape[axis] for axis in axes])
    if name == "int32" and positions - 1 > INTEGER_RANGES[name][1]:
        raise ValueError(f"Targmax is int32, which cannot number {positions} elements; use int64")
    return name


def _narrowed(indices: Array) -> Array:
    return indices.astype("int32") if hasattr(indices, "astype") else indices.int()
