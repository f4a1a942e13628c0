"""A node of TensorFlow's, as poolkit sees it while it is switched on."""

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


class Declined(Exception):
    """The reason why TensorFlow's own kernel is to run."""


class Node(NamedTuple):
    """An op and its attributes."""

    op: str
    dtype: str
    has_stock_kernel: bool
    is_onednn: bool
    data_format: str = "NHWC"
    ksize: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    padding: str = ""
    explicit_paddings: tuple[int, ...] | None = None
    include_batch_in_index: bool = False
    block_size: int = 0
    workspace_enabled: bool = False
