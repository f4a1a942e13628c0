"""JAX code that is bound by pooling, and a network that is not. The pools are written as Flax writes them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import Step, Workload


def max_pool(x: Array, window: int, stride: int) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, window, window, 1), (1, stride, stride, 1), "SAME")


def avg_pool(x: Array, window: int) -> Array:
    return lax.reduce_window(x, 0.0, lax.add, (1, window, window, 1), (1, 1, 1, 1), "VALID") / window**2


def stem_loss(x: Array) -> Array:
    return jnp.sum(max_pool(x, 3, 2) ** 2)


def peaks(heat: Array) -> Array:
    return heat * (max_pool(heat, 11, 1) == heat)


def contrast_loss(x: Array) -> Array:
    """The mean of the variances of 7x7 windows."""
    return jnp.mean(avg_pool(x * x, 7) - avg_pool(x, 7) ** 2)


def classifier_loss(kernels: list[Array], x: Array) -> Array:
    for kernel in kernels:
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = max_pool(jax.nn.relu(x), 2, 2)
    return jnp.mean(x**2)


def random(*shape: int) -> Array:
    return jax.random.uniform(jax.random.key(0), shape)


def jitted(function: Callable[..., Any], *arguments: Any) -> Step:
    run = jax.jit(function)
    return lambda: jax.tree.leaves(jax.block_until_ready(run(*arguments)))


def on_random(function: Callable[[Array], Any], *shape: int) -> Callable[[], Step]:
    return lambda: jitted(function, random(*shape))


def train_classifier() -> Step:
    kernels = [random(3, 3, 1, 32) - 0.5, random(3, 3, 32, 64) - 0.5]
    return jitted(jax.value_and_grad(classifier_loss), kernels, random(128, 28, 28, 1))


HEADING = f"JAX {jax.__version__}"
WORKLOADS = {
    "stem": Workload(
        "A ResNet stem's pool of 8x112x112x64",
        on_random(functools.partial(max_pool, window=3, stride=2), 8, 112, 112, 64),
    ),
    "stem_training": Workload(
        "The gradient through that overlapping max", on_random(jax.value_and_grad(stem_loss), 8, 112, 112, 64)
    ),
    "peaks": Workload(
        "Peaks of 8x128x128x17 heat maps by an 11x11 max pool", on_random(peaks, 8, 128, 128, 17)
    ),
    "contrast": Workload(
        "Local variances of 4x256x256x3 by 7x7 means, with backward",
        on_random(jax.value_and_grad(contrast_loss), 4, 256, 256, 3),
    ),
    "classifier": Workload("The gradient of a small CNN on 128x28x28x1", train_classifier),
}
