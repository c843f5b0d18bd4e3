"""Reads the inner loop of each contraction, for each kind of vector unit."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from onnx.helper import make_node

import tilewright as tw
from onnx_models import make_model


@dataclass
class Unit:
    target: str
    multiply_add: str
    spill: str  # A vector register that is stored, or that comes from the stack.


X86_SPILL = r"\(%rsp\).*%[xyz]mm|%[xyz]mm\d+, -?\d*\("
UNITS = {
    "avx2": Unit("llvm -mtriple=x86_64-linux-gnu -mcpu=znver3", r"vfmadd\d+ps.*%ymm", X86_SPILL),
    "avx512": Unit(
        "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", r"vfmadd\d+ps.*%zmm", X86_SPILL
    ),
    "neon": Unit(
        "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72",
        r"fmla\s+v\d+\.4s",
        r"ld[rp]\s+[qds]\d+.*\[sp|st[rp]\s+[qds]\d+",
    ),
}

# The operator, the shapes of its data and weights, and its attributes.
LAYERS = {
    "matmul": ("MatMul", [128, 384], [384, 384], {}),
    "pointwise": ("Conv", [1, 256, 14, 14], [192, 256, 1, 1], {}),
    "padded": ("Conv", [1, 14, 14, 128], [192, 128, 3, 3], {"strides": [2, 2], "pads": [1] * 4}),
    "direct": ("Conv", [1, 14, 14, 128], [192, 128, 3, 3], {"strides": [2, 2], "pads": [1] * 4}),
    "winograd F(4,3)": ("Conv", [1, 96, 56, 56], [96, 96, 3, 3], {"pads": [1] * 4}),
}


def inner_loops(assembly):
    """The instructions of each basic block that jumps back to its own start."""
    for block in re.split(r"^(?=\.LBB)", assembly, flags=re.MULTILINE):
        label, _, body = block.partition(":")
        if end := re.search(rf"\s{re.escape(label)}$", body, flags=re.MULTILINE):
            yield body[: end.start()].splitlines()


@pytest.mark.parametrize("implementation", LAYERS)
@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
def test_the_inner_loop_is_multiply_adds_in_registers(unit, implementation):
    op, data, weights, attributes = LAYERS[implementation]
    has_channels_last = implementation in ("direct", "padded")
    order = [0, 3, 1, 2] if has_channels_last else range(len(data))
    model = make_model(
        [
            make_node("Relu" if implementation == "padded" else "Identity", ["x"], ["r"]),
            make_node("Transpose", ["r"], ["t"], perm=list(order)),
            make_node(op, ["t", "w"], ["y"], **attributes),
        ],
        {"x": np.zeros(data, np.float32)},
        ["y"],
        {"w": np.random.default_rng(0).standard_normal(weights, np.float32)},
    )
    compiled = tw.compile(model, target=unit.target)
    assert implementation in [kernel.implementation for kernel in compiled.kernels]

    def count(pattern, loop):
        return sum(re.search(pattern, line) is not None for line in loop)

    loop = max(inner_loops(compiled.source("asm")), key=lambda x: count(unit.multiply_add, x))
    assert count(unit.multiply_add, loop) > 0.45 * len(loop)
    assert count(unit.spill, loop) == 0
