"""int4 and uint4 tensors inside a graph, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import tilewright as tw
from onnx_models import assert_agree, check_feeds, floats, make_model, reference_session

TYPES = pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4])
node = helper.make_node


@TYPES
@pytest.mark.parametrize("zero", ["initializer", "Constant", "none"])
def test_quantizing_saturates_at_four_bits(code, zero):
    points = helper.make_tensor("zero", code, [3], [1, 7, 0])
    operands = ["scale"] if zero == "none" else ["scale", "zero"]
    nodes = [
        node("QuantizeLinear", ["x", *operands], ["q"], output_dtype=code * (zero == "none")),
        node("DequantizeLinear", ["q", *operands], ["y"]),
    ]
    if zero == "Constant":
        nodes.insert(0, node("Constant", [], ["zero"], value=points))
    feeds = {"x": floats(40, 3) * 4}
    model = make_model(nodes, feeds, ["y"], {"scale": np.float32([0.5, 0.25, 1])})
    if zero == "initializer":
        model.graph.initializer.append(points)
    check_feeds(model, [feeds])


@TYPES
@pytest.mark.parametrize("x", [np.arange(-20, 20), np.arange(0, 7, 0.25, np.float32)])
def test_a_cast_keeps_four_bits(code, x):
    nodes = [
        node("Cast", ["x"], ["narrow"], to=code),
        node("Cast", ["narrow"], ["y"], to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, {"x": x}, ["y"])
    assert_agree(tw.compile(model).run({"x": x}), reference_session(model).run(None, {"x": x}))


@TYPES
def test_weights_may_be_moved_before_they_are_dequantized(code):
    levels = np.arange(15).reshape(3, 5) - 7 * (code == TensorProto.INT4)
    nodes = [node("Transpose", ["w"], ["t"]), node("DequantizeLinear", ["t", "x"], ["y"])]
    feeds = {"x": np.array(0.5, np.float32)}
    model = make_model(nodes, feeds, ["y"])
    model.graph.initializer.append(helper.make_tensor("w", code, [3, 5], levels.ravel()))
    assert_agree(tw.compile(model).run(feeds), [np.float32(levels.T / 2)])
    model.graph.output[0].name = "t"
    with pytest.raises(tw.Unsupported, match=r'output "t".*only inside the graph'):
        tw.compile(model)
