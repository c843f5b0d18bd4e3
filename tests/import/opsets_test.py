"""Versions that the importer does not know, and parts of a file that nothing uses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import tilewright as tw
from onnx_models import floats, make_model, parse

X = np.array([-1, 1], np.float32)
LABELS = helper.make_tensor("labels", TensorProto.STRING, [2], [b"cat", b"dog"])


def test_a_newer_opset_is_refused():
    with pytest.raises(tw.Unsupported, match=r"Relu, opset 99.*knows opsets up to"):
        tw.import_model(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 99))


def test_a_newer_opset_of_a_function_or_another_domain_is_refused():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 99]> f (a) => (b) { b = Relu(a) }""")
    with pytest.raises(tw.Unsupported, match="opset 99"):
        tw.import_model(model)
    model = parse("g (uint8[2] x) => (uint8[2] y) { y = com.microsoft.QLinearAdd(x) }")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 2))
    with pytest.raises(tw.Unsupported, match="opset 2"):
        tw.import_model(model)


@pytest.mark.parametrize(("op", "opset"), [("Dropout", 6), ("Selu", 5), ("BatchNormalization", 6)])
def test_an_old_operator_with_another_meaning_is_refused(op, opset):
    with pytest.raises(tw.Unsupported, match=f"from opset {opset + 1} on"):
        tw.import_model(parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}", opset))


@pytest.mark.parametrize(("opset", "shape"), [(6, (3, 1, 1)), (7, (3,))])
def test_slopes_belong_to_channels_before_opset_7(opset, shape):
    x, slope = floats(2, 3, 2, 3), floats(3)
    model = make_model([helper.make_node("PRelu", "xs", "y")], {"x": x}, "y", {"s": slope}, opset)
    (y,) = tw.compile(model).run({"x": x})
    assert_array_equal(y, np.where(x < 0, x * slope.reshape(shape), x))


def test_strings_stop_a_model_only_where_it_reads_them():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        names = Constant<value_strings = ["cat", "dog"]>()
        y = If(c) <then_branch = t () => (float[2] a) { a = Relu(x) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }>
    }""")
    branch = model.graph.node[1].attribute[0].g
    for graph in (model.graph, branch):
        graph.initializer.append(LABELS)
    model.graph.input.append(helper.make_tensor_value_info("labels", TensorProto.STRING, [2]))
    assert_array_equal(tw.compile(model).run({"x": X, "c": np.True_})[0], [0, 1])
    for reader, name in ((branch, "labels"), (branch, "names"), (model.graph, "labels")):
        reader.node.append(helper.make_node("Identity", [name], ["copy"]))
        with pytest.raises(tw.Unsupported, match="string is not supported"):
            tw.import_model(model)
        reader.node.pop()
