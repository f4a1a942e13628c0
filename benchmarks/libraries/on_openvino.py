"""OpenVINO, running a model of one node."""

import sys

import numpy as np

from ..cases import Case, Row
from ..machine import usable_cores
from .adapter import Adapter, Step

# Importing OpenVINO sends a usage report, unless this package is missing.
sys.modules["openvino_telemetry"] = None

import openvino  # noqa: E402
from openvino import opset13  # noqa: E402


class OpenVino(Adapter):
    version = openvino.__version__.partition("-")[0]

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._core = openvino.Core()

    def prepare(self, case: Case, x: np.ndarray, dy: None) -> list[Step]:
        parameter = opset13.parameter(x.shape, x.dtype)
        model = openvino.Model([_node(case.row, parameter).output(0)], [parameter])
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": usable_cores(),
            # Left alone, it computes in bfloat16 on processors that have it.
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "float16": "f16"}[case.dtype],
        }
        request = self._core.compile_model(model, "CPU", settings).create_infer_request()
        return [Step(lambda: request.infer(x, share_inputs=True, share_outputs=True).to_tuple())]


def _node(row: Row, x: openvino.Node) -> openvino.Node:
    if row.moves_blocks:
        return getattr(opset13, row.op)(x, "depth_first", row.block)
    if row.is_global_average:
        return opset13.reduce_mean(x, np.arange(2, 2 + row.rank), keep_dims=True)
    geometry = {
        "kernel_shape": [row.window] * row.rank,
        "strides": [row.stride] * row.rank,
        "pads_begin": [row.padding] * row.rank,
        "pads_end": [row.padding] * row.rank,
    }
    if row.op == "max":
        return opset13.max_pool(x, dilations=[row.dilation] * row.rank, **geometry)
    return opset13.avg_pool(x, exclude_pad=True, **geometry)
