"""Seeded random ONNX networks over images, with diamonds, shared values and several outputs."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Each method adds one kind of layer to a channel-first value, if that suits its shape."""

    KINDS = (
        *("conv", "conv", "conv", "depthwise", "conv_transpose", "pool", "resize", "activation"),
        *("join", "join", "gate", "batch_norm", "pad", "concat", "split", "reduce", "softmax"),
        *("quantize", "shuffle", "dense"),
    )

    def __init__(self, seed, spatial=2, batch=None):
        self.random = np.random.default_rng(seed)
        self.spatial = spatial
        self.nodes, self.weights, self.outputs = [], [], []
        shape = [self.pick([1, 2]), self.pick([3, 4, 8]), *self.random.integers(5, 8, spatial)]
        self.shapes = {"x": [int(size) for size in shape]}
        self.batch = batch or self.shapes["x"][0]
        self.feeds = {"x": self.normal(shape)}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, inputs, shape=None, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        if shape is not None:
            self.shapes[name] = [int(size) for size in shape]
        return name

    def conv(self, x, groups=None):
        n, c, *sides = self.shapes[x]
        filters = self.pick([4, 6, 8, 16]) if groups is None else c * self.pick([1, 1, 2])
        groups = groups or (2 if c % 2 == 0 and self.pick([0, 0, 1]) else 1)
        window = [self.pick([1, 3, 3]) for _ in sides]
        stride, dilation = self.pick([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2)])
        weights = self.normal([filters, c // groups, *window])
        weights /= np.sqrt(weights[0].size)
        return self.add(
            "Conv",
            [x, self.constant(weights), self.constant(self.normal([filters]))],
            [n, filters, *((side - 1) // stride + 1 for side in sides)],
            group=groups,
            strides=[stride] * self.spatial,
            dilations=[dilation] * self.spatial,
            pads=[size // 2 * dilation for size in window] * 2,
        )

    def depthwise(self, x):
        return self.conv(x, groups=self.shapes[x][1])

    def conv_transpose(self, x):
        n, c, *sides = self.shapes[x]
        weights = self.constant(self.normal([c, 6, *[2] * self.spatial]) / c)
        return self.add("ConvTranspose", [x, weights], [n, 6, *(side + 1 for side in sides)])

    def pool(self, x):
        op, options = self.pick(
            [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
        )
        window, pads = [3] * self.spatial, [1, 1] * self.spatial
        return self.add(op, [x], self.shapes[x], kernel_shape=window, pads=pads, **options)

    def resize(self, x):
        n, c, *sides = self.shapes[x]
        if max(sides) > 8:
            return None
        scales = self.constant(np.float32([1, 1, *[2] * self.spatial]))
        mode = self.pick(["nearest", "linear"]) if self.spatial > 1 else "nearest"
        return self.add("Resize", [x, "", scales], [n, c, *(2 * side for side in sides)], mode=mode)

    def activation(self, x):
        op = self.pick(["Relu", "Sigmoid", "Tanh", "Clip", "Abs", "Erf"])
        bounds = [self.constant(np.float32(bound)) for bound in (-0.5, 1.5) if op == "Clip"]
        return self.add(op, [x, *bounds], self.shapes[x])

    def join(self, x):
        other = self.pick([name for name, shape in self.shapes.items() if shape == self.shapes[x]])
        operands = self.pick([[x, other], [other, x]])
        return self.add(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), operands, self.shapes[x])

    def gate(self, x):
        axes = self.pick([[1], list(range(2, 2 + self.spatial))])
        gate = self.add("Sigmoid", [self.add("ReduceMean", [x], axes=axes)])
        return self.add("Mul", [gate, x], self.shapes[x])

    def batch_norm(self, x):
        parameters = [self.constant(np.exp(self.normal([self.shapes[x][1]]) / 3)) for _ in range(4)]
        return self.add("BatchNormalization", [x, *parameters], self.shapes[x])

    def pad(self, x):
        amounts = self.random.integers(0, 2, (2, 2 + self.spatial))
        amounts[:, 0] = 0
        amounts[:, 1] *= self.pick([0, 0, 2])
        shape = self.shapes[x] + amounts.sum(axis=0)
        return self.add("Pad", [x, self.constant(amounts.ravel())], shape)

    def concat(self, x):
        axis = self.pick([1, 1, 2])
        shape = list(self.shapes[x])
        other = self.pick([name for name, found in self.shapes.items() if found == shape])
        shape[axis] *= 2
        return self.add("Concat", [x, other], shape, axis=axis)

    def split(self, x):
        axis = self.pick([1, 1, 2])
        shape = list(self.shapes[x])
        if shape[axis] % 2:
            return None
        shape[axis] //= 2
        name = self.add("Split", [x], shape, axis=axis)
        self.nodes[-1].output.insert(0, f"{name}_first")
        self.shapes[f"{name}_first"] = shape
        return name

    def reduce(self, x):
        axis = int(self.random.integers(1, 2 + self.spatial))
        shape = [1 if i == axis else size for i, size in enumerate(self.shapes[x])]
        return self.add(self.pick(["ReduceMean", "ReduceMax"]), [x], shape, axes=[axis])

    def softmax(self, x):
        return self.add("Softmax", [x], self.shapes[x], axis=self.pick([1, 2, -1]))

    def quantize(self, x):
        """Of the input alone, since rounding would magnify a convolution's last bit."""
        c = self.shapes["x"][1]
        scale = self.constant(np.float32(2.0 ** self.random.integers(-5, -2, c)))
        zero = self.constant(self.random.integers(-9, 9, c).astype(np.int8))
        levels = self.add("QuantizeLinear", ["x", scale, zero], axis=1)
        return self.add("DequantizeLinear", [levels, scale, zero], self.shapes["x"], axis=1)

    def shuffle(self, x):
        _, c, *sides = self.shapes[x]
        if c % 2:
            return None
        halves = self.add("Reshape", [x, self.constant([0, 2, c // 2, *sides])])
        mixed = self.add("Transpose", [halves], perm=[0, 2, 1, *range(3, 3 + self.spatial)])
        return self.add("Reshape", [mixed, self.constant([0, c, *sides])], self.shapes[x])

    def dense(self, x):
        depth = self.shapes[x][-1]
        product = self.add("MatMul", [x, self.constant(self.normal([depth, depth]) / depth)])
        return self.add("Add", [product, self.constant(self.normal([depth]))], self.shapes[x])

    def grow(self, layers):
        """The model. What nothing reads is an output, and so are a few other values."""
        while len(self.shapes) <= layers:
            x = self.pick(list(self.shapes)[-3:])
            if np.prod(self.shapes[x]) < 20_000:
                getattr(self, self.pick(self.KINDS))(x)
            else:
                self.reduce(x)
        read = {name for node in self.nodes for name in node.input}
        names = [name for name in self.shapes if name != "x"]
        return self.model([name for name in names if name not in read or not self.pick(range(8))])

    def model(self, outputs):
        def declare(name):
            shape = [self.batch, *self.shapes[name][1:]]
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            self.nodes, "random", [declare("x")], list(map(declare, outputs)), self.weights
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def seeds(quick, total):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, total))]


def onnxruntime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(found, expected, tolerance=1e-4):
    """Each output agrees within a share of its largest element."""
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        bound = tolerance * max(1, np.abs(theirs).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)
