"""Where `tw.convert_layout` leaves its transforms."""

import numpy as np
import pytest

import tilewright as tw
from examples.mobilenet_v2 import IMAGE, mobilenet_v2
from random_networks import Network, assert_close, onnxruntime_outputs
from tflite_models import assert_agree, random_feeds, run_litert
from tilewright import te

NHWC = {"conv2d": ["NHWC", "default"]}


def transforms(graph):
    nodes = [node for node in graph.nodes if node.op == "layout_transform"]
    return [(node.attrs["src_layout"], node.attrs["dst_layout"]) for node in nodes]


def attribute(graph, op, name):
    return [node.attrs[name] for node in graph.nodes if node.op == op]


@pytest.mark.parametrize("layout", ["NHWC", "HWNC", "NCHW2c", "NCHW8c"])
def test_neighbours_follow_so_that_transforms_stay_at_the_borders_and_cancel(layout):
    network = Network(2)
    n, c, h, w = network.shapes["x"]
    first = network.constant(network.normal([64, c, 3, 3]))
    x = network.add("Conv", ["x", first], [n, 64, h, w], pads=[1] * 4)
    x = network.resize(network.pool(network.activation(network.batch_norm(x))))
    x = network.add("Pad", [x, network.constant([0, 0, 1, 0, 0, 0, 0, 1])])
    x = network.add("Split", [network.add("Concat", [x, x], axis=1)], axis=1)
    network.nodes[-1].output.append("rest")
    x = network.add("Mul", [x, network.add("ReduceMean", ["rest"], axes=[2, 3])])
    x = network.add("Softmax", [x], [n, 64, 2 * h + 1, 2 * w + 1], axis=2)
    model = network.model([network.depthwise(x)])

    converted = tw.convert_layout(tw.import_model(model), {"conv2d": [layout, "default"]})
    assert transforms(converted) == [("NCHW", layout), (layout, "NCHW")]
    assert attribute(converted, "pool", "data_layout") == [layout]
    restored = tw.convert_layout(converted, {"conv2d": ["NCHW", "default"]})
    assert transforms(restored) == []
    expected = onnxruntime_outputs(model, network.feeds)
    assert_close(tw.compile(converted, optimize="none").run(network.feeds), expected)


@pytest.mark.parametrize(
    ("spatial", "data", "kernels"),
    [
        (1, "NWC", ["WIO", "WIO"]),
        (2, "NCHW", ["OIHW", "OIHW"]),
        (2, "NHWC", ["HWIO", "HWOI"]),
        (2, "NCHW4c", ["OIHW4i4o", "OIHW4o"]),
        (3, "NCDHW", ["OIDHW", "OIDHW"]),
        (3, "NDHWC", ["DHWIO", "DHWIO"]),
    ],
)
def test_the_default_kernel_layout_suits_the_data(spatial, data, kernels):
    network = Network(0, spatial)
    graph = tw.import_model(network.model([network.depthwise(network.conv("x", groups=1))]))
    converted = tw.convert_layout(graph, {f"conv{spatial}d": [data, "default"]})
    assert attribute(converted, f"conv{spatial}d", "kernel_layout") == kernels


def test_mobilenet_needs_a_transform_only_at_its_input():
    model = mobilenet_v2()
    converted = tw.convert_layout(tw.import_model(model), NHWC)
    assert transforms(converted) == [("NCHW", "NHWC")]
    feeds = {"image": np.random.default_rng(1).standard_normal(IMAGE, np.float32)}
    assert_close(tw.compile(converted).run(feeds), onnxruntime_outputs(model, feeds))


def test_quantized_weights_stay_integers():
    graph = tw.Graph()
    random = np.random.default_rng(0)
    levels = random.integers(-99, 99, (64, 32, 3, 3), np.int8)
    scale = random.random((64, 1, 1, 1), np.float32)
    weights = tw.ops.dequantize(*map(graph.constant, (levels, scale, np.array(0, np.int8))))
    graph.output("y", tw.ops.conv2d(graph.input("x", (1, 32, 4, 4)), weights))
    converted = tw.convert_layout(graph, NHWC)
    (node,) = [node for node in converted.nodes if node.op == "dequantize"]
    assert [value.shape for value in node.inputs] == [(3, 3, 32, 64), (1, 1, 1, 64), ()]
    assert len(transforms(converted)) == 2
    x = random.standard_normal((1, 32, 4, 4), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw", windows, levels * scale)
    assert_close(tw.compile(converted).run({"x": x}), [expected])


@pytest.mark.parametrize("key", ["conv2d", "quantized_conv2d"])
@pytest.mark.parametrize("layouts", [["NHWC", "OHWI"], ["NCHW4c", "default"]])
def test_a_quantized_convolution_is_exact_in_any_layout(layouts, key):
    graph = tw.Graph()
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (8, 6, 3, 3), np.int8)
    operands = graph.input("x", (1, 6, 5, 5), "uint8"), weights, np.array(7, np.uint8)
    graph.output("y", tw.ops.quantized_conv2d(operands[0], *map(graph.constant, operands[1:])))
    x = random.integers(0, 256, (1, 6, 5, 5), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int32) - 7, (3, 3), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw", windows, weights)
    request = {"conv2d": ["HWNC", "default"]} | {key: layouts}
    converted = tw.convert_layout(graph, request)
    assert attribute(converted, "quantized_conv2d", "data_layout") == layouts[:1]
    for model in (tw.compile(converted, optimize="none"), tw.compile(graph, layouts=request)):
        np.testing.assert_array_equal(model.run({"x": x})[0], expected)


def test_requests_hold_for_a_quantized_tflite_model(models):
    path = models / "resnet8_cifar_int8.tflite"
    request = {"conv2d": ["NCHW", "default"], "avg_pool2d": ["HWNC"]}
    converted = tw.convert_layout(tw.import_model(path), request)
    assert set(attribute(converted, "quantized_conv2d", "data_layout")) == {"NCHW"}
    assert "HWNC" in attribute(converted, "pool", "data_layout")
    feeds = random_feeds(path.read_bytes())
    expected = run_litert(path.read_bytes(), feeds)
    assert_agree(tw.compile(path, layouts=request).run(feeds), expected, steps=1)


def flip(x, axis):
    def element(*i):
        return x[(*i[:axis], x.shape[axis] - 1 - i[axis], *i[axis + 1 :])]

    return te.compute(x.shape, element)


@pytest.mark.parametrize(
    ("name", "rule", "count"),
    [
        ("flip_plain", None, 4),
        ("flip_refusing", lambda attrs, old, new: None, 4),
        ("flip_following", lambda attrs, old, new: {"axis": new.index(old[attrs["axis"]])}, 2),
    ],
)
def test_a_users_operator_follows_by_its_own_rule(name, rule, count):
    tw.register_op(name, flip, layout=rule)
    op = getattr(tw.ops, name)
    graph = tw.Graph()
    identity = np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)
    flipped = op(tw.ops.conv2d(graph.input("x", (1, 3, 4, 5)), identity), axis=1)
    graph.output("y", tw.ops.conv2d(flipped, identity))
    converted = tw.convert_layout(graph, NHWC)
    assert len(transforms(converted)) == count
    x = np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5)
    for model in (tw.compile(converted), tw.compile(graph, layouts={"conv2d": ["NCHW2c", "OIHW"]})):
        np.testing.assert_array_equal(model.run({"x": x})[0], x[:, ::-1])
