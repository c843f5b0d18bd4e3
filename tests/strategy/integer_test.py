"""Integer products are exact on every target, and use the instructions that are made for them."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import with_symbolic_sizes
from quantized_models import assemble, convolve, random_bytes, random_product
from targets import RUNNABLE_TARGETS


@pytest.mark.parametrize("seed", range(24))
def test_random_products_are_exact(seed):
    model, feeds, expected = random_product(seed)
    compiled = tw.compile(model, target=RUNNABLE_TARGETS[seed % len(RUNNABLE_TARGETS)])
    assert any(kernel.implementation.endswith(", int8") for kernel in compiled.kernels)
    np.testing.assert_array_equal(compiled.run(feeds)[0], expected, strict=True)


@pytest.mark.parametrize("target", RUNNABLE_TARGETS)
@pytest.mark.parametrize("data_type", [np.uint8, np.int8])
def test_a_few_large_pairs_of_weights_do_not_saturate(target, data_type):
    rng = np.random.default_rng(0)
    x = random_bytes(rng, data_type, (13, 150))
    w = rng.integers(-64, 65, (150, 100), np.int8)
    w[:4, 0], w[148:, 99], w[6:8, 5], w[8:10, 40] = 127, -128, (64, 65), (-1, -128)
    x[0] = np.iinfo(data_type).max
    nodes = [make_node("MatMulInteger", ["x", "w", "zero"], ["y"])]
    model = assemble(nodes, {"x": x}, ["y"], {"w": w, "zero": data_type(9)})
    compiled = tw.compile(model, target=target)
    if target.endswith("v3"):
        assert "vpmaddubsw" in compiled.source("asm")
    np.testing.assert_array_equal(compiled.run({"x": x})[0], (x.astype(int) - 9) @ w)


@pytest.mark.parametrize("weight_type", [np.uint8, np.int8])
@pytest.mark.parametrize("moves", [("Transpose",), ("Slice", "Transpose"), ("Transpose", "Slice")])
def test_large_pairs_are_found_in_weights_that_are_moved_and_shifted(weight_type, moves):
    rng = np.random.default_rng(0)
    x = np.full((13, 150), 255, np.uint8)
    w = rng.integers(-64, 65, (150, 150))
    w[:4, 0], w[148:, 99], w[6:8, 5], w[8:10, 40] = 127, -128, (64, 65), (-1, -128)
    middle = weight_type(128 * (weight_type == np.uint8))
    constants = {"zero": middle, "start": [-1], "end": [-999], "axis": [1], "step": [-1]}
    nodes, stored = [], w
    for i, op in enumerate(moves):
        extra = ["start", "end", "axis", "step"] if op == "Slice" else []
        nodes.append(make_node(op, [f"w{i}", *extra], [f"w{i + 1}"]))
    for op in reversed(moves):
        stored = stored[:, ::-1] if op == "Slice" else stored.T
    nodes.append(make_node("MatMulInteger", ["x", f"w{len(moves)}", "", "zero"], ["y"]))
    constants["w0"] = (stored + int(middle)).astype(weight_type)
    target = RUNNABLE_TARGETS[-1]
    compiled = tw.compile(assemble(nodes, {"x": x}, ["y"], constants), target=target)
    if target.endswith("v3"):
        assert "vpmaddubsw" in compiled.source("asm")
    np.testing.assert_array_equal(compiled.run({"x": x})[0], x.astype(int) @ w)


@pytest.mark.parametrize("count", [1, 5])
def test_an_open_count_of_zero_points_is_one_or_one_for_each_row(count):
    rng = np.random.default_rng(0)
    x, zero = (random_bytes(rng, np.uint8, shape) for shape in ((2, 3, 5, 9), (count,)))
    w = random_bytes(rng, np.int8, (3, 9, 20))
    feeds = {"x": x, "zero": zero}
    model = assemble(
        [make_node("MatMulInteger", ["x", "w", "zero"], ["y"])], feeds, ["y"], {"w": w}
    )
    (y,) = tw.compile(with_symbolic_sizes(model)).run(feeds)
    np.testing.assert_array_equal(y, (x.astype(int) - zero[:, None]) @ w)


@pytest.mark.parametrize(("channels", "side"), [(114, 4), (116, 2)])
def test_winograd_is_exact_up_to_the_largest_sums(channels, side):
    rng = np.random.default_rng(0)
    x = random_bytes(rng, np.uint8, (2, channels, 27, 30))
    w = random_bytes(rng, np.int8, (40, channels, 3, 3))
    x[0, :, :9], w[0], w[1] = 255, -128, 127
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1}
    nodes = [make_node("ConvInteger", ["x", "w"], ["y"], **geometry)]
    compiled = tw.compile(assemble(nodes, {"x": x}, ["y"], {"w": w}), target=RUNNABLE_TARGETS[-1])
    assert f"winograd F({side},3), int8" in [kernel.implementation for kernel in compiled.kernels]
    expected = convolve(x.astype(float), w.astype(float), **geometry)
    np.testing.assert_array_equal(compiled.run({"x": x})[0], expected)


@pytest.mark.parametrize(
    ("cpu", "instruction", "share"),
    [
        ("znver3", r"vpmaddwd.*%ymm", 0.3),
        ("skylake-avx512", r"vpmaddwd.*%zmm", 0.3),
        ("alderlake", r"vpdpbusd.*%ymm", 0.45),
        ("cascadelake", r"vpdpbusd.*%zmm", 0.45),
        ("cortex-a72", r"smlal", 0.3),
        ("cortex-a76", r"sdot", 0.45),
        ("neoverse-n2", r"smmla", 0.4),
    ],
)
def test_the_inner_loop_is_dot_products_in_registers(cpu, instruction, share):
    rng = np.random.default_rng(0)
    model = assemble(
        [make_node("MatMulInteger", ["x", "w", "zero"], ["y"])],
        {"x": random_bytes(rng, np.uint8, (128, 384))},
        ["y"],
        {"w": random_bytes(rng, np.int8, (384, 384)), "zero": np.uint8(7)},
    )
    triple = "aarch64" if cpu.startswith(("cortex", "neoverse")) else "x86_64"
    assembly = tw.compile(model, target=f"llvm -mtriple={triple}-linux-gnu -mcpu={cpu}").source(
        "asm"
    )
    loops = re.findall(r"^(\.LBB\w+):((?:\n\s.*)*?\s\1)$", assembly, re.MULTILINE)
    loop = max((body for _, body in loops), key=lambda body: len(re.findall(instruction, body)))
    assert len(re.findall(instruction, loop)) > share * loop.count("\n")
    assert not re.search(r"\(%rsp\).*%[yz]mm|%[yz]mm\d+, -?\d*\(|[qd]\d+, \[sp", loop)
