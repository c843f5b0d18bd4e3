"""Builds MobileNetV2 (Sandler et al., 2018) as an ONNX model, with seeded random weights."""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

# Each stage's expansion, output channels, number of blocks and first stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
IMAGE = (1, 3, 224, 224)
CLASSES = 1000


class Builder:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, values: npt.ArrayLike) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(
        self, x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> str:
        """A convolution and its batch norm, scaled so that activations keep their size."""
        shape = (outputs, inputs // groups, size, size)
        weights = self.constant(self.random.normal(0, np.sqrt(1.5 / np.prod(shape[1:])), shape))
        x = self.node("Conv", x, weights, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        scale, variance = map(self.constant, self.random.uniform(0.8, 1.2, (2, outputs)))
        bias, mean = map(self.constant, self.random.uniform(-0.1, 0.1, (2, outputs)))
        return self.node("BatchNormalization", x, scale, bias, mean, variance)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def inverted_residual(self, x: str, inputs: int, wide: int, outputs: int, stride: int) -> str:
        y = x if wide == inputs else self.relu6(self.conv(x, inputs, wide))
        y = self.relu6(self.conv(y, wide, wide, 3, stride, groups=wide))
        y = self.conv(y, wide, outputs)
        return self.node("Add", x, y) if stride == 1 and inputs == outputs else y


def mobilenet_v2(seed: int = 0) -> onnx.ModelProto:
    """Takes "image" and gives "logits"."""
    net = Builder(seed)
    x, channels = net.relu6(net.conv("image", 3, 32, 3, 2)), 32
    for expansion, outputs, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            x = net.inverted_residual(x, channels, channels * expansion, outputs, stride)
            channels = outputs
    x = net.node("GlobalAveragePool", net.relu6(net.conv(x, channels, 1280)))
    weights = net.constant(net.random.normal(0, 0.03, (CLASSES, 1280)))
    bias = net.constant(net.random.normal(0, 0.1, CLASSES))
    net.node("Gemm", net.node("Flatten", x), weights, bias, transB=1)
    net.nodes[-1].output[0] = "logits"

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE)
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, (1, CLASSES))
    graph = helper.make_graph(net.nodes, "mobilenet_v2", [image], [logits], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
