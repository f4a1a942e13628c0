"""Max pooling, and the gradients that find its winners again."""

from collections.abc import Sequence
from typing import Any

from poolkit._api.arrays import Argument, float_array, real_array
from poolkit._api.gradients import max_pool_grad, max_pool_grad_grad
from poolkit._api.pooling import max_pool, output_shape
from poolkit._arrays import Array
from poolkit._ops.checks import check_shape
from poolkit.tf._attributes import PLANE_FORMATS, VOLUME_FORMATS, geometry, skipped_value


def MaxPool(
    input: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the largest element of each window over the plane, or over the channels.

    >>> MaxPool(np.array([[[[1.0, 5.0, np.nan, 2.0]]]]), [1, 1, 1, 2], [1, 1, 1, 2], "VALID")
    array([[[[5., 2.]]]])

    NaN is skipped unless `propagate_nans` is set; a window of NaN alone gives NaN.
    """
    source = real_array("input", input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, PLANE_FORMATS, explicit_paddings)
    return max_pool(source.array, **windows, nodata=skipped_value(source, propagate_nans))


def MaxPool3D(
    input: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the largest element of each window over a volume. NaN is treated as in `MaxPool`.

    >>> MaxPool3D(np.arange(8).reshape(1, 2, 2, 2, 1), [1, 2, 2, 2, 1], [1, 1, 1, 1, 1], "VALID")
    array([[[[[7]]]]])
    """
    source = real_array("input", input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, VOLUME_FORMATS)
    return max_pool(source.array, **windows, nodata=skipped_value(source, propagate_nans))


def MaxPoolGrad(
    orig_input: Array,
    orig_output: Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the gradient of `MaxPool`. Only the shape of `orig_output` is used.

    >>> x, y = np.array([[[[5.0], [5.0]]]]), np.array([[[[5.0]]]])
    >>> MaxPoolGrad(x, y, y - 3, [1, 1, 2, 1], [1, 1, 2, 1], "VALID").ravel()
    array([2., 0.])
    """
    source = float_array("orig_input", orig_input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, PLANE_FORMATS, explicit_paddings)
    return _first_order(source, orig_output, grad, windows, propagate_nans)


def MaxPool3DGrad(
    orig_input: Array,
    orig_output: Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the gradient of `MaxPool3D`. The first of equal elements gets all of it.

    >>> x, y = np.array([[[[[5.0], [5.0]]]]]), np.array([[[[[5.0]]]]])
    >>> MaxPool3DGrad(x, y, y - 3, [1, 1, 1, 2, 1], [1, 1, 1, 2, 1], "VALID").ravel()
    array([2., 0.])
    """
    source = float_array("orig_input", orig_input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, VOLUME_FORMATS)
    return _first_order(source, orig_output, grad, windows, propagate_nans)


def MaxPoolGradGrad(
    orig_input: Array,
    orig_output: Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the second-order gradient of `MaxPool`: `grad` read at each window's winner.

    >>> x, y = np.array([[[[5.0], [5.0]]]]), np.array([[[[5.0]]]])
    >>> MaxPoolGradGrad(x, y, x - [[1], [2]], [1, 1, 2, 1], [1, 1, 2, 1], "VALID").ravel()
    array([4.])
    """
    source = float_array("orig_input", orig_input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, PLANE_FORMATS)
    return _second_order(source, orig_output, grad, windows, propagate_nans)


def MaxPool3DGradGrad(
    orig_input: Array,
    orig_output: Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
    *,
    propagate_nans: bool = False,
) -> Array:
    """Returns the second-order gradient of `MaxPool3D`: `grad` read at each window's winner.

    >>> x, y = np.array([[[[[5.0], [5.0]]]]]), np.array([[[[[5.0]]]]])
    >>> MaxPool3DGradGrad(x, y, x - [[1], [2]], [1, 1, 1, 2, 1], [1, 1, 1, 2, 1], "VALID").ravel()
    array([4.])
    """
    source = float_array("orig_input", orig_input)
    windows = geometry(source.shape, ksize, strides, padding, data_format, VOLUME_FORMATS)
    return _second_order(source, orig_output, grad, windows, propagate_nans)


def _first_order(
    source: Argument, output: Any, grad: Any, windows: dict[str, Any], propagate_nans: bool
) -> Array:
    shape = output_shape(source.shape, **windows)
    check_shape(source.same_backend("orig_output", output).meta, shape)
    dy = source.gradient("grad", grad, shape)
    return max_pool_grad(source.array, dy.array, **windows, nodata=skipped_value(source, propagate_nans))


def _second_order(
    source: Argument, output: Any, grad: Any, windows: dict[str, Any], propagate_nans: bool
) -> Array:
    check_shape(source.same_backend("orig_output", output).meta, output_shape(source.shape, **windows))
    ddx = source.gradient("grad", grad, source.shape)
    return max_pool_grad_grad(
        source.array, ddx.array, **windows, nodata=skipped_value(source, propagate_nans)
    )
