"""ResNet-50, ViT-S and MiniLM with fewer and narrower layers, in any type of float.

Each function gives a model and its feeds. Inputs and outputs are float32 whatever the type.
"""

import numpy as np
from onnx import TensorProto, helper

from onnx_models import make_model


class Layers:
    def __init__(self, dtype):
        self.dtype = np.dtype(dtype)
        self.element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.random = np.random.default_rng(0)
        self.nodes, self.constants = [], {}

    def op(self, kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        value = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return name

    def normal(self, *shape, scale=0.2):
        return self.random.standard_normal(shape) * scale

    def gains(self, count):
        return self.random.uniform(0.5, 1, count)

    def narrow(self, x):
        return self.op("Cast", x, to=self.element)

    def finish(self, y, feeds, open_axes):
        y = self.op("Cast", y, to=TensorProto.FLOAT)
        model = make_model(self.nodes, feeds, [y], self.constants, opset=22)
        for value in model.graph.input:
            for axis in open_axes:
                value.type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
        return model, feeds

    def convolve(self, x, inputs, outputs, side, stride=1):
        weights = self.normal(outputs, inputs, side, side, scale=(inputs * side**2 / 2) ** -0.5)
        y = self.op("Conv", x, weights, strides=[stride] * 2, pads=[side // 2] * 4)
        statistics = self.normal(outputs), self.gains(outputs)
        return self.op(
            "BatchNormalization", y, self.gains(outputs), self.normal(outputs), *statistics
        )

    def linear(self, x, inputs, outputs):
        y = self.op("MatMul", x, self.normal(inputs, outputs, scale=inputs**-0.5))
        return self.op("Add", y, self.normal(outputs))

    def norm(self, x, width):
        return self.op("LayerNormalization", x, self.gains(width), self.normal(width))

    def attend(self, x, width, heads, bias=None):
        def by_head(order):
            y = self.op("Reshape", self.linear(x, width, width), [0, 0, heads, width // heads])
            return self.op("Transpose", y, perm=order)

        scores = self.op("MatMul", by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]))
        scores = self.op("Mul", scores, (width / heads) ** -0.5)
        scores = self.op("Add", scores, bias) if bias else scores
        # As transformers has it, the softmax is in float32.
        weights = self.narrow(self.op("Softmax", self.op("Cast", scores, to=TensorProto.FLOAT)))
        y = self.op(
            "Transpose", self.op("MatMul", weights, by_head([0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        return self.linear(self.op("Reshape", y, [0, 0, width]), width, width)

    def expand(self, x, width):
        return self.linear(self.op("Gelu", self.linear(x, width, 4 * width)), 4 * width, width)


def resnet(dtype, is_open=False):
    net = Layers(dtype)
    x = net.op("Relu", net.convolve(net.narrow("x"), 3, 16, 7, stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, width, stride in [(16, 16, 1), (64, 32, 2), (128, 32, 1)]:
        y = net.op("Relu", net.convolve(x, inputs, width, 1))
        y = net.op("Relu", net.convolve(y, width, width, 3, stride))
        y = net.convolve(y, width, 4 * width, 1)
        skipped = x if inputs == 4 * width else net.convolve(x, inputs, 4 * width, 1, stride)
        x = net.op("Relu", net.op("Add", y, skipped))
    y = net.linear(net.op("Flatten", net.op("GlobalAveragePool", x)), 128, 10)
    feeds = {"x": net.normal(1, 3, 28, 28, scale=1).astype(np.float32)}
    return net.finish(y, feeds, [0] * is_open)


def vit(dtype, is_open=False):
    net, width = Layers(dtype), 128
    x = net.op("Conv", net.narrow("x"), net.normal(width, 3, 8, 8, scale=0.1), strides=[8, 8])
    x = net.op("Transpose", net.op("Reshape", x, [0, width, 16]), perm=[0, 2, 1])
    x = net.op("Add", net.op("Pad", x, [0, 1, 0, 0, 0, 0]), net.normal(17, width))
    x = net.op("Add", x, net.attend(net.norm(x, width), width, heads=2))
    x = net.op("Add", x, net.expand(net.norm(x, width), width))
    feeds = {"x": net.normal(1, 3, 32, 32, scale=1).astype(np.float32)}
    return net.finish(net.norm(x, width), feeds, [0] * is_open)


def minilm(dtype, is_open=False):
    net, width = Layers(dtype), 64
    x = net.norm(net.op("Gather", net.normal(100, width, scale=1), "tokens"), width)
    padding = net.op("Sub", 1.0, net.narrow(net.op("Unsqueeze", "mask", [1, 2])))
    bias = net.op("Mul", padding, -10000.0)
    x = net.norm(net.op("Add", x, net.attend(x, width, heads=2, bias=bias)), width)
    x = net.norm(net.op("Add", x, net.expand(x, width)), width)
    feeds = {
        "tokens": net.random.integers(0, 100, (2, 21)),
        "mask": (np.arange(21) < [[21], [15]]).astype(np.int64),
    }
    return net.finish(x, feeds, [0, 1] * is_open)
