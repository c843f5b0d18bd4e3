import subprocess
import sys

import numpy as np
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model
from programs import tilewright
from samples import save


def layers(count):
    """Equal dense layers, each with weights of its own."""
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.standard_normal((48, 48), np.float32) / 7 for i in range(count)}
    nodes = [make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]
    x = random.standard_normal((9, 48), np.float32)
    expected = np.linalg.multi_dot([x, *weights.values()])
    return make_model(nodes, {"v0": x}, [f"v{count}"], weights), {"v0": x}, expected


def test_equal_kernels_share_their_code_but_not_their_weights():
    model, feeds, expected = layers(12)
    many, few = tw.compile(model), tw.compile(layers(2)[0])
    np.testing.assert_allclose(many.run(feeds)[0], expected, atol=1e-4)
    assert many.source("llvm").count("fmul") == few.source("llvm").count("fmul") > 0


def test_the_same_model_gives_the_same_bytes_in_any_process(workdir):
    name = save(layers(3)[0])
    tw.compile(layers(5)[0])  # What was compiled before must leave no trace.
    tw.compile(name).save("first.so")
    tilewright("compile", name, "-o", "second.so")
    assert (workdir / "first.so").read_bytes() == (workdir / "second.so").read_bytes()


def test_a_long_chain_needs_no_deep_stack(workdir):
    nodes = [make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(5001)]
    name = save(make_model(nodes, {"v0": np.zeros(3, np.float32)}, ["v5001"]))
    program = f"""
import threading, numpy, tilewright
threading.stack_size(512 * 1024)
ones = numpy.ones(3, "float32")
threading.Thread(target=lambda: print(*tilewright.compile({name!r}).run({{"v0": ones}}))).start()
"""
    environment = {"PYTHONPATH": ":".join(sys.path)}
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment)
    assert result.stdout == b"[-1. -1. -1.]\n", result.stderr
