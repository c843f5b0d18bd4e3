"""Models from ONNX Runtime's quantization tools, in each of their forms."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node
from onnxruntime import quantization as tools

import tilewright as tw
from quantized_models import assemble, random_bytes

pytestmark = pytest.mark.usefixtures("workdir")
rng = np.random.default_rng(0)
FEEDS = {"x": rng.standard_normal((2, 3, 12, 12), np.float32)}


def network():
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1), "w4": (10, 32)}
    shapes |= {"w5": (10, 7), "b1": (16,), "b4": (10,)}
    weights = {name: rng.standard_normal(shape, np.float32) / 3 for name, shape in shapes.items()}
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Conv", ["c", "w2"], ["d"], pads=[1] * 4, group=16),
        make_node("Conv", ["d", "w3"], ["e"]),
        make_node("Add", ["c", "e"], ["f"]),
        make_node("Sigmoid", ["f"], ["g"]),
        make_node("Mul", ["f", "g"], ["h"]),
        make_node("LeakyRelu", ["d"], ["i"], alpha=0.2),
        make_node("Concat", ["h", "i"], ["j"], axis=1),
        make_node("AveragePool", ["j"], ["k"], kernel_shape=[2, 2]),
        make_node("GlobalAveragePool", ["k"], ["l"]),
        make_node("Flatten", ["l"], ["m"]),
        make_node("Gemm", ["m", "w4", "b4"], ["n"], transB=1),
        make_node("MatMul", ["n", "w5"], ["o"]),
        make_node("Softmax", ["o"], ["p"]),
    ]
    onnx.save(onnx.shape_inference.infer_shapes(assemble(nodes, FEEDS, "jop", weights)), "in.onnx")
    return "in.onnx"


def run_as_written(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, FEEDS)


def products_of(model):
    ops = [op for kernel in model.kernels for op in kernel.ops]
    return sorted(op for op in ops if op.endswith(("conv2d", "matmul")))


# ONNX Runtime saturates on unsigned data by signed weights, unless those have seven bits.
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("data", "weights", "per_channel"),
    [("QUInt8", "QInt8", True), ("QInt8", "QInt8", False), ("QUInt8", "QUInt8", False)],
)
def test_static_forms_run_in_integers(form, data, weights, per_channel):
    samples = iter([FEEDS])
    tools.quantize_static(
        network(),
        "out.onnx",
        SimpleNamespace(get_next=lambda: next(samples, None)),
        tools.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=form == "QOperator" and weights == "QInt8",
        activation_type=tools.QuantType[data],
        weight_type=tools.QuantType[weights],
    )
    model = tw.compile("out.onnx")
    assert products_of(model) == ["quantized_conv2d"] * 3 + ["quantized_matmul"] * 2
    reasons = [kernel.reason for kernel in model.kernels if "float" in kernel.reason]
    assert reasons == ["stays in float: softmax"]
    for found, expected in zip(model.run(FEEDS), run_as_written("out.onnx"), strict=True):
        step = np.ptp(np.append(expected, 0)) / 255
        np.testing.assert_allclose(found, expected, atol=2.5 * step)
        if found.ndim == 4:  # Later, the averages have ties, which fall either way.
            assert np.mean(np.abs(found - expected) > step / 2) < 0.01


def test_the_dynamic_form_runs_in_integers():
    tools.quantize_dynamic(network(), "out.onnx", weight_type=tools.QuantType.QUInt8)
    model = tw.compile("out.onnx")
    assert products_of(model) == ["quantized_conv2d"] * 3 + ["quantized_matmul"] * 2
    for found, expected in zip(model.run(FEEDS), run_as_written("out.onnx"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def dequantized_product(depth, scales, axis):
    x = random_bytes(rng, np.uint8, (3, depth))
    constants = {
        "w": random_bytes(rng, np.int8, (depth, 4)),
        "scales": scales,
        "one": np.float32(1),
    }
    nodes = [
        make_node("DequantizeLinear", ["x", "one"], ["a"]),
        make_node("DequantizeLinear", ["w", "scales"], ["b"], axis=axis),
        make_node("MatMul", ["a", "b"], ["y"]),
    ]
    return tw.compile(assemble(nodes, {"x": x}, ["y"], constants)), x, constants["w"]


def test_scales_along_the_sum_stay_in_floats():
    scales = np.float32([1, 2, 4, 8])
    model, x, w = dequantized_product(4, scales, 0)
    assert products_of(model) == ["matmul"]
    np.testing.assert_array_equal(model.run({"x": x})[0], (x * scales) @ w)


def test_a_sum_that_could_overflow_stays_in_floats():
    assert products_of(dequantized_product(33025, np.float32(1), 0)[0]) == ["quantized_matmul"]
    assert products_of(dequantized_product(33026, np.float32(1), 0)[0]) == ["matmul"]
