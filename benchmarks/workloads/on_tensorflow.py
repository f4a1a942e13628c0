"""TensorFlow code that is bound by pooling, and a network that is not."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from . import Step, Workload


def random(*shape: int) -> tf.Tensor:
    return tf.constant(np.random.default_rng(0).random(shape, np.float32))


def stem(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "SAME")


def peaks(heat: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.nn.max_pool2d(heat, 11, 1, "SAME") == heat, heat, 0)


def downsample(volume: tf.Tensor) -> tf.Tensor:
    return tf.nn.avg_pool3d(volume, 2, 2, "VALID")


def forward(function: Callable[[tf.Tensor], tf.Tensor], *shape: int) -> Step:
    x, traced = random(*shape), tf.function(function)
    return lambda: [traced(x)]


def both_passes(function: Callable[[tf.Tensor], tf.Tensor], *shape: int) -> Step:
    @tf.function
    def step(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return [y, tape.gradient(y, x, y)]

    return functools.partial(step, random(*shape))


def train_classifier() -> Step:
    keras, layers = tf.keras, tf.keras.layers
    keras.utils.set_random_seed(0)
    stages = [
        layer
        for channels in (32, 64)
        for layer in (layers.Conv2D(channels, 3, activation="relu"), layers.MaxPooling2D())
    ]
    model = keras.Sequential([*stages, layers.Flatten(), layers.Dense(10, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    images, labels = random(128, 28, 28, 1), np.arange(128) % 10
    return lambda: [model.train_on_batch(images, labels)]


HEADING = f"TensorFlow {tf.__version__}, {'with' if IsMklEnabled() else 'without'} oneDNN"
WORKLOADS = {
    "stem": Workload(
        "A ResNet stem's pool of 8x112x112x64", functools.partial(forward, stem, 8, 112, 112, 64)
    ),
    "stem_training": Workload(
        "The same, with backward", functools.partial(both_passes, stem, 8, 112, 112, 64)
    ),
    "peaks": Workload(
        "Peaks of 8x128x128x17 heat maps by an 11x11 max pool",
        functools.partial(forward, peaks, 8, 128, 128, 17),
    ),
    "volume": Workload(
        "A 2x2x2 mean of 2x64x64x64x8, with backward",
        functools.partial(both_passes, downsample, 2, 64, 64, 64, 8),
    ),
    "classifier": Workload("A training step of a small Keras CNN on 128x28x28x1", train_classifier),
}
