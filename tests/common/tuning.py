"""A small network to tune, and workers whose verdicts a test decides."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
from onnx.helper import make_node

from onnx_models import make_model
from programs import BUILD, ROOT

WORKER = shlex.join([str(BUILD / "bin/tilewright-run"), "worker"])


def classifier(channels=4):
    """A convolution and a dense layer, with an input for them."""
    random = np.random.default_rng(0)
    constants = {
        "w": random.standard_normal((16, channels, 2, 2), np.float32) / 10,
        "rows": np.array([16, 16]),
        "m": random.standard_normal((16, 32), np.float32) / 10,
    }
    nodes = [
        make_node("Conv", ["x", "w"], ["c"], "conv"),
        make_node("Relu", ["c"], ["r"], "relu"),
        make_node("Reshape", ["r", "rows"], ["f"], "flatten"),
        make_node("MatMul", ["f", "m"], ["y"], "dense"),
    ]
    feeds = {"x": random.standard_normal((1, channels, 5, 5), np.float32)}
    return make_model(nodes, feeds, ["y"], constants), feeds


def read_records(path="records.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def outcomes(path="records.jsonl"):
    return [record["outcome"] for record in read_records(path)]


def kernel_of(model, node):
    op = {"conv": "conv2d", "dense": "matmul"}[node]
    (kernel,) = (kernel for kernel in model.kernels if op in kernel.ops)
    return kernel


def scripted(verdict, whole="1.5"):
    """A runner that answers by an expression of `n`, the number of the request, `again`, whether
    it is a second measurement, and `library`. That gives a speedup, or a status. `whole` is the
    same for a whole model, of which there have been `wholes` before."""
    return shlex.join([sys.executable, str(ROOT / "tests/tune/scripted_worker.py"), verdict, whole])


EVER_FASTER = scripted("1 + n")
NEVER_FASTER = scripted("0.9")
