"""What this machine has of GPUs, and a small case of each of their schedules."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import assert_agree, make_model, reference_session
from programs import BUILD, tilewright


@cache
def _doctor():
    return dict(re.findall(r"^(\w+) +(.*)$", tilewright("doctor"), re.MULTILINE))


def require(what):
    """Skips the test unless there is a "cuda" device, or "nvrtc"."""
    if _doctor()[what].startswith("missing"):
        pytest.skip(_doctor()[what])


def grind(model, feeds, *options):
    """Runs under Oclgrind, in the current folder. Gives the outputs and the complaints."""
    model.save("model.so")
    np.savez("in.npz", **feeds)
    checks = ["--data-races", "--uniform-writes", "--check-api", "--max-errors", "3"]
    run = ["run", "model.so", "--inputs", "in.npz", "--output", "out.npz"]
    command = ["oclgrind", *checks, *options, BUILD / "bin/tilewright-run", *run]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(np.load("out.npz").values()), result.stderr


def assert_no_spills(model, apart_from=()):
    """Has NVIDIA's assembler report on the PTX in the library. No kernel may use its stack,
    unless its name starts with one of `apart_from`."""
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is missing")
    model.save("model.so")
    library = Path("model.so").read_bytes()
    ptx = library[library.rindex(b"\n.version ") :].rstrip(b"\0")
    # Once PyTorch has loaded its own NVRTC, that compiles, and may be newer than the assembler.
    Path("model.ptx").write_bytes(re.sub(rb"(\.version \d+)\.\d+", rb"\1.0", ptx, count=1))
    arch = re.findall(r"sm_\w+", model.target)[0]
    command = ["ptxas", "--verbose", f"--gpu-name={arch}", "model.ptx", "-o", "model.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    uses = re.findall(r"for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(uses) == model.source("device").count("__global__")
    uses = [use for use in uses if not use[0].startswith(apart_from)]
    assert [use for use in uses if use[1:] != ("0", "0")] == []


class Case(NamedTuple):
    model: object
    feeds: dict
    implementation: str

    def compile(self, target):
        compiled = tw.compile(self.model, target=target)
        assert {kernel.device for kernel in compiled.kernels} == {target.split()[0]}
        assert self.implementation in [kernel.implementation for kernel in compiled.kernels]
        return compiled

    def check(self, outputs):
        assert_agree(outputs, reference_session(self.model).run(None, self.feeds))


def _case(implementation, text, inputs, constants=None, symbolic=(), **attributes):
    """`text` has a line for each node, and `attributes` go to the first. A shape stands for floats.

    `symbolic` holds the (input, axis, name) of each size that stays open.
    """
    random = np.random.default_rng(0)

    def arrays(given):
        return {
            name: random.standard_normal(x, np.float32) if isinstance(x, tuple) else np.asarray(x)
            for name, x in (given or {}).items()
        }

    nodes = []
    for outputs, op, operands in re.findall(r"([\w, ]+) = (\w+)\((.*?)\)", text):
        names = [re.findall(r"\w+", part) for part in (operands, outputs)]
        nodes.append(make_node(op, *names, **({} if nodes else attributes)))
    feeds = arrays(inputs)
    model = make_model(nodes, feeds, nodes[-1].output, arrays(constants))
    for position, axis, name in symbolic:
        model.graph.input[position].type.tensor_type.shape.dim[axis].dim_param = name
    return Case(model, feeds, implementation)


_ATTENTION = "s = MatMul(q, k); m = Add(s, mask); p = Softmax(m); y = MatMul(p, v)"
_HEADS = {"q": (2, 19, 8), "k": (2, 8, 19), "v": (2, 19, 12), "mask": (19,)}
_LENGTHS = [(0, 1, "n"), (1, 2, "n"), (2, 1, "n"), (3, 0, "n")]
_BOXES = np.random.default_rng(1).random((1, 300, 4), np.float32)

CASES = {
    "elementwise": _case("loops", "s = Add(x, b); y = Tanh(s)", {"x": (3, 7, 15), "b": (15,)}),
    "vectors": _case("loops", "s = Mul(x, b); y = Relu(s)", {"x": (130, 128), "b": (128,)}),
    "softmax": _case("loops", "y = Softmax(x)", {"x": (11, 150)}),
    "softmax_across": _case("loops", "y = Softmax(x)", {"x": (70, 37)}, axis=0),
    "softmax_open": _case("loops", "y = Softmax(x)", {"x": (3, 70)}, symbolic=[(0, 1, "n")]),
    "layer_norm": _case(
        "loops",
        "s = Add(x, r); y = LayerNormalization(s, g)",
        {"x": (9, 96), "r": (9, 96)},
        {"g": (96,)},
    ),
    "whole_sum": _case("loops", "y = ReduceSum(x)", {"x": (7, 301)}, keepdims=0),
    "long_sum": _case("loops", "y = ReduceMean(x)", {"x": (3, 5501)}),
    "transpose": _case("loops", "y = Transpose(x)", {"x": (37, 2, 45)}),
    "pooling": _case(
        "loops", "y = MaxPool(x)", {"x": (1, 3, 9, 9)}, kernel_shape=[3, 3], pads=[1] * 4
    ),
    "matrix_vector": _case("matrix-vector", "y = MatMul(x, w)", {"x": (1, 100)}, {"w": (100, 40)}),
    "matmul": _case(
        "matmul",
        "p = MatMul(x, w); s = Add(p, b); y = Relu(s)",
        {"x": (33, 40)},
        {"w": (40, 68), "b": (68,)},
    ),
    "matmul_ragged": _case("matmul", "y = MatMul(x, w)", {"x": (2, 9, 19), "w": (2, 19, 7)}),
    "matmul_transposed": _case(
        "matmul", "y = Gemm(x, w)", {"x": (24, 20), "w": (12, 24)}, transA=1, transB=1
    ),
    "matmul_open": _case(
        "matmul", "y = MatMul(x, w)", {"x": (21, 20)}, {"w": (20, 8)}, [(0, 0, "n")]
    ),
    "matmul_by_head": _case(
        "matmul",
        "y = MatMul(x, w)",
        {"x": (2, 3, 9, 20)},
        {"w": (3, 20, 8)},
        [(0, 0, "n"), (0, 3, "k")],
    ),
    "convolution": _case(
        "implicit matmul",
        "c = Conv(x, w); r = Relu(c); y = Conv(r, v)",
        {"x": (1, 3, 9, 8)},
        {"w": (8, 3, 3, 3), "v": (6, 8, 2, 3)},
        pads=[1, 1, 1, 1],
    ),
    "pointwise": _case(
        "implicit matmul",
        "c = Conv(x, w); y = Conv(c, v)",
        {"x": (2, 12, 5, 7)},
        {"w": (24, 6, 1, 1), "v": (6, 24, 1, 1)},
        group=2,
        strides=[2, 1],
        pads=[0, 1, 0, 0],
    ),
    "quantized": _case(
        "matmul",
        "y = MatMulInteger(x, w, zero)",
        {"x": np.arange(180, dtype=np.uint8).reshape(9, 20)},
        {"w": np.arange(-50, 50, dtype=np.int8).reshape(20, 5) // 4, "zero": np.uint8(7)},
    ),
    "depthwise": _case(
        "depthwise",
        "y = Conv(x, w)",
        {"x": (1, 8, 7, 9)},
        {"w": (8, 1, 3, 3)},
        group=8,
        pads=[1, 1, 1, 1],
    ),
    "attention": _case("attention", _ATTENTION, _HEADS),
    "attention_open": _case("attention", _ATTENTION, _HEADS, symbolic=_LENGTHS),
    "scan": _case("loops", "y = CumSum(x, axis)", {"x": (70, 9)}, {"axis": 1}),
    "long_scan": _case("loops", "y = CumSum(x, axis)", {"x": (700, 2)}, {"axis": 0}, reverse=1),
    "scatter": _case(
        "loops",
        "y = ScatterND(x, rows, updates)",
        {"x": (4, 300), "rows": [[3], [1], [3]], "updates": (3, 300)},
        reduction="add",
    ),
    "top_k": _case("loops", "y, i = TopK(x, k)", {"x": (2, 600)}, {"k": [40]}),
    "non_zero": _case("loops", "y = NonZero(x)", {"x": np.arange(700) % 3 == 0}),
    "suppression": _case(
        "loops",
        "y = NonMaxSuppression(boxes, scores, limit, overlap, least)",
        {"boxes": _BOXES, "scores": (1, 2, 300)},
        {"limit": [12], "overlap": np.float32([0.3]), "least": np.float32([0])},
    ),
}
