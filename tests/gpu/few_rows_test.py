"""Products with known weights, whose few rows and many rows read the same packed bits."""

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from encoded_weights import KINDS, model_of, stored, weight_bytes
from gpus import grind, require
from onnx_models import assert_agree, floats
from standin import Standin

PRODUCT = [make_node("MatMul", ["x", "w"], ["y"])]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "kind", [k if k == "uint4" else slow(k) for k in ["float32", "int4_across", *KINDS]]
)
def test_open_rows_are_right_in_every_variant(kind, workdir):
    w = stored(kind, "w", (2100, 250))
    model = model_of([w], PRODUCT, {"x": floats(1, 2100)}, open_rows=True)
    compiled = tw.compile(model, target="opencl")
    for rows in (0, 1, 2, 7, 16, 17):
        x = floats(rows, 2100)
        assert_agree(compiled.run({"x": x}), [x @ w.floats])
    assert weight_bytes(compiled) - len(compiled.source("device")) < 1.1 * w.bytes


@pytest.mark.parametrize(
    ("kind", "rows", "depth", "columns"),
    [
        ("int4", 1, 200, 37),
        ("float16", 7, 130, 16),
        slow("uint8", 3, 5, 300),
        slow("float32", 2, 1, 17),
    ],
)
def test_ragged_sizes_read_nothing_beyond_their_ends(kind, rows, depth, columns, workdir):
    w, b = stored(kind, "w", (depth, columns)), floats(columns)
    nodes = [
        make_node("Tanh", ["x"], ["t"]),
        make_node("MatMul", ["t", "w"], ["p"]),
        make_node("Add", ["p", "b"], ["y"]),
    ]
    feeds = {"x": floats(rows, depth)}
    model = tw.compile(model_of([w], nodes, feeds, {"b": b}), target="opencl")
    assert [kernel.implementation for kernel in model.kernels] == ["matrix-vector"]
    outputs, complaints = grind(model, feeds)
    assert complaints == ""
    assert_agree(outputs, [np.tanh(feeds["x"]) @ w.floats + b])


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("uint4", "float16"),
        slow("float16", "float16"),
        slow("float32", "tf32"),
        slow("int8", "tf32"),
    ],
)
def test_few_rows_read_the_weights_that_are_packed_for_tensor_cores(kind, precision, workdir):
    require("nvrtc")
    w = stored(kind, "w", (200, 72))
    model = model_of([w], PRODUCT, {"x": floats(1, 200)}, open_rows=True)
    compiled = tw.compile(model, target="cuda -arch=sm_80", precision=precision)
    assert [kernel.implementation for kernel in compiled.kernels] == [f"matmul, {precision}"]
    device = Standin(compiled)
    for rows in (1, 6, 17):
        x = floats(rows, 200)
        error = abs(device.run({"x": x})[0] - x @ w.floats).max() / abs(x @ w.floats).max()
        # Only tensor cores round the rows, and here the weights too.
        assert error < 2e-3
        assert (error < 1e-5) == (rows < 17) or kind == "int8"


def test_each_row_may_choose_its_matrix():
    w = stored("int4", "stack", (5, 64, 48), depth=1)
    nodes = [make_node("Gather", ["stack", "chosen"], ["w"], name="pick"), *PRODUCT]
    feeds = {"x": floats(3, 1, 64), "chosen": np.array([4, 0, -2])}
    model = tw.compile(model_of([w], nodes, feeds), target="opencl")
    assert [kernel.implementation for kernel in model.kernels] == ["matrix-vector"]
    assert "const uint4" in model.source("device") or "const int4" in model.source("device")
    assert_agree(model.run(feeds), [feeds["x"] @ w.floats[feeds["chosen"]]])
    with pytest.raises(tw.InvalidInput, match=r'"pick".* it is 5, and the size of the axis is 5'):
        model.run(feeds | {"chosen": np.array([0, 5, 1])})
