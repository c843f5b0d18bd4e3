"""Integer products are exact on every target, and use the instructions that are made for them."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from quantized_models import assemble, random_bytes, random_product

RUNNABLE_TARGETS = ["host", "llvm -mcpu=x86-64-v2", "llvm -mcpu=x86-64-v3"]


@pytest.mark.parametrize("seed", range(24))
def test_random_products_are_exact(seed):
    model, feeds, expected = random_product(seed)
    compiled = tw.compile(model, target=RUNNABLE_TARGETS[seed % len(RUNNABLE_TARGETS)])
    assert any(kernel.implementation.endswith(", int8") for kernel in compiled.kernels)
    np.testing.assert_array_equal(compiled.run(feeds)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("cpu", "instruction", "share"),
    [
        ("znver3", r"vpmaddwd.*%ymm", 0.3),
        ("skylake-avx512", r"vpmaddwd.*%zmm", 0.3),
        ("alderlake", r"vpdpbusd.*%ymm", 0.45),
        ("cascadelake", r"vpdpbusd.*%zmm", 0.45),
        ("cortex-a72", r"smlal", 0.3),
        ("cortex-a76", r"sdot", 0.45),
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
    triple = "aarch64" if cpu.startswith("cortex") else "x86_64"
    assembly = tw.compile(model, target=f"llvm -mtriple={triple}-linux-gnu -mcpu={cpu}").source(
        "asm"
    )
    loops = re.findall(r"^(\.LBB\w+):((?:\n\s.*)*?\s\1)$", assembly, re.MULTILINE)
    loop = max((body for _, body in loops), key=lambda body: len(re.findall(instruction, body)))
    assert len(re.findall(instruction, loop)) > share * loop.count("\n")
    assert not re.search(r"\(%rsp\).*%[yz]mm|%[yz]mm\d+, -?\d*\(|[qd]\d+, \[sp", loop)
