"""TensorFlow's pooling ops under the names and keywords of `tf.raw_ops`, without TensorFlow.

They take any array that poolkit does. An eager `tf.Tensor` gives a NumPy result. `name` is ignored.
`enable()` puts the same kernels under TensorFlow's own ops.
"""

from poolkit.tf._argmax import MaxPoolGradGradWithArgmax, MaxPoolGradWithArgmax, MaxPoolWithArgmax
from poolkit.tf._average import AvgPool, AvgPool3D, AvgPool3DGrad, AvgPoolGrad
from poolkit.tf._blocks import DepthToSpace, SpaceToDepth
from poolkit.tf._maximum import (
    MaxPool,
    MaxPool3D,
    MaxPool3DGrad,
    MaxPool3DGradGrad,
    MaxPoolGrad,
    MaxPoolGradGrad,
)
from poolkit.tf._switching import disable as disable
from poolkit.tf._switching import enable as enable

__all__ = [
    "AvgPool",
    "AvgPool3D",
    "AvgPool3DGrad",
    "AvgPoolGrad",
    "DepthToSpace",
    "MaxPool",
    "MaxPool3D",
    "MaxPool3DGrad",
    "MaxPool3DGradGrad",
    "MaxPoolGrad",
    "MaxPoolGradGrad",
    "MaxPoolGradGradWithArgmax",
    "MaxPoolGradWithArgmax",
    "MaxPoolWithArgmax",
    "SpaceToDepth",
]
