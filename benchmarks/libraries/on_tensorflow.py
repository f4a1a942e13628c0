"""TensorFlow, channels-last, inside `tf.function`."""

import numpy as np
import tensorflow as tf

from ..cases import Case, Row
from .adapter import Adapter, Step


class TensorFlow(Adapter):
    version = tf.__version__

    def prepare(self, case: Case, x: np.ndarray, dy: np.ndarray | None) -> list[Step]:
        def forward(x: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return (_layer(case.row, x),)

        def both_passes(x: tf.Tensor, dy: tf.Tensor) -> tuple[tf.Tensor, ...]:
            y = _layer(case.row, x)
            return (y, *tf.gradients(y, x, dy))

        arguments = [tf.constant(array) for array in (x, dy) if array is not None]
        traced = tf.function(both_passes if case.training else forward, autograph=False)
        function = traced.get_concrete_function(*arguments)
        return [Step(lambda: function(*arguments))]


def _layer(row: Row, x: tf.Tensor) -> tf.Tensor:
    if row.moves_blocks:
        return getattr(tf.nn, row.op)(x, row.block)
    if row.is_global_average:
        return tf.reduce_mean(x, list(range(1, 1 + row.rank)), keepdims=True)

    pads = [[0, 0], *[[row.padding, row.padding]] * row.rank, [0, 0]]
    if row.padding == 0:
        padding = "VALID"
    elif row.stride == 1 and 2 * row.padding == row.span - 1:
        padding = "SAME"
    elif row.op == "max" and row.rank == 2:
        padding = pads
    elif row.op == "max":
        x, padding = tf.pad(x, pads, constant_values=x.dtype.min), "VALID"
    else:
        raise NotImplementedError("TensorFlow's average takes no explicit padding")

    if row.dilation > 1:
        window, strides, dilations = ([value] * row.rank for value in (row.window, row.stride, row.dilation))
        return tf.nn.pool(x, window, row.op.upper(), strides, padding, dilations=dilations)
    return getattr(tf.nn, f"{row.op}_pool{row.rank}d")(x, row.window, row.stride, padding)
