"""Quantized TFLite operators against LiteRT's reference kernels."""

import numpy as np
import pytest

import tilewright as tw
from tflite_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Tensor,
    Writer,
    assert_agree,
    constant,
    options,
    random_array,
    random_feeds,
    run_litert,
    single,
)

both_types = pytest.mark.parametrize("dtype", ["int8", "uint8"])


class Maker:
    """Zero points are given as for int8."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.middle = 128 if dtype == "uint8" else 0
        self.rng = np.random.default_rng(1)

    def __call__(self, scale, zero=0, shape=None):
        return Tensor(self.dtype, shape, scale, zero + self.middle)

    def layer(self, shape, axis, data_scale=0.05, per_channel=True):
        """Weights and a bias, as the converter makes them for this type."""
        signed = self.dtype == "int8"
        scale = self.rng.uniform(0.002, 0.01, shape[axis] if signed and per_channel else 1)
        values = random_array(self.rng, self.dtype, shape).clip(-127 * signed, None)
        bias = self.rng.integers(-9000, 9000, shape[axis], np.int32)
        return [
            constant(values, scale, 0 if signed else 117, axis),
            constant(bias, scale * data_scale),
        ]


def check(*cases, steps=0, tolerance=1e-5):
    writer = Writer()
    writer.graph.outputs = [writer.add(*case) for case in cases]
    model = writer.finish()
    feeds = random_feeds(model)
    assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds), steps, tolerance)


@both_types
@pytest.mark.parametrize(
    ("padding", "stride", "dilation", "activation"),
    [(SAME, 1, 1, 0), (SAME, 2, 1, RELU6), (VALID, 1, 2, RELU_N1_TO_1)],
)
def test_convolutions_are_exact(dtype, padding, stride, dilation, activation):
    q = Maker(dtype)
    common = {"padding": padding, "strideH": stride, "strideW": stride}
    common |= {"dilationHFactor": dilation, "fusedActivationFunction": activation}
    x, y = q(0.05, -19, (2, 9, 11, 21)), q(0.15, 7)
    check(
        *[
            ("CONV_2D", [x, *q.layer((19, side, side, 21), 0)], y, options("Conv2D", **common))
            for side in (1, 3)
        ],
        ("CONV_2D", [x, *q.layer((70, 2, 3, 21), 0)], y, options("Conv2D", **common)),
        *[
            (
                "DEPTHWISE_CONV_2D",
                [x, *q.layer((1, side, side, 21 * count), 3)],
                y,
                options("DepthwiseConv2D", depthMultiplier=count, **common),
            )
            for side, count in [(3, 1), (2, 2), (5, 1)]
        ],
    )


@both_types
def test_other_products_are_exact(dtype):
    q = Maker(dtype)
    x, y = q(0.05, 31, (1, 5, 4, 37)), q(0.3, -9)
    weights, bias = q.layer((6, 3, 3, 37), 0)
    dense = options("FullyConnected", fusedActivationFunction=RELU)
    cases = [
        ("FULLY_CONNECTED", [x, *q.layer((19, 37), 0)], y, options("FullyConnected")),
        ("FULLY_CONNECTED", [x, *q.layer((19, 740), 0, per_channel=False)], y, dense),
        (
            "TRANSPOSE_CONV",
            [constant([1, 10, 8, 6]), weights, x, bias],
            y,
            options("TransposeConv", strideH=2, strideW=2),
        ),
    ]
    if dtype == "int8":
        transposed = options("BatchMatMul", adjY=True)
        cases.append(("BATCH_MATMUL", [x, q(0.01, -50, (5, 18, 37))], y, transposed))
    check(*cases)


@both_types
def test_arithmetic_is_exact(dtype):
    q = Maker(dtype)
    pair = [q(0.11, 5, (64, 1)), q(0.07, -30, (1, 65))]
    x = q(0.06, -10, (2, 7, 9, 20))
    check(
        ("ADD", pair, q(0.13, 3), options("Add")),
        ("ADD", pair, q(0.05, -128), options("Add", fusedActivationFunction=RELU6)),
        ("SUB", pair, q(0.2, -9), options("Sub")),
        ("MUL", pair, q(0.9, 4), options("Mul")),
        ("MUL", pair, q(0.003, 4), options("Mul", fusedActivationFunction=RELU)),
        *[(name, [x], q(0.03, -50)) for name in ("RELU", "RELU6", "RELU_N1_TO_1")],
        ("LEAKY_RELU", [x], q(0.04, -70), options("LeakyRelu", alpha=0.1)),
        ("MEAN", [x, constant([1, 2])], q(0.011, 3), options("Reducer", keepDims=True)),
        ("SUM", [x, constant([-1])], q(0.5, 3), options("Reducer")),
        *[("QUANTIZE", [x], Maker(to)(s, 9)) for to in ("int8", "uint8") for s in (0.06, 0.24)],
        ("QUANTIZE", [Tensor("float32", (500,))], q(0.015, 9)),
        ("DEQUANTIZE", [x]),
    )


@both_types
def test_activations_of_mobile_networks_are_exact(dtype):
    q = Maker(dtype)
    slopes = constant(random_array(q.rng, dtype, (1, 1, 20)), 0.004, q.middle + 9)
    ranges = [(0.002, 0, 0.001), (0.011, 30, 0.006), (0.04, -10, 0.03), (0.9, 5, 0.4)]
    check(
        ("PRELU", [q(0.04, -10, (2, 7, 9, 20)), slopes], q(0.03, -20)),
        *[("HARD_SWISH", [q(scale, zero, (2000,))], q(to, -100)) for scale, zero, to in ranges],
    )


@both_types
def test_pooling_and_movement_are_exact(dtype):
    q = Maker(dtype)
    x, y = q(0.06, -10, (2, 7, 9, 20)), q(0.06, -10)
    window = {"filterHeight": 2, "filterWidth": 3, "strideH": 2, "strideW": 1}
    check(
        *[
            (name, [x], y, options("Pool2D", fusedActivationFunction=activation, **window))
            for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
            for activation in (0, RELU6)
        ],
        ("PAD", [x, constant([[0, 0], [1, 2], [1, 0], [0, 0]])], y),
        ("SPACE_TO_BATCH_ND", [x, constant([2, 2]), constant([[1, 0], [0, 1]])], y),
        ("CONCATENATION", [x, x], y, options("Concatenation", axis=3)),
        ("MAXIMUM", [x, x], y),
        (
            "RESIZE_BILINEAR",
            [x, constant([14, 18])],
            y,
            options("ResizeBilinear", halfPixelCenters=True),
        ),
        ("REDUCE_MAX", [x, constant([1])], y, options("Reducer")),
    )


def test_quantize_rounds_ties_away_from_zero():
    writer = Writer()
    writer.add("QUANTIZE", [Tensor("float32", (8,))], Tensor("int8", None, 1.0, 1))
    values = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, np.nextafter(np.float32(0.5), 0), 1e9, -np.inf])
    (levels,) = tw.compile(writer.finish()).run({"t0": values})
    assert levels.tolist() == [2, 3, 4, 0, -2, 1, 127, -128]


@both_types
def test_operators_on_real_numbers_are_within_a_step(dtype):
    q = Maker(dtype)
    x, y = q(0.04, -10, (2, 7, 9, 20)), q(0.04, -10)
    cases = [
        ("LOGISTIC", [x], q(1 / 256, -128)),
        ("TANH", [x], q(1 / 128)),
        ("SOFTMAX", [x], q(1 / 256, -128), options("Softmax", beta=1.0)),
        ("L2_NORMALIZATION", [x], q(1 / 128), options("L2Norm")),
        *[
            ("RESIZE_BILINEAR", [x, constant([23, 50])], y, options("ResizeBilinear", **mode))
            for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        ],
    ]
    if dtype == "uint8":
        other = q(0.07, 20, (2, 7, 9, 3))
        cases.append(("CONCATENATION", [x, other], q(0.05), options("Concatenation", axis=3)))
    check(*cases, steps=1)


def test_a_transposed_convolution_uses_the_integer_tile():
    q = Maker("int8")
    weights, bias = q.layer((16, 2, 2, 32), 0)
    inputs = [constant([1, 8, 8, 16]), weights, q(0.05, 31, (1, 4, 4, 32)), bias]
    settings = options("TransposeConv", strideH=2, strideW=2)
    model = tw.compile(single("TRANSPOSE_CONV", inputs, q(0.3), settings))
    assert model.kernels[0].implementation == "pointwise, int8"


def test_sixteen_bit_activations_are_within_a_step():
    weights, bias = Maker("int8").layer((5, 3, 3, 4), 0, 1e-4)
    bias = constant(bias.data.astype(np.int64), bias.scale)
    x, y = Tensor("int16", (1, 6, 6, 4), 1e-4), Tensor("int16", None, 1e-2)
    check(("CONV_2D", [x, weights, bias], y, options("Conv2D", strideH=1, strideW=1)), steps=1)


def test_real_data_meets_integer_weights_as_in_litert():
    q = Maker("int8")
    x = Tensor("float32", (2, 6, 5, 24))
    bias = constant(random_array(q.rng, "float32", 24))
    unit = {"strideH": 1, "strideW": 1}
    depthwise = options("DepthwiseConv2D", depthMultiplier=1, **unit)
    check(
        *[
            (
                "CONV_2D",
                [x, q.layer((24, 3, 3, 24), 0, 1, each)[0], bias],
                None,
                options("Conv2D", **unit),
            )
            for each in (False, True)
        ],
        ("DEPTHWISE_CONV_2D", [x, q.layer((1, 3, 3, 24), 3)[0], bias], None, depthwise),
        *[
            (
                "FULLY_CONNECTED",
                [x, q.layer((24, 24), 0, 1, asymmetric)[0], bias],
                None,
                options("FullyConnected", asymmetricQuantizeInputs=asymmetric),
            )
            for asymmetric in (False, True)
        ],
        ("EMBEDDING_LOOKUP", [constant([3, 0]), q.layer((5, 8), 0)[0]]),
        tolerance=1e-3,
    )


def test_four_bit_weights_are_unpacked():
    q = Maker("int8")
    writer = Writer()
    packed = constant(random_array(q.rng, "int8", 6 * 4), 0.05)
    writer.add(
        "FULLY_CONNECTED", [q(0.1, 3, (2, 8)), packed, None], q(0.1), options("FullyConnected")
    )
    writer.graph.tensors[1].shape, writer.graph.tensors[1].type = [6, 8], 17
    model = writer.finish()
    feeds = random_feeds(model)
    assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds))
