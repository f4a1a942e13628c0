"""`poolkit.onnx` on the onnx package's own node cases, and on what those leave out."""

import importlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import poolkit.onnx
from comparison import assert_equal, assert_matches

NAMES = [op.__name__ for op in poolkit.onnx.OPS]


def official_cases():
    # The public loader would build the cases of every operator there is.
    for name in NAMES:
        importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    return [
        case
        for case in node_cases._NodeTestCases
        if case.model.graph.node[0].op_type in NAMES and "_expanded" not in case.name
    ]


CASES = official_cases()


def evaluate(model, inputs):
    evaluator = ReferenceEvaluator(model, new_ops=poolkit.onnx.OPS)
    assert all(type(node) in poolkit.onnx.OPS for node in evaluator.rt_nodes_)
    return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


def run(op, *inputs, outputs=("y",), opset=22, **attributes):
    def declared(names):
        return [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in names if name]

    names = [f"input{number}" for number in range(len(inputs))]
    node = helper.make_node(op, names, outputs, **attributes)
    graph = helper.make_graph([node], op, declared(names), declared(outputs))
    results = evaluate(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), inputs)
    return results[0] if len(results) == 1 else tuple(results)


def row(*values):
    return np.array([[values]], np.float32)


def test_no_official_case_is_missed():
    assert len(CASES) == 69


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_official_case(case):
    for inputs, outputs in case.data_sets:
        for actual, expected in zip(evaluate(case.model, inputs), outputs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("extents", [(5,), (5, 4), (3, 5, 4)], ids=str)
def test_indices_run_over_the_whole_tensor(extents, storage_order):
    x = np.random.default_rng(0).permutation(6 * np.prod(extents)).reshape(2, 3, *extents).astype(np.float32)
    sizes = [2] * len(extents)
    y, indices = run(
        "MaxPool", x, outputs="yi", kernel_shape=sizes, strides=sizes, storage_order=storage_order
    )
    stored = x.transpose(0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else x
    assert_equal(stored.ravel()[indices], y)
    if not storage_order:
        restored = run("MaxUnpool", y, indices, np.array(x.shape), kernel_shape=sizes, strides=sizes)
        assert_equal(restored, x * np.isin(x, y))


@pytest.mark.parametrize("storage_order", [0, 1])
def test_padding_alone_has_index_minus_one_in_every_plane(storage_order):
    x = np.ones((2, 2, 2), np.float32)
    attributes = {"kernel_shape": [2], "dilations": [3], "pads": [1, 1], "storage_order": storage_order}
    y, indices = run("MaxPool", x, outputs="yi", **attributes)
    assert_matches((y, indices), (np.full((2, 2, 1), -np.inf, np.float32), np.full((2, 2, 1), -1)))
    assert_equal(run("MaxUnpool", y, indices, kernel_shape=[2]), 0 * x)


FIVE = row(1, 2, 3, 4, 5)
PAIRS = {"kernel_shape": [2], "strides": [2]}


@pytest.mark.parametrize(
    ("op", "x", "attributes", "expected"),
    [
        ("MaxPool", FIVE, PAIRS | {"auto_pad": "SAME_LOWER"}, row(1, 3, 5)),
        ("MaxPool", FIVE, PAIRS | {"auto_pad": "VALID", "ceil_mode": 1}, row(2, 4)),
        ("MaxPool", FIVE, PAIRS | {"pads": [0, 1]}, row(2, 4, 5)),
        ("MaxPool", FIVE, PAIRS | {"opset": 8}, row(2, 4)),
        ("MaxPool", FIVE, PAIRS | {"outputs": ["y", ""]}, row(2, 4)),
        ("MaxPool", FIVE, {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"}, row(1, 4)),
        ("MaxPool", row(1, np.nan, -np.inf, -np.inf), PAIRS, row(np.nan, -np.inf)),
        ("MaxPool", FIVE[:0], PAIRS, row(2, 4)[:0]),
        ("AveragePool", FIVE, PAIRS | {"ceil_mode": 1}, row(1.5, 3.5, 5)),
        ("AveragePool", FIVE, PAIRS | {"ceil_mode": 1, "count_include_pad": 1}, row(1.5, 3.5, 2.5)),
        ("AveragePool", row(1, np.nan, 1, 3), PAIRS, row(np.nan, 2)),
        ("AveragePool", row(6e4, 6e4).astype(np.float16), PAIRS, row(6e4).astype(np.float16)),
        ("LpPool", -FIVE, PAIRS | {"p": 1, "ceil_mode": 1}, row(3, 7, 5)),
        ("LpPool", -FIVE, PAIRS | {"p": 1.0, "opset": 1}, row(3, 7)),
        ("GlobalMaxPool", FIVE.reshape(1, 1, 1, 5, 1, 1), {}, row(5).reshape([1] * 6)),
    ],
)
def test_rule(op, x, attributes, expected):
    assert_equal(run(op, x, **attributes), expected)


def test_unpooling_subtracts_pads_and_keeps_the_last_of_repeated_indices():
    indices = np.array([[[1, 1, 3]]])
    assert_equal(run("MaxUnpool", row(10, 20, 30), indices, pads=[1, 1], **PAIRS), row(0, 20, 0, 30))


@pytest.mark.parametrize(
    ("named", "x", "changes"),
    [
        ("kernel_shape", FIVE, {"kernel_shape": [2, 2]}),
        ("strides", FIVE, {"strides": [0]}),
        ("pads", FIVE, {"pads": [1]}),
        ("pads", FIVE, {"pads": [1, 1], "auto_pad": "SAME_UPPER"}),
        ("auto_pad", FIVE, {"auto_pad": "SAME"}),
        ("storage_order", FIVE, {"storage_order": 2}),
        ("X", FIVE[0], {}),
    ],
)
def test_fault_is_named_in_onnxs_words(named, x, changes):
    with pytest.raises(ValueError, match=rf"\b{named}\b"):
        run("MaxPool", x, **PAIRS | changes)
