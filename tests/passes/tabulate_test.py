"""Formulas from one byte to another become tables, and bytes are widened where they are used."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from quantized_models import assemble, random_bytes
from targets import IS_X86, RUNNABLE_TARGETS

rng = np.random.default_rng(0)


def silu(dtype, shape, scale=0.05):
    """The model, its input and the result. Every byte is among the inputs."""
    x = np.resize(rng.permutation(256), shape).astype(dtype)
    nodes = [
        make_node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
        make_node("Sigmoid", ["real"], ["gate"]),
        make_node("Mul", ["real", "gate"], ["product"]),
        make_node("QuantizeLinear", ["product", "step", "low"], ["y"]),
    ]
    zero = dtype(np.iinfo(dtype).min + 100)
    constants = {"scale": np.float32(scale), "zero": np.full(np.shape(scale), zero)}
    constants |= {"step": np.float32(0.031), "low": np.int8(-119)}
    real = (x.astype(float) - zero) * scale
    levels = np.round(real / (1 + np.exp(-real)) / 0.031) - 119
    return assemble(nodes, {"x": x}, ["y"], constants, True), x, levels.clip(-128, 127)


FEWER_SHUFFLES = ["llvm -mattr=-avx512vbmi", "llvm -mcpu=x86-64"] if IS_X86 else []


@pytest.mark.parametrize("target", RUNNABLE_TARGETS + FEWER_SHUFFLES)
@pytest.mark.parametrize(("dtype", "shape"), [(np.int8, (3, 301)), (np.uint8, (29, 21))])
def test_an_activation_is_one_table(target, dtype, shape):
    model, x, expected = silu(dtype, shape)
    compiled = tw.compile(model, target=target)
    assert [(kernel.ops, kernel.reason) for kernel in compiled.kernels] == [(["look_up"], "")]
    np.testing.assert_array_equal(compiled.run({"x": x})[0], expected)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("znver3", "vpshufb"), ("icelake-server", "vperm[it]2b"), ("cortex-a72", "tbx")],
)
def test_a_table_is_read_by_shuffles(cpu, instruction):
    triple = "aarch64" if cpu.startswith("cortex") else "x86_64"
    target = f"llvm -mtriple={triple}-linux-gnu -mcpu={cpu}"
    assert re.search(
        instruction, tw.compile(silu(np.int8, (3, 64))[0], target=target).source("asm")
    )


def test_a_scale_for_each_channel_makes_no_table():
    model, x, expected = silu(np.int8, (90, 3), np.array([0.01, 0.02, 0.05]))
    compiled = tw.compile(model)
    assert [kernel.reason for kernel in compiled.kernels] == ["stays in float: sigmoid"]
    np.testing.assert_array_equal(compiled.run({"x": x})[0], expected)


def test_a_division_sees_only_the_bytes_that_are_there():
    x = np.uint8([1, 2, 200])
    nodes = [make_node("Div", ["top", a], [b]) for a, b in ("xa", "ab", "by")]
    compiled = tw.compile(assemble(nodes, {"x": x}, ["y"], {"top": np.uint8(250)}))
    np.testing.assert_array_equal(compiled.run({"x": x})[0], 250 // (250 // (250 // x)))


def test_a_residual_passes_between_kernels_as_bytes():
    x, w = random_bytes(rng, np.uint8, (9, 24)), random_bytes(rng, np.int8, (24, 24))
    nodes = [make_node("DequantizeLinear", ["w", "one"], ["weights"])]
    for source, result in ("xa", "ab"):
        nodes += [
            make_node("DequantizeLinear", [source, "one"], [f"{source}_real"]),
            make_node("MatMul", [f"{source}_real", "weights"], [f"{source}_sums"]),
            make_node("QuantizeLinear", [f"{source}_sums", "step"], [result]),
        ]
    nodes += [
        make_node("DequantizeLinear", ["b", "one"], ["b_real"]),
        make_node("Add", ["a_real", "b_real"], ["y"]),
    ]
    constants = {"w": w, "one": np.float32(1), "step": np.float32(512)}
    compiled = tw.compile(assemble(nodes, {"x": x}, ["y"], constants))
    assert [kernel.ops[-1] for kernel in compiled.kernels] == ["quantize", "add"]
    a = np.round(x.astype(float) @ w / 512).clip(0, 255)
    np.testing.assert_array_equal(compiled.run({"x": x})[0], a + np.round(a @ w / 512).clip(0, 255))
