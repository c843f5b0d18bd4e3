"""Float products in ONNX, each with its result when the operands are rounded to bfloat16."""

import ml_dtypes
import numpy as np
from onnx.helper import make_node

from quantized_models import assemble, convolve

# The shapes of the data and the weights, a convolution's attributes, and what is not fixed.
PRODUCTS = {
    "matmul": ((37, 70), (70, 45), None, ""),
    "odd depth": ((5, 33), (33, 7), None, ""),
    "one row": ((1, 64), (64, 100), None, ""),
    "deep": ((21, 8192), (8192, 50), None, ""),
    "open rows": ((11, 40), (40, 24), None, "rows"),
    "given weights": ((2, 17, 20), (2, 20, 19), None, "weights"),
    "pointwise": ((1, 19, 5, 7), (21, 19, 1, 1), {}, ""),
    "strided": ((1, 16, 9, 9), (24, 16, 3, 3), {"strides": [2, 2], "pads": [1] * 4}, ""),
    "grouped": ((1, 12, 6, 5), (20, 6, 2, 2), {"group": 2}, "rows"),
}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def rounded_product(name):
    """A model of one product and a ReLU, its inputs, and its results with and without rounding."""
    data, weights, attributes, is_open = PRODUCTS[name]
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (data, weights))
    if attributes is None:
        node, product = make_node("MatMul", ["x", "w"], ["p"]), np.matmul
    else:
        geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}
        geometry |= attributes
        node = make_node("Conv", ["x", "w"], ["p"], **geometry)

        def product(a, b):
            return convolve(a, b, **geometry)

    feeds, constants = ({"x": x, "w": w}, {}) if is_open == "weights" else ({"x": x}, {"w": w})
    nodes = [node, make_node("Relu", ["p"], ["y"])]
    model = assemble(nodes, feeds, ["y"], constants, symbolic=is_open == "rows")
    exact = product(x.astype(np.float64), w.astype(np.float64))
    return model, feeds, product(rounded(x), rounded(w)).clip(0), exact.clip(0)


def assert_agrees(found, expected):
    """Far closer than rounding the operands leaves a result."""
    np.testing.assert_allclose(found, expected, atol=5e-5 * np.abs(expected).max(), rtol=0)
