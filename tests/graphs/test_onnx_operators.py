"""Each ONNX operator's rule, against ONNX Runtime, on graphs that are written here node by node."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from ecoc_keras import EcocError
from ecoc_keras.graphs.from_onnx.conversion import OnnxModel
from ecoc_keras.graphs.from_onnx.operators import RULES
from support import ROOT

HEIGHT, WIDTH = 7, 8


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def write(steps, shape=("batch", 3, HEIGHT, WIDTH), opset=18, **saving):
    """Save a graph of steps (operator, inputs, attributes).

    An input is an array, "x" for the image, or a step's number for its output. The last step's output is flattened.
    """
    nodes, constants = [], []
    for number, (operator, inputs, attributes) in enumerate([*steps, ("Flatten", [len(steps) - 1], {})]):
        names = []
        for value in inputs:
            if isinstance(value, np.ndarray):
                constants.append(numpy_helper.from_array(value, f"constant{len(constants)}"))
            names.append(constants[-1].name if isinstance(value, np.ndarray) else str(value))
        outputs = [str(number), f"{number}b"] if operator == "Split" else [str(number)]
        nodes.append(helper.make_node(operator, names, outputs, **attributes))
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(str(len(steps)), TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, "model.onnx", **saving)
    return Path("model.onnx")


def assert_converts(path):
    images = floats(3, HEIGHT, WIDTH, 3)
    session = onnxruntime.InferenceSession(path)
    expected = [session.run(None, {"x": image.transpose(2, 0, 1)[None]})[0][0] for image in images]
    converted = OnnxModel(path).to_keras(images.shape[1:])
    np.testing.assert_allclose(converted(images), expected, atol=2e-4, rtol=1e-4)
    return converted


FLAT = ("Flatten", ["x"], {})
POSITIVE = ("Softplus", ["x"], {})
UNARY = ("Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "HardSigmoid", "Neg", "Erf", "Identity", "Dropout")
GRAPHS = {
    **{name: [(name, ["x"], {})] for name in (*UNARY, "GlobalAveragePool", "GlobalMaxPool")},
    **{name: [(name, ["x"], {"alpha": 0.3})] for name in ("LeakyRelu", "Elu", "Swish")},
    **{name: [POSITIVE, (name, [0], {})] for name in ("Sqrt", "Reciprocal")},
    **{name: [FLAT, (name, [0], {})] for name in ("Softmax", "LogSoftmax")},
    **{name: [(name, ["x", floats(3, 1, 1)], {})] for name in ("Add", "Mul", "Div", "Max", "Min", "PRelu")},
    **{name: [(name, ["x", ints(1, -1)], {"keepdims": 0})] for name in ("ReduceMean", "ReduceSum", "ReduceMax")},
    "constant first": [("Sub", [floats(WIDTH), "x"], {})],
    "power": [("Pow", ["x", np.array(2, np.float32)], {})],
    "gelu": [("Gelu", ["x"], {"approximate": "tanh"})],
    "cast": [("Cast", ["x"], {"to": TensorProto.FLOAT})],
    "relu6": [("Clip", ["x", np.array(0, np.float32), np.array(0.6, np.float32)], {})],
    "clip from above": [("Clip", ["x", "", np.array(0.5, np.float32)], {})],
    "batch normalisation": [
        ("BatchNormalization", ["x", floats(3), 1 - floats(3), floats(3) ** 3, floats(3) ** 2], {"epsilon": 0.1})
    ],
    "layer normalisation": [("LayerNormalization", ["x", floats(WIDTH), 1 - floats(WIDTH)], {})],
    "gemm": [FLAT, ("Gemm", [0, floats(5, 168), floats(1, 5)], {"transB": 1, "alpha": 0.5, "beta": 2.0})],
    "matmul on the last axis": [("MatMul", ["x", floats(WIDTH, 2)], {})],
    "squeeze and excite": [
        ("ReduceMean", ["x", ints(2, 3)], {"keepdims": 0}),
        ("Unsqueeze", [0, ints(2, 3)], {}),
        ("Mul", [1, "x"], {}),
        ("Sum", ["x", 2, 1], {}),
    ],
    "one axis reduced": [("ReduceMean", ["x", ints(2)], {"keepdims": 0})],
    "squeeze": [("GlobalMaxPool", ["x"], {}), ("Squeeze", [0, ints(2, 3)], {})],
    "shape arithmetic": [
        ("Shape", ["x"], {}),
        ("Gather", [0, ints(0, 3)], {}),
        ("Concat", [1, ints(-1)], {"axis": 0}),
        ("Reshape", ["x", 2], {}),
        ("Transpose", [3], {"perm": [0, 2, 1]}),
    ],
    "reshape that keeps axes": [("Reshape", ["x", ints(0, 0, -1)], {}), ("ReduceMax", [0, ints(2)], {})],
    "split and join": [("Split", ["x"], {"axis": 1, "num_outputs": 2}), ("Concat", ["0b", 0, "x"], {"axis": -3})],
    "slice backwards": [("Slice", ["x", ints(0, -1, 1), ints(2**62, -(2**62), 6), ints(0, 1, 3), ints(1, -1, 2)], {})],
    "pad the image": [("Pad", ["x", ints(0, 0, 1, 0, 0, 0, 2, 3)], {})],
    "pad the channels": [("Pad", ["x", ints(2, 1), "", ints(1)], {})],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_what_onnx_runtime_gives(name):
    assert_converts(write(GRAPHS[name], opset=24))


def test_every_rule_is_tested():
    tested = {operator for steps in GRAPHS.values() for operator, _, _ in steps}
    assert set(RULES) - tested == {"Conv", "MaxPool", "AveragePool"}  # These have the property tests below.


def test_arguments_that_early_versions_give_as_attributes():
    steps = [
        ("Pad", ["x"], {"pads": [0, 0, 1, 1, 0, 0, 1, 1]}),
        ("Clip", [0], {"min": -0.5, "max": 0.5}),
        ("Slice", [1], {"starts": [1], "ends": [4], "axes": [2]}),
        ("ReduceMean", [2], {"axes": [3]}),
        ("Squeeze", [3], {"axes": [3]}),
    ]
    assert_converts(write(steps, (1, 3, HEIGHT, WIDTH), opset=9))


pairs = st.lists(st.integers(1, 3), min_size=2, max_size=2)
paddings = st.one_of(
    st.builds(dict, pads=st.lists(st.integers(0, 2), min_size=4, max_size=4)),
    st.builds(dict, auto_pad=st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"])),
)


@pytest.mark.slow
@given(pairs, pairs, paddings, st.sampled_from([1, 2, 6]), st.booleans())
def test_any_convolution(size, spacing, padding, groups, dilated):
    spacing = {"dilations" if dilated and "pads" in padding else "strides": spacing}
    kernel = floats(12, 6 // groups, *size)
    convolution = ("Conv", [0, kernel, floats(12)], {"group": groups, **padding, **spacing})
    assert_converts(write([("Conv", ["x", floats(6, 3, 1, 1)], {}), convolution]))


@pytest.mark.parametrize(
    "operator, settings", [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.slow
@given(pairs, pairs, st.lists(st.integers(0, 1), min_size=4, max_size=4), st.booleans())
def test_any_pooling(operator, settings, size, strides, pads, ceil_mode):
    assume(max(pads) < min(size))
    settings = settings | {"kernel_shape": size, "strides": strides, "pads": pads, "ceil_mode": int(ceil_mode)}
    assert_converts(write([(operator, ["x"], settings)], opset=22))


def test_weights_beside_the_model():
    path = write(GRAPHS["gemm"], save_as_external_data=True, location="model.onnx.data", size_threshold=100)
    assert_converts(path)
    Path("model.onnx.data").unlink()
    with pytest.raises(EcocError, match="keep that in the same folder"):
        OnnxModel(path)


def test_every_unknown_operator_is_named():
    with pytest.raises(EcocError, match="no rule for Cos, Sin"):
        OnnxModel(write([("Sin", ["x"], {}), ("Cos", [0], {})])).to_keras((HEIGHT, WIDTH, 3))


@pytest.mark.parametrize(
    "step",
    [
        ("ReduceMean", ["x", ints(0)], {}),
        ("Transpose", ["x"], {"perm": [1, 0, 2, 3]}),
        ("Reshape", ["x", ints(-1, WIDTH)], {}),
        ("Concat", ["x", "x"], {"axis": 0}),
    ],
)
def test_a_node_that_mixes_images_is_refused(step):
    with pytest.raises(EcocError, match=f"{step[0]} node .* batch"):
        OnnxModel(write([step])).to_keras((HEIGHT, WIDTH, 3))


def test_a_wrong_conversion_is_caught(monkeypatch):
    model, images = OnnxModel(write(GRAPHS["Tanh"], (2, 3, HEIGHT, WIDTH))), floats(5, HEIGHT, WIDTH, 3)
    model.require_same_outputs(model.to_keras(images.shape[1:]), images)
    monkeypatch.setitem(RULES, "Tanh", RULES["Sigmoid"])
    with pytest.raises(EcocError, match="differ from ONNX Runtime's"):
        model.require_same_outputs(model.to_keras(images.shape[1:]), images)


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs/own-models.md").read_text(encoding="utf-8")
    assert set(RULES) - set(re.findall(r"\w+", manual)) == set()
