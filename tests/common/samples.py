"""Small models whose results numpy gives in one line."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

WEIGHTS = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)
X = np.array([[1, 2, 3], [-4, 5, -6]], np.float32)


def parse(graph):
    """A model from the ONNX text of its graph."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}')


def dense():
    return parse("""
        dense (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, -2, 3, 4, -5, 6}> {
            [layer] product = MatMul(x, w)
            [activation] y = Relu(product)
        }""")


def dense_of(x):
    return np.maximum(x @ WEIGHTS, 0).astype(np.float32)


def save(model, name="model.onnx"):
    Path(name).write_bytes(model.SerializeToString())
    return name
