"""Graphs that are built by hand or imported, and operators of the user's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import tilewright as tw
from kernels import run, whole_numbers
from tilewright import _operators, ops, te


@pytest.fixture(autouse=True)
def forget_registered_operators():
    yield
    _operators.registered.clear()


def onnx_model(*nodes):
    """From "x" to "y", both float32 ["batch", 4]."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 4]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    return helper.make_model(helper.make_graph(nodes, "test", [x], [y]), opset_imports=opsets)


def test_a_graph_compiles_for_every_size():
    weights, bias = whole_numbers((5, 3)), whole_numbers(3)
    graph = tw.Graph()
    x = graph.input("x", ("batch", 5), "float32")
    hidden = ops.relu(ops.add(ops.matmul(x, weights), bias))
    graph.output("y", ops.reduce(ops.multiply(2, hidden), kind="max", axes=-1))
    graph.output("both", ops.cast(ops.concat([hidden, x], axis=-1), dtype="int32"))
    assert [node.op for node in graph.nodes][:3] == ["matmul", "add", "relu"]
    assert graph.nodes[-1].attrs == {"dtype": "int32"}
    assert graph.nodes[0].inputs[0] == x == graph.inputs[0]
    assert graph.outputs["both"].shape[1] == 8
    model = tw.compile(graph)
    for batch in (1, 7):
        data = whole_numbers((batch, 5))
        expected = np.maximum(data @ weights + bias, 0)
        y, both = run(model, data)
        assert_array_equal(y, 2 * expected.max(1, keepdims=True))
        assert_array_equal(both, np.hstack([expected, data]))


def test_compiling_a_graph_takes_sizes_and_constants():
    graph = tw.Graph()
    graph.output("y", ops.subtract(graph.input("a", ("n", "m")), graph.input("b", ("m",))))
    a, b = whole_numbers((2, 3)), whole_numbers(3, seed=1)
    model = tw.compile(graph, dims={"n": 2}, constants={"b": b})
    assert [(x.name, x.shape) for x in model.inputs] == [("a", (2, 3))]
    assert_array_equal(run(model, a), a - b)
    with pytest.raises(tw.InvalidInput, match='no symbolic size "k"'):
        tw.compile(graph, dims={"k": 2})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: ops.add(x, tw.Graph().input("x", (4,))), "another graph"),
        (lambda g, x: ops.add(x, np.zeros(3, np.int32)), "add: the sizes 4 and 3"),
        (lambda g, x: ops.add(x, 0.5), "not a value of int32"),
        (lambda g, x: ops.add(x), "expected 2 inputs"),
        (lambda g, x: ops.add(1, 2), "a value of a graph"),
        (lambda g, x: ops.relu(x, slope=1), 'no attribute "slope"'),
        (lambda g, x: ops.concat(x, x, axes=0), 'did you mean "axis"'),
        (lambda g, x: ops.reshape(x, (2, 2)), "by keyword"),
        (lambda g, x: ops.reshape(x, shape=(3, -1)), "cannot reshape 4 elements"),
        (lambda g, x: ops.reshape(x, shape=(-1, -1)), "negative"),
        (lambda g, x: ops.concat(x, x, axis=3), "no axis 3"),
        (lambda g, x: g.input("x", (1,)), "two inputs"),
        (lambda g, x: g.input("y", (-1,)), "impossible shape"),
        (lambda g, x: tw.compile(g), "no outputs"),
        (lambda g, x: tw.register_op("relu", abs), "built-in"),
        (lambda g, x: tw.register_op("slices", abs), "built-in"),
    ],
)
def test_mistakes_are_named(mistake, message):
    graph = tw.Graph()
    with pytest.raises(tw.Error, match=message):
        mistake(graph, graph.input("x", (4,), "int32"))


def test_an_operator_that_cannot_broadcast_leaves_the_graph_as_it_was():
    graph = tw.Graph()
    x, y = graph.input("x", ("n", 3)), graph.input("y", (4,))
    with pytest.raises(tw.InvalidModel, match="add: the sizes 3 and 4"):
        ops.add(x, y)
    assert graph.nodes == []


def test_an_imported_model_can_be_looked_at_and_extended():
    graph = tw.import_model(onnx_model(helper.make_node("Softmax", ["x"], ["y"], name="scores")))
    assert [(node.op, node.name, node.attrs) for node in graph.nodes] == [
        ("softmax", "scores", {"axis": 1})
    ]
    graph.output("negated", ops.negative(graph.outputs["y"]))
    y, negated = run(tw.compile(graph), np.zeros((2, 4), np.float32))
    assert_allclose([y, -negated], 0.25)


def test_a_registered_operator_serves_onnx_and_fuses():
    model = onnx_model(
        helper.make_node("Roll", ["x"], ["rolled"], domain="com.example", by=3, gain=0.5),
        helper.make_node("Relu", ["rolled"], ["y"]),
    )
    with pytest.raises(tw.Unsupported, match="Roll"):
        tw.compile(model)

    @tw.register_op("com.example.Roll")
    def roll(x, by, gain=1.0):
        return te.compute(x.shape, lambda i, j: x[i, (j - by) % x.shape[1]] * gain)

    compiled = tw.compile(model)
    x = whole_numbers((3, 4))
    assert_array_equal(run(compiled, x), np.maximum(np.roll(x, 3, 1) / 2, 0))
    assert [kernel.ops for kernel in compiled.kernels] == [["com.example.Roll", "relu"]]
    assert "Roll" in dir(ops)


def test_a_registered_operator_may_reduce_have_statements_and_give_several_results():
    @tw.register_op("totals")
    def totals(x):
        k = te.reduce_axis(x.shape[0])
        b = te.Builder()
        running = b.output(x.shape)
        with b.loop(x.shape[0]) as j:
            running[j] = x[j] + te.select(j > 0, running[j - 1], 0)
        return te.compute((), lambda: te.sum(x[k], k)), *b.finish(), x

    graph = tw.Graph()
    x, small, large = whole_numbers(6), whole_numbers(3), whole_numbers(5000)
    operands = ops.negative(graph.input("x", ("n",))), graph.constant(small), graph.constant(large)
    for index, operand in enumerate(operands):
        for name, value in zip("abc", ops.totals(operand), strict=True):
            graph.output(f"{name}{index}", value)
    expected = [part for a in (-x, small, large) for part in (a.sum(), a.cumsum(), a)]
    for found, wanted in zip(run(tw.compile(graph), x), expected, strict=True):
        assert_array_equal(found, wanted)


def test_the_faults_of_a_registered_operator_name_its_node():
    model = onnx_model(helper.make_node("Mine", ["x"], ["y"], name="first", domain="com.example"))
    tw.register_op("Mine", lambda x: 1 // 0)
    with pytest.raises(tw.InvalidModel, match=r'node "first".*ZeroDivisionError'):
        tw.compile(model)
    tw.register_op("Mine", lambda x: None)
    with pytest.raises(tw.Error, match=r'node "first".*not NoneType'):
        tw.compile(model)
    tw.register_op("Mine", lambda x: te.compute(x.shape, lambda i, j: x[1, j]))
    compiled = tw.compile(model)
    with pytest.raises(tw.InvalidInput, match=r'node "first".*out of bounds'):
        run(compiled, whole_numbers((1, 4)))


def test_values_have_pythons_arithmetic():
    graph, w, a = tw.Graph(), whole_numbers((4, 4)), whole_numbers((4, 4), seed=1)

    def formula(x):
        return (1 - w @ x) * -x / 4 + x @ w + 8 / (x * x + 1)

    graph.output("y", formula(graph.input("x", (4, 4))))
    assert_allclose(run(tw.compile(graph), a), formula(a), rtol=1e-6)
    with pytest.raises(tw.InvalidModel, match="divides floats"):
        graph.input("i", (4,), "int32") / 2


def test_attributes_that_are_left_out_mean_what_they_do_in_numpy():
    graph, a = tw.Graph(), whole_numbers((2, 3, 5, 5))
    x = graph.input("x", ("n", 3, 5, 5))
    powers, centered = np.exp(a), a - a.mean(-1, keepdims=True)
    cases = [
        (ops.softmax(x), powers / powers.sum(-1, keepdims=True)),
        (ops.normalize(x), centered / np.sqrt(a.var(-1, keepdims=True) + 1e-5)),
        (ops.reduce(x), a.sum(keepdims=True)),
        (ops.transpose(x), a.T),
        (ops.transpose(x, perm=[0, -1, 1, 2]), a.transpose(0, -1, 1, 2)),
        (ops.reshape(x, shape=(-1, 5)), a.reshape(-1, 5)),
        (ops.conv2d(x, np.eye(3, dtype="float32")[..., None, None], strides=2), a[..., ::2, ::2]),
    ]
    for index, (value, _) in enumerate(cases):
        graph.output(str(index), value)
    for found, (_, expected) in zip(run(tw.compile(graph), a), cases, strict=True):
        assert found.shape == expected.shape
        assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "factor"), [(["x", "", "x"], 101), (["x", "x", ""], 11), (["x", "x", "x"], 111)]
)
def test_a_registered_operator_may_have_optional_inputs(inputs, factor):
    @tw.register_op("com.example.Digits")
    def digits(ones, tens=None, hundreds=None):
        given = [(T, 10**p) for p, T in enumerate((ones, tens, hundreds)) if T is not None]
        return te.compute(ones.shape, lambda *i: sum(T[i] * weight for T, weight in given))

    model = onnx_model(helper.make_node("Digits", inputs, ["y"], domain="com.example"))
    x = whole_numbers((3, 4))
    assert_array_equal(run(tw.compile(model), x), x * factor)
