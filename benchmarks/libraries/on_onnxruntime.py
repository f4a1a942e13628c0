"""ONNX Runtime, running a model of one node."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from ..cases import Case, Row
from ..machine import usable_cores
from .adapter import Adapter, Step

OPSET = 21
# The highest level converts to a blocked layout and back. For a lone node, that wins on some rows and
# loses on others, several times over.
OPTIMISATION_LEVELS = (
    onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
)


class OnnxRuntime(Adapter):
    version = onnxruntime.__version__

    def prepare(self, case: Case, x: np.ndarray, dy: None) -> list[Step]:
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = helper.make_graph(
            [_node(case.row)],
            case.row.name,
            [helper.make_tensor_value_info("x", element, x.shape)],
            [helper.make_tensor_value_info("y", element, (len(x), *case.row.output_shape))],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        return [_step(model, x, level) for level in OPTIMISATION_LEVELS]

    def unload(self, case: Case, result: onnxruntime.OrtValue) -> np.ndarray:
        return result.numpy()


def _step(model: onnx.ModelProto, x: np.ndarray, level: onnxruntime.GraphOptimizationLevel) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)}
    return Step(lambda: tuple(session.run_with_ort_values(["y"], inputs)))


def _node(row: Row) -> onnx.NodeProto:
    if row.moves_blocks:
        operator = "DepthToSpace" if row.op == "depth_to_space" else "SpaceToDepth"
        return helper.make_node(operator, ["x"], ["y"], blocksize=row.block)
    if row.is_global_average:
        return helper.make_node("GlobalAveragePool", ["x"], ["y"])
    return helper.make_node(
        "MaxPool" if row.op == "max" else "AveragePool",
        ["x"],
        ["y"],
        kernel_shape=[row.window] * row.rank,
        strides=[row.stride] * row.rank,
        pads=[row.padding] * 2 * row.rank,
        dilations=[row.dilation] * row.rank,
    )
