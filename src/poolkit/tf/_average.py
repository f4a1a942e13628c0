"""Average pooling and its gradient. Padding is never counted."""

from collections.abc import Sequence
from typing import Any

from poolkit._api.arrays import float_array, real_array
from poolkit._api.gradients import avg_pool_grad
from poolkit._api.pooling import avg_pool, output_shape
from poolkit._arrays import Array
from poolkit._geometry import Shape
from poolkit._ops.checks import check_shape
from poolkit.tf._attributes import PLANE_FORMATS, VOLUME_FORMATS, geometry, integers


def AvgPool(
    value: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Returns the mean of each window over the plane. Padding is not counted.

    >>> AvgPool(np.array([[[[2.0], [6.0]]]]), [1, 1, 2, 1], [1, 1, 1, 1], "SAME").ravel()
    array([4., 6.])
    """
    source = real_array("value", value)
    return avg_pool(
        source.array, **geometry(source.shape, ksize, strides, padding, data_format, PLANE_FORMATS)
    )


def AvgPool3D(
    input: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Array:
    """Returns the mean of each window over a volume. Padding is not counted.

    >>> AvgPool3D(np.array([[[[[2.0], [6.0]]]]]), [1, 1, 1, 2, 1], [1, 1, 1, 1, 1], "SAME").ravel()
    array([4., 6.])
    """
    source = real_array("input", input)
    return avg_pool(
        source.array, **geometry(source.shape, ksize, strides, padding, data_format, VOLUME_FORMATS)
    )


def AvgPoolGrad(
    orig_input_shape: Sequence[int] | Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Returns the gradient of `AvgPool` for an input of the shape `orig_input_shape`.

    >>> AvgPoolGrad([1, 1, 2, 1], np.ones((1, 1, 1, 1)), [1, 1, 2, 1], [1] * 4, "VALID").ravel()
    array([0.5, 0.5])
    """
    return _spread(orig_input_shape, grad, ksize, strides, padding, data_format, PLANE_FORMATS)


def AvgPool3DGrad(
    orig_input_shape: Sequence[int] | Array,
    grad: Array,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Array:
    """Returns the gradient of `AvgPool3D` for an input of the shape `orig_input_shape`.

    >>> AvgPool3DGrad([1, 1, 1, 2, 1], np.ones([1] * 5), [1, 1, 1, 2, 1], [1] * 5, "VALID").ravel()
    array([0.5, 0.5])
    """
    return _spread(orig_input_shape, grad, ksize, strides, padding, data_format, VOLUME_FORMATS)


def _spread(orig_input_shape: Any, grad: Any, *attributes: Any) -> Array:
    dy = float_array("grad", grad)
    shape = _parse_shape(orig_input_shape, len(dy.shape))
    windows = geometry(shape, *attributes)
    check_shape(dy.meta, output_shape(shape, **windows))
    return avg_pool_grad(dy.array, shape, **windows)


def _parse_shape(shape: Any, rank: int) -> Shape:
    # A tf.TensorShape is neither a list nor an array.
    extents = shape.as_list() if hasattr(shape, "as_list") else shape
    return tuple(integers("orig_input_shape", extents, rank, least=0))
